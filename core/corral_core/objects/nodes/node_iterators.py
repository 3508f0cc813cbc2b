"""The open nodes in order, and where in that order the search for a node starts.

A search goes on from its start, wraps around, and meets each node once.
"""

from heapq import heapify, heappop, heappush, heapreplace
from zlib import crc32

from sortedcontainers import SortedList

from corral_core.config.model import NodeIteration
from corral_core.objects.node import Standing

_MASK = 2**64 - 1


class DefaultIterator:
    """Starts at the best node. A heap is enough for that, and much quicker than a sorted list."""

    def __init__(self) -> None:
        self.heap: list[Standing] = []  # The first is always up to date, and others may not be.
        self._open = 0

    def clear(self) -> None:
        self.heap, self._open = [], 0

    def move(self, old: Standing | None, new: Standing | None) -> None:
        """Called once the node's `standing` is the new one."""
        heap = self.heap
        if old is not None and new is not None and heap[0] is old:
            heapreplace(heap, new)
        else:
            self._open += bool(new) - bool(old)
            if new:
                heappush(heap, new)
            if len(heap) > 2 * self._open + 8:
                heap[:] = [standing for standing in heap if standing[2].standing is standing]
                heapify(heap)
        while heap and heap[0][2].standing is not heap[0]:
            heappop(heap)

    def start(self, turn: int) -> Standing | None:
        """None for the best node. `turn` counts placements, so that each gets a new start, while
        a search that fails, or is repeated, changes nothing."""
        return None


class RoundRobinIterator(DefaultIterator):
    """Starts at a random node."""

    def __init__(self, seed: int, partition: str) -> None:
        super().__init__()
        self._seed = seed << 32 ^ seed >> 32 ^ crc32(partition.encode())
        self._order: SortedList[Standing] = SortedList()

    def clear(self) -> None:
        super().clear()
        self._order.clear()

    def move(self, old: Standing | None, new: Standing | None) -> None:
        super().move(old, new)
        if old:
            self._order.remove(old)
        if new:
            self._order.add(new)

    def start(self, turn: int) -> Standing | None:
        return self._order[self.position(turn, len(self._order))]

    def position(self, turn: int, nodes: int) -> int:
        # SplitMix64: random access to a seeded sequence, with no state to save or undo.
        x = (self._seed + (turn + 1) * 0x9E3779B97F4A7C15) & _MASK
        x = ((x ^ x >> 30) * 0xBF58476D1CE4E5B9) & _MASK
        x = ((x ^ x >> 27) * 0x94D049BB133111EB) & _MASK
        return (x ^ x >> 31) % nodes


def node_iterator(kind: NodeIteration, seed: int, partition: str) -> DefaultIterator:
    if kind is NodeIteration.ROUND_ROBIN:
        return RoundRobinIterator(seed, partition)
    return DefaultIterator()
