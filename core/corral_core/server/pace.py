"""Long work that only reads, done a slice at a time so that scheduling goes on."""

from collections.abc import Generator, Mapping
from time import perf_counter
from typing import TypeVar, cast

from corral_core.server.engine import Engine
from corral_core.server.slices import let_others_run

T = TypeVar("T")
Steps = Generator[None, None, T]  # Anything may change between two of its steps.

SLICE_S = 0.005


def values_now(sorted_dict: Mapping[str, T]) -> list[T]:
    """A copy to go through, in no order. That is many times quicker than in order."""
    return list(dict.values(cast("dict[str, T]", sorted_dict)))


class Pace:
    """However many are at work, one slice is done for each turn of the scheduling loop."""

    def __init__(self, engine: Engine) -> None:
        self._turnstile = engine.turnstile
        self._since = perf_counter()
        self.worked_s = 0.0

    def due(self) -> bool:
        return perf_counter() - self._since > SLICE_S

    async def breathe(self) -> None:
        if self.due():
            await self.give_way()

    async def give_way(self) -> None:
        self.worked_s += perf_counter() - self._since
        async with self._turnstile:
            await let_others_run()
        self._since = perf_counter()

    async def finish(self, steps: Steps[T]) -> T:
        while True:
            try:
                next(steps)
            except StopIteration as end:
                self.worked_s += perf_counter() - self._since
                result: T = end.value
                return result
            if self.due():
                await self.give_way()
