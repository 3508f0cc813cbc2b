"""Flow's cost models: what it costs a task to wait, and to go to each node.

They see nothing but numbers, so that both the config reader and the planner can use this list.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.int64]  # With a row for each node.
Need = tuple[tuple[str, int], ...]

MAX_COST = 1000
_PRIORITY_COST = 4096  # Refreshes of waiting that one step of priority is worth.
_COUNTABLE = 64  # A larger amount is milli-somethings or bytes, and is fitted in eighths.
_MAX_LOAD = 1e6  # Demand over what is free.
_LIGHT_LOAD = 1 / 16


class Wanted(NamedTuple):
    """The tasks of one shape that wait, or have come lately."""

    need: Need
    tasks: float
    homes: NDArray[np.bool_]  # The nodes that could take one if their work ended.


class Cluster(NamedTuple):
    nodes: int
    capacity: Mapping[str, int]
    free: Callable[[str], Column]
    demand: Callable[[], list[Wanted]]  # It takes a pass over all nodes for each shape.


def distinct(table: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The first row of each kind, and each row's kind."""
    whole = np.ascontiguousarray(table).view(np.dtype((np.void, table[0].nbytes))).ravel()
    return np.unique(whole, return_index=True, return_inverse=True)[1:]


class CostModel:
    """First come, first served, on any node. One is made for each round."""

    packs = False  # Whether it fills equal nodes one by one, whatever the node sorting policy.

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def waiting(self, priority: int, refreshes: int) -> int:
        """Of two tasks that contest a slot, the dearer gets it. Of equals, the older does."""
        return refreshes

    def placing(self, need: Need, resource: str) -> Column:
        """For each node, from 0 to MAX_COST. The resource is the task's scarcest."""
        return np.zeros(self.cluster.nodes, np.int64)

    def _leftovers(self, need: Need, resource: str) -> tuple[Column, Column, Column]:
        """What each node has free, how often the amount fits in that, and the remainder."""
        free, amount = np.maximum(self.cluster.free(resource), 0), dict(need)[resource]
        if amount > _COUNTABLE:
            free, amount = np.minimum(free / amount * 8, 2**20).astype(np.int64), 8
        free = np.minimum(free, 2**20)
        return free, free // amount, free % amount


class BestFit(CostModel):
    packs = True

    def placing(self, need: Need, resource: str) -> Column:
        _, times, rest = self._leftovers(need, resource)
        return np.minimum(20 * times + 5 * rest + times * rest, MAX_COST)


class PengCheng(CostModel):
    """Priority, then a tight fit. Eviction is last, as it is planned only once nothing fits."""

    packs = True

    def waiting(self, priority: int, refreshes: int) -> int:
        return priority * _PRIORITY_COST + refreshes

    def placing(self, need: Need, resource: str) -> Column:
        free, times, rest = self._leftovers(need, resource)
        return 64 * (2 * times + rest) // (1 + free)


class Backlog(CostModel):
    """A node costs as much as the resources that a task takes there are in demand.

    Each shape's demand is spread over the nodes that it can use, by how many of it they have room
    for. So a scarce kind of node is taken last, and so are the CPUs that its GPUs will need.
    """

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        demand = cluster.demand()
        suits = np.stack([each.homes for each in demand], axis=1)
        samples, self._kinds = distinct(np.packbits(suits, axis=1))
        names = {name for each in demand for name, _ in each.need}
        free = {n: np.bincount(self._kinds, np.maximum(self.cluster.free(n), 0)) for n in names}
        # Whole millionths, so that the order of the shapes changes nothing.
        self._loads = {name: np.zeros(len(samples), np.int64) for name in names}
        for (need, count, _), suited in zip(demand, suits[samples].T, strict=True):
            slots = reduce(np.minimum, [free[name] // amount for name, amount in need])
            slots = np.minimum(slots, 2**32).astype(np.int64) * suited
            tasks = slots * (count / max(1, slots.sum()))
            for name, amount in need:
                load = np.minimum(tasks * amount / (free[name] + 1), _MAX_LOAD)
                self._loads[name] += (load * 1e6).astype(np.int64)

    def waiting(self, priority: int, refreshes: int) -> int:
        return priority * _PRIORITY_COST + refreshes

    def placing(self, need: Need, resource: str) -> Column:
        parts = {name: amount / self.cluster.capacity[name] for name, amount in need}
        load = sum(self._loads[name] * part for name, part in parts.items()) / sum(parts.values())
        # A scale of ratios, and a coarse one: among nodes that are about equal, packing decides.
        levels: Column = np.rint(2 * np.log2(1 + load / 1e6 / _LIGHT_LOAD)).astype(np.int64)
        return levels[self._kinds]


# By the value of `corral.flow`.
MODELS: dict[str, type[CostModel]] = {
    "fcfs": CostModel,
    "bestfit": BestFit,
    "pengcheng": PengCheng,
    "backlog": Backlog,
}
