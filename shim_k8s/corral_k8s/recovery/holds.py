"""Having the core hold a stopped PodGroup's nodes, and put off giving up on it."""

import math
from collections.abc import Iterable

from corral_k8s import applications
from corral_k8s.cluster import Cluster
from corral_k8s.contract import Identity
from corral_k8s.gangs import pod_groups
from corral_k8s.gangs.state import Gang, Kept
from corral_k8s.records import AppRecord, PodRecord
from corral_k8s.recovery.jobs import Job, Standing
from corral_proto.recovery import Episode


def remember(episode: Episode, standing: Standing, records: Iterable[PodRecord]) -> None:
    """Notes what a hold needs, for when no pod is left to say it."""
    if not episode.policy.hold_s:
        return
    context = episode.context
    names = {name for each in records for name, amount in each.demand.amounts if amount}
    # Work that needs none of the job's accelerators may still use the nodes.
    context["resources"] = sorted({*context.get("resources", ()), *filter(_is_extended, names)})
    if standing.app:
        own = standing.app.identity
        context["applicant"] = [own.queue, own.user, *own.groups]


def settle(
    cluster: Cluster, job: Job, standing: Standing | None, episode: Episode | None, now_s: float
) -> None:
    app, kept = standing and standing.app, None
    if standing and standing.group and episode and now_s < episode.held_until_s:
        resources = tuple(episode.context.get("resources", ()))
        kept = Kept(tuple(episode.nodes()), resources, math.ceil(episode.held_until_s))
        app = app or _revive(cluster, job, standing, episode)
    if job.holder and (job.holder is not app or not kept):
        _release(cluster, job.holder)
    job.holder = app if kept else None
    if app and (gang := app.gang):
        policy = episode.policy if episode else job.policy
        wanted = kept, policy.mend_timeout_s if policy else 0
        if wanted != (gang.kept, gang.mend_timeout_s):
            gang.kept, gang.mend_timeout_s = wanted
            cluster.touch_gang(app)


def _is_extended(resource: str) -> bool:
    return "/" in resource


def _revive(cluster: Cluster, job: Job, standing: Standing, episode: Episode) -> AppRecord | None:
    """Its pods have all gone, and the shim has restarted or its group is new."""
    group, applicant = standing.group, episode.context.get("applicant", [])
    if group is None or job.link is None or len(applicant) < 2:
        return None
    queue, user, *groups = applicant
    app_id, namespace = pod_groups.app_id(job.link, group.uid), group.key.namespace
    identity = Identity(app_id, queue, user, tuple(groups), namespace, "", group.created_s)
    app = cluster.apps[app_id] = AppRecord(identity, "")
    applications.set_gang(cluster, app, Gang(group.uid, job.link))
    return app


def _release(cluster: Cluster, app: AppRecord) -> None:
    if app.gang:
        app.gang.kept = None
        cluster.touch_gang(app)
    if not app.pods and cluster.apps.get(app.identity.app_id) is app:
        # The core never ends an application that has asked for nothing.
        (applications.withdraw if app.sent else applications.ended)(cluster, app)
