"""What goes into the scheduler and what comes out of it. Times are Unix nanoseconds."""

from bisect import bisect_left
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
BID_TAG = "corral.io/bid"
CREATED_TAG = "creationTime"
STARTED_TAG = "corral.io/started"
TAINTS_ATTRIBUTE = "corral.io/taints"
MODEL_ATTRIBUTE = "corral.io/device-model"
INSTANCE_TYPE_ATTRIBUTE = "si/instance-type"


class Message(Struct, frozen=True, gc=False):
    """Messages refer only to plain values, so the garbage collector need not visit them."""


class Disruption(Message, frozen=True):
    """corral.proto says what the fields mean."""

    budgets: tuple[int, ...] = ()
    grace_ns: int | None = None
    leaving: bool = False
    nominated_nodes: tuple[str, ...] = ()
    rounds: int = 0


class Rank(Message, frozen=True):
    """topology.proto says what the fields mean."""

    index: int | None = None
    home: str = ""
    slot: int | None = None


class Traits(Message, frozen=True, omit_defaults=True):
    """What an ask carries along without it deciding where the ask fits."""

    tags: Mapping[str, str] = {}
    task_group: str = ""
    placeholder: bool = False
    originator: bool = False
    # May be preempted, may preempt. None if the resource manager did not say.
    preemption: tuple[bool, bool] | None = None
    name: str = ""  # What people call it.
    disruption: Disruption | None = None
    rank: Rank | None = None
    bid: float = 0.0  # Intake reads it from its tag. Its queue may cap it.

    def pinned(self) -> bool:
        """Whether it belongs to its node, as a node's agents do, and is not expected to leave."""
        return self.tags.get(FOREIGN_TAG) == "static" or bool(self.tags.get(REQUIRED_NODE_TAG))


NO_TRAITS = Traits()


# Where an ask may go. predicates.proto says what the fields mean.


class Verdict(Message, frozen=True):
    refusal: str = ""
    score: int = 0


class SelectorKind(Enum):
    UNKNOWN = -1
    IN_SET = 0
    NOT_IN_SET = 1
    EXISTS_KEY = 2
    NOT_EXISTS_KEY = 3


class Selector(Message, frozen=True, cache_hash=True):
    kind: SelectorKind
    key: str
    values: tuple[str, ...] = ()  # Sorted.

    def passes(self, value: str | None) -> bool:
        found = value is not None
        if value is not None and self.values:
            at = bisect_left(self.values, value)
            found = self.values[at : at + 1] == (value,)
        return found == self.wants_a_match()

    def wants_a_match(self) -> bool:
        return self.kind in (SelectorKind.IN_SET, SelectorKind.EXISTS_KEY)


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


# Devices. devices.proto says what the fields mean.


class DeviceState(Enum):
    AVAILABLE = 0
    UNHEALTHY = 1
    TAKEN = 2


class Device(Message, frozen=True):
    id: str
    capacity: Amounts = ()
    tags: tuple[str, ...] = ()
    groups: tuple[tuple[str, str], ...] = ()
    state: DeviceState = DeviceState.AVAILABLE


class Grouping(Enum):
    UNKNOWN = -1
    ANY = 0
    ONE_GROUP = 1
    WHOLE_GROUPS = 2
    BALANCED = 3
    FULLEST_GROUPS = 4


class Part(Message, frozen=True):
    name: str
    amount: int = 0
    thousandths: int = 0


class Weights(Message, frozen=True):
    healthy: int = 0
    free: int = 0
    spare: int = 0
    rank: int = 0


class Selection(Message, frozen=True, cache_hash=True):
    count: int = 1
    all: bool = False
    slice: tuple[Part, ...] = ()
    tags: tuple[str, ...] = ()
    excluded_tags: tuple[str, ...] = ()
    grouping: Grouping = Grouping.ANY
    level: str = ""
    best_free: tuple[int, ...] = ()
    spread: bool = False
    weights: Weights = Weights()


class Match(Message, frozen=True):
    level: str
    selections: tuple[int, ...] = ()


class Alternative(Message, frozen=True):
    selections: tuple[Selection, ...]
    matches: tuple[Match, ...] = ()
    cost: int = 0


class DeviceRequest(Message, frozen=True, cache_hash=True):
    alternatives: tuple[Alternative, ...]
    refusal: str = ""


class DeviceUse(Message, frozen=True):
    device_id: str
    slice: Amounts = ()
    selection: int = 0


# Domains. topology.proto says what the fields mean.


class Strategy(Enum):
    TIGHTEST = 0
    ROWS = 1
    SHARING = 2
    BLOCKS = 3


class Spanning(Enum):
    UNKNOWN = -1
    BY_THE_RULES = 0
    NEVER = 1
    AT_ANY_COST = 2


class Mark(IntEnum):
    SPANS = 1
    EXCLUSIVE = 2
    SHARED = 3
    DEGRADED = 4
    STRICT = 5

    @property
    def group(self) -> int:
        """Marks are counted as groups are. A resource manager's have no negative ids."""
        return -self


class Topology(Message, frozen=True):
    """It has the fields of all the strategies."""

    name: str = ""
    levels: tuple[str, ...] = ()
    required: str = ""
    preferred: str = ""
    chunk: int = 0
    chunk_level: str = ""
    strategy: Strategy = Strategy.TIGHTEST
    width: int = 0
    spanning: Spanning = Spanning.BY_THE_RULES
    slot: str = ""
    order: str = ""
    shared: int = 0
    spares: int = 0
    owner: str = ""  # The id of its application, which intake fills in.

    def down_to(self, level: str) -> tuple[str, ...]:
        return self.levels[: self.levels.index(level) + 1]


