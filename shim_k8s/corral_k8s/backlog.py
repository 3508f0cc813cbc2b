"""Work that waits its turn."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Generic, TypeVar

from corral_k8s.bugs import report
from corral_k8s.patience import at_most

RETRY_S = 10

T = TypeVar("T", bound=Hashable)


class Backlog(Generic[T]):
    """First in, first out. An item that is waiting already keeps its place."""

    def __init__(self) -> None:
        self._ahead: asyncio.Event | None = None
        self._patience_s = 0.0
        self.idle = asyncio.Event()
        self.idle.set()
        self._since: OrderedDict[T, float] = OrderedDict()
        self._filled = asyncio.Event()
        self._in_hand = 0

    def __len__(self) -> int:
        return len(self._since)

    def add(self, item: T) -> None:
        if item not in self._since:
            self._since[item] = time.monotonic()
            self._filled.set()
            self.idle.clear()

    def add_later(self, item: T, delay_s: float = RETRY_S) -> None:
        asyncio.get_running_loop().call_later(delay_s, self.add, item)

    def clear(self) -> None:
        """Items that have been started carry on."""
        self._since.clear()
        if not self._in_hand:
            self.idle.set()

    def give_way(self, ahead: "Backlog[Any]", patience_s: float) -> None:
        """Items wait until `ahead` is idle, but none for longer than `patience_s`."""
        self._ahead, self._patience_s = ahead.idle, patience_s

    async def serve(self, handle: Callable[[T], Awaitable[None]], at_once: int) -> None:
        """Runs for ever. Items are started in order, and one that fails is logged and dropped."""
        slots = asyncio.Semaphore(at_once)

        async def work(item: T) -> None:
            try:
                await handle(item)
            except Exception as error:
                report("finish a piece of work", error)
            finally:
                slots.release()
                self._in_hand -= 1
                if not self._in_hand and not self._since:
                    self.idle.set()

        async def hand_out(tasks: asyncio.TaskGroup) -> None:
            while True:
                await slots.acquire()
                await self._next_turn()
                self._in_hand += 1
                tasks.create_task(work(self._since.popitem(last=False)[0]))

        try:
            async with asyncio.TaskGroup() as tasks:
                await hand_out(tasks)
        finally:
            self.idle.set()  # Nothing more will be done, so there is nothing to give way to.

    async def _next_turn(self) -> None:
        while True:
            if not self._since:
                self._filled.clear()
                await self._filled.wait()
            if self._since and self._ahead and not self._ahead.is_set():
                waited_s = time.monotonic() - next(iter(self._since.values()))
                await at_most(self._patience_s - waited_s, self._ahead.wait())
            if self._since:
                return
