"""Allocations that have a run-time limit, in the order in which they must end."""

from collections.abc import Iterable, Iterator

from sortedcontainers import SortedList

from corral_core.messages import Allocation


class Endings:
    def __init__(self) -> None:
        self._at: dict[int, dict[int, Allocation]] = {}  # By end, then by seq.
        self._times: SortedList[int] = SortedList()

    def __bool__(self) -> bool:
        return bool(self._at)

    def __iter__(self) -> Iterator[tuple[int, Iterable[Allocation]]]:
        return ((end_ns, self._at[end_ns].values()) for end_ns in self._times)

    def add(self, allocation: Allocation) -> None:
        together = self._at.get(allocation.end_ns)
        if together is None:
            together = self._at[allocation.end_ns] = {}
            self._times.add(allocation.end_ns)
        together[allocation.seq] = allocation

    def remove(self, allocation: Allocation) -> None:
        together = self._at[allocation.end_ns]
        del together[allocation.seq]
        if not together:
            del self._at[allocation.end_ns]
            self._times.remove(allocation.end_ns)
