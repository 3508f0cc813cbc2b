"""What the shim remembers of gangs."""

from __future__ import annotations

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from corral_k8s.backlog import Backlog
from corral_k8s.gangs.kinds import GangSpec, Group, Pairs
from corral_k8s.gangs.members import Definition, GroupKey, Link
from corral_k8s.gangs.task_groups import Policy, TaskGroup

if TYPE_CHECKING:
    from corral_k8s.records import AppRecord, PodRecord


class Kept(NamedTuple):
    """The nodes that are held for a gang that a fault has stopped."""

    nodes: tuple[str, ...]
    resources: tuple[str, ...]
    until_s: int


class Terms(NamedTuple):
    """What the core is told of a gang."""

    min_members: int = 0
    succeeded: int = 0
    role_minimums: Pairs = ()
    min_resources: Pairs = ()
    short_since_s: int = 0
    mend_timeout_s: int = 0
    kept: Kept | None = None


NO_TERMS = Terms()


class Rank(NamedTuple):
    """What a PriorityClass says."""

    name: str
    priority: int
    may_preempt: bool
    protected: bool


class Outcome(NamedTuple):
    """How a member ended. Equal ones are only counted."""

    succeeded: bool
    role: str
    owner: str
    owner_uid: str
    attempt: str
    started_s: int  # Only if it names no attempt.


class Stage(Enum):
    NEW = "its definition has yet to be read"
    RESERVING = "placeholders are made and placed, and the real pods wait"
    RUNNING = "the real pods are asked for, and take the places of any placeholders"
    FAILED = "it was Hard, and has timed out"


class Roster:
    """Pods in the order of their arrival, counted by role."""

    __slots__ = ("by_role", "pods")

    def __init__(self) -> None:
        self.pods: dict[PodRecord, str] = {}
        self.by_role: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self.pods)

    def set(self, record: PodRecord, role: str, present: bool) -> None:
        if record in self.pods:
            self.by_role[self.pods[record]] -= 1
        if present:
            self.pods[record] = role
            self.by_role[role] += 1
        else:
            self.pods.pop(record, None)


@dataclass(slots=True, eq=False)
class Reservation:
    """The part of a gang that only task groups have."""

    stage: Stage = Stage.NEW
    definition: Definition | None = None
    groups: dict[str, TaskGroup] = field(default_factory=dict)
    policy: Policy = field(default_factory=Policy)
    # Those that are not on their way out, and those of them that are not bound.
    placeholders: Roster = field(default_factory=Roster)
    unbound: Roster = field(default_factory=Roster)
    # By group: the names of placeholders that are being made, and have not been seen yet.
    ordered: dict[str, set[str]] = field(default_factory=dict)
    orders: int = 0
    begun: bool = False  # A real pod has had a node, or been promised one.
    told: set[str] = field(default_factory=set)  # The groups whose release has had its event.


class Order(NamedTuple):
    """A placeholder to be made."""

    app: AppRecord
    reservation: Reservation
    role: str
    name: str


@dataclass(slots=True, eq=False)
class Gang:
    # Marks the pods that are bound for it: its group's UID, or its first pod's. Empty for task
    # groups that are not mended.
    attempt: str = ""
    link: Link | None = None
    reservation: Reservation | None = None
    spec: GangSpec = field(default_factory=GangSpec)
    rank: Rank | None = None  # Overrides its pods' own.

    # Real pods that are not leaving.
    live: Roster = field(default_factory=Roster)
    bound: Roster = field(default_factory=Roster)
    running: Roster = field(default_factory=Roster)
    owners: dict[str, str] = field(default_factory=dict)  # The newest UID of each controller.

    least_members: int = 0  # What its hardware's rules raise the spec's minimum to.
    minimum: int = 0  # Below the spec's, while a running gang has not grown to that.
    succeeded: Counter[str] = field(default_factory=Counter)
    vanished: Counter[str] = field(default_factory=Counter)  # Succeeded, and deleted since.
    short_since_s: float = 0
    terms: Terms = NO_TERMS
    # Recovery sets these. With kept nodes, its application lives on without a pod.
    mend_timeout_s: int = 0
    kept: Kept | None = None

    note: str = ""  # What should outlive a restart.
    noted: dict[PodRecord, str] = field(default_factory=dict)  # What its pods carry.
    recalled: bool = False
    reviewing: bool = False

    def count(self, record: PodRecord, live: bool, bound: bool) -> None:
        member = record.member
        role = member.role if member else ""
        if member and member.placeholder:
            if self.reservation:
                self.reservation.placeholders.set(record, role, live)
                self.reservation.unbound.set(record, role, live and not bound)
            return
        if live and member and member.owner and not bound and record not in self.live.pods:
            self.owners[member.owner] = member.owner_uid
        self.live.set(record, role, live)
        self.bound.set(record, role, live and bound)
        self.running.set(record, role, live and member is not None and member.running)
        if live and member and member.note:
            self.noted[record] = member.note
        else:
            self.noted.pop(record, None)


class Gangs:
    def __init__(self) -> None:
        self.dirty: dict[AppRecord, None] = {}
        self.groups: dict[GroupKey, Group] = {}
        self.groups_by_uid: dict[str, Group] = {}
        self.volcanos: set[Group] = set()  # Those that Volcano's own scheduler has worked on.
        # The pods that name each group, whether or not it exists.
        self.linked: dict[GroupKey, dict[PodRecord, None]] = {}

        # Finished pods are watched only once there is a gang.
        self.in_use = asyncio.Event()
        self.finished_known = asyncio.Event()
        self.finished: dict[str, tuple[Link | str, Outcome]] = {}  # By UID.
        self.outcomes: dict[Link | str, Counter[Outcome]] = {}  # By link, or else by attempt.
        self.mended: dict[str, AppRecord] = {}  # Task groups, by attempt.

        self.orders: Backlog[Order] = Backlog()
        self.unreported: Backlog[Group] = Backlog()
        self.unnoted: Backlog[tuple[AppRecord, Gang]] = Backlog()