class Seat(Message, frozen=True):
    """What an allocation has beyond its resources."""

    devices: tuple[DeviceUse, ...] = ()
    alternative: int = 0
    rank: int | None = None
    marks: tuple[Mark, ...] = ()
    set_name: str | None = None  # Of its topology.
    room: Amounts = ()  # Its devices, as its node counts them.

    def memberships(self) -> tuple[Membership, ...]:
        return tuple([(mark.group, ()) for mark in self.marks]) if self.marks else ()


NO_SEAT = Seat()


class Constraints(Message, frozen=True, cache_hash=True):
    class_id: int = 0
    rules: tuple[Rule, ...] = ()
    memberships: tuple[Membership, ...] = ()
    devices: DeviceRequest | None = None
    topology: Topology | None = None
    selectors: tuple[Selector, ...] = ()

    def fixed(self) -> "Constraints | None":
        """The part that depends on the node alone, and on nothing that is placed."""
        if self.class_id or self.selectors:
            return Constraints(self.class_id, selectors=self.selectors)
        return None


# Inputs. Each names its partition as the resource manager spelt it.


class _Input(Message, frozen=True, tag=True, omit_defaults=True):
    """Recordings store these, and all that they hold, so names and defaults must stay."""


class NodeAction(Enum):
    UNKNOWN = 0
    CREATE = 1
    UPDATE = 2
    DRAIN = 3
    REMOVE = 4
    RESUME = 5
    CREATE_DRAINING = 6


class ChangeNode(_Input, frozen=True):
    partition: str
    node_id: str
    action: NodeAction
    capacity: Amounts | None = None
    attributes: Mapping[str, str] = {}


class SetAttributes(_Input, frozen=True):
    partition: str
    node_id: str
    attributes: Mapping[str, str]


class SetDevices(_Input, frozen=True):
    partition: str
    node_id: str
    devices: tuple[Device, ...]


class ChangeClass(_Input, frozen=True):
    partition: str
    id: int
    otherwise: Verdict | None = None
    nodes: tuple[tuple[Verdict, tuple[str, ...]], ...] = ()
    drop: bool = False


class KeptNodes(Message, frozen=True):
    node_ids: tuple[str, ...]
    resources: tuple[str, ...]
    until_ns: int


class GangTerms(Message, frozen=True):
    """corral.proto says what the fields mean."""

    succeeded: int = 0
    min_resources: Amounts = ()
    role_minimums: tuple[tuple[str, int], ...] = ()
    mend_timeout_ns: int = 0
    short_since_ns: int = 0
    kept: KeptNodes | None = None


NO_TERMS = GangTerms()


class AddApplication(_Input, frozen=True):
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


class RemoveApplication(_Input, frozen=True):
    partition: str
    app_id: str


class ChangeGang(_Input, frozen=True):
    partition: str
    app_id: str
    min_members: int
    terms: GangTerms = NO_TERMS


class PutAsk(_Input, frozen=True):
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
    seat: Seat | None = None


class ChangeCount(_Input, frozen=True):
    partition: str
    app_id: str
    key: str
    delta: int


class Release(_Input, frozen=True):
    partition: str
    app_id: str  # Empty for a foreign allocation.
    key: str  # Empty for all that the application has.
    # It answers a release that the core began, so it is not echoed.
    confirmation: bool = False


class RefuseEviction(_Input, frozen=True):
    partition: str
    app_id: str
    key: str


class ChangeBudget(_Input, frozen=True):
    partition: str
    id: int
    allowed: int | None  # None drops it.


class Usage(_Input, frozen=True):
    """Decayed resource-seconds by queue path. An effect, and an input when it is replayed."""

    partition: str
    time_ns: int
    queues: Mapping[str, Mapping[str, float]]


class Charges(_Input, frozen=True):
    partition: str
    data: bytes  # As objects/books_format.py writes it.


class EndedWork(_Input, frozen=True):
    """charges.proto says what the fields mean."""

    partition: str
    application: AddApplication
    amounts: Amounts
    model: str
    started_ns: int
    ended_ns: int
    placeholder: bool = False
    preempted: bool = False


class BrakeKind(Enum):
    EVICTIONS = 1
    RATE = 2
    PARTITION = 3
    QUEUE = 4
    APPLICATION = 5
    FAULT = 6


class Brake(Message, frozen=True, omit_defaults=True):
    """brakes.proto says what the fields mean."""

    kind: BrakeKind
    partition: str = ""
    name: str = ""
    per_minute: int = 0
    note: str = ""
    since_ns: int = 0
    until_ns: int = 0


class SetBrakes(_Input, frozen=True):
    """Replaces all that operators have put on. It is for every partition, and so names none."""

    brakes: tuple[Brake, ...]
    partition: str = ""


class RetryApplication(_Input, frozen=True):
    """For one that a fault has set aside."""

    partition: str
    app_id: str


Input = (
    ChangeNode
    | SetAttributes
    | SetDevices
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
    | Charges
    | EndedWork
    | SetBrakes
    | RetryApplication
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
    memberships: tuple[Membership, ...] = ()  # With those of its seat.
    end_ns: int = 0  # By its run-time limit. 0 if it has none.
    seat: Seat | None = None
    constraints: Constraints | None = None  # Its ask's, for previewing where else it could go.
    asked_ns: int = 0  # 0 if it was reported as running already.
    swapped: bool = False  # It took a placeholder's place.

    @property
    def room(self) -> Amounts:
        """All that it takes on its node."""
        return self.amounts + self.seat.room if self.seat else self.amounts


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
