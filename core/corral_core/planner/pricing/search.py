"""The lowest price at which members can start now, in one of some groups of nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import gcd, inf, nextafter

import numpy as np

from corral_core.messages import Amounts
from corral_core.objects.hold import Right
from corral_core.objects.nodes.columns import Mask, Rows
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape
from corral_core.planner import scope
from corral_core.planner.members import Members
from corral_core.planner.pricing.attempts import Allowance, Attempts, Deal
from corral_core.planner.pricing.bidders import Bidder, ForBid
from corral_core.planner.pricing.floors import Floors, Prices, least_need, levels
from corral_core.planner.room.costs import earliest
from corral_core.planner.room.supply import Supply

# A step is about the work of weighing one victim. Greedy attempts have enough to weigh them all.
_GREEDY_STEPS = 60_000
_GREEDY_STEPS_PER_MEMBER = 200
_GREEDY_STEPS_PER_ALLOCATION = 8
_THOROUGH_STEPS = 200_000
_RETRY_STEPS = 60_000
_IMPROVING_STEPS = 30_000  # What is left of those two once there is an answer.
_ENTRIES_PER_STEP = 32
_MAX_UNITS = 2**36  # So that sums over all nodes stay exact as floats.
_MAX_SIZES = 16  # With floors of their own.


class Search:
    """`groups` has a number for each node. Members stay within one group, and 0 is none."""

    def __init__(
        self,
        partition: Partition,
        bidder: Bidder,
        right: Right,
        members: Members,
        groups: Rows | None = None,
    ) -> None:
        self.best: Deal | None = None
        self.proven = True  # That nothing is cheaper than `best` or, without one, that none exists.
        self._partition = partition
        self._bidder = bidder
        self._right = right
        self._members = members
        self._groups = np.ones(len(partition.nodes.by_id), np.intp) if groups is None else groups
        self._supply = Supply(partition, self._rule())
        for_sale = self._supply.ledger.bids < inf
        entries = int(np.count_nonzero(for_sale))
        self._greedy = Allowance(
            _GREEDY_STEPS
            + _GREEDY_STEPS_PER_MEMBER * members.count
            + _GREEDY_STEPS_PER_ALLOCATION * entries
        )
        self._thorough, self._retries = Allowance(_THOROUGH_STEPS), Allowance(_RETRY_STEPS)
        self._floors = self._find_floors()
        self._by_group: Prices = np.maximum.reduce(
            [
                floors.by_group(self._groups, among, members.shapes[shape])
                for shape, (floors, among) in self._floors.items()
            ]
        )
        if len(members.shapes) > 1 and np.count_nonzero(self._by_group < inf) > 1:
            self._raise_floors_by_sums()
        self.floor = float(self._by_group.min())
        self.ripe_ns = self._supply.ripe_ns(for_sale)  # When time alone may lower the price.
        self._greedy.spent = entries * min(len(self._floors), _MAX_SIZES) // _ENTRIES_PER_STEP

    @property
    def steps(self) -> int:
        return self._greedy.spent + self._thorough.spent + self._retries.spent

    def run(self) -> Deal | None:
        """Takes the groups from the lowest floor up, until none can undercut the best so far."""
        doubt = inf  # The lowest price that has not been ruled out.
        for group in self._by_group.argsort(kind="stable").tolist():
            floor = float(self._by_group[group])
            if floor >= (self.best.price if self.best else inf):
                break
            if self._greedy.left <= 0:
                doubt = min(doubt, floor)
                break
            with self._within(group) as attempts:
                doubt = min(doubt, self._search(attempts, floor))
            self.ripe_ns = earliest(self.ripe_ns, attempts.ripe_ns)
            self._greedy.spend(len(self._groups) // _ENTRIES_PER_STEP)
        if self.best and len(self._by_group) > 2:
            self.best = self._with_fewer_victims(self.best)
        self.proven = doubt >= (self.best.price if self.best else inf)
        return self.best

    @contextmanager
    def _within(self, group: int) -> Iterator[Attempts]:
        among = self._groups == group
        with scope.confined(self._partition, self._members, among) as (members, originals):
            floors = {}
            for shape, original in originals.items():
                floors[shape] = self._floors[original][0], self._floors[original][1] & among
            yield Attempts(self._partition, self._bidder, self._right, members, floors)

    def _with_fewer_victims(self, deal: Deal) -> Deal:
        """A gang that is evicted makes room in other groups too, which may need nobody else."""
        columns, steps = self._partition.nodes.columns(), Allowance(_IMPROVING_STEPS)
        rows = [columns.row[a.node_id] for _, a in deal.sold]
        own = int(self._groups[columns.row[deal.places[0][1].id]])
        for group in sorted(set(self._groups[rows].tolist()) - {own}):
            if self._by_group[group] > deal.price or steps.left <= 0:
                continue
            going = {each.seq for _, each in deal.sold}
            nodes = [columns.nodes[row] for row in (self._groups == group).nonzero()[0].tolist()]
            others = {seq for node in nodes for seq in node.allocations}
            for app in {victim.app for victim in deal.victims}:
                others.update(each.seq for each in app.allocations.values())
            steps.spend(len(others) // _ENTRIES_PER_STEP)
            with self._within(group) as attempts:
                found, _ = attempts.thorough(deal.price, steps, frozenset(others - going))
            if found and len(found.sold) < len(going):
                deal = found
        return deal

    def _search(self, attempts: Attempts, floor: float) -> float:
        """Improves on the best if it can. Returns the lowest price that it could not rule out."""
        deal, exact = attempts.greedy(self._undercut(), self._greedy)
        self.best = deal or self.best
        if exact:
            return inf
        if len(self._members.shapes) > 1 and floor <= self._undercut():
            deal, _ = attempts.greedy(self._undercut(), self._greedy, as_given=True)
            self.best = deal or self.best
        prices = levels(self._supply, floor, self._undercut())
        # The highest level goes first, since greedy is mostly right.
        low, high, at, ruled_out = 0, len(prices), len(prices) - 1, 0
        while low < high:
            for steps in (self._thorough, self._retries) if self.best else ():
                steps.left = min(steps.left, _IMPROVING_STEPS)
            deal, certain = attempts.thorough(prices[at], self._thorough)
            if not (deal or certain) and self._thorough.left <= 0 < self._retries.left:
                deal, _ = attempts.greedy(prices[at], self._retries)
            if deal:
                self.best, high = deal, int(np.searchsorted(prices, deal.price))
            else:
                low, ruled_out = at + 1, at + 1 if certain else ruled_out
            at = (low + high) // 2
        return prices[ruled_out] if ruled_out < len(prices) else inf

    def _undercut(self) -> float:
        return nextafter(self.best.price, -inf) if self.best else inf

    def _rule(self) -> ForBid:
        return ForBid(self._partition, self._bidder, dict(self._members.total.need))

    def _raise_floors_by_sums(self) -> None:
        """Each shape may fit a group cheaply by itself, and every group would then be searched."""
        among = np.logical_or.reduce([among for _, among in self._floors.values()])
        needs = [dict(shape.need) for shape in self._members.shapes]
        for name, total in self._members.total.need[:_MAX_SIZES]:
            unit = gcd(*(need.get(name, 0) for need in needs))
            if total > unit * _MAX_UNITS:
                continue
            floors = Floors(self._supply, ((name, unit),), total // unit)
            found = floors.by_group(self._groups, among, total // unit)
            self._by_group = np.maximum(self._by_group, found)

    def _find_floors(self) -> dict[Shape, tuple[Floors, Mask]]:
        members, nodes = self._members, self._partition.nodes
        needs = list(dict.fromkeys(shape.need for shape in members.shapes))
        least = least_need(needs)
        known: dict[Amounts, Floors] = {}
        found = {}
        for shape in members.shapes:
            need = shape.need if len(needs) <= _MAX_SIZES else least
            if need not in known:
                known[need] = Floors(self._supply, need, members.count)
            among = np.zeros(len(self._groups), bool)
            usable = scope.suited(nodes, shape) & (self._groups > 0)
            among[nodes.columns().taking(shape, "reachable", usable)] = True
            found[shape] = known[need], among
        return found
