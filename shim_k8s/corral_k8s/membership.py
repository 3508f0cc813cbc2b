"""Which application a pod of ours should join: its own, its task groups' or its PodGroup's."""

from corral_k8s import applications, contract
from corral_k8s.cluster import Cluster
from corral_k8s.gangs import pod_groups, reservations
from corral_k8s.gangs.members import VOLCANO, Member, member_of
from corral_k8s.objects import Pod
from corral_k8s.records import AppRecord, PodRecord, shared_identity


def update(cluster: Cluster, record: PodRecord, pod: Pod) -> None:
    before, member = record.member, member_of(pod)
    if member and cluster.settings.disable_gangs and not member.placeholder:
        member = None
    if member:
        cluster.gangs.in_use.set()
    if record.identity and _place(before) != _place(member):
        if record.node and before and member:
            # What runs keeps its place, whatever is done to its labels.
            member = before._replace(note=member.note, running=member.running)
        elif record.node and not (record.pod is None and _is_made_for(pod, member)):
            member = before
        else:
            part(cluster, record)
    record.member = member
    # Whoever lifts a gate may still change the labels.
    if (pod.spec.scheduling_gates and not record.placeholder) or record.failed:
        return
    if record.identity is None or (record.app is None and member is None):
        _join(cluster, record, pod)
    elif member and member.link:
        pod_groups.assign(cluster, record)
    cluster.recount(record)


def renew(cluster: Cluster, record: PodRecord, pod: Pod) -> None:
    """For a pod that waits again. While it had a node, it may have been kept where it was."""
    if record.app and record.app.forced:
        part(cluster, record)
    update(cluster, record, pod)


def part(cluster: Cluster, record: PodRecord) -> None:
    pod_groups.unlink(cluster, record)
    applications.leave(cluster, record)
    record.identity, record.decided = None, ""


def _place(member: Member | None) -> object:
    return (member.link, member.placeholder) if member else (None, False)


def _is_made_for(pod: Pod, member: Member | None) -> bool:
    """Volcano's controller makes a group for a pod that has none, often only after its bind."""
    meta, link = pod.metadata, member.link if member else None
    owner = next((each.uid for each in meta.owner_references if each.controller), meta.uid)
    return link is not None and (link.group.kind, link.group.name) == (VOLCANO, f"podgroup-{owner}")


def _join(cluster: Cluster, record: PodRecord, pod: Pod) -> None:
    warnings: list[str] = []
    identity = contract.identify(pod, cluster.settings.unique_app_ids, warnings)
    if not (record.member and record.member.link):
        identity = _apart_from_strangers(cluster, identity, warnings)
    cluster.warn(record, warnings)
    record.identity = identity = shared_identity(identity)
    app = cluster.apps.get(identity.app_id)
    if record.member and record.member.link:
        pod_groups.assign(cluster, record)
    elif record.member or (app and app.gang):
        reservations.join(cluster, record, identity)
    else:
        applications.enter(cluster, record, identity)


def _apart_from_strangers(
    cluster: Cluster, own: contract.Identity, warnings: list[str]
) -> contract.Identity:
    """Anyone can write any id, and by joining an application would get its user and queue."""
    app_id = own.app_id
    while True:
        apart = f"{own.namespace}/{app_id}"
        # The one apart comes first, so that its pods stay together once the other has ended.
        if (app := cluster.apps.get(apart)) and app.identity.namespace == own.namespace:
            return own._replace(app_id=apart)
        if (app := cluster.apps.get(app_id)) is None or _knows(app, own):
            return own if app_id == own.app_id else own._replace(app_id=app_id)
        warnings.append(
            f"the pod's application is {apart}: {app_id} is another user's, in another namespace"
        )
        app_id = apart


def _knows(app: AppRecord, pod: contract.Identity) -> bool:
    return (
        pod.namespace == app.identity.namespace
        or pod.user == app.identity.user
        or any(each.identity and each.identity.namespace == pod.namespace for each in app.pods)
    )
