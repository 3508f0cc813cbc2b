"""The nodes that a preemptor weighs: a sample of all, and then the most promising."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import gcd

import numpy as np

from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import Rows
from corral_core.objects.resource import Shape
from corral_core.planner import scope
from corral_core.planner.room.clearing import Clearing, patience
from corral_core.planner.room.costs import LOST, Cost
from corral_core.planner.room.offers import Offers

# Nodes from all over the cluster are weighed for this many steps, to see what kinds of victim there
# are. Then nodes with the cheapest kind are looked for: one for each member, and this many more.
_SURVEY_STEPS = 1000
_SAMPLE = 32
_PATIENCE = 4  # Nodes with dearer victims that are weighed for each one that is looked for.
_GOLDEN = 0.618  # As a stride, it spreads any number of picks evenly.


class Survey(Offers):
    """With `haste` it is so many times smaller. If `only` has any nodes, no others are weighed."""

    def __init__(
        self, clearing: Clearing, shape: Shape, count: int, haste: int, only: Sequence[Node]
    ) -> None:
        super().__init__(clearing, shape)
        self._weighed: set[Node] = set()
        self._wasted = 0  # Steps, on nodes that had nothing to offer.
        self._nodes: Sequence[Node] = self._given(only)
        if only or shape.required_node:
            rows = np.arange(len(self._nodes))
            self._unseen = iter(self._nodes)
        else:
            self._nodes, rows = clearing.partition.nodes.columns().nodes, self._by_promise()
            self._unseen = self._worth_weighing(rows)
        kinds = self._sample(rows, _SURVEY_STEPS // haste)
        self._seek_cheapest(kinds, count, _SAMPLE // haste)

    def _top_up(self) -> None:
        while not self._heap and (unseen := next(self._unseen, None)):
            self._weigh(unseen)

    def _will_do(self, cost: Cost, expected: Cost, exact: bool) -> bool:
        return exact or not self._heap or cost <= max(expected, self._heap[0][0])

    def _weigh(self, node: Node) -> Cost | None:
        if node in self._weighed:
            return None
        self._weighed.add(node)
        if (cost := super()._weigh(node)) is None:
            self._wasted += 1 + len(node.allocations)
        return cost

    def _given(self, only: Sequence[Node]) -> list[Node]:
        shape, nodes = self._shape, self._clearing.partition.nodes
        if not shape.required_node:
            return [node for node in only if node.schedulable]
        node = nodes.by_id.get(shape.required_node)
        suits = node and not (shape.filtered and nodes.refused(shape.filtered, node.id))
        return [node] if node and suits else []

    def _by_promise(self) -> Rows:
        """The nodes that could take it: the least short of room first, then the latest used."""
        shape, partition = self._shape, self._clearing.partition
        columns = partition.nodes.columns()
        rows = columns.taking(shape, "reachable", scope.suited(partition.nodes, shape))
        short = np.zeros(len(rows))
        for name, amount in shape.need:
            free = columns.free(name)[rows]
            short += np.maximum(float(amount) - (free + columns.leaving(name)[rows]), 0) / amount
            # A node that is promised to others seldom has anything to offer.
            kept = columns.unused(name)[rows] - free
            short += len(shape.need) * (columns.reachable(name)[rows] - kept < amount)
        return rows[np.lexsort((-partition.ledger.newest()[rows], short))]

    def _worth_weighing(self, rows: Rows) -> Iterator[Node]:
        """In order. Once many have had nothing to offer, only those that the supply leaves open."""
        most = patience(len(rows))
        for at in range(len(rows)):
            if self._wasted > most:
                rest, among = rows[at:], np.zeros(len(self._nodes), bool)
                among[rest] = True
                rest = rest[self._clearing.hopeful([self._shape], among)[rest]]
                yield from map(self._nodes.__getitem__, rest.tolist())
                return
            yield self._nodes[rows[at]]

    def _sample(self, rows: Rows, steps: int) -> Counter[tuple[float, ...]]:
        """The latest job can fill the most promising nodes, and may be the worst of victims."""
        trial, kinds = self._clearing.trial, Counter[tuple[float, ...]]()
        stop_at, stride = trial.budget - steps, int(len(rows) * _GOLDEN) or 1
        while gcd(stride, len(rows)) > 1:
            stride += 1
        for index in range(len(rows)):
            if trial.budget <= stop_at:
                break
            trial.spend(1)
            if cost := self._weigh(self._nodes[rows[index * stride % len(rows)]]):
                kinds[cost[:LOST]] += 1
        return kinds

    def _seek_cheapest(self, kinds: Counter[tuple[float, ...]], count: int, more: int) -> None:
        """Those that are least short of room are weighed whatever the sample has found."""
        wanted = count + more
        best, dearer = min(kinds, default=None), _PATIENCE * wanted
        left = max(more, wanted - kinds[best]) if best else wanted
        while left and dearer and (node := next(self._unseen, None)):
            if cost := self._weigh(node):
                best = min(best or cost[:LOST], cost[:LOST])
                if cost[:LOST] == best:
                    left -= 1
                else:
                    dearer -= 1
