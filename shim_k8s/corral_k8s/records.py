"""What the shim remembers. There is a record for every running pod, so they are kept small.

Fields named `sent...` say what the core holds, as far as the shim knows.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from corral_k8s import contract
from corral_k8s.events import Subject
from corral_k8s.objects import Pod
from corral_k8s.quantities import pod_request

UNSCHEDULABLE = "Unschedulable"  # Autoscalers act on this reason, and on no other.
SKIPPED = "SchedulingSkipped"
REJECTED = "ApplicationRejected"


class Demand(NamedTuple):
    """What a pod asks for. Pods that are alike share one."""

    amounts: tuple[tuple[str, int], ...]
    priority: int
    priority_class: str
    may_be_victim: bool | None
    may_preempt: bool
    static: bool  # It belongs to its node, and never leaves.


class Reason(NamedTuple):
    kind: str
    message: str


def demand_of(pod: Pod) -> Demand:
    spec = pod.spec
    return _shared(
        Demand(
            tuple(sorted(pod_request(pod).items())),
            spec.priority,
            spec.priority_class_name,
            contract.may_be_victim(pod),
            spec.preemption_policy != "Never",
            any(owner.kind in ("Node", "DaemonSet") for owner in pod.metadata.owner_references),
        )
    )


@lru_cache(maxsize=4096)
def _shared(demand: Demand) -> Demand:
    return demand


@lru_cache(maxsize=4096)
def shared_identity(identity: contract.Identity) -> contract.Identity:
    return identity


@dataclass(slots=True, eq=False)
class PodRecord:
    uid: str
    name: str  # "namespace/name"
    demand: Demand
    # Kept only until it is bound.
    pod: Pod | None = None
    # None for a foreign pod, and for one of ours that is gated or was rejected.
    app: "AppRecord | None" = None
    # The application as this pod describes it, and whether it was told of any difference.
    identity: contract.Identity | None = None
    compared: bool = False
    # Where it is bound or, while `pod` is set, where a bind is taking it.
    node: str = ""
    # The core's choice, until the binder has checked it.
    decided: str = ""
    # Why it is not asked for at present, and why not until a timer ends.
    obstacle: str = ""
    resting: bool = False
    setbacks: int = 0
    reason: Reason | None = None
    gone: bool = False
    # None for nothing, "" for an ask, or else the node of an allocation.
    sent: str | None = None
    sent_app: str = ""
    sent_withheld: str = ""

    @property
    def waiting(self) -> bool:
        return not (self.node or self.decided or self.gone)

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


@dataclass(slots=True, eq=False)
class NodeRecord:
    name: str
    # Empty while only pods name this node.
    uid: str = ""
    capacity: dict[str, int] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    used: dict[str, int] = field(default_factory=dict)
    pods: dict[PodRecord, None] = field(default_factory=dict)
    sent: bool = False
    sent_attachments: bool = False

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
