"""The nodes as numpy columns, for questions about all of them at once."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import Amounts
from corral_core.objects.node import Node

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
Column = NDArray[np.int64]


class Columns:
    """Rows are in id order, so the first of several equal rows wins a tie, as it should.

    Changes are only noted, and copied in by `refresh`, so that placements which need no scan
    pay nothing. A type gets a column when it is first asked about.
    """

    def __init__(self, by_id: Mapping[str, Node], capacity: Mapping[str, int]) -> None:
        self.changed: set[Node] = set()
        self.nodes: list[Node] = []
        self.open: Mask = np.zeros(0, bool)
        self.schedulable: Mask = np.zeros(0, bool)
        self.score: NDArray[np.float64] = np.zeros(0)
        self._by_id = by_id
        self._types = capacity
        self._row: dict[Node, int] = {}
        self._free: dict[str, Column] = {}
        self._capacity: dict[str, Column] = {}
        self._regroup = False

    def regroup(self) -> None:
        """A node came or went."""
        self._regroup = True

    def refresh(self) -> "Columns":
        if self._regroup:
            self._reorder()
        for node in self.changed:
            row, standing = self._row[node], node.standing
            self.open[row] = standing is not None
            self.schedulable[row] = node.schedulable
            self.score[row] = standing[0] if standing else 0.0
            for name, column in self._free.items():
                column[row] = node.free.get(name, 0)
            for name, column in self._capacity.items():
                column[row] = node.capacity.get(name, 0)
        self.changed.clear()
        return self

    def free(self, name: str) -> Column:
        return self._column(self._free, name, lambda node: node.free)

    def capacity(self, name: str) -> Column:
        return self._column(self._capacity, name, lambda node: node.capacity)

    def with_room(self, need: Amounts) -> Rows:
        return self._open_with(self.free, need)

    def big_enough(self, need: Amounts) -> Rows:
        return self._open_with(self.capacity, need)

    def _open_with(self, column: Callable[[str], Column], need: Amounts) -> Rows:
        mask = self.open
        for name, amount in need:
            mask = mask & (column(name) >= amount)
        return mask.nonzero()[0]

    def _column(
        self, kept: dict[str, Column], name: str, totals: Callable[[Node], Mapping[str, int]]
    ) -> Column:
        column = kept.get(name)
        if column is None:
            if name not in self._types:
                # Not kept, or asks for made-up types would each leave a column behind.
                return np.zeros(len(self.nodes), np.int64)
            column = kept[name] = np.array([totals(n).get(name, 0) for n in self.nodes], np.int64)
        return column

    def _reorder(self) -> None:
        self._regroup = False
        self.nodes = [self._by_id[id] for id in self._by_id]
        # A new node takes a spare row, which refresh then fills in.
        source = np.array([self._row.get(node, -1) for node in self.nodes], np.intp)
        self._row = dict(zip(self.nodes, range(len(self.nodes)), strict=True))
        self.open = np.append(self.open, False)[source]
        self.schedulable = np.append(self.schedulable, False)[source]
        self.score = np.append(self.score, 0.0)[source]
        for kept in (self._free, self._capacity):
            for name in list(kept):
                if name in self._types:
                    kept[name] = np.append(kept[name], 0)[source]
                else:
                    del kept[name]
