"""Asks that are placed together."""

import numpy as np

from corral_core.messages import Strategy, Topology
from corral_core.objects.ask import Ask
from corral_core.objects.nodes.columns import Mask
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.partition import Partition
from corral_core.objects.resource import GangShape, Shape, Totals, total
from corral_core.planner.formations import Formation

Picks = list[tuple[Ask, int]]


class Members:
    """Asks that are placed together, each so many times; those with the least choice first.

    An ask without a key is a piece of the gang's declared minimum, to be held for later asks.
    An ask that is no `gang`'s keeps to its topology as a constraint, unless it has a strategy.
    """

    def __init__(self, partition: Partition, picks: Picks, *, gang: bool = True) -> None:
        self._partition = partition
        first = self.first = picks[0][0]
        self.shapes: dict[Shape, int] = {}
        self.count, self.priority, self.created_ns = 0, first.priority, first.created_ns
        for ask, count in picks:
            self.shapes[ask.shape] = self.shapes.get(ask.shape, 0) + count
            self.count += count
            if ask.priority > self.priority:
                self.priority = ask.priority
            if ask.created_ns < self.created_ns:
                self.created_ns = ask.created_ns
        self.vetoes = self.seated = False
        for shape in self.shapes:
            self.vetoes |= shape.has_vetoes()
            self.seated |= shape.seated
        self.in_sets = self.seated and any(
            shape.topology if gang else shape.arranged() for shape in self.shapes
        )
        if self.in_sets:  # Others' marks count as their groups do for rules.
            strategies = {shape.topology.strategy for shape in self.shapes if shape.topology}
            self.vetoes |= not strategies.isdisjoint((Strategy.ROWS, Strategy.SHARING))
        shape = self.first.shape
        # With rules, one member's place decides where the next may go, as with mixed shapes.
        if len(self.shapes) == 1 and not (shape.filtered and shape.filtered.rules):
            self.picks = picks
            self.total: Shape = partition.shapes.gang_of(shape, self.count)
            return
        capacity = partition.nodes.capacity
        difficulty = {
            # So that small members do not take the room of large ones.
            shape: (not shape.required_node, -largest_share(shape, capacity))
            for shape in self.shapes
        }
        self.picks = sorted(picks, key=lambda pick: difficulty[pick[0].shape])
        self.shapes = {ask.shape: self.shapes[ask.shape] for ask, _ in self.picks}
        limits = [shape.limit_ns for shape in self.shapes]
        amounts = tuple(sorted(total(self.shapes.items()).items()))
        self.total = partition.shapes.of(amounts, limit_ns=min(limits) and max(limits))

    def formations(self, nodes: NodeCollection, *, loose_too: bool = False) -> list[Formation]:
        """One for each set, as it runs now. Members in no set can have one for each shape."""
        sets: dict[str, tuple[Topology, Picks]] = {}
        loose: dict[Shape, Picks] = {}
        for pick in self.picks:
            if self.in_sets and (topology := pick[0].shape.topology):
                sets.setdefault(topology.name, (topology, []))[1].append(pick)
            elif loose_too:
                loose.setdefault(pick[0].shape, []).append(pick)
        found = [Formation(nodes, topology, picks) for topology, picks in sets.values()]
        return found + [Formation(nodes, None, picks) for picks in loose.values()]

    def possible_nodes(self) -> Mask:
        """Those that are large enough for some member, and that its class allows."""
        columns, filters = self._partition.nodes.columns(), self._partition.nodes.filters
        found = np.zeros(len(columns.nodes), bool)
        for shape in self.shapes:
            suited = filters.wanted(shape.filtered).passes(columns)
            found[columns.having(columns.reachable, shape.need, suited)] = True
        return found

    def loose(self) -> "Members | None":
        """Those that are in no set."""
        if not self.in_sets:
            return self
        picks = [pick for pick in self.picks if not pick[0].shape.topology]
        return Members(self._partition, picks) if picks else None

    @property
    def tied(self) -> bool:
        """Whether each requires its node."""
        return all(shape.required_node for shape in self.shapes)

    @property
    def uniform(self) -> bool:
        return isinstance(self.total, GangShape)

    @property
    def standard(self) -> Shape:
        """The shape by which their right to held room is judged."""
        return self.first.shape if self.uniform or self.count == 1 else self.total


def largest_share(shape: Shape, capacity: Totals) -> float:
    """Its largest share of the cluster, in any type."""
    return max(amount / capacity.get(name, 1) for name, amount in shape.need)
