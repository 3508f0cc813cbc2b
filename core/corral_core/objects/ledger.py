"""What runs on the nodes, as numpy columns. Nothing is read until a search for victims asks."""

from collections.abc import Mapping
from itertools import chain, islice
from math import inf
from operator import attrgetter
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import Allocation, Amounts
from corral_core.objects.application import Application
from corral_core.objects.bids import for_sale
from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import Column, Mask, Rows
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.queue import Queue
from corral_core.objects.queue_tree import QueueTree

T = TypeVar("T", bound=np.generic)

_SPARE_ENTRIES = 4096  # In the tables of sizes and leaves, which only grow.
_AT_ONCE = 1000  # Allocations. So many stay in the processor's cache while each field is read.
_DETAILS = "leaf", "placed_ns", "priority"


class _Numbers(dict[Amounts, int]):
    def __missing__(self, size: Amounts) -> int:
        return self.setdefault(size, len(self))


class Ledger:
    """An entry for each allocation, in the order of the nodes' rows, and on each node of the bids.

    Only the nodes that have changed are read again.
    """

    def __init__(
        self, apps: Mapping[str, Application], nodes: NodeCollection, queues: QueueTree
    ) -> None:
        self.rows: Rows = np.zeros(0, np.intp)
        self.bids: NDArray[np.float64] = np.zeros(0)  # Infinite for what no bid can evict.
        self._apps = apps
        self._collection = nodes
        self._queues = queues
        self._columns: dict[str, Column] = {"size": np.zeros(0, np.int64)}
        self._sizes = _Numbers()
        self._leaves: dict[Queue, int] = {}
        self._row: Mapping[str, int] = {}  # By node id.
        # By row.
        self._nodes: list[Node] = []
        self._newest: Column = np.zeros(0, np.int64)
        self._counts: Column = np.zeros(0, np.int64)
        self._unread: Mask = np.zeros(0, bool)

    def newest(self) -> Column:
        """By row: the seq of the node's latest allocation, or 0. It needs no `refresh`."""
        self._follow_nodes()
        return self._newest

    def note_replaced(self, node: Node) -> None:
        """One of its allocations has changed in place."""
        if (row := self._row.get(node.id)) is not None:
            self._unread[row] = True

    def refresh(self, among: Mask | None = None, *, detailed: bool) -> "Ledger":
        """Brings these nodes' entries up to date. `by_leaf` and `detail` need them `detailed`."""
        self._follow_nodes()
        outgrown = len(self._sizes) + len(self._leaves) > len(self.rows) + _SPARE_ENTRIES
        if outgrown or (detailed and "leaf" not in self._columns):
            self._keep(np.zeros(len(self.rows), bool))
            self._sizes, self._leaves, self._unread[:] = _Numbers(), {}, True
            if detailed:
                self._columns |= dict.fromkeys(_DETAILS, self._columns["size"])
        if (stale := self._unread.copy() if among is None else self._unread & among).any():
            self._keep(~stale[self.rows])
            self._read(stale.nonzero()[0])
            self._unread[stale] = False
        return self

    def amounts(self, name: str) -> Column:
        sizes = self._columns["size"]
        return np.array([dict(size).get(name, 0) for size in self._sizes], np.int64)[sizes]

    def by_leaf(self, values: Mapping[Queue, int], otherwise: int = 0) -> Column:
        """For each entry, the value of its leaf."""
        of_leaves = [values.get(leaf, otherwise) for leaf in self._leaves]
        return np.array([*of_leaves, otherwise], np.int64)[self._columns["leaf"]]

    def detail(self, name: Literal["placed_ns", "priority"]) -> Column:
        return self._columns[name]

    def _follow_nodes(self) -> None:
        columns = self._collection.columns()
        changed = [columns.row[node.id] for node in columns.take_changed()]
        if self._nodes is not columns.nodes:
            before = {node: row for row, node in enumerate(self._nodes)}
            source = np.array([before.get(node, -1) for node in columns.nodes], np.intp)
            moved = np.full(len(before) + 1, -1)
            moved[source] = np.arange(len(source))
            self.rows, self._nodes, self._row = moved[self.rows], columns.nodes, columns.row
            self._keep(self.rows >= 0)
            self._newest = np.append(self._newest, 0)[source]
            self._counts = np.append(self._counts, 0)[source]
            self._unread = np.append(self._unread, True)[source]
            changed += (source < 0).nonzero()[0].tolist()
        # Most changes are a trial's. Since seqs rise, these two tell if any came or went.
        running, rows = [self._nodes[row].allocations for row in changed], np.array(changed, int)
        newest, counts = [next(reversed(each), 0) for each in running], list(map(len, running))
        self._unread[rows] |= (self._newest[rows] != newest) | (self._counts[rows] != counts)
        self._newest[rows], self._counts[rows] = newest, counts

    def _keep(self, kept: Mask) -> None:
        self.rows, self.bids = self.rows[kept], self.bids[kept]
        self._columns = {name: column[kept] for name, column in self._columns.items()}

    def _read(self, rows: Rows) -> None:
        on_nodes = [self._nodes[row].allocations.values() for row in rows.tolist()]
        capped = any(queue.settings.max_bid < inf for queue in self._queues.by_path.values())
        bids, values = [self.bids[:0]], {name: [c[:0]] for name, c in self._columns.items()}
        running = chain.from_iterable(on_nodes)
        while found := list(islice(running, _AT_ONCE)):
            bids.append(self._bids(found, capped))
            for name, parts in values.items():
                parts.append(self._values(name, found))
        rows = rows.repeat(list(map(len, on_nodes)))
        # Complex numbers sort by their real part first, and the rows are in order already.
        keys = np.empty(len(rows), complex)
        keys.real, keys.imag = rows, np.concatenate(bids)
        order, at = keys.argsort(kind="stable"), self.rows.searchsorted(rows)
        new = np.zeros(len(self.rows) + len(rows), bool)
        new[at + np.arange(len(rows))] = True
        self.rows = _merged(self.rows, rows, new)
        self.bids = _merged(self.bids, keys.imag[order], new)
        for name, parts in values.items():
            self._columns[name] = _merged(self._columns[name], np.concatenate(parts)[order], new)

    def _bids(self, found: list[Allocation], capped: bool) -> NDArray[np.float64]:
        traits, apps = [a.traits for a in found], self._apps
        bids = np.fromiter([each.bid for each in traits], np.float64, len(traits))
        if capped:
            caps = [apps[a.app_id].queue.settings.max_bid if a.app_id else inf for a in found]
            bids = np.minimum(bids, caps)
        # Mostly all are for sale, and asking of each would double the time.
        policies, pinned = {each.preemption for each in traits}, self._collection.pinned
        if any(policy and not policy[0] for policy in policies):
            bids[[not for_sale(each, pinned) for each in found]] = inf
        elif pinned:
            bids[[each.seq in pinned for each in found]] = inf
        if not all(map(attrgetter("app_id"), found)):
            bids[[not a.app_id for a in found]] = inf
        return bids

    def _values(self, name: str, allocations: list[Allocation]) -> Column:
        if name == "size":
            sizes = map(self._sizes.__getitem__, [a.amounts for a in allocations])
            return np.fromiter(sizes, np.int64, len(allocations))
        if name == "leaf":
            apps, leaves = self._apps, self._leaves
            found = [
                leaves.setdefault(apps[a.app_id].queue, len(leaves)) if a.app_id else -1
                for a in allocations
            ]
            return np.array(found, np.int64)
        return np.fromiter(map(attrgetter(name), allocations), np.int64, len(allocations))


def _merged(old: NDArray[T], added: NDArray[T], new: Mask) -> NDArray[T]:
    column = np.empty(len(new), old.dtype)
    column[~new], column[new] = old, added
    return column
