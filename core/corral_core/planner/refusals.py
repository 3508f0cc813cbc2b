"""A refusal as a value: its kind, and its numbers."""

from enum import Enum, auto

from msgspec import Struct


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
