"""Recounts what a server answered, so that a wrong answer never becomes a figure."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from benchmarks.workloads import GPU, Ask, Workload
from corral_proto import si


class BenchmarkError(Exception):
    """A run went wrong, and has no figures."""


def verify(
    work: Workload, responses: Iterable[si.AllocationResponse], expected: int, *, core: bool
) -> None:
    """Each allocation answers its own ask.

    A `core` must also overfill no node, evict no more than it has to, and put each real ask where
    one of its placeholders was.
    """
    ledger = _Ledger(work, core)
    for response in responses:
        for release in response.released:
            ledger.release(release)
        for new in response.new:
            ledger.allocate(new)
    if ledger.placed != expected:
        raise BenchmarkError(f"{ledger.placed:,} asks were placed, not {expected:,}")
    if core and ledger.victims != work.victims:
        raise BenchmarkError(f"{ledger.victims:,} were evicted, not {work.victims:,}")


class _Ledger:
    def __init__(self, work: Workload, core: bool) -> None:
        self.placed = self.victims = 0
        self._core = core
        self._work = work
        self._unanswered = {(ask.app, ask.key): ask for ask in work.every_ask()}
        self._running: dict[tuple[str, str], tuple[str, Ask]] = {}
        self._free = {node: work.capacity(node) for node in work.nodes}
        # Placeholders that were given up and not yet replaced, by application and node.
        self._vacated: Counter[tuple[str, str]] = Counter()

    def release(self, release: si.AllocationRelease) -> None:
        if (name := (release.applicationID, release.allocationKey)) not in self._running:
            raise BenchmarkError(f"{release.allocationKey!r} was released but not running")
        node, ask = self._running.pop(name)
        self._use(node, ask, -1)
        self.victims += release.terminationType == si.PREEMPTED_BY_SCHEDULER
        if ask.placeholder:
            self._vacated[ask.app, node] += 1

    def allocate(self, new: si.Allocation) -> None:
        name, node = (new.applicationID, new.allocationKey), new.nodeID
        if name not in self._unanswered:
            raise BenchmarkError(f"{new.allocationKey!r} was placed twice, or never asked for")
        ask = self._unanswered.pop(name)
        if _given(new.resourcePerAlloc.SerializeToString()) != (
            ask.cpu_milli,
            ask.memory,
            ask.gpus,
        ):
            raise BenchmarkError(f"{ask.key!r} was given the wrong size")
        if node not in self._free:
            raise BenchmarkError(f"{ask.key!r} was placed on the unknown node {node!r}")
        if (suited := self._work.classes.get(ask.key)) and (node in suited.names) != suited.only:
            raise BenchmarkError(f"{ask.key!r} was placed on {node}, which its class refuses")
        if self._core and ask.task_group and not ask.placeholder:
            if not self._vacated[ask.app, node]:
                raise BenchmarkError(f"{ask.key!r} replaced no placeholder on {node}")
            self._vacated[ask.app, node] -= 1
        self._running[name] = node, ask
        self.placed += 1
        self._use(node, ask, 1)

    def _use(self, node: str, ask: Ask, sign: int) -> None:
        cpu_milli, memory, gpus = self._free[node]
        free = cpu_milli - sign * ask.cpu_milli, memory - sign * ask.memory, gpus - sign * ask.gpus
        self._free[node] = free
        if self._core and min(free) < 0:
            raise BenchmarkError(f"{node} was overfilled")


@lru_cache(maxsize=1024)
def _given(resource: bytes) -> tuple[int, ...]:
    amounts = si.Resource.FromString(resource).resources
    return tuple(amounts[name].value for name in ("vcore", "memory", GPU))
