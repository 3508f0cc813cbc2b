"""A node: what it has, and what is on it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from corral_core.messages import Allocation, DeviceRequest, Seat
from corral_core.objects.devices.device_fit import Fit, best_fit, seat_for, slots_for
from corral_core.objects.devices.layouts import NO_DEVICES
from corral_core.objects.resource import Shape, Totals, add, fits, slots

if TYPE_CHECKING:
    from corral_core.objects.hold import Claim

# A node's place in the order: its score, its id and itself.
Standing = tuple[float, str, "Node"]


class Node:
    """Whoever changes one tells the NodeCollection."""

    __slots__ = (
        "allocations",
        "attributes",
        "capacity",
        "free",
        "holds",
        "id",
        "kept",
        "layout",
        "leaving",
        "reachable",
        "schedulable",
        "standing",
        "terms",
        "weight",
    )

    def __init__(
        self, id: str, capacity: Totals, attributes: Mapping[str, str], schedulable: bool
    ) -> None:
        self.id = id
        self.capacity = capacity
        self.attributes = attributes
        self.schedulable = schedulable
        self.layout = NO_DEVICES  # They count in all the totals below, and not in `capacity`.
        self.free = dict(capacity)  # Negative where holds or reported work overfill it.
        self.kept: Totals = {}  # What holds have taken from `free`.
        self.leaving: Totals = {}  # What evicted work is expected to give back.
        self.reachable = dict(capacity)  # What is free once all but pinned work has ended.
        self.allocations: dict[int, Allocation] = {}  # By seq; foreign ones too.
        self.holds: tuple[Claim, ...] = ()
        # None while it drains. A new tuple after every change.
        self.standing: Standing | None = None
        # The name, weight and capacity of each type in its score, and the sum of the weights.
        self.terms: tuple[tuple[str, float, int], ...] = ()
        self.weight = 0.0

    def is_open_to(self, shape: Shape) -> bool:
        """Room and constraints apart. A draining node still takes what requires it."""
        return self.id == shape.required_node if shape.required_node else self.schedulable

    def takes(self, shape: Shape, room: Mapping[str, int]) -> bool:
        """Whether this much of the node's room is enough for the shape, devices included."""
        request = shape.devices
        return fits(shape.need, room) and not (request and self.fit(request, room) is None)

    def slots(self, shape: Shape, room: Mapping[str, int]) -> int:
        """How many times it is enough."""
        count, layout = slots(shape.need, room), self.layout
        if count and shape.devices:
            return min(count, slots_for(shape.devices, layout.model, layout.left(room)))
        return count

    def fit(self, request: DeviceRequest, room: Mapping[str, int]) -> Fit | None:
        return best_fit(request, self.layout.model, self.layout.left(room))

    def seat(self, request: DeviceRequest, room: Mapping[str, int]) -> Seat | None:
        fit = self.fit(request, room)
        return seat_for(self.layout, fit) if fit else None

    def whole(self) -> Totals:
        """All that it has."""
        return {**self.capacity, **dict(self.layout.capacity)}

    def unused(self) -> Totals:
        """What is free if holds are left out."""
        room = dict(self.free)
        add((room,), self.kept.items(), 1)
        return room

    def __lt__(self, other: "Node") -> bool:
        # Reached only when an outdated standing meets that of a new node with the same id.
        return False
