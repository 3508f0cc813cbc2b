"""The two ways to place members while evicting only work that bids no more than some price."""

from collections.abc import Iterator, Mapping
from math import inf
from operator import itemgetter
from typing import NamedTuple

from corral_core.messages import Allocation
from corral_core.objects.bids import bid_of
from corral_core.objects.constraints.rules import VETOES
from corral_core.objects.hold import Right
from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import Mask
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Shape, Totals
from corral_core.planner import packing
from corral_core.planner.members import Members
from corral_core.planner.pricing.bidders import Bidder, ForBid
from corral_core.planner.pricing.floors import FREE, Floors
from corral_core.planner.room.clearing import Clearing
from corral_core.planner.room.costs import RANK, WHOLE, Cost, earliest
from corral_core.planner.room.draft import REPACK_STEPS, REPACKED_MEMBERS, Draft
from corral_core.planner.room.offers import Offers
from corral_core.planner.room.search import make_room, make_room_for_sets
from corral_core.planner.room.victims import Victim
from corral_core.planner.trial import OverBudgetError, Seated, Trial

_STEPS_PER_VICTIM = 12  # In a thorough attempt, which takes it and mostly puts it back.
_STEPS_PER_ROUND = 200
_SET_SURVEY_STEPS = 10_000
_ALL_NODES = 64  # Up to so many, a search for nodes leaves none out.
_SMALL_GANG = 64  # A larger one is not placed anew to spare one victim, which takes too long.


class Deal(NamedTuple):
    price: float  # The highest bid among the victims, or FREE.
    places: list[Seated]
    victims: list[Victim]
    sold: list[tuple[float, Allocation]]  # The victims again, from the lowest bid up.
    freed: Mapping[Quota, Totals]


class Outcome(NamedTuple):
    deal: Deal | None
    certain: bool  # That there is no deal or, of a greedy attempt, none that is cheaper.


class Allowance:
    """Steps that attempts share."""

    def __init__(self, steps: int) -> None:
        self.left = steps
        self.spent = 0

    def spend(self, steps: int) -> None:
        self.left -= steps
        self.spent += steps


