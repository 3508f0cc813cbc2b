"""A refusal as a value: its kind, and its numbers."""

from enum import Enum, auto

from msgspec import Struct

from corral_core.messages import Brake

# Why nothing is evicted for work that has a plan.
STOPPED = "a brake has stopped all evictions"
CAPPED = "its victims wait their turn under the cap on the rate of evictions"


class Kind(Enum):
    IN_LINE = auto()
    RESOURCE_MANAGER = auto()
    QUEUE_MAX = auto()
    USER_MAX = auto()
    GROUP_MAX = auto()
    QUEUE_MAX_APPLICATIONS = auto()
    USER_MAX_APPLICATIONS = auto()
    GROUP_MAX_APPLICATIONS = auto()
    STATE_AWARE = auto()
    BACKOFF = auto()
    NO_NODE = auto()
    REQUIRED_NODE = auto()
    GANG_INCOMPLETE = auto()
    GANG_NO_ROOM = auto()
    PLACEHOLDER = auto()
    VICTIMS_LEAVING = auto()
    GANG_NO_DOMAIN = auto()
    BRAKE = auto()
    SET_ASIDE = auto()
    KIND_UNSPECIFIED = auto()  # Working it out has failed.


class Shortfall(Struct, frozen=True):
    resource: str
    needed: int
    free: int
    limit: int = 0


class NodeCount(Struct, frozen=True):
    cause: str
    nodes: int
    resource: str = ""
    refusal: str = ""


class Reason(Struct, frozen=True):
    """The fields mean what they do in corral.v1.Reason."""

    kind: Kind
    queue: str = ""
    subject: str = ""
    shortfalls: tuple[Shortfall, ...] = ()
    nodes: int = 0
    node_counts: tuple[NodeCount, ...] = ()
    until_ns: int = 0
    projected: bool = False  # The limit is reached only once the asks ahead are counted.
    preemption: str = ""
    declared: bool = False  # What lacks a node is a piece of a gang's declared minimum.
    rule: str = ""  # What a gang's topology asks for, in words.
    brake: Brake | None = None

    @property
    def kind_name(self) -> str:
        """As people are told. What evictions would start waits for nothing but their brake."""
        return "EVICTION_BRAKE" if self.preemption in (STOPPED, CAPPED) else self.kind.name
