"""What comes out of the scheduler."""

from enum import IntEnum
from typing import Literal

from corral_core.messages.constraints import Constraints, Membership, Seat
from corral_core.messages.inputs import Usage
from corral_core.messages.traits import Amounts, Message, Traits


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
