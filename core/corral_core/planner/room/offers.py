"""Clearing the node on which one more of a shape costs least, on a trial."""

from abc import ABC, abstractmethod
from heapq import heappop, heappush
from itertools import chain

from corral_core.objects.node import Node
from corral_core.objects.resource import Shape, Totals, lacking
from corral_core.planner.room.clearing import REJECTS_PER_STEP, Clearing
from corral_core.planner.room.costs import Cost, Leaver, combined, price
from corral_core.planner.room.one_node import helps, make_up, make_way
from corral_core.planner.room.victims import Victim


class Offers(ABC):
    """A subclass says which nodes are weighed, and when."""

    def __init__(self, clearing: Clearing, shape: Shape) -> None:
        self._clearing = clearing
        self._shape = shape
        # A cost, a node, and whether all that protects victims went into that cost.
        self._heap: list[tuple[Cost, str, bool, Node]] = []
        self._refused: list[Node] = []  # By a rule, which the next member may satisfy.
        self._chosen: dict[Node, tuple[Totals, list[Leaver]]] = {}
        self._last: Node | None = None

    @abstractmethod
    def _top_up(self) -> None:
        """Weighs nodes until the first in the heap is the one to try, or none is left."""

    @abstractmethod
    def _will_do(self, cost: Cost, expected: Cost, exact: bool) -> bool:
        """Whether a node that has turned out to cost this is still the one to take."""

    def clear_best(self) -> tuple[Node, list[Victim]] | None:
        clearing, heap = self._clearing, self._heap
        for node in (self._last, *self._refused) if self._last else ():
            self._estimate(node)
        self._refused.clear()
        while True:
            self._top_up()
            if not heap:
                return None
            expected, _, exact, node = heappop(heap)
            mark = clearing.trial.mark()
            victims: list[Victim] = []
            if self._clear(node, victims):
                cost = combined([victim.cost for victim in victims])
                if self._will_do(cost, expected, exact):
                    self._last = node
                    return node, victims
                heappush(heap, (cost, node.id, True, node))
            clearing.trial.undo_to(mark)
            for victim in victims:
                clearing.rule.take(victim, -1)

    def _weigh(self, node: Node) -> Cost | None:
        return self._estimate(node) if self._clearing.open(node) else None

    def _choose(self, node: Node) -> list[Leaver] | None:
        clearing = self._clearing
        if self._shape.devices:
            return make_way(clearing.trial, self._shape, node, node.free, clearing.leavers(node))
        short, gone = dict(lacking(self._shape.need, node.free)), clearing.rule.gone
        if not short:
            return []
        # Members mostly take a node each, so its choice has not changed since it was ranked.
        known = self._chosen.get(node)
        if known and known[0] == short and gone.isdisjoint([a.seq for _, a in known[1]]):
            return known[1]
        if chosen := make_up(short, clearing.leavers(node)):
            self._chosen[node] = short, chosen
        return chosen

    def _estimate(self, node: Node) -> Cost | None:
        chosen = self._choose(node)
        if chosen is None:
            return None
        cost = price(chosen)
        heappush(self._heap, (cost, node.id, False, node))
        return cost

    def _clear(self, node: Node, victims: list[Victim]) -> bool:
        """Evicts until the shape fits and is allowed. `victims` has those taken, either way."""
        if not (self._free_devices if self._shape.devices else self._free_amounts)(node, victims):
            return False
        return not self._shape.has_vetoes() or self._satisfy_rules(node, victims)

    def _free_devices(self, node: Node, victims: list[Victim]) -> bool:
        """If one of those chosen turns out to be protected, it chooses again."""
        clearing, rule = self._clearing, self._clearing.rule
        protected: set[int] = set()
        while True:
            leavers = [each for each in clearing.leavers(node) if each[1].seq not in protected]
            chosen = make_way(clearing.trial, self._shape, node, node.free, leavers)
            if not chosen:
                return chosen is not None
            mark, taken = clearing.trial.mark(), len(victims)
            for cost, allocation in chosen:
                if allocation.seq in rule.gone:
                    continue
                if (victim := rule.victim(allocation, cost)) is None:
                    protected.add(allocation.seq)
                    clearing.trial.undo_to(mark)
                    while len(victims) > taken:
                        rule.take(victims.pop(), -1)
                    break
                victims.append(victim)
                clearing.take(victim)

    def _free_amounts(self, node: Node, victims: list[Victim]) -> bool:
        clearing, shape, rule = self._clearing, self._shape, self._clearing.rule
        short, candidates = dict(lacking(shape.need, node.free)), clearing.candidates(node)
        clearing.trial.spend(1 + len(candidates) // REJECTS_PER_STEP)
        gone = rule.gone
        for cost, allocation in chain(self._choose(node) or (), candidates) if short else ():
            if allocation.seq in gone or not helps(allocation, short):
                continue
            if victim := rule.victim(allocation, cost):
                rule.take(victim)
                victims.append(victim)
                for each in victim.allocations:
                    for name, amount in each.amounts if each.node_id == node.id else ():
                        if name in short:
                            short[name] -= amount
                            if short[name] <= 0:
                                del short[name]
                if not short:
                    break
        if short:
            return False
        clearing.evict(victims)
        return True

    def _satisfy_rules(self, node: Node, victims: list[Victim]) -> bool:
        clearing, rule = self._clearing, self._clearing.rule
        assert self._shape.filtered
        groups = {each.group for each in self._shape.filtered.rules}
        members = (
            (cost, allocation)
            for cost, allocation in clearing.candidates(node)
            if allocation.seq not in rule.gone
            and not groups.isdisjoint(group for group, _ in allocation.memberships)
        )
        while True:
            clearing.trial.spend(REJECTS_PER_STEP)
            if clearing.partition.nodes.allows(self._shape, node):
                return True
            victim = next(filter(None, (rule.victim(a, cost) for cost, a in members)), None)
            if victim is None:
                self._refused.append(node)
                return False
            victims.append(victim)
            clearing.take(victim)
