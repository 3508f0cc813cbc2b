"""From a class's share of each group to nodes, as the nodes are when its tasks are placed."""

from collections.abc import Iterator

import numpy as np

from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import Column, Columns, Rows
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.resource import fits
from corral_core.planner.flow.graph import Graph, TaskClass


def places(nodes: NodeCollection, graph: Graph, each: TaskClass) -> Iterator[Node]:
    """A node for one task after another, until the share is used up or its groups are full.

    Each has been checked against all that the shape asks of a node, when it is yielded.
    """
    shape, share, filters = each.shape, each.share, nodes.filters
    need = shape.need
    while share.any():
        columns, version = nodes.columns(), filters.version
        group_of = _groups_now(graph, each, columns)
        choosy = shape.devices or nodes.ranking.steers()  # Each placement changes the next choice.
        among = share > 0
        dearest = np.where(among, each.costs, -1).argmax()
        if choosy:  # The solver's choice among equal answers should not bind the node ranking.
            among |= (each.slack >= each.size) & (each.costs <= each.costs[dearest])
        rows = columns.taking(shape, "free", columns.schedulable & among[group_of])
        if not len(rows := nodes.allowed(shape, rows)):
            return
        if choosy:
            rows = nodes.ranking.best(shape, columns, rows)
            rows = rows[[columns.score[rows].argmin()]]
            if not share[group := group_of[rows[0]]]:
                share[[dearest, group]] += -1, 1
                each.slack[[dearest, group]] += each.size, -each.size
        else:
            rows = rows[np.lexsort((columns.score[rows], group_of[rows]))]
            slots = columns.slots(shape, "free", rows)
            choose = _packed if nodes.packing or graph.model.packs else _spread
            rows = rows[choose(group_of[rows], slots, share, columns.score[rows])]
        listed, taken = columns.nodes, 0
        for row in rows.tolist():
            node = listed[row]
            if version == filters.version and node.schedulable and fits(need, node.free):
                taken += 1
                yield node
            else:
                break
        share -= np.bincount(group_of[rows[:taken]], minlength=len(share))


def _groups_now(graph: Graph, each: TaskClass, columns: Columns) -> Rows:
    if columns.nodes is graph.nodes:
        return each.group_of
    then = dict(zip(graph.nodes, each.group_of.tolist(), strict=True))
    return np.array([then.get(node, 0) for node in columns.nodes], np.intp)


def _before(groups: Rows, counts: Column) -> Column:
    """The sum of the earlier counts of the same group. The groups are in order."""
    running = counts.cumsum() - counts
    within: Column = running - running[groups.searchsorted(groups)]
    return within


def _packed(groups: Rows, slots: Column, share: Column, usage: np.ndarray) -> Rows:
    """Positions, each as often as it gets a task. A group's nodes are filled one by one."""
    slots = np.minimum(slots, share[groups])
    counts = np.clip(share[groups] - _before(groups, slots), 0, slots)
    return np.repeat(np.arange(len(groups)), counts)


def _spread(groups: Rows, slots: Column, share: Column, usage: np.ndarray) -> Rows:
    """The same, where the least used goes first and a node is full when its slots are."""
    # No node needs many more than its even part. If it does, there will be another pass.
    counts = np.minimum(slots, 4 * (share[groups] // np.bincount(groups)[groups] + 2))
    at = np.repeat(np.arange(len(groups)), counts)
    earlier = _before(at, np.ones(len(at), np.int64))
    at = at[np.lexsort((usage[at] + (1 - usage[at]) * earlier / slots[at], groups[at]))]
    chosen: Rows = at[_before(groups[at], np.ones(len(at), np.int64)) < share[groups[at]]]
    return chosen
