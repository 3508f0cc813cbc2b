"""Cost models: what it costs a task to wait, and to go to each node."""

from collections.abc import Mapping
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corral_core.config.model import FlowModel
from corral_core.objects.columns import Column, Columns, Mask, Rows
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape

MAX_COST = 1000
_PRIORITY_COST = 4096  # Refreshes of waiting that one step of priority is worth.
_COUNTABLE = 64  # A larger amount is milli-somethings or bytes, and is fitted in eighths.
# Past these, the batch stands for all that waits.
_MAX_WANTED = 10_000  # Pairs of a queue and a shape.
_MAX_SHAPES = 512
_MAX_CELLS = 1_000_000  # Shapes times nodes.
_MAX_LOAD = 1e6  # Demand over what is free.
_LIGHT_LOAD = 1 / 16


def homes(partition: Partition, shape: Shape) -> Mask:
    """The open nodes that could take the shape if their work ended."""
    columns = partition.nodes.columns()
    mask = np.zeros(len(columns.nodes), bool)
    mask[
        partition.nodes.allowed(shape, columns.taking(shape, "reachable", columns.schedulable))
    ] = 1
    return mask


def distinct(table: NDArray[Any]) -> tuple[Rows, Rows]:
    """The first row of each kind, and each row's kind."""
    whole = np.ascontiguousarray(table).view(np.dtype((np.void, table[0].nbytes))).ravel()
    return np.unique(whole, return_index=True, return_inverse=True)[1:]


class CostModel:
    """First come, first served, on any node. One is made for each round."""

    packs = False  # Whether it fills equal nodes one by one, whatever the node sorting policy.

    def __init__(self, partition: Partition, batch: Mapping[Shape, int]) -> None:
        self.columns: Columns = partition.nodes.columns()

    def waiting(self, priority: int, refreshes: int) -> int:
        """Of two tasks that contest a slot, the dearer gets it. Of equals, the older does."""
        return refreshes

    def placing(self, shape: Shape, resource: str) -> Column:
        """For each node, from 0 to MAX_COST. The resource is the shape's scarcest."""
        return np.zeros(len(self.columns.nodes), np.int64)

    def _leftovers(self, shape: Shape, resource: str) -> tuple[Column, Column, Column]:
        """What each node has free, how often the amount fits in that, and the remainder."""
        free, amount = np.maximum(self.columns.free(resource), 0), dict(shape.need)[resource]
        if amount > _COUNTABLE:
            free, amount = np.minimum(free / amount * 8, 2**20).astype(np.int64), 8
        free = np.minimum(free, 2**20)
        return free, free // amount, free % amount


class BestFit(CostModel):
    packs = True

    def placing(self, shape: Shape, resource: str) -> Column:
        _, times, rest = self._leftovers(shape, resource)
        return np.minimum(20 * times + 5 * rest + times * rest, MAX_COST)


class PengCheng(CostModel):
    """Priority, then a tight fit. Eviction is last, as it is planned only once nothing fits."""

    packs = True

    def waiting(self, priority: int, refreshes: int) -> int:
        return priority * _PRIORITY_COST + refreshes

    def placing(self, shape: Shape, resource: str) -> Column:
        free, times, rest = self._leftovers(shape, resource)
        return 64 * (2 * times + rest) // (1 + free)


class Backlog(CostModel):
    """A node costs as much as the resources that a task takes there are in demand.

    Each shape's demand is spread over the nodes that it can use, by how many of it they have room
    for. So a scarce kind of node is taken last, and so are the CPUs that its GPUs will need.
    """

    def __init__(self, partition: Partition, batch: Mapping[Shape, int]) -> None:
        super().__init__(partition, batch)
        demand = _demand(partition, batch)
        suits = np.stack([homes(partition, shape.bare()) for shape in demand], axis=1)
        samples, self._kinds = distinct(np.packbits(suits, axis=1))
        names = {name for shape in demand for name, _ in shape.need}
        free = {n: np.bincount(self._kinds, np.maximum(self.columns.free(n), 0)) for n in names}
        # Whole millionths, so that the order of the shapes changes nothing.
        self._loads = {name: np.zeros(len(samples), np.int64) for name in names}
        for (shape, count), suited in zip(demand.items(), suits[samples].T, strict=True):
            slots = reduce(np.minimum, [free[name] // amount for name, amount in shape.need])
            slots = np.minimum(slots, 2**32).astype(np.int64) * suited
            tasks = slots * (count / max(1, slots.sum()))
            for name, amount in shape.need:
                load = np.minimum(tasks * amount / (free[name] + 1), _MAX_LOAD)
                self._loads[name] += (load * 1e6).astype(np.int64)
        self._capacity = partition.nodes.capacity

    def waiting(self, priority: int, refreshes: int) -> int:
        return priority * _PRIORITY_COST + refreshes

    def placing(self, shape: Shape, resource: str) -> Column:
        parts = {name: amount / self._capacity[name] for name, amount in shape.need}
        load = sum(self._loads[name] * part for name, part in parts.items()) / sum(parts.values())
        # A scale of ratios, and a coarse one: among nodes that are about equal, packing decides.
        levels: Column = np.rint(2 * np.log2(1 + load / 1e6 / _LIGHT_LOAD)).astype(np.int64)
        return levels[self._kinds]


def _demand(partition: Partition, batch: Mapping[Shape, int]) -> dict[Shape, float]:
    """All that waits, and what has come lately: a short batch alone says little about scarcity."""
    assert partition.flow
    most = _MAX_CELLS // len(partition.nodes.by_id)
    listed = list(islice(partition.queues.root.wanted_below(), _MAX_WANTED + 1))
    demand: dict[Shape, float] = {}
    for shape, count in listed:
        demand[shape] = demand.get(shape, 0) + count
    if len(listed) > _MAX_WANTED or len(demand) > min(most, _MAX_SHAPES):
        demand.clear()
    demand = dict(batch) | demand
    for shape, tasks in islice(partition.flow.recent.items(), most):
        demand[shape] = demand.get(shape, 0) + tasks
    return {s: n for s, n in demand.items() if not (s.required_node or s.has_vetoes())}


MODELS: dict[FlowModel, type[CostModel]] = {
    FlowModel.FCFS: CostModel,
    FlowModel.BEST_FIT: BestFit,
    FlowModel.PENG_CHENG: PengCheng,
    FlowModel.BACKLOG: Backlog,
}