class Attempts:
    """For members within one group of nodes. None of them leaves a trace."""

    def __init__(
        self,
        partition: Partition,
        bidder: Bidder,
        right: Right,
        members: Members,
        floors: Mapping[Shape, tuple[Floors, Mask]],
    ) -> None:
        self.ripe_ns = 0
        self._partition = partition
        self._bidder = bidder
        self._right = right
        self._members = members
        self._floors = floors
        self._types = dict(members.total.need)
        self._nodes = partition.nodes.columns().nodes

    def greedy(self, most: float, steps: Allowance, *, as_given: bool = False) -> Outcome:
        """Each member takes the cheapest node: the largest first, or in the order of the asks."""
        members, rule, budget = self._members, self._rule(most), steps.left
        loose = members.loose()
        picks = loose.picks if loose else []
        if as_given:
            picks = sorted(picks, key=lambda pick: pick[0].rank())
        with Trial(self._partition, budget) as trial:
            draft = self._draft(trial, rule)

            def offers(shape: Shape) -> Offers:
                return _ByPrice(draft.clearing, shape, self._cheapest(shape, most))

            try:
                draft.clearing.open_for(members)
                found = make_room_for_sets(draft, members, _SET_SURVEY_STEPS)
                found = found and make_room(draft, picks, offers, members.vetoes)
            except OverBudgetError:
                return Outcome(None, False)
            finally:
                steps.spend(budget - trial.budget)
                self.ripe_ns = earliest(self.ripe_ns, rule.ripe_ns)
            alike = members.count == 1 or (len(members.shapes) == 1 and not members.seated)
            exact = alike and not (members.vetoes or members.in_sets or rule.coupled)
            return Outcome(self._settle(draft) if found else None, exact)

    def thorough(
        self, most: float, steps: Allowance, staying: frozenset[int] = frozenset()
    ) -> Outcome:
        """Evicts all that may go, searches for nodes, and puts back what is not needed.

        If the victims that remain may go one by one but not together, one of them has to stay,
        and it tries again without each in turn.
        """
        stack, seen, certain = [staying], set[frozenset[int]](), self._conclusive()
        while stack:
            staying = stack.pop()
            if (outcome := self._without(staying, most, steps)) is None:
                return Outcome(None, False)
            certain = certain and outcome.certain
            if outcome.deal:
                if not (clash := self._clash(outcome.deal.victims)):
                    return outcome
                more = [staying | {allocation.seq} for allocation in clash]
                stack += [each for each in more if each not in seen]
                seen.update(more)
        return Outcome(None, certain)

    def _without(self, staying: frozenset[int], most: float, steps: Allowance) -> Outcome | None:
        """None if the steps run out."""
        members, budget = self._members, steps.left
        with Trial(self._partition, budget) as trial:
            draft = self._draft(trial, self._rule(most))
            try:
                trial.spend(_STEPS_PER_ROUND)
                draft.clearing.open_for(members)
                self._evict_all(draft, staying, most)
                mark = trial.mark()
                found = packing.pack(trial, self._partition.nodes, members)
            except OverBudgetError:
                return None
            finally:
                steps.spend(budget - trial.budget)
            if not found:
                return Outcome(None, True) if trial.budget > 0 else None
            draft.places = trial.places(mark)
            deal = self._settle(draft)
            return Outcome(deal, deal is not None)

    def _evict_all(self, draft: Draft, staying: frozenset[int], most: float) -> None:
        """With a node that is sure to do for every member, a shape needs no more, rules apart."""
        members, clearing, alone = self._members, draft.clearing, self._rule(most)
        sure: dict[Node, bool] = {}
        entangled: set[str] = set()

        def clear(node: Node, grouped: bool = False) -> bool:
            clearing.trial.spend(1 + len(node.allocations))
            usable = clearing.open(node)
            for cost, each in (
                alone.candidates(reversed(node.allocations.values())) if usable else ()
            ):
                if grouped and not each.memberships:
                    continue
                if victim := _most_of(alone, each, cost, staying, clearing.rule.gone):
                    clearing.trial.spend(_STEPS_PER_VICTIM * len(victim.allocations))
                    draft.take(victim)
                    if alone.entangled(victim):
                        entangled.update(member.node_id for member in victim.allocations)
            return usable

        for shape in members.shapes:
            wanted = inf if members.vetoes or members.in_sets else members.count
            for _, node in self._cheapest(shape, most):
                if node not in sure:
                    sure[node] = clear(node)
                wanted -= sure[node] and node.id not in entangled and node.takes(shape, node.free)
                if not wanted:
                    break
        for node in self._nodes if members.vetoes else ():
            if node not in sure:
                clear(node, grouped=True)

    def _clash(self, victims: list[Victim]) -> list[Allocation]:
        """Those of which one has to stay. None if all may go."""
        rule, clash = self._rule(inf), list[Allocation]()
        for victim in filter(rule.entangled, victims):
            app, (first, *_) = victim.app, victim.allocations
            elastic = app.quorum and not app.quorum.missing(
                len(app.allocations) - 1, app.roles or {}
            )
            clash += victim.allocations if elastic else [first]
            allowed = rule.victim(first, victim.cost, victim.whole)
            if allowed is None or len(allowed.allocations) != len(victim.allocations):
                return clash
            rule.take(allowed)
        return []

    def _conclusive(self) -> bool:
        """Whether members that fit nowhere with all victims gone would not fit with fewer gone."""
        members = self._members
        if members.in_sets:
            return len(members.shapes) == 1 and not members.vetoes
        rules = [
            rule for shape in members.shapes if shape.filtered for rule in shape.filtered.rules
        ]
        tripped = any(r.kind in VETOES and VETOES[r.kind].tripped_by_fewer for r in rules)
        return not members.vetoes or (len(self._nodes) <= _ALL_NODES and not tripped)

    def _cheapest(self, shape: Shape, most: float) -> Iterator[tuple[float, Node]]:
        floors, among = self._floors[shape]
        rows = floors.in_order(among, most)
        nodes = map(self._nodes.__getitem__, rows.tolist())
        return zip(floors.first[rows].tolist(), nodes, strict=True)

    def _settle(self, draft: Draft) -> Deal | None:
        draft.spare()
        # Later evictions may have broken an earlier member's rule.
        if self._members.vetoes and not draft.repack(REPACK_STEPS):
            return None
        # A cost has the bid, but that of a gang's member may be the highest in its gang.
        sold = [
            (bid_of(each.traits, v.app.queue.settings) if v.cost[WHOLE] else v.cost[RANK], each)
            for v in reversed(draft.victims)
            for each in v.allocations
        ]
        sold.sort(key=itemgetter(0))
        seated, freed = draft.clearing.trial.seated(draft.places), draft.clearing.rule.freed
        return Deal(sold[-1][0] if sold else FREE, seated, draft.victims, sold, freed)

    def _rule(self, most: float) -> ForBid:
        return ForBid(self._partition, self._bidder, self._types, most)

    def _draft(self, trial: Trial, rule: ForBid) -> Draft:
        clearing = Clearing(self._partition, trial, rule, self._right)
        repacked = REPACKED_MEMBERS if self._members.count <= _SMALL_GANG else 0
        return Draft(clearing, self._members, lambda: True, repacked)


def _most_of(
    alone: ForBid, allocation: Allocation, cost: Cost, staying: frozenset[int], gone: set[int]
) -> Victim | None:
    """Its whole gang if that may go, and else itself. `alone` is a rule that has taken nobody."""
    if allocation.seq in gone or allocation.seq in staying:
        return None
    for whole in (True, False):
        victim = alone.victim(allocation, cost, whole)
        if victim and not (staying and any(each.seq in staying for each in victim.allocations)):
            return victim
    return None


class _ByPrice(Offers):
    """Weighs a node only once its floor is below the price of all that have been weighed."""

    def __init__(
        self, clearing: Clearing, shape: Shape, floors: Iterator[tuple[float, Node]]
    ) -> None:
        super().__init__(clearing, shape)
        self._floors = floors
        self._next = next(floors, None)

    def _top_up(self) -> None:
        while self._next and (not self._heap or self._next[0] < self._heap[0][0][RANK]):
            self._weigh(self._next[1])
            self._next = next(self._floors, None)

    def _will_do(self, cost: Cost, expected: Cost, exact: bool) -> bool:
        return cost[RANK] <= expected[RANK]
