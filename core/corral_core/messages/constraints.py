"""Where an ask may go, and what it gets there beyond its resources."""

from bisect import bisect_left
from enum import Enum, IntEnum

from corral_core.messages.traits import (
    Amounts,
    Message,
)

# Classes and rules. predicates.proto says what the fields mean.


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
