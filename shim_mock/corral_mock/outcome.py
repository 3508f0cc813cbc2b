"""What a core has told a resource manager."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, field

from corral_proto import pb


class Allocation(Struct, frozen=True, gc=False):
    """Work on a node. `resources` is in wire units."""

    application: str
    key: str
    node: str
    resources: Mapping[str, int]
    seat: pb.Seat | None = None

    @property
    def devices(self) -> tuple[str, ...]:
        """The ids of the devices that it uses, in the order of its seat."""
        return tuple(use.device_id for use in self.seat.devices) if self.seat else ()


class Release(Struct, frozen=True, gc=False):
    """An allocation that has ended or is to end. `cause` names an si.v1 TerminationType."""

    application: str
    key: str
    cause: str
    message: str


class Rejection(Struct, frozen=True):
    """A change that the core refused. `name` is its node id, application id or ask key."""

    kind: Literal["node", "application", "ask", "config", "change"]
    name: str
    reason: str
    application: str = ""


class StateChange(Struct, frozen=True):
    application: str
    state: str
    time_ns: int
    message: str


class Outcome(Struct):
    """What happened since the last outcome. Each list is in the core's order."""

    # The core's own decisions, gang members included.
    allocated: list[Allocation] = field(default_factory=list)
    # Allocations that the resource manager reported, and the core has booked.
    recovered: list[Allocation] = field(default_factory=list)
    released: list[Release] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)
    states: list[StateChange] = field(default_factory=list)
    # When the core next acts unprompted, as of the last barrier.
    next_timer_ns: int | None = None
