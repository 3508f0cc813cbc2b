"""Which pods make up each job. A job outlives its pods, and a PodGroup that is made again."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from corral_k8s.cluster import Cluster
from corral_k8s.gangs import finished, pod_groups
from corral_k8s.gangs.kinds import Group
from corral_k8s.gangs.members import GroupKey, Link, Notes
from corral_k8s.records import AppRecord, PodRecord
from corral_proto.recovery import Member, Policy, State

if TYPE_CHECKING:
    from corral_k8s.recovery.dialect import Dialect

_TASK_GROUPS = "Application/"


class Traits(NamedTuple):
    """What a dialect reads from a pod."""

    labels: Notes = ()
    rank: int | None = None
    devices: tuple[str, ...] = ()  # For when it has ended, and its family has forgotten it.
    feels_mild: bool = True


class Seen(NamedTuple):
    notes: Notes
    traits: Traits
    created_s: int


class Failure(NamedTuple):
    record: PodRecord  # A stand-in, which the cluster does not know.
    seen: Seen
    failed_s: float


@dataclass(slots=True, eq=False)
class Job:
    key: str
    link: Link | None  # None for task groups.
    pods: dict[PodRecord, Seen] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)  # By UID.
    # How many of those have each set of annotations and labels.
    sayings: Counter[tuple[Notes, Notes]] = field(default_factory=Counter)
    dialect: Dialect | None = None
    policy: Policy | None = None
    holder: AppRecord | None = None  # The application that has its kept nodes.
    absent_s: float = math.inf  # Since when nothing of it has been there.
    told: set[str] = field(default_factory=set)

    def count(self, seen: Seen | None, step: int) -> None:
        if seen:
            saying = seen.notes, seen.traits.labels
            self.sayings[saying] += step
            if not self.sayings[saying]:
                del self.sayings[saying]

    def drop_failure(self, uid: str) -> None:
        if failure := self.failures.pop(uid, None):
            self.count(failure.seen, -1)

    def records(self) -> dict[str, PodRecord]:
        live = {record.uid: record for record in self.pods}
        return live | {uid: failure.record for uid, failure in self.failures.items()}


class Standing(NamedTuple):
    """What defines a job at present."""

    owner: str
    group: Group | None
    app: AppRecord | None
    needed: int


def key_of(link: Link | None, app_id: str) -> str:
    return "/".join((*link.group, link.part, link.replica)) if link else _TASK_GROUPS + app_id


def link_of(key: str) -> Link | None:
    parts = key.split("/")
    if key.startswith(_TASK_GROUPS) or len(parts) != 5:
        return None
    return Link(GroupKey(*parts[:3]), *parts[3:])


def standing_of(cluster: Cluster, job: Job) -> Standing | None:
    """None if it is no gang at present."""
    if (link := job.link) is None:
        app = cluster.apps.get(job.key.removeprefix(_TASK_GROUPS))
        if not (app and (gang := app.gang) and (job.pods or job.failures)):
            return None
        return Standing("", None, app, (gang.minimum or 1) - gang.succeeded.total())
    group = cluster.gangs.groups.get(link.group)
    if group is None or link.part not in group.specs:
        return None
    app = pod_groups.app_of(cluster, group, link)
    gang = app.gang if app else None
    minimum = (gang and gang.minimum) or group.specs[link.part].min_members or 1
    succeeded = finished.tally(cluster, link, gang)[0].total()
    owners = group.meta.owner_references
    owner = owners[0].uid if owners else group.uid
    return Standing(owner, group, app, minimum - succeeded - (gang.vanished.total() if gang else 0))


def members_of(cluster: Cluster, job: Job, standing: Standing) -> list[Member]:
    members = []
    for record, seen in job.pods.items():
        state = _state(cluster, record)
        # What runs for an earlier group of the same name is left alone.
        if record.uid not in job.failures and (
            record.app is standing.app or state is State.LEAVING
        ):
            devices = cluster.hardware.devices_of(record) if record.pod is None else ()
            members.append(_member(job, record, seen, state)._replace(devices=devices))
    runs = sum(each.state is State.RUNNING for each in members)
    newest_s = max((seen.created_s for seen in job.pods.values()), default=0)
    for uid, (record, seen, failed_s) in list(job.failures.items()):
        attempt = record.member.attempt if record.member else ""
        earlier = standing.group and not pod_groups.is_of(standing.group, attempt, record.started_s)
        # A Job keeps the failed pods that it has replaced.
        if earlier or (runs >= standing.needed and newest_s > (record.started_s or seen.created_s)):
            job.drop_failure(uid)
        else:
            members.append(_member(job, record, seen, State.FAILED)._replace(failed_s=failed_s))
    return members


def _state(cluster: Cluster, record: PodRecord) -> State:
    if record.pod is None:
        return State.LEAVING if cluster.leaving(record) else State.RUNNING
    return State.WAITING if record.waiting else State.STARTING


def _member(job: Job, record: PodRecord, seen: Seen, state: State) -> Member:
    traits, owner = seen.traits, record.member.owner if record.member else ""
    return Member(
        record.uid,
        record.name.partition("/")[2],
        state,
        record.node,
        traits.rank,
        job.dialect.slot_of(record.node) if job.dialect else None,
        traits.devices,
        # A StatefulSet promises that no two pods of one name run, and forcing could break that.
        math.inf if owner.startswith("StatefulSet/") else record.demand.grace_s,
        feels_mild=traits.feels_mild,
    )
