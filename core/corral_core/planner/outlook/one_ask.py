"""The outlook for one ask without rules or a topology. Any one node will do, so each is judged by
itself. Thousands of such asks may want a node at once."""

import numpy as np

from corral_core.objects.endings import first_room
from corral_core.objects.hold import Right
from corral_core.objects.holds import claimed
from corral_core.objects.nodes.columns import FOR_EVER, Column, Mask, Rows
from corral_core.objects.partition import Partition
from corral_core.planner.members import Members
from corral_core.planner.outlook.answer import Needs, Promise
from corral_core.planner.outlook.by_sums import shortfall, suited_rows
from corral_core.planner.outlook.on_trial import OnTrial

_MAX_NODES = 256  # It weighs those on which something ends first.


class OneAsk:
    def __init__(
        self, partition: Partition, members: Members, right: Right, holdable: Mask, own: Mask
    ) -> None:
        self.steps = len(holdable) // 16
        self.cut_short = False
        self._partition = partition
        self._columns = partition.nodes.columns()
        self._shape = members.first.shape
        self._rows = suited_rows(partition.nodes, self._shape, holdable)
        self._own = own
        self._arguments = partition, members, right, holdable, own

    def timed(self, horizon: int) -> Promise | None:
        shape, (start_ns, row) = self._shape, self._earliest()
        if not self._partition.now_ns < start_ns < FOR_EVER:
            return None
        node = self._columns.nodes[row]
        seat = node.seat(shape.devices, first_room(node, shape)[1]) if shape.devices else None
        return Promise.of({node: claimed((), shape, 1, node, seat)}, start_ns, self.steps)

    def untimed(self) -> Needs | None:
        shape, rows, columns = self._shape, self._rows, self._columns
        if not len(rows):
            return None
        if shape.devices:  # Sums do not tell how near a node is.
            outlook = OnTrial(*self._arguments)
            needs, self.steps = outlook.untimed(), outlook.steps
            return needs
        short = shortfall(shape, rows, 0, {name: columns.unused(name) for name, _ in shape.need})
        best = rows[short == short.min()]
        return {columns.nodes[best[self._own[best].argmax()]]: shape.need}

    def _earliest(self) -> tuple[int, int]:
        """The time and the row. Its own node wins a tie, and else the first."""
        endings, nodes, shape = self._partition.endings, self._columns.nodes, self._shape
        rows, bounds, now = endings.prospects(self._columns, self._rows, shape.need)
        bounds[now] = 0
        own = rows[self._own[rows]].tolist()
        best = min([(endings.start_ns(row, nodes[row], shape), -1, row) for row in own] or [_NONE])
        for bound_ns, row in _lowest(bounds, rows):
            if (bound_ns, row, row) > best:
                break
            best = min(best, (endings.start_ns(row, nodes[row], shape), row, row))
            self.steps += 1
        return best[0], best[2]


_NONE = FOR_EVER, -1, -1


def _lowest(bounds: Column, rows: Rows) -> list[tuple[int, int]]:
    if len(rows) > _MAX_NODES:
        low = bounds <= np.partition(bounds, _MAX_NODES)[_MAX_NODES]
        bounds, rows = bounds[low], rows[low]
    order = bounds.argsort(kind="stable")[:_MAX_NODES]
    return list(zip(bounds[order].tolist(), rows[order].tolist(), strict=True))
