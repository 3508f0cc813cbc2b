"""The course of one experiment, for plots, in a fixed amount of memory."""

import math
from collections import Counter
from collections.abc import Sequence

from corral_mock.outcome import Allocation
from corral_mock.simulator.occupancy import Occupancy
from corral_mock.traces.model import SECOND_NS, Job, Node

MAX_STEPS = 320
_BINS_PER_DECADE = 20


class Timeline:
    """Its axis is nanoseconds in a replay, and the GPU demand so far in a fill."""

    def __init__(self) -> None:
        self.step = 1
        self.end = 0
        self.resource = ""  # That of `idle` and `stranded`.
        # Times the length for which they held, in each step: the share of each resource in use,
        # the shares that are idle while jobs wait and that are stranded, and the number of jobs
        # that wait or were turned away.
        self._sums: list[list[float]] = []
        self._waits: Counter[int] = Counter()
        self._by_size: dict[int, list[int]] = {}
        self._capacity: Counter[str] = Counter()
        self._used: Counter[str] = Counter()
        self._running: dict[str, list[Allocation]] = {}
        self._stranded = 0.0

    def begin(self, nodes: Sequence[Node], jobs: Sequence[Job], least_length: int) -> None:
        self._occupancy = Occupancy(nodes, jobs)
        self.resource = self._occupancy.resource
        self.step = max(2 * least_length // MAX_STEPS, 1)
        for node in nodes:
            self._capacity.update(node.resources)

    def placed(self, allocation: Allocation) -> None:
        self._running.setdefault(allocation.application, []).append(allocation)
        self._used.update(allocation.resources)
        self._occupancy.book(allocation, 1)

    def left(self, job_id: str) -> None:
        for allocation in self._running.pop(job_id, ()):
            self._used.subtract(allocation.resources)
            self._occupancy.book(allocation, -1)

    def waited(self, job: Job, wait_ns: int) -> None:
        seconds = wait_ns / SECOND_NS
        self._waits[math.ceil(math.log10(max(seconds, 1)) * _BINS_PER_DECADE)] += 1
        sums = self._by_size.setdefault((job.members - 1).bit_length(), [0, 0])
        sums[0] += 1
        sums[1] += wait_ns

    def advance(self, to: int, waiting: int) -> None:
        """The present state has held up to here. What is stranded is worked out once a step."""
        while to > self.step * MAX_STEPS:
            pairs = [self._sums[at : at + 2] for at in range(0, len(self._sums), 2)]
            self._sums = [list(map(sum, zip(*pair, strict=True))) for pair in pairs]
            self.step *= 2
        shares = [self._used[name] / total for name, total in self._capacity.items()]
        idle = 1 - self._used[self.resource] / self._capacity[self.resource] if waiting else 0
        while self.end < to:
            index = self.end // self.step
            until = min(to, (index + 1) * self.step)
            if index == len(self._sums):
                self._sums.append([0.0] * (len(shares) + 3))
            # A state that lasts, such as the one after a burst, is worth a look of its own.
            if self.end % self.step == 0 or 4 * (until - self.end) >= self.step:
                self._stranded = self._occupancy.stranded()
            for at, value in enumerate([*shares, idle, self._stranded, waiting]):
                self._sums[index][at] += value * (until - self.end)
            self.end = until

    def used(self) -> dict[str, list[float]]:
        """This and the next three are means over each step."""
        return {name: self._means(at) for at, name in enumerate(self._capacity)}

    def idle(self) -> list[float]:
        return self._means(-3)

    def stranded(self) -> list[float]:
        return self._means(-2)

    def waiting(self) -> list[float]:
        return self._means(-1)

    def mean_stranded(self) -> float:
        return sum(sums[-2] for sums in self._sums) / self.end if self.end else 0.0

    def started_within(self) -> list[tuple[float, float]]:
        """Seconds, rising by an eighth each time, and the share of jobs that waited no longer."""
        points, count = [], 0
        for bin in range(max(self._waits, default=-1) + 1):
            count += self._waits[bin]
            points.append((10 ** (bin / _BINS_PER_DECADE), count / self._waits.total()))
        return points

    def wait_by_size(self) -> dict[int, float]:
        """Mean seconds, by the power of two that a job's number of members is rounded up to."""
        sizes = sorted(self._by_size.items())
        return {2**power: total_ns / count / SECOND_NS for power, (count, total_ns) in sizes}

    def _means(self, at: int) -> list[float]:
        lengths = (min(self.step, self.end - index * self.step) for index in range(MAX_STEPS))
        return [sums[at] / length for sums, length in zip(self._sums, lengths, strict=False)]
