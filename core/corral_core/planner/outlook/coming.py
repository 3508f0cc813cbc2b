"""The ends of run-time limits that could make room for some members, up to a horizon."""

from collections.abc import Collection, Iterable, Iterator
from heapq import heappop, heappush, merge
from itertools import groupby
from operator import itemgetter

import numpy as np

from corral_core.messages import Allocation
from corral_core.objects.endings import Ending
from corral_core.objects.nodes.columns import FOR_EVER, Mask
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape

_NODES_AT_ONCE = 256  # Work that began together ends together, and a few of its nodes often do.


class Coming:
    """Its listings are in the order of time, and never part what ends together on one node."""

    def __init__(self, partition: Partition, horizon: int) -> None:
        self.cut_short = False
        self._horizon = horizon  # Bounds each of these counts.
        self._read = 0  # Allocations, wherever they are.
        self._weighed = 0  # Nodes.
        self._listed = 0  # Allocations on those.
        self._endings = partition.endings
        self._nodes = partition.nodes

    @property
    def steps(self) -> int:
        return self._read + self._weighed + self._listed

    def everywhere(self) -> Iterator[Ending]:
        for ending in self._endings:
            if self._is_beyond(self._read):
                return
            self._read += len(ending[1])
            yield ending

    def on(self, among: Mask, shapes: Collection[Shape]) -> Iterator[Ending]:
        """Work is put off until enough has ended on its node for a member. Most never is."""
        columns, endings = self._nodes.columns(), self._endings
        first_ends, rows = np.zeros(len(among), np.int64), among.nonzero()[0]
        for shape in shapes:
            found = endings.prospects(columns, rows, shape.need)
            first_ends[found.rows] = found.first_ends
        rows = first_ends.nonzero()[0]
        rows = rows[first_ends[rows].argsort(kind="stable")]
        heap: list[tuple[int, int, Allocation]] = []
        for first_ns, together in groupby(rows.tolist(), first_ends.item):
            yield from self._before(first_ns, heap)
            if self._is_beyond(max(self._weighed, self._listed)):
                return
            for number, row in enumerate(together):
                if number and not number % _NODES_AT_ONCE:
                    yield from self._before(first_ns + 1, heap)
                    if self._is_beyond(max(self._weighed, self._listed)):
                        return
                self._weighed += 1
                node = columns.nodes[row]
                start_ns = min([endings.start_ns(row, node, shape) for shape in shapes])
                for each in node.allocations.values() if start_ns < FOR_EVER else ():
                    if each.end_ns:
                        heappush(heap, (max(start_ns, each.end_ns), each.seq, each))
        yield from self._before(FOR_EVER, heap)

    def on_or_in_groups(self, among: Mask, shapes: Collection[Shape]) -> Iterator[Ending]:
        """Work in a group may be in the way by a rule, from any node."""
        alone = ((t, [a for a in work if not a.memberships]) for t, work in self.on(among, shapes))
        grouped = ((t, [a for a in work if a.memberships]) for t, work in self.everywhere())
        for end_ns, parts in groupby(merge(alone, grouped, key=itemgetter(0)), itemgetter(0)):
            if work := [each for _, part in parts for each in part]:
                yield end_ns, work

    def _before(self, time_ns: int, heap: list[tuple[int, int, Allocation]]) -> Iterable[Ending]:
        while heap and heap[0][0] < time_ns and not self._is_beyond(self._listed):
            end_ns, together = heap[0][0], []
            while heap and heap[0][0] == end_ns:
                together.append(heappop(heap)[2])
            self._listed += len(together)
            yield end_ns, together

    def _is_beyond(self, count: int) -> bool:
        self.cut_short |= count >= self._horizon
        return count >= self._horizon
