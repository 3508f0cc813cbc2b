"""What goes into the scheduler and what comes out of it. Times are Unix nanoseconds."""

from collections.abc import Mapping
from enum import Enum, IntEnum
from typing import Literal

from msgspec import Struct

# Resource names and amounts, sorted by name. Hashable, and the quickest form to loop over.
Amounts = tuple[tuple[str, int], ...]

FOREIGN_TAG = "foreign"
REQUIRED_NODE_TAG = "yunikorn.apache.org/requiredNode"
MAINTENANCE_ATTRIBUTE = "corral.io/maintenance"
CHECKPOINT_TAG = "corral.io/checkpoint"


class Message(Struct, frozen=True, gc=False):
    """Messages refer only to plain values, so the garbage collector need not visit them."""


class Disruption(Message, frozen=True):
    """corral.proto says what the fields mean."""

    budgets: tuple[int, ...] = ()
    grace_ns: int | None = None
    leaving: bool = False
    nominated_nodes: tuple[str, ...] = ()
    rounds: int = 0


class Traits(Message, frozen=True):
    """What an ask carries along without it deciding where the ask fits."""

    tags: Mapping[str, str] = {}
    task_group: str = ""
    placeholder: bool = False
    originator: bool = False
    # May be preempted, may preempt. None if the resource manager did not say.
    preemption: tuple[bool, bool] | None = None
    name: str = ""  # What people call it.
    disruption: Disruption | None = None

    def pinned(self) -> bool:
        """Whether it belongs to its node, as a node's agents do, and is not expected to leave."""
        return self.tags.get(FOREIGN_TAG) == "static" or bool(self.tags.get(REQUIRED_NODE_TAG))


NO_TRAITS = Traits()


# Where an ask may go. predicates.proto says what the fields mean.


class Verdict(Message, frozen=True):
    refusal: str = ""
    score: int = 0


class RuleKind(Enum):
    UNKNOWN = 0
    AT_MOST = 1
    AT_LEAST_ONE = 2
    SKEW = 3
    DISTINCT_ITEMS = 4
    PREFER = 5


class Scope(Enum):
    UNKNOWN = -1
    ATTRIBUTE = 0
    NODE = 1
    PARTITION = 2


class Rule(Message, frozen=True):
    kind: RuleKind
    group: int
    scope: Scope = Scope.ATTRIBUTE
    key: str = ""
    limit: int = 0
    eligible_class: int = 0
    min_domains: int = 0
    weight: int = 0
    outside_last: bool = False
    refusal: str = ""


# A group, and the items that its member brings.
Membership = tuple[int, tuple[str, ...]]


class Constraints(Message, frozen=True, cache_hash=True):
    class_id: int = 0
    rules: tuple[Rule, ...] = ()
    memberships: tuple[Membership, ...] = ()


# Inputs. Each names its partition as the resource manager spelt it.


class NodeAction(Enum):
    UNKNOWN = 0
    CREATE = 1
    UPDATE = 2
    DRAIN = 3
    REMOVE = 4
    RESUME = 5
    CREATE_DRAINING = 6


class ChangeNode(Message, frozen=True):
    partition: str
    node_id: str
    action: NodeAction
    capacity: Amounts | None = None
    attributes: Mapping[str, str] = {}


class SetAttributes(Message, frozen=True):
    partition: str
    node_id: str
    attributes: Mapping[str, str]


class ChangeClass(Message, frozen=True):
    partition: str
    id: int
    otherwise: Verdict | None = None
    nodes: tuple[tuple[Verdict, tuple[str, ...]], ...] = ()
    drop: bool = False


class GangTerms(Message, frozen=True):
    """corral.proto says what the fields mean."""

    succeeded: int = 0
    min_resources: Amounts = ()
    role_minimums: tuple[tuple[str, int], ...] = ()
    mend_timeout_ns: int = 0
    short_since_ns: int = 0


NO_TERMS = GangTerms()


class AddApplication(Message, frozen=True):
    partition: str
    app_id: str
    queue: str = ""
    user: str = ""
    groups: tuple[str, ...] = ()
    tags: Mapping[str, str] = {}
    min_members: int = 0
    # Why the server could not look up the user's groups, if it tried and failed.
    lookup_error: str = ""
    terms: GangTerms = NO_TERMS
    placeholder_ask: Amounts = ()
    placeholder_timeout_ns: int = 0
    hard: bool = False  # The placeholders' timeout fails it.


class RemoveApplication(Message, frozen=True):
    partition: str
    app_id: str


class ChangeGang(Message, frozen=True):
    partition: str
    app_id: str
    min_members: int
    terms: GangTerms = NO_TERMS


class PutAsk(Message, frozen=True):
    """A new ask, a resize, or, with a node, work that is already running."""

    partition: str
    app_id: str
    key: str
    amounts: Amounts
    priority: int = 0
    node_id: str = ""
    traits: Traits = NO_TRAITS
    count: int | None = None
    first_index: int = 0
    constraints: Constraints | None = None


class ChangeCount(Message, frozen=True):
    partition: str
    app_id: str
    key: str
    delta: int


class Release(Message, frozen=True):
    partition: str
    app_id: str  # Empty for a foreign allocation.
    key: str  # Empty for all that the application has.
    # It answers a release that the core began, so it is not echoed.
    confirmation: bool = False


class RefuseEviction(Message, frozen=True):
    partition: str
    app_id: str
    key: str


class ChangeBudget(Message, frozen=True):
    partition: str
    id: int
    allowed: int | None  # None drops it.


class Usage(Message, frozen=True):
    """Decayed resource-seconds by queue path. An effect, and an input when it is replayed."""

    partition: str
    time_ns: int
    queues: Mapping[str, Mapping[str, float]]


Input = (
    ChangeNode
    | SetAttributes
    | ChangeClass
    | AddApplication
    | RemoveApplication
    | ChangeGang
    | PutAsk
    | ChangeCount
    | Release
    | RefuseEviction
    | ChangeBudget
    | Usage
)


# Effects


class Allocation(Message, frozen=True):
    """Room that is booked on a node: the core's record of it, and the news of it."""

    partition: str
    app_id: str  # Empty for a foreign allocation.
    key: str
    node_id: str
    amounts: Amounts
    priority: int
    traits: Traits
    placed_ns: int
    seq: int  # Unique in the partition, and rising.
    memberships: tuple[Membership, ...] = ()
    end_ns: int = 0  # By its run-time limit. 0 if it has none.


class GangAllocated(Message, frozen=True):
    partition: str
    members: tuple[Allocation, ...]


class Cause(IntEnum):
    """With any but STOPPED, an allocation keeps its room until the resource manager confirms."""

    STOPPED = 1
    TIMEOUT = 2
    PREEMPTED = 3
    REPLACED = 4


class Released(Message, frozen=True):
    partition: str
    app_id: str
    key: str
    message: str
    cause: Cause = Cause.STOPPED


class Nominated(Message, frozen=True):
    partition: str
    app_id: str
    # An ask's key, the nodes that are held for it, and its rounds of preemption.
    asks: tuple[tuple[str, tuple[str, ...], int], ...]


class Accepted(Message, frozen=True):
    partition: str
    what: Literal["node", "application"]
    name: str


class Rejected(Message, frozen=True):
    partition: str
    what: Literal["node", "application", "allocation", "change"]
    name: str
    reason: str
    app_id: str = ""  # Of an allocation.


class StateChanged(Message, frozen=True):
    partition: str
    app_id: str
    state: str
    time_ns: int
    message: str


Effect = (
    Allocation | GangAllocated | Released | Accepted | Rejected | StateChanged | Nominated | Usage
)
