"""Gangs that an object defines. Each incarnation of the object is an application of its own."""

import logging
from collections.abc import Iterable

from corral_k8s import applications
from corral_k8s.cluster import Cluster
from corral_k8s.gangs.kinds import GangSpec, Group, GroupObject, chosen_queue, read_specs
from corral_k8s.gangs.members import GroupKey, Link
from corral_k8s.gangs.state import Gang
from corral_k8s.records import AppRecord, PodRecord, shared_identity
from corral_k8s.times import unix_s
from corral_proto import pb, si

log = logging.getLogger(__name__)

VOLCANO_SCHEDULER = "volcano"
_UID_CHARS = 8


def put_group(cluster: Cluster, kind: str, api: str, item: GroupObject) -> None:
    gangs, meta = cluster.gangs, item.metadata
    gangs.in_use.set()
    group = gangs.groups_by_uid.get(meta.uid)
    if group is None:
        key = GroupKey(kind, meta.namespace, meta.name)
        group = Group(key, meta.uid, unix_s(meta.creation_timestamp))
        gangs.groups[key] = gangs.groups_by_uid[meta.uid] = group
    group.api, group.version, group.status = api, meta.resource_version, item.status
    relabelled = (group.meta.labels, group.meta.annotations) != (meta.labels, meta.annotations)
    group.meta = meta
    gangs.unreported.add(group)
    if any(each.get("transitionID") for each in item.status.conditions or ()):
        if not gangs.volcanos and VOLCANO_SCHEDULER not in cluster.scheduler_names:
            log.warning(
                "%s shows that Volcano's scheduler is at work, so groups without pods are left to"
                " it; if it has been stopped, add --scheduler-name volcano",
                group.key,
            )
        gangs.volcanos.add(group)
    if (specs := read_specs(item)) != group.specs:
        group.specs = specs
        _assign_all(cluster, group.key)
    elif relabelled:
        tell_families(gangs.linked.get(group.key, ()))


def tell_families(records: Iterable[PodRecord]) -> None:
    """What defines these pods' gang has changed."""
    for record in list(records):
        for family in record.families:
            family.group_changed(record)


def delete_group(cluster: Cluster, uid: str) -> None:
    if group := cluster.gangs.groups_by_uid.pop(uid, None):
        group.specs = {}
        if group in cluster.gangs.volcanos:
            cluster.gangs.volcanos.remove(group)
            for other in () if cluster.gangs.volcanos else cluster.gangs.groups.values():
                cluster.gangs.unreported.add(other)
        if cluster.gangs.groups.get(group.key) is group:
            del cluster.gangs.groups[group.key]
            _assign_all(cluster, group.key)


def assign(cluster: Cluster, record: PodRecord) -> None:
    """Puts a pod that names a group into the application of that group as it is now."""
    member, own, app = record.member, record.identity, record.app
    if not (member and member.link and own) or record.failed or (app and app.forced):
        return
    link = member.link
    cluster.gangs.linked.setdefault(link.group, {})[record] = None
    if record.node and app and app.gang:
        return  # It stays with the attempt that it was placed for.
    group = cluster.gangs.groups.get(link.group)
    spec = group.specs.get(link.part) if group else None
    own = own._replace(queue=own.queue or chosen_queue(member.queue))
    if group and spec and (not record.node or is_of(group, member.attempt, record.started_s)):
        own_id, queue = app_id(link, group.uid), spec.queue or own.queue
        own = own._replace(app_id=own_id, queue=queue, created_s=group.created_s)
    else:
        # Without its group, what runs is booked as plain pods are, and the rest wait.
        own, group = own._replace(app_id=app_id(link, "")), None
    if app and app.identity.app_id == own.app_id:
        return
    record.decided = ""
    applications.leave(cluster, record)
    if group or record.node:
        record.identity = shared_identity(own)
        app = applications.enter(cluster, record, record.identity)
        if group and app.gang is None:
            applications.set_gang(cluster, app, Gang(group.uid, link))
    if spec and spec.priority_class and spec.priority_class not in cluster.priority_classes:
        missing = f"{link.group} names PriorityClass {spec.priority_class!r}, which does not exist"
        cluster.warn(record, [missing])


def unlink(cluster: Cluster, record: PodRecord) -> None:
    link = record.member.link if record.member else None
    if link and (pods := cluster.gangs.linked.get(link.group)):
        pods.pop(record, None)
        if not pods:
            del cluster.gangs.linked[link.group]


def is_of(group: Group, attempt: str, started_s: int) -> bool:
    """Whether a pod was placed for this incarnation. Other schedulers leave no mark to go by."""
    return attempt == group.uid if attempt else not 0 < started_s < group.created_s


def app_of(cluster: Cluster, group: Group, link: Link) -> AppRecord | None:
    return cluster.apps.get(app_id(link, group.uid))


def obstacle(cluster: Cluster, record: PodRecord) -> str:
    link = record.member.link if record.member else None
    if link is None:
        return ""
    group = cluster.gangs.groups.get(link.group)
    if group is None:
        return f"waiting for {link.group}, which does not exist or may not be read"
    if not group.specs:
        return f"{link.group} is being deleted"
    if link.part not in group.specs:
        return f"{link.group} has no pod group {link.part!r}"
    fault = group.specs[link.part].fault
    return fault and f"{link.group} {fault}"


def settle(cluster: Cluster, app: AppRecord, gang: Gang, link: Link) -> None:
    """Once its group has gone, what is left of a gang is no gang."""
    group = cluster.gangs.groups_by_uid.get(gang.attempt)
    spec = group.specs.get(link.part) if group else None
    gang.spec = spec or GangSpec()
    if group and spec:
        cluster.gangs.unreported.add(group)
        rank = cluster.priority_classes.get(spec.priority_class)
        if rank != gang.rank:
            gang.rank = rank
            for record in app.pods:
                if record.sent == "":  # An ask that is only sent again keeps its priority.
                    ask = si.AllocationRelease(
                        applicationID=record.sent_app,
                        allocationKey=record.uid,
                        terminationType=si.STOPPED_BY_RM,
                    )
                    cluster.notify(pb.Change(release=ask))
                    record.sent = None
                cluster.touch(record)


def _assign_all(cluster: Cluster, key: GroupKey) -> None:
    for record in cluster.gangs.linked.get(key, ()):
        assign(cluster, record)
        if record.waiting:
            cluster.touch(record)
        cluster.recount(record)
    tell_families(cluster.gangs.linked.get(key, ()))


def app_id(link: Link, uid: str) -> str:
    name = "/".join(filter(None, (link.group.namespace, link.group.name, link.part, link.replica)))
    return f"{name}@{uid[:_UID_CHARS]}" if uid else name
