"""Members that have ended, which the main watch leaves out. Those that succeeded still count."""

from collections import Counter

from corral_k8s.cluster import Cluster
from corral_k8s.gangs import pod_groups
from corral_k8s.gangs.kinds import Group
from corral_k8s.gangs.members import Link, member_of
from corral_k8s.gangs.state import Gang, Outcome
from corral_k8s.objects import Pod
from corral_k8s.records import PodRecord, demand_of
from corral_k8s.times import unix_s


def put(cluster: Cluster, pod: Pod) -> None:
    gangs, meta, member = cluster.gangs, pod.metadata, member_of(pod)
    if member is None or meta.uid in gangs.finished:
        return
    if member.placeholder:  # The kubelet has turned it away, or evicted it.
        name = f"{meta.namespace}/{meta.name}"
        cluster.doomed.add(PodRecord(meta.uid, name, demand_of(pod, ()), member=member))
        return
    key = member.link or member.attempt
    if not key or cluster.settings.disable_gangs:
        return
    # One that exits cleanly because it is told to stop has not done its work.
    stopped = meta.deletion_timestamp is not None or any(
        (each.type, each.status) == ("DisruptionTarget", "True") for each in pod.status.conditions
    )
    outcome = Outcome(
        pod.status.phase == "Succeeded" and not stopped,
        member.role,
        member.owner,
        member.owner_uid,
        member.attempt,
        0 if member.attempt else unix_s(pod.status.start_time),
    )
    gangs.finished[meta.uid] = key, outcome
    gangs.outcomes.setdefault(key, Counter())[outcome] += 1
    _notice(cluster, key)


def delete(cluster: Cluster, uid: str) -> None:
    gangs = cluster.gangs
    for family in cluster.hardware.families:
        family.remove_finished_pod(uid)
    if uid not in gangs.finished:
        return
    key, outcome = gangs.finished.pop(uid)
    outcomes = gangs.outcomes[key]
    outcomes[outcome] -= 1
    if not outcomes[outcome]:
        del outcomes[outcome]
        if not outcomes:
            del gangs.outcomes[key]
    gang = _notice(cluster, key)
    if gang and outcome.succeeded and _counts(outcome, _group(cluster, key), gang):
        gang.vanished[outcome.role] += 1


def tally(cluster: Cluster, key: Link | str, gang: Gang | None) -> tuple[Counter[str], int]:
    """Of the present attempt's pods that still exist: successes by role, and failures."""
    succeeded: Counter[str] = Counter()
    failed, group = 0, _group(cluster, key)
    for outcome, count in cluster.gangs.outcomes.get(key, {}).items():
        if _counts(outcome, group, gang):
            if outcome.succeeded:
                succeeded[outcome.role] += count
            else:
                failed += count
    return succeeded, failed


def _counts(outcome: Outcome, group: Group | None, gang: Gang | None) -> bool:
    if gang and gang.owners.get(outcome.owner, outcome.owner_uid) != outcome.owner_uid:
        return False  # Its job has been made again under the same name.
    return group is None or pod_groups.is_of(group, outcome.attempt, outcome.started_s)


def _group(cluster: Cluster, key: Link | str) -> Group | None:
    return cluster.gangs.groups.get(key.group) if isinstance(key, Link) else None


def _notice(cluster: Cluster, key: Link | str) -> Gang | None:
    app = None
    if isinstance(key, str):
        app = cluster.gangs.mended.get(key)
    elif group := _group(cluster, key):
        cluster.gangs.unreported.add(group)
        app = pod_groups.app_of(cluster, group, key)
    if app is None:
        return None
    cluster.touch_gang(app)
    return app.gang
