"""What goes into the scheduler. Each names its partition as the resource manager spelt it."""

from collections.abc import Mapping
from enum import Enum

from corral_core.messages.constraints import Constraints, Device, Seat, Verdict
from corral_core.messages.traits import NO_TRAITS, Amounts, Message, Traits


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
    removal: bool = False  # It is an early part of the application's removal.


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
    data: bytes  # As objects/chargeback/books_format.py writes it.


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
