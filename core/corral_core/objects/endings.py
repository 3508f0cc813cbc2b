"""Allocations that have a run-time limit, in the order in which they must end."""

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush

import numpy as np
from sortedcontainers import SortedList

from corral_core.messages import Allocation, Amounts
from corral_core.objects.columns import FOR_EVER, Column, Columns, Mask, Rows
from corral_core.objects.resource import summed

Ending = tuple[int, Iterable[Allocation]]

_MANY_NODES = 256


class Endings:
    def __init__(self) -> None:
        self._at: dict[int, dict[int, Allocation]] = {}  # By end, then by seq.
        self._times: SortedList[int] = SortedList()
        # Each row's first end, and all that ends on it. They are made when first needed.
        self._first: Column = np.zeros(0, np.int64)
        self._due: dict[str, Column] = {}
        self._layout = -1
        self._changed: set[str] = set()  # The ids of the nodes on which those are out of date.

    def __bool__(self) -> bool:
        return bool(self._at)

    def __iter__(self) -> Iterator[Ending]:
        return ((end_ns, self._at[end_ns].values()) for end_ns in self._times)

    def on(
        self, columns: Columns, among: Mask, needs: Iterable[Amounts], one: bool
    ) -> Iterator[Ending]:
        """At least those on the nodes among these where they make room for one of the needs.

        If any `one` such node will do, those that end together may come in several parts.
        """
        count = int(np.count_nonzero(among))
        in_parts = one and count > _MANY_NODES
        if 2 * count > len(among) and not in_parts:  # Picking would cost more than it saves.
            return iter(self)
        self._refresh(columns)
        useful = np.zeros(len(among), bool)
        for need in needs:
            at_last = {name: columns.unused(name) + self._due.get(name, 0) for name, _ in need}
            useful[columns.having(at_last.__getitem__, need, among)] = True
        return self._merged(columns, (useful & (self._first > 0)).nonzero()[0], in_parts)

    def _merged(self, columns: Columns, rows: Rows, in_parts: bool) -> Iterator[Ending]:
        """A node's allocations are read only once the first of them is due."""
        rows = rows[self._first[rows].argsort(kind="stable")]
        ends, read = self._first[rows], 0
        heap: list[tuple[int, int, Allocation]] = []
        while heap or read < len(rows):
            while read < len(rows) and not (heap and heap[0][0] < int(ends[read]) + in_parts):
                for each in columns.nodes[rows[read]].allocations.values():
                    if each.end_ns:
                        heappush(heap, (each.end_ns, each.seq, each))
                read += 1
            end_ns, together = heap[0][0], []
            while heap and heap[0][0] == end_ns:
                together.append(heappop(heap)[2])
            yield end_ns, together

    def _refresh(self, columns: Columns) -> None:
        if self._layout != columns.layout:
            self._layout, self._first = columns.layout, np.zeros(len(columns.nodes), np.int64)
            self._due, self._changed = {}, set(columns.row)
        for id in self._changed:
            if (row := columns.row.get(id)) is None:
                continue
            limited = [each for each in columns.nodes[row].allocations.values() if each.end_ns]
            self._first[row] = min([FOR_EVER, *(each.end_ns for each in limited)]) if limited else 0
            due = dict.fromkeys(self._due, 0) | dict(summed(*[each.amounts for each in limited]))
            for name, amount in due.items():
                if name not in self._due:
                    self._due[name] = np.zeros(len(self._first), np.int64)
                self._due[name][row] = amount
        self._changed.clear()

    def _note(self, allocation: Allocation) -> None:
        self._changed.add(allocation.node_id)
        if len(self._changed) > len(self._first):  # Nodes have come and gone.
            self._layout = -1
            self._changed.clear()

    def add(self, allocation: Allocation) -> None:
        if self._layout >= 0:
            self._note(allocation)
        together = self._at.get(allocation.end_ns)
        if together is None:
            together = self._at[allocation.end_ns] = {}
            self._times.add(allocation.end_ns)
        together[allocation.seq] = allocation

    def remove(self, allocation: Allocation) -> None:
        if self._layout >= 0:
            self._note(allocation)
        together = self._at[allocation.end_ns]
        del together[allocation.seq]
        if not together:
            del self._at[allocation.end_ns]
            self._times.remove(allocation.end_ns)
