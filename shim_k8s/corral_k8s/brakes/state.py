"""The brakes as they are stored, and the changes that the core has asked for."""

import asyncio
from collections.abc import Callable

from corral_proto import brakes, pb

STOPPED = "a brake has stopped all evictions"


class Brakes:
    def __init__(self) -> None:
        self.on: list[brakes.Brake] = []
        self.stop_evictions = False
        self.listeners: list[Callable[[], None]] = []
        # None stands for news of the ConfigMap.
        self.requests: asyncio.Queue[brakes.StoreBrake | None] = asyncio.Queue()

    def adopt(self, found: list[brakes.Brake]) -> None:
        self.on = found
        self.stop_evictions = any(
            each.kind == each.EVICTIONS and each.partition in ("", "default") for each in found
        )
        for listener in self.listeners:
            listener()

    def as_change(self, answers: int = 0, error: str = "") -> pb.Change:
        return pb.Change(brakes=brakes.StoredBrakes(id=answers, brakes=self.on, error=error))
