"""The one node ranking. Of the nodes that can take an ask, each of these in turn keeps the best:

1. the resource manager's preferences;
2. nearness to the rest of the ask's set;
3. the cost of its device request;
4. with `corral.packing`, the worth that it takes from the node's room;
5. with `corral.packing.domain`, the room in the node's domain.

The node sorting policy and the iterator then pick one of those that are left.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corral_core.config.model import PartitionSettings
from corral_core.objects.constraints.filters import Filters
from corral_core.objects.nodes.columns import Columns, Rows
from corral_core.objects.packing.fragmentation import Fragmentation
from corral_core.objects.resource import Shape

_Costs = NDArray[Any] | None


class NodeRanking:
    def __init__(self, filters: Filters, columns: Callable[[], Columns]) -> None:
        self.fragmentation: Fragmentation | None = None
        self._domain = ""
        self._filters = filters
        self._columns = columns

    def configure(self, settings: PartitionSettings) -> bool:
        """True if it has a say even for an ask that wants nothing but room."""
        if not settings.keep_usable:
            self.fragmentation = None
        elif self.fragmentation is None:
            self.fragmentation = Fragmentation(self._columns)
        self._domain = settings.packing_domain
        return bool(self.fragmentation or self._domain)

    def steers(self) -> bool:
        """Whether packing tells nodes apart at present."""
        return bool(self._domain or (self.fragmentation and self.fragmentation.has_outlook()))

    def best(self, shape: Shape, columns: Columns, rows: Rows) -> Rows:
        for stage in (self._preference, self._nearness, self._devices, self._usable, self._packed):
            if len(rows) > 1 and (costs := stage(shape, columns, rows)) is not None:
                rows = rows[costs == costs.min()]
        return rows

    def _preference(self, shape: Shape, columns: Columns, rows: Rows) -> _Costs:
        scores = self._filters.preference(shape.filtered, columns) if shape.filtered else None
        return None if scores is None else -scores[rows]

    def _nearness(self, shape: Shape, columns: Columns, rows: Rows) -> _Costs:
        if (topology := shape.topology) is None:
            return None
        if (distance := self._filters.sets.distance(topology, columns)) is not None:
            return distance[rows]
        # The rest of the set will want to follow, and nothing says how many that is.
        level = topology.required or topology.preferred
        domains = columns.path(topology.down_to(level)) if level else None
        return None if domains is None else -_room_by_domain(shape, columns, domains, rows)

    def _devices(self, shape: Shape, columns: Columns, rows: Rows) -> _Costs:
        return columns.devices("free").costs(shape.devices, rows) if shape.devices else None

    def _usable(self, shape: Shape, columns: Columns, rows: Rows) -> _Costs:
        return self.fragmentation.costs(shape, columns, rows) if self.fragmentation else None

    def _packed(self, shape: Shape, columns: Columns, rows: Rows) -> _Costs:
        if not self._domain:
            return None
        domains = columns.domains(self._domain)
        # A node in no domain breaks none up.
        return np.where(domains[rows] > 0, _room_by_domain(shape, columns, domains, rows), 0)


def _room_by_domain(shape: Shape, columns: Columns, domains: Rows, rows: Rows) -> NDArray[Any]:
    """For each row, how many of the shape its domain has room for."""
    everywhere = columns.with_room(shape.need)
    slots = columns.slots(shape, "free", everywhere)
    return np.bincount(domains[everywhere], slots, minlength=domains.max() + 1)[domains[rows]]
