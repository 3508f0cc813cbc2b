"""Clearing the node on which one more of a shape costs least, on a trial."""

from collections import Counter
from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import chain
from math import gcd

import numpy as np

from corral_core.messages import Allocation
from corral_core.objects.node import Node
from corral_core.objects.resource import Shape, Totals, lacking
from corral_core.planner.room.clearing import REJECTS_PER_STEP, Clearing
from corral_core.planner.room.costs import Cost, combined, price
from corral_core.planner.room.one_node import make_way
from corral_core.planner.room.victims import Victim

# Nodes from all over the cluster are weighed for this many steps, to see what kinds of victim there
# are. Then nodes with the cheapest kind are looked for: one for each member, and this many more.
_SURVEY_STEPS = 1000
_SAMPLE = 32
_PATIENCE = 4  # Nodes with dearer victims that are weighed for each one that is looked for.
_GOLDEN = 0.618  # As a stride, it spreads any number of picks evenly.


class Offers:
    def __init__(self, clearing: Clearing, shape: Shape, count: int) -> None:
        self._clearing = clearing
        self._shape = shape
        self._weighed: set[Node] = set()
        # A cost, a node, and whether all that protects victims went into that cost.
        self._heap: list[tuple[Cost, str, bool, Node]] = []
        self._refused: list[Node] = []  # By a rule, which the next member may satisfy.
        self._chosen: dict[Node, tuple[Totals, list[tuple[Cost, Allocation]]]] = {}
        self._last: Node | None = None
        nodes = self._by_promise()
        self._unseen = iter(nodes)
        self._survey(nodes, count)

    def _survey(self, nodes: Sequence[Node], count: int) -> None:
        """The latest job can fill the most promising nodes, and may be the worst of victims."""
        haste = self._clearing.haste
        sample = _SAMPLE // haste
        wanted = count + sample
        trial, kinds = self._clearing.trial, Counter[tuple[float, ...]]()
        stop_at, stride = trial.budget - _SURVEY_STEPS // haste, int(len(nodes) * _GOLDEN) or 1
        while gcd(stride, len(nodes)) > 1:
            stride += 1
        for index in range(len(nodes)):
            if trial.budget <= stop_at:
                break
            trial.spend(1)
            if cost := self._weigh(nodes[index * stride % len(nodes)]):
                kinds[cost[:-1]] += 1
        best, patience = min(kinds, default=None), _PATIENCE * wanted
        # Those that are least short of room are weighed whatever the survey has found.
        left = max(sample, wanted - kinds[best]) if best else wanted
        while left and patience and (node := next(self._unseen, None)):
            if cost := self._weigh(node):
                best = min(best or cost[:-1], cost[:-1])
                left, patience = left - (cost[:-1] == best), patience - (cost[:-1] != best)

    def _weigh(self, node: Node) -> Cost | None:
        if node in self._weighed:
            return None
        self._weighed.add(node)
        return self._estimate(node) if self._clearing.open(node) else None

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

    def _top_up(self) -> None:
        while not self._heap and (unseen := next(self._unseen, None)):
            self._weigh(unseen)

    def _will_do(self, cost: Cost, expected: Cost, exact: bool) -> bool:
        """Whether a node that has turned out to cost this is still the one to take."""
        return exact or not self._heap or cost <= max(expected, self._heap[0][0])

    def _by_promise(self) -> list[Node]:
        """The nodes that could take it: the least short of room first, then the latest used."""
        shape, nodes = self._shape, self._clearing.partition.nodes
        if shape.required_node:
            node = nodes.by_id.get(shape.required_node)
            suits = node and not (shape.filtered and nodes.refused(shape.filtered, node.id))
            return [node] if node and suits else []
        if only := self._clearing.only:
            return [node for node in only if node.schedulable]
        columns = nodes.columns()
        usable = columns.schedulable
        if shape.filtered:
            usable = usable & nodes.filters.suited(shape.filtered, columns)
        rows = columns.taking(shape, "reachable", usable)
        short = np.zeros(len(rows))
        for name, amount in shape.need:
            room = columns.free(name)[rows] + columns.leaving(name)[rows]
            short += np.maximum(float(amount) - room, 0) / amount
            # A node that is promised to others seldom has anything to offer.
            kept = columns.unused(name)[rows] - columns.free(name)[rows]
            short += len(shape.need) * (columns.reachable(name)[rows] - kept < amount)
        found = [columns.nodes[row] for row in rows.tolist()]
        latest = np.array([-next(reversed(node.allocations), 0) for node in found])
        return [found[index] for index in np.lexsort((latest, short)).tolist()]

    def _choose(self, node: Node) -> list[tuple[Cost, Allocation]] | None:
        """The cheapest that make room, less those that later ones make needless."""
        if self._shape.devices:
            clearing = self._clearing
            return make_way(clearing.trial, self._shape, node, node.free, clearing.leavers(node))
        short, gone = dict(lacking(self._shape.need, node.free)), self._clearing.rule.gone
        # Members mostly take a node each, so its choice has not changed since it was ranked.
        if (
            (known := self._chosen.get(node))
            and known[0] == short
            and not any(a.seq in gone for _, a in known[1])
        ):
            return known[1]
        chosen = self._choose_anew(node, short.copy())
        if chosen:
            self._chosen[node] = short, chosen
        return chosen

    def _choose_anew(self, node: Node, short: Totals) -> list[tuple[Cost, Allocation]] | None:
        gone, chosen, lacks = self._clearing.rule.gone, [], len(short)
        for cost, _, allocation in self._clearing.candidates(node) if short else ():
            if allocation.seq not in gone and _helps(allocation, short):
                chosen.append((cost, allocation))
                for name, amount in allocation.amounts:
                    if name in short:
                        lacks -= 0 < short[name] <= amount
                        short[name] -= amount
                if not lacks:
                    break
        else:
            return None if short else []
        for index in range(len(chosen) - 2, -1, -1) if min(short.values()) < 0 else ():
            amounts = chosen[index][1].amounts
            for name, amount in amounts:
                if name in short and short[name] + amount > 0:
                    break
            else:
                del chosen[index]
                for name, amount in amounts:
                    if name in short:
                        short[name] += amount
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
                rule.take(victim)
                victims.append(victim)
                clearing.evict([victim])

    def _free_amounts(self, node: Node, victims: list[Victim]) -> bool:
        clearing, shape, rule = self._clearing, self._shape, self._clearing.rule
        short, candidates = dict(lacking(shape.need, node.free)), clearing.candidates(node)
        clearing.trial.spend(1 + len(candidates) // REJECTS_PER_STEP)
        others, gone = ((cost, allocation) for cost, _, allocation in candidates), rule.gone
        for cost, allocation in chain(self._choose(node) or (), others) if short else ():
            if allocation.seq in gone or not _helps(allocation, short):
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
            for cost, _, allocation in clearing.candidates(node)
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
            rule.take(victim)
            victims.append(victim)
            clearing.evict([victim])


def _helps(allocation: Allocation, short: dict[str, int]) -> bool:
    for name, amount in allocation.amounts:  # noqa: SIM110 (a generator is three times slower)
        if amount and short.get(name, 0) > 0:
            return True
    return False
