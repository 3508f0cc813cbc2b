"""Long questions, each put to a copy of the core in a process of its own."""

import asyncio
import os
import pickle
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

from corral_core.objects.flow import Network
from corral_core.objects.nodes.columns import Column
from corral_core.scheduler import Scheduler
from corral_core.server.forks import Fork, ForkError
from corral_core.whatif.copy import Copy, OutOfTimeError

T = TypeVar("T")

AT_ONCE = 2
MAX_WAITING = 16
_GRACE_S = 2  # For a copy to say what it has found when its time is up.
_NICENESS = 5
_SOLVER = "corral_core.server.solver_worker"


class NoAnswerError(Exception):
    pass


class Copies:
    """Few at a time, whoever asks, since each can come to take as much memory as the core."""

    def __init__(self, scheduler: Scheduler, clock: Callable[[], int]) -> None:
        self.can_fork = hasattr(os, "fork")
        self._scheduler = scheduler
        self._clock = clock
        self._slots = asyncio.Semaphore(AT_ONCE)
        self._asked = 0

    async def ask(self, question: Callable[[Copy], T], limit_s: float) -> T:
        """The limit covers both the wait for a turn and the work. The answer must be picklable."""
        run = self._in_fork if self.can_fork else self._in_thread
        return await self._in_turn(partial(run, question), limit_s)

    async def read(self, work: Callable[[], T], limit_s: float) -> T:
        """The same for work that changes nothing, and so can read the core as it stands."""
        if not self.can_fork:
            return work()
        return await self._in_turn(partial(self._forked, lambda _: work()), limit_s)

    async def _in_turn(self, run: Callable[[float], Awaitable[T]], limit_s: float) -> T:
        if self._asked >= AT_ONCE + MAX_WAITING:
            raise NoAnswerError("too many such questions are waiting")
        deadline_s = time.monotonic() + limit_s
        self._asked += 1
        try:
            async with asyncio.timeout(limit_s + _GRACE_S), self._slots:
                return await run(deadline_s)
        except (TimeoutError, OutOfTimeError):
            raise NoAnswerError(f"it took more than {limit_s:g} s") from None
        except ForkError as error:
            raise NoAnswerError(str(error)) from None
        finally:
            self._asked -= 1

    async def _in_fork(self, question: Callable[[Copy], T], deadline_s: float) -> T:
        def work(copy: Copy) -> T:
            if any(p.flow for t in copy.scheduler.tenants.values() for p in t.partitions.values()):
                import_module(_SOLVER)  # Once, and not in every branch.
            copy.take_over(now_ns)
            return question(copy)

        now_ns = self._clock()
        return await self._forked(work, deadline_s)

    async def _forked(self, work: Callable[[Copy], T], deadline_s: float) -> T:
        def behind(copy: Copy) -> T:
            _step_back()
            return work(copy)

        forks = _Forks(deadline_s)
        fork = forks.start(Copy(self._scheduler, _solve, forks), behind, _GRACE_S)
        # The process is waited for even if the caller has gone.
        finished = asyncio.get_running_loop().run_in_executor(None, forks.finish, fork, _GRACE_S)
        finished.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            answer: T = await asyncio.shield(finished)
            return answer
        finally:
            fork.cancel()

    async def _in_thread(self, question: Callable[[Copy], T], deadline_s: float) -> T:
        """Scheduling pauses for the snapshot, and then shares the interpreter."""
        data, now_ns = self._scheduler.snapshot(), self._clock()

        def work() -> T:
            copy = Copy(Scheduler.restore(data), _solve, Snapshots(deadline_s))
            copy.take_over(now_ns)
            return question(copy)

        return await asyncio.to_thread(work)


@dataclass(frozen=True, slots=True)
class _Forks:
    deadline_s: float

    def __call__(self, copy: Copy, work: Callable[[Copy], T], /) -> Callable[[], T]:
        fork = self.start(copy, work, 0)
        return lambda: self.finish(fork, 0)

    def start(self, copy: Copy, work: Callable[[Copy], object], grace_s: float) -> Fork:
        def answer() -> bytes:
            try:
                return pickle.dumps(work(copy))
            except OutOfTimeError:
                return b""

        # Even if all above it are killed, it ends soon after the deadline.
        return Fork(answer, lifetime_s=_left_s(self.deadline_s) + grace_s + _GRACE_S)

    def finish(self, fork: Fork, grace_s: float) -> Any:
        try:
            data = fork.result(self.deadline_s + grace_s - time.monotonic())
        except ForkError:
            _left_s(self.deadline_s + grace_s)
            raise
        if not data:
            raise OutOfTimeError
        return pickle.loads(data)


@dataclass(frozen=True, slots=True)
class Snapshots:
    """Branches for systems that cannot fork."""

    deadline_s: float

    def __call__(self, copy: Copy, work: Callable[[Copy], T], /) -> Callable[[], T]:
        _left_s(self.deadline_s)
        answer = work(replace(copy, scheduler=Scheduler.restore(copy.scheduler.snapshot())))
        return lambda: answer


def _left_s(deadline_s: float) -> float:
    if (left_s := deadline_s - time.monotonic()) <= 0:
        raise OutOfTimeError
    return left_s


def _step_back() -> None:
    """Where processors or memory are short, the live core comes first."""
    os.setpgid(0, 0)  # Its branches are ended with it.
    os.nice(_NICENESS)
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def _solve(network: Network) -> Column:
    flows: Column = import_module(_SOLVER).solve(*network[:5])
    return flows
