"""Limits on resources and running applications: a queue's, a user's or a group's."""

from collections.abc import Mapping
from enum import StrEnum
from math import inf
from typing import TYPE_CHECKING

from corral_core.objects.order.waiting import Gate
from corral_core.objects.resource import Shape, Totals

if TYPE_CHECKING:
    from corral_core.objects.hold import Hold


class Holder(StrEnum):
    QUEUE = "queue"
    USER = "user"
    GROUP = "group"


class Quota:
    __slots__ = (
        "held", "holder", "holds", "leaving", "max", "max_running", "members", "name",
        "otherwise", "passable", "path", "room", "running", "slots", "stuck", "used",
    )  # fmt: skip

    def __init__(self, holder: Holder, name: str, path: str, eased: dict[Gate, None]) -> None:
        self.holder = holder
        self.name = name  # Of the user or group.
        self.path = path  # Of the queue that sets it.
        self.max: Mapping[str, int] = {}
        # The limit on types that `max` leaves out. Root's is 0: what no node has, nobody gets.
        self.otherwise: float = inf
        self.used: Totals = {}
        self.holds: dict[Hold, None] = {}
        self.passable: dict[Hold, None] = {}  # Those of them that are not a preemptor's.
        self.held: Totals = {}  # By those, on top of `used`.
        self.leaving: Totals = {}  # The part of `used` that has been told to go.
        self.stuck: Totals = {}  # The part of that which is overdue.
        self.max_running = 0
        self.running = 0
        self.members = 0  # Applications charged to it.
        self.room = Gate(self._may_admit, eased, by_size=True)
        self.slots = Gate(lambda _: self.has_slot(), eased, by_size=True)

    def admits(self, shape: Shape) -> bool:
        """Holds apart."""
        limits, used, otherwise = self.max, self.used, self.otherwise
        for name, amount in shape.need:
            if used.get(name, 0) + amount > limits.get(name, otherwise):
                return False
        return True

    def admits_beside(self, shape: Shape, more: Mapping[str, int]) -> bool:
        limits, used, otherwise = self.max, self.used, self.otherwise
        return all(
            used.get(name, 0) + more.get(name, 0) + amount <= limits.get(name, otherwise)
            for name, amount in shape.need
        )

    def could_admit(self, shape: Shape) -> bool:
        """Whether it would if nothing else ran."""
        return all(amount <= self.max.get(name, self.otherwise) for name, amount in shape.need)

    def _may_admit(self, shape: Shape) -> bool:
        if self.held and not (shape.limit_ns or shape.required_node):
            return self.admits_beside(shape, self.held)
        return self.admits(shape)

    def has_slot(self) -> bool:
        return not self.max_running or self.running < self.max_running
