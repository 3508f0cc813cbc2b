"""Finding nodes for members one after another, and evicting for those that find none.

The draft's rule says who may go, so preemption, quotes and market mode all search here.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from corral_core.objects.ask import Ask
from corral_core.objects.node import Node
from corral_core.objects.resource import Shape
from corral_core.planner.members import Members, Picks
from corral_core.planner.room.clearing import patience
from corral_core.planner.room.costs import Leaver
from corral_core.planner.room.draft import Draft
from corral_core.planner.room.offers import Offers
from corral_core.planner.room.one_node import Rung
from corral_core.planner.room.sets import Clearance


def make_room_for_sets(draft: Draft, members: Members, survey_steps: int) -> bool:
    """For members with a topology, which go first. Each choice of domain or node gets the steps."""
    nodes, trial = draft.clearing.partition.nodes, draft.clearing.trial
    if members.in_sets:
        mark, among = trial.mark(), np.ones(len(nodes.by_id), bool)
        for formation in members.formations(nodes):
            leavers = _Evictable(draft, members, survey_steps)
            clearance = Clearance(trial, nodes, formation, leavers)
            if not (clearance.place(among) or (leavers.widen() and clearance.place(among))):
                return False
        draft.places = trial.places(mark)
    return True


def make_room(
    draft: Draft, picks: Picks, offers_for: Callable[[Shape], Offers], vetoes: bool
) -> bool:
    """For members that are in no set."""
    nodes, trial = draft.clearing.partition.nodes, draft.clearing.trial
    offers: dict[Shape, Offers] = {}
    waiting = [ask for ask, count in picks for _ in range(count)]
    while waiting:
        # With rules, one that finds no node may do so once the others have theirs.
        failed: dict[Shape, list[Ask]] = {}
        for ask in waiting:
            shape = ask.shape
            node = None if shape in failed else nodes.find(shape)
            if node is None and shape not in failed:
                if shape not in offers:
                    offers[shape] = offers_for(shape)
                if cleared := offers[shape].clear_best():
                    node = cleared[0]
                    draft.victims += cleared[1]
            if node:
                trial.place(ask, node)
                draft.places.append((ask, node))
            else:
                failed.setdefault(shape, []).append(ask)
        left = [ask for asks in failed.values() for ask in asks]
        if left and (not vetoes or len(left) == len(waiting)):
            return False
        waiting, offers = left, {}
    return True


class _Evictable:
    """A draft's victims, as those who may leave for a formation."""

    def __init__(self, draft: Draft, members: Members, survey_steps: int) -> None:
        self.survey_steps = survey_steps
        self._draft = draft
        self._members = members
        self._counts: list[int] = []  # Of the draft's victims, before each rung.
        self._refused = False  # A leaver turned out to be protected, on a node that has others.
        self._wide = False
        self._possible = members.possible_nodes()
        self._bound_at = draft.clearing.trial.budget - patience(int(self._possible.sum()))

    def candidates(self, node: Node) -> list[Leaver]:
        clearing = self._draft.clearing
        # With rules, work can be in the way even where its room would be of no use.
        bounded = clearing.trial.budget < self._bound_at and not self._members.vetoes
        if bounded and node not in self._hopeful:
            return []
        return clearing.leavers(node) if clearing.open(node) else []

    @cached_property
    def _hopeful(self) -> set[Node]:
        clearing = self._draft.clearing
        rows = clearing.hopeful(self._members.shapes, self._possible).nonzero()[0]
        nodes = clearing.partition.nodes.columns().nodes
        return {nodes[row] for row in rows.tolist()}

    def widen(self) -> bool:
        """From now on all that may go from a node goes in the place of a protected leaver, to be
        spared later. False if that would change nothing."""
        self._wide = self._refused
        return self._wide

    def take(self, rung: Rung) -> None:
        self._counts.append(len(self._draft.victims))
        if not self._take_all(rung.leavers):
            others = self._draft.clearing.candidates(rung.node)
            self._refused |= len(others) > len(rung.leavers)
            if self._wide:
                self._draft.clearing.trial.spend(len(others))
                self._take_all(others)

    def _take_all(self, leavers: list[Leaver]) -> bool:
        """False if any of them has to stay."""
        draft, clearing = self._draft, self._draft.clearing
        rule, nodes = clearing.rule, clearing.partition.nodes.by_id
        for cost, allocation in leavers:
            if allocation.seq not in rule.gone and (victim := rule.victim(allocation, cost)):
                draft.take(victim)
                for member in victim.allocations:  # A gang makes room on other nodes too.
                    clearing.open(nodes[member.node_id])
        return rule.gone.issuperset([allocation.seq for _, allocation in leavers])

    def give_back(self) -> None:
        draft, count = self._draft, self._counts.pop()
        while len(draft.victims) > count:
            draft.clearing.rule.take(draft.victims.pop(), -1)
