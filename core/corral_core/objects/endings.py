"""Allocations that have a run-time limit, in the order in which they must end."""

from collections.abc import Collection, Hashable, Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from sortedcontainers import SortedList

from corral_core.messages import Allocation, Amounts
from corral_core.objects.devices.layouts import Layout
from corral_core.objects.node import Node, Standing
from corral_core.objects.nodes.columns import FOR_EVER, Column, Columns, Mask, Rows
from corral_core.objects.resource import Shape, Totals

Ending = tuple[int, Collection[Allocation]]

_MAX_ROWS, _MAX_SIZES = 32_768, 32  # For which starts are remembered.


class Prospects(NamedTuple):
    rows: Rows
    first_ends: Column  # 0 where nothing has a limit.
    now: Mask  # Whether they have the amounts already.


class _Starts(dict[Hashable, int]):
    """When one node has room for each size. Holds and trials come and go without changing that."""

    __slots__ = ("basis", "standing")
    basis: tuple[Layout, Totals]
    standing: Standing | None  # While the node has this one, not even the basis needs a look.


class Endings:
    def __init__(self) -> None:
        self._at: dict[int, dict[int, Allocation]] = {}  # By end, then by seq.
        self._times: SortedList[int] = SortedList()
        self._lay_out({})

    def _lay_out(self, row: dict[str, int]) -> None:
        """What is known of each row is worked out when it is first needed."""
        self._row = row
        self._outdated: Mask = np.ones(len(row), bool)
        self._first: Column = np.zeros(len(row), np.int64)  # Its first end. 0 if it has none.
        self._due: dict[str, Column] = {}  # All that ends on it.
        self._starts: dict[int, _Starts] = {}

    def __bool__(self) -> bool:
        return bool(self._at)

    def __iter__(self) -> Iterator[Ending]:
        return ((end_ns, self._at[end_ns].values()) for end_ns in self._times)

    def add(self, allocation: Allocation) -> None:
        if (row := self._row.get(allocation.node_id)) is not None:
            self._outdated[row] = True
        together = self._at.get(allocation.end_ns)
        if together is None:
            together = self._at[allocation.end_ns] = {}
            self._times.add(allocation.end_ns)
        together[allocation.seq] = allocation

    def remove(self, allocation: Allocation) -> None:
        if (row := self._row.get(allocation.node_id)) is not None:
            self._outdated[row] = True
        together = self._at[allocation.end_ns]
        del together[allocation.seq]
        if not together:
            del self._at[allocation.end_ns]
            self._times.remove(allocation.end_ns)

    def prospects(self, columns: Columns, rows: Rows, need: Amounts) -> Prospects:
        """Those of the rows that will have this much unused, once their limits have ended."""
        self._refresh(columns, rows)
        now, at_last = np.ones(len(rows), bool), np.ones(len(rows), bool)
        for name, amount in need:
            unused = columns.unused(name)[rows]
            now &= unused >= amount
            at_last &= (unused + self._due[name][rows] if name in self._due else unused) >= amount
        rows = rows[at_last]
        return Prospects(rows, self._first[rows], now[at_last])

    def start_ns(self, row: int, node: Node, shape: Shape) -> int:
        """`first_room`'s time, for one of the `prospects`. Many asks weigh the same nodes."""
        known = self._starts.get(row)
        if known is None or not (node.standing and known.standing is node.standing):
            basis = node.layout, node.unused()
            if known is None or known.basis != basis:
                if len(self._starts) >= _MAX_ROWS:
                    self._starts.clear()
                known = self._starts[row] = _Starts()
            known.basis, known.standing = basis, node.standing
        size = shape.need, shape.devices
        if (start_ns := known.get(size)) is None:
            if len(known) >= _MAX_SIZES:
                known.clear()
            start_ns = known[size] = first_room(node, shape)[0]
        return start_ns

    def _refresh(self, columns: Columns, rows: Rows) -> None:
        if self._row is not columns.row:  # Nodes have come or gone.
            self._lay_out(columns.row)
        for row in rows[self._outdated[rows]].tolist():
            first_ns, due = 0, dict.fromkeys(self._due, 0)
            for each in columns.nodes[row].allocations.values():
                if each.end_ns:
                    first_ns = min(first_ns or FOR_EVER, each.end_ns)
                    for name, amount in each.amounts:
                        due[name] = due.get(name, 0) + amount
            for name, amount in due.items():
                if name not in self._due:
                    self._due[name] = np.zeros(len(self._first), np.int64)
                self._due[name][row] = amount
            self._first[row], self._outdated[row] = first_ns, False
            self._starts.pop(row, None)


def first_room(node: Node, shape: Shape) -> tuple[int, Totals]:
    """The first end by which the node takes the shape, holds apart, and its room then.

    That is 0 if it does now, and FOR_EVER if run-time limits do not tell.
    """
    room, start_ns = node.unused(), 0
    limited = [each for each in node.allocations.values() if each.end_ns]
    for each in sorted(limited, key=attrgetter("end_ns")):
        if each.end_ns > start_ns and node.takes(shape, room):
            return start_ns, room
        if not (shape.devices and each.traits.pinned()):  # Its devices are never held.
            for name, amount in each.room:
                room[name] = room.get(name, 0) + amount
            start_ns = each.end_ns
    return start_ns if node.takes(shape, room) else FOR_EVER, room
