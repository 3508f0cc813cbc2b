"""What the shim remembers. There is a record for every running pod, so they are kept small.

Fields named `sent...` say what the core holds, as far as the shim knows.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from corral_k8s import bids, contract, times
from corral_k8s.events import Subject
from corral_k8s.gangs.members import Member
from corral_k8s.gangs.state import NO_TERMS, Gang, Terms
from corral_k8s.hardware.family import Family
from corral_k8s.objects import Pod
from corral_k8s.quantities import pod_amounts
from corral_proto import devices, si

UNSCHEDULABLE = "Unschedulable"  # Autoscalers act on this reason, and on no other.
SKIPPED = "SchedulingSkipped"
SCHEDULER_ERROR = "SchedulerError"
REJECTED = "ApplicationRejected"
TIMED_OUT = "ResourceReservationTimeout"
FATAL = (REJECTED, TIMED_OUT)  # These fail the pod.


class Demand(NamedTuple):
    """What a pod asks for. Pods that are alike share one."""

    amounts: tuple[tuple[str, int], ...]
    priority: int
    priority_class: str
    may_be_victim: bool | None
    may_preempt: bool
    static: bool  # It belongs to its node, and never leaves.
    run_limit_s: int
    checkpoint_s: int
    bid: str | None  # As `bids.bid_of` gives it.
    grace_s: int
    budgets: tuple[int, ...]
    terminating: bool
    warnings: tuple[str, ...]  # About values that were left out of the above.


# That of a pod which has yet to be measured.
UNKNOWN_DEMAND = Demand((("pods", 1),), 0, "", False, False, False, 0, 0, "", 0, (), False, ())


class Reason(NamedTuple):
    kind: str
    message: str


def demand_of(pod: Pod, budgets: tuple[int, ...]) -> Demand:
    spec = pod.spec
    warnings: list[str] = []
    return Demand(
        pod_amounts(pod),
        spec.priority,
        spec.priority_class_name,
        contract.may_be_victim(pod),
        spec.preemption_policy != "Never",
        any(owner.kind in ("Node", "DaemonSet") for owner in pod.metadata.owner_references),
        times.run_limit_s(pod, warnings),
        times.checkpoint_s(pod, warnings),
        bids.bid_of(pod, warnings),
        max(0, min(spec.termination_grace_period_seconds, times.MAX_LIMIT_S)),
        budgets,
        pod.metadata.deletion_timestamp is not None,
        tuple(warnings),
    )


@lru_cache(maxsize=4096)
def shared_demand(demand: Demand) -> Demand:
    return demand


@lru_cache(maxsize=4096)
def shared_identity(identity: contract.Identity) -> contract.Identity:
    return identity


@dataclass(slots=True, eq=False)
class PodRecord:
    """Three fields tell how far a pod has come. `sent` follows them, by way of changes.py.

    Stage     `pod`  `decided`  `node`  Brought there by
    Waiting   set    ""         ""      intake/pods.py, or `placing.take_back`
    Decided   set    set        ""      replies.py
    Assumed   set    ""         set     `placing.assume`, which takes its room
    Bound     None   ""         set     bind_requests.py or the watch, whichever learns of it first
    """

    uid: str
    name: str  # "namespace/name"
    demand: Demand = UNKNOWN_DEMAND
    # Kept only until it is bound.
    pod: Pod | None = None
    # None for a foreign pod, and for one of ours that is gated, was rejected or lacks its group.
    app: "AppRecord | None" = None
    # The application as this pod describes it, and whether it was told of any difference.
    identity: contract.Identity | None = None
    compared: bool = False
    member: Member | None = None
    families: tuple[Family, ...] = ()  # Those that follow it.
    started_s: int = 0
    # Where it is bound or, while `pod` is set, where a bind is taking it.
    node: str = ""
    # The core's choice, until the binder has checked it.
    decided: str = ""
    # Why it is not asked for at present.
    obstacle: str = ""
    setbacks: int = 0
    reason: Reason | None = None
    gone: bool = False
    # None for nothing, "" for an ask, or else the node of an allocation.
    sent: str | None = None
    sent_app: str = ""

    @property
    def waiting(self) -> bool:
        return not (self.node or self.decided or self.gone)

    @property
    def failed(self) -> bool:
        return self.reason is not None and self.reason.kind in FATAL

    @property
    def placeholder(self) -> bool:
        return self.member is not None and self.member.placeholder

    @property
    def subject(self) -> Subject:
        namespace, _, name = self.name.partition("/")
        return Subject("Pod", namespace, name, self.uid)

    @property
    def path(self) -> str:
        return "/api/v1/namespaces/" + self.name.replace("/", "/pods/")


@dataclass(slots=True, eq=False)
class AppRecord:
    identity: contract.Identity
    # The UID of the pod that the identity came from.
    originator: str
    pods: dict[PodRecord, None] = field(default_factory=dict)
    sent: bool = False
    # It holds the running pods of a rejected application, and never a waiting one.
    forced: bool = False
    # The core refused it even by force, so its running pods take room as foreign ones.
    refused: bool = False
    gang: Gang | None = None
    sent_terms: Terms = NO_TERMS


# The members of one decision for a gang, each with its node.
GangDecision = tuple[tuple[PodRecord, str], ...]


@dataclass(slots=True, eq=False)
class Removal:
    """A pod is to be evicted or, if it is a placeholder, deleted."""

    cause: "si.TerminationType.ValueType"
    message: str = ""
    begun: bool = False
    done: bool = False  # The API server has accepted it.
    # For one that the core has not planned, and so would not ask for again after a brake.
    still_due: Callable[[], object] | None = None


class Nomination(NamedTuple):
    node: str = ""
    rounds: int = 0
    placeholder: str = ""  # The UID of the one whose place it takes.


@dataclass(slots=True, eq=False)
class NodeRecord:
    name: str
    # Empty while only pods name this node.
    uid: str = ""
    allocatable: dict[str, int] = field(default_factory=dict)
    capacity: dict[str, int] = field(default_factory=dict)  # With what families add.
    labels: dict[str, str] = field(default_factory=dict)
    model: str = ""  # Of its devices, as the core was last told.
    taints: str = ""  # As the core takes them.
    maintenance: str = ""  # The annotation's text.
    window: str = ""  # The same for the core, if it could be read.
    used: dict[str, int] = field(default_factory=dict)
    pods: dict[PodRecord, None] = field(default_factory=dict)
    sent: bool = False
    sent_closed: bool = False
    sent_attachments: bool = False
    sent_devices: list[devices.Device] | None = None

    @property
    def subject(self) -> Subject:
        return Subject("Node", "", self.name, self.uid)

    def book(self, demand: Demand, sign: int) -> None:
        used = self.used
        for name, amount in demand.amounts:
            used[name] = used.get(name, 0) + sign * amount

    def lacks(self, demand: Demand) -> str:
        """The first resource that there is too little of, if any."""
        for name, amount in demand.amounts:
            if self.used.get(name, 0) + amount > self.capacity.get(name, 0):
                return name
        return ""

    def is_overfull(self, demand: Demand) -> bool:
        """In any resource of a demand that is booked on it."""
        return any(self.used[name] > self.capacity.get(name, 0) for name, _ in demand.amounts)
