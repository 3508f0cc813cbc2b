"""A core that may be spoilt, and running it ahead of the clock."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

from corral_core.messages import Allocation, Effect, GangAllocated, Release
from corral_core.objects.flow import Network, Problem
from corral_core.objects.nodes.columns import Column
from corral_core.planner.flow.rounds import is_waiting
from corral_core.scheduler import Scheduler

T = TypeVar("T")

BUDGET = 256


class OutOfTimeError(Exception):
    """The question has had its time, so no more is tried."""


class Brancher(Protocol):
    def __call__(self, copy: "Copy", work: Callable[["Copy"], T], /) -> Callable[[], T]:
        """Starts the work on a copy of the copy, and returns what waits for its result."""


@dataclass(frozen=True, slots=True)
class Copy:
    scheduler: Scheduler
    solve: Callable[[Network], Column]
    brancher: Brancher

    def branch(self, work: Callable[["Copy"], T]) -> Callable[[], T]:
        """The work must find its objects by name, and return plain values."""
        return self.brancher(self, work)

    def take_over(self, now_ns: int) -> None:
        """What the original owed to others, or was owed by its solver, is now the copy's affair."""
        scheduler = self.scheduler
        scheduler.problems.clear()
        for tenant in scheduler.tenants.values():
            scheduler.apply(now_ns, tenant.rm_id, ())
            scheduler.take_effects(tenant.rm_id)
            for partition in tenant.partitions.values():
                partition.set_time(scheduler.now_ns)
                if (flow := partition.flow) and is_waiting(flow) and flow.last:
                    flow.unsent = flow.last

    def play(
        self, rm_id: str, span_ns: int, staying: Container[int] | None = (), budget: int = BUDGET
    ) -> Iterator[list[Effect]]:
        """Lets so much time pass, and yields the effects of each `budget` steps.

        Whenever all is quiet, what has been told to stop leaves, unless it is overdue or its seq
        is among `staying`. With None, nothing leaves.
        """
        scheduler = self.scheduler
        now_ns, until_ns = scheduler.now_ns, scheduler.now_ns + span_ns
        others = scheduler.tenants.keys() - {rm_id}
        scheduler.set_synced(rm_id, True)
        while True:
            more = scheduler.step(now_ns, budget, others)
            while scheduler.problems:
                self._answer(scheduler.problems.pop(0))
                more = True
            yield (effects := scheduler.take_effects(rm_id))
            # The caller may have answered those with inputs of its own.
            if more or effects or (staying is not None and self._confirm(rm_id, staying)):
                continue
            due_ns = scheduler.next_timer_ns(others)
            if due_ns is None or due_ns > until_ns:
                return
            now_ns = max(now_ns, due_ns)

    def _answer(self, problem: Problem) -> None:
        self.scheduler.solved(self.scheduler.now_ns, problem, self.solve(problem.network))

    def _confirm(self, rm_id: str, staying: Container[int]) -> bool:
        gone = [
            Release(partition.name, each.allocation.app_id, each.allocation.key, confirmation=True)
            for partition in self.scheduler.tenants[rm_id].partitions.values()
            for seq, each in sorted(partition.departures.by_seq.items())
            if not each.stuck and seq not in staying
        ]
        self.scheduler.apply(self.scheduler.now_ns, rm_id, gone)
        return bool(gone)


def allocations_of(effect: Effect) -> tuple[Allocation, ...]:
    if isinstance(effect, Allocation):
        return (effect,)
    return effect.members if isinstance(effect, GangAllocated) else ()
