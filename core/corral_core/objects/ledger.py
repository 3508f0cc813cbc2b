"""Running work that a bid could evict, as numpy columns. It is made for the first quote."""

from collections.abc import Mapping
from itertools import chain
from math import inf
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import Allocation, Amounts
from corral_core.objects.application import Application
from corral_core.objects.bids import for_sale
from corral_core.objects.columns import Column, Columns, Mask, Rows
from corral_core.objects.node import Node
from corral_core.objects.queue import Queue

_SPARE_ENTRIES = 4096  # In the tables of sizes and leaves, which only grow.
_NO_POLICY = (True,)


class Ledger:
    """Entries are in the order of their nodes' rows, and on each node of their bids.

    Only the nodes that have changed are read again.
    """

    def __init__(self, apps: Mapping[str, Application]) -> None:
        self.rows: Rows = np.zeros(0, np.intp)
        self.bids: NDArray[np.float64] = np.zeros(0)
        self._apps = apps
        self._columns: dict[str, Column] = {"size": np.zeros(0, np.int64)}
        self._sizes: dict[Amounts, int] = {}
        self._leaves: dict[Queue, int] = {}
        self._nodes: list[Node] = []

    def refresh(self, columns: Columns, *, capped: bool, pins: bool, leaves: bool) -> "Ledger":
        """The flags say whether any queue caps bids, whether any allocation belongs to its node,
        and whether `by_leaf` and `placed_ns` will be called."""
        changed = columns.take_changed()
        outgrown = len(self._sizes) + len(self._leaves) > len(self.rows) + _SPARE_ENTRIES
        if not self._nodes or outgrown or (leaves and "leaf" not in self._columns):
            self._keep(np.zeros(len(self.rows), bool))
            self._sizes, self._leaves, changed = {}, {}, set(columns.nodes)
            if leaves:
                self._columns |= dict.fromkeys(("leaf", "placed_ns"), self._columns["size"])
        if self._nodes is not columns.nodes:
            moved = np.array([columns.row.get(node.id, -1) for node in self._nodes], np.intp)
            self.rows, self._nodes = moved[self.rows], columns.nodes
            self._keep(self.rows >= 0)
        if changed:
            stale = np.zeros(len(columns.nodes), bool)
            stale[[columns.row[node.id] for node in changed]] = True
            self._keep(~stale[self.rows])
            self._read(stale.nonzero()[0], capped, pins)
        return self

    def amounts(self, name: str) -> Column:
        sizes = self._columns["size"]
        return np.array([dict(size).get(name, 0) for size in self._sizes], np.int64)[sizes]

    def by_leaf(self, values: Mapping[Queue, int]) -> Column:
        """For each entry, the value of its leaf, or else 0."""
        leaves = self._columns["leaf"]
        return np.array([values.get(leaf, 0) for leaf in self._leaves], np.int64)[leaves]

    def placed_ns(self) -> Column:
        return self._columns["placed_ns"]

    def _keep(self, kept: Mask) -> None:
        self.rows, self.bids = self.rows[kept], self.bids[kept]
        self._columns = {name: column[kept] for name, column in self._columns.items()}

    def _read(self, rows: Rows, capped: bool, pins: bool) -> None:
        on_nodes = [self._nodes[row].allocations.values() for row in rows.tolist()]
        found, apps = list(chain.from_iterable(on_nodes)), self._apps
        if pins:
            offered = [a.traits.bid if a.app_id and for_sale(a.traits) else inf for a in found]
        else:  # The same without a look at the tags, which takes half of the time.
            offered = [
                a.traits.bid if a.app_id and (a.traits.preemption or _NO_POLICY)[0] else inf
                for a in found
            ]
        bids = np.array(offered, np.float64)
        rows, order = rows.repeat(list(map(len, on_nodes))), (bids < inf).nonzero()[0]
        if capped:
            caps = [apps[a.app_id].queue.settings.max_bid if a.app_id else inf for a in found]
            bids = np.minimum(bids, caps)
        # Complex numbers sort by their real part first, and the rows are in order already.
        order = order[(rows[order] + 1j * bids[order]).argsort(kind="stable")]
        at = self.rows.searchsorted(rows[order])
        self.rows = np.insert(self.rows, at, rows[order])
        self.bids = np.insert(self.bids, at, bids[order])
        for name, column in self._columns.items():
            self._columns[name] = np.insert(column, at, self._values(name, found)[order])

    def _values(self, name: str, allocations: list[Allocation]) -> Column:
        if name == "size":
            # Equal sizes are mostly one object, and hashing each would take far longer.
            given, sizes = list(map(attrgetter("amounts"), allocations)), self._sizes
            ids = list(map(id, given))
            distinct = dict(zip(ids, given, strict=True))
            numbers = {key: sizes.setdefault(size, len(sizes)) for key, size in distinct.items()}
            return np.fromiter(map(numbers.__getitem__, ids), np.int64, len(ids))
        if name == "leaf":
            apps, leaves = self._apps, self._leaves
            found = [
                leaves.setdefault(apps[a.app_id].queue, len(leaves)) if a.app_id else 0
                for a in allocations
            ]
            return np.array(found, np.int64)
        return np.array([a.placed_ns for a in allocations], np.int64)
