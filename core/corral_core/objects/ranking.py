"""Orders that are kept up to date, so that nothing has to be sorted."""

from heapq import heapify, heappop, heappush, heapreplace
from itertools import count
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Key = tuple[Any, ...]

# Keeps tuple comparison away from the items when an outdated key equals another.
tickets = count()


class Ranking(Generic[T]):
    """A heap whose items can move or leave. `first` is the one with the lowest key."""

    __slots__ = ("_heap", "_outdated", "first", "items")

    def __init__(self) -> None:
        self.first: T | None = None
        self.items: dict[T, Key] = {}  # Each item's heap entry: its key, a ticket and itself.
        self._heap: list[Key] = []
        self._outdated = 0

    def put(self, item: T, key: Key) -> None:
        heap = self._heap
        entry = key + (next(tickets), item)  # noqa: RUF005 (it is quicker)
        if item is self.first:
            heapreplace(heap, entry)
        else:
            heappush(heap, entry)
            self._outdated += item in self.items
        self.items[item] = entry
        if self._outdated and (
            self._outdated > len(self.items) or self.items.get(heap[0][-1]) is not heap[0]
        ):
            self._settle()
        self.first = heap[0][-1]

    def discard(self, item: T) -> None:
        old, heap = self.items.pop(item, None), self._heap
        if old is None:
            return
        if heap[0] is old:
            heappop(heap)
        else:
            self._outdated += 1
        if self._outdated:
            self._settle()
        if heap:
            self.first = heap[0][-1]
        else:
            self.first = None
            self.items.clear()  # Gives back its memory. Each application has one.

    def _settle(self) -> None:
        """Outdated entries stay in the heap until they surface, or outnumber the live ones."""
        heap, items = self._heap, self.items
        if self._outdated > len(items):
            heap[:] = items.values()
            heapify(heap)
            self._outdated = 0
        while heap and items.get(heap[0][-1]) is not heap[0]:
            heappop(heap)
            self._outdated -= 1


class Peak:
    """The largest of a changing collection of numbers; None while it is empty."""

    __slots__ = ("_counts", "_heap", "top")

    def __init__(self) -> None:
        self.top: int | None = None
        self._counts: dict[int, int] = {}  # Has every value in the heap, if only with a 0.
        self._heap: list[int] = []

    def swap(self, old: int | None, new: int | None) -> bool:
        """Takes one `old` out and puts one `new` in, where not None. True if `top` has moved."""
        counts, heap = self._counts, self._heap
        if new is not None:
            if new not in counts:
                heappush(heap, -new)
            counts[new] = counts.get(new, 0) + 1
        if old is not None:
            counts[old] -= 1
            while heap and not counts[-heap[0]]:
                del counts[-heappop(heap)]
        before, self.top = self.top, -heap[0] if heap else None
        return self.top != before
