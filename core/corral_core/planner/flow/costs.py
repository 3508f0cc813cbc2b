"""Showing a partition to a cost model."""

from collections.abc import Mapping
from itertools import islice

import numpy as np

from corral_core.cost_models import MODELS, Cluster, CostModel, Wanted
from corral_core.objects.nodes.columns import Mask
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape

# Past these, the batch stands for all that waits.
_MAX_WANTED = 10_000  # Pairs of a queue and a shape.
_MAX_SHAPES = 512
_MAX_CELLS = 1_000_000  # Shapes times nodes.


def model_for(partition: Partition, batch: Mapping[Shape, int]) -> CostModel:
    def demand() -> list[Wanted]:
        found = _demand(partition, batch).items()
        return [Wanted(shape.need, n, homes(partition, shape.bare())) for shape, n in found]

    name, columns = partition.config.settings.flow_model, partition.nodes.columns()
    assert name
    return MODELS[name](Cluster(len(columns.nodes), partition.nodes.capacity, columns.free, demand))


def homes(partition: Partition, shape: Shape) -> Mask:
    """The open nodes that could take the shape if their work ended."""
    columns = partition.nodes.columns()
    mask = np.zeros(len(columns.nodes), bool)
    mask[
        partition.nodes.allowed(shape, columns.taking(shape, "reachable", columns.schedulable))
    ] = 1
    return mask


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
