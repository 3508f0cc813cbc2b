"""Limits on resources and running applications: a queue's, a user's or a group's."""

from collections.abc import Mapping
from enum import StrEnum
from math import inf

from corral_core.objects.resource import Shape, Totals
from corral_core.objects.waiting import Gate


class Holder(StrEnum):
    QUEUE = "queue"
    USER = "user"
    GROUP = "group"


class Quota:
    __slots__ = (
        "holder", "max", "max_running", "members", "name", "otherwise", "path", "room",
        "running", "slots", "used",
    )  # fmt: skip

    def __init__(self, holder: Holder, name: str, path: str, eased: dict[Gate, None]) -> None:
        self.holder = holder
        self.name = name  # Of the user or group.
        self.path = path  # Of the queue that sets it.
        self.max: Mapping[str, int] = {}
        # The limit on types that `max` leaves out. Root's is 0: what no node has, nobody gets.
        self.otherwise: float = inf
        self.used: Totals = {}
        self.max_running = 0
        self.running = 0
        self.members = 0  # Applications charged to it.
        self.room = Gate(self.admits, eased, by_size=True)
        self.slots = Gate(lambda _: self.has_slot(), eased, by_size=True)

    def admits(self, shape: Shape) -> bool:
        limits, used, otherwise = self.max, self.used, self.otherwise
        for name, amount in shape.need:
            if used.get(name, 0) + amount > limits.get(name, otherwise):
                return False
        return True

    def has_slot(self) -> bool:
        return not self.max_running or self.running < self.max_running
