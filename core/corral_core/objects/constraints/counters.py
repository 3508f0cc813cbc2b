"""Groups of allocations, counted per node."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from corral_core.objects.nodes.columns import Columns, Rows

# A group on fewer nodes is spread into a column each time. Most are small, and a column kept for
# each would cost more memory than the nodes do.
_KEEP_COLUMN_FROM = 64


class _Group:
    __slots__ = ("column", "counts", "items", "layout", "moved")

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}  # By node id.
        self.items: dict[str, Counter[str]] = {}
        self.column: NDArray[np.float64] | None = None
        self.layout = -1
        self.moved: set[str] = set()  # Since the column was last used.


class Counters:
    """A group exists for as long as it has members."""

    def __init__(self) -> None:
        self.groups: dict[Hashable, _Group] = {}

    def count(
        self, memberships: Iterable[tuple[Hashable, tuple[str, ...]]], node_id: str, sign: int
    ) -> None:
        for id, items in memberships:
            group = self.groups.get(id) or self.groups.setdefault(id, _Group())
            if count := group.counts.get(node_id, 0) + sign:
                group.counts[node_id] = count
            else:
                del group.counts[node_id]
            if items:
                held = group.items.pop(node_id, None) or Counter()
                held.update(dict.fromkeys(items, sign))
                if held := +held:
                    group.items[node_id] = held
            if not group.counts:
                del self.groups[id]
            elif group.column is not None:
                group.moved.add(node_id)

    def items(self, group_id: int) -> Mapping[str, Counter[str]]:
        group = self.groups.get(group_id)
        return group.items if group else {}

    def members(self, group_id: Hashable, columns: Columns) -> tuple[Rows, NDArray[np.float64]]:
        """The nodes that have members, and how many each has."""
        counts = group.counts if (group := self.groups.get(group_id)) else {}
        if len(counts) >= _KEEP_COLUMN_FROM:
            column = self.column(group_id, columns)
            rows = (column > 0).nonzero()[0]
            return rows, column[rows]
        rows = np.fromiter(map(columns.row.__getitem__, counts), np.intp, len(counts))
        return rows, np.fromiter(counts.values(), np.float64, len(counts))

    def column(self, group_id: Hashable, columns: Columns) -> NDArray[np.float64]:
        """The members on each node. The caller must not change it."""
        group, row = self.groups.get(group_id), columns.row
        if group is None:
            return np.zeros(len(columns.nodes))
        column = group.column
        if column is None or group.layout != columns.layout:
            column = np.zeros(len(columns.nodes))
            column[[row[id] for id in group.counts]] = list(group.counts.values())
        else:
            for id in group.moved:
                column[row[id]] = group.counts.get(id, 0)
        group.moved.clear()
        group.column = column if len(group.counts) >= _KEEP_COLUMN_FROM else None
        group.layout = columns.layout
        return column
