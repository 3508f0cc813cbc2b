"""A plan of evictions that is shown to start all of some waiting work, with no victim to spare."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import inf

from corral_core.messages import Allocation
from corral_core.objects.application import Application
from corral_core.objects.hold import Hold
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Shape, Totals, fits
from corral_core.planner import packing
from corral_core.planner.members import Members
from corral_core.planner.preemption.entitlement import Entitlement
from corral_core.planner.preemption.plans import NODES_PER_STEP, Plan, Refusal
from corral_core.planner.preemption.reach import ForAsk
from corral_core.planner.preemption.survey import Survey
from corral_core.planner.room.clearing import Clearing
from corral_core.planner.room.draft import REPACK_STEPS, Draft
from corral_core.planner.room.offers import Offers
from corral_core.planner.room.search import make_room, make_room_for_sets
from corral_core.planner.room.victims import GUARANTEES
from corral_core.planner.trial import OverBudgetError, Trial

# A step is about the work of weighing one victim.
_STEPS = 60_000
_STEPS_PER_MEMBER = 200
_SET_SURVEY_STEPS = 4000
# While more than so many victims are leaving, many plans are being made, and each does with less.
_RUSH_VICTIMS = 32
_RUSH_HASTE = 8
_QUOTA_SAMPLE = 2000  # Victims that are compared at a time, when any under a quota would do.

_NO_ROOM = "evicting all that it may would not make room"


class ByRight:
    """For work that requires its node, is within a guarantee, or has the higher priority."""

    def __init__(
        self, partition: Partition, app: Application, members: Members, own: Hold | None
    ) -> None:
        self.steps = 0
        self._partition = partition
        self._entitlement = Entitlement(app, members, own, partition.now_ns)

    def plan(self, only: Sequence[Node] = ()) -> Plan | Refusal:
        """`only` keeps the search for members that are in no set to these nodes."""
        partition, entitlement = self._partition, self._entitlement
        if entitlement.denial:
            return Refusal(entitlement.denial)
        budget = _STEPS + _STEPS_PER_MEMBER * entitlement.members.count
        rule = ForAsk(partition, entitlement)
        if only and not any(_has_anything(node, entitlement, rule) for node in only):
            return Refusal(_NO_ROOM, rule.ripe_ns)
        with Trial(partition, budget) as trial:
            search = _Search(Clearing(partition, trial, rule, entitlement.right), entitlement, only)
            try:
                found = search.find()
            except OverBudgetError:
                return Refusal("no plan was found within the limit on the search", rule.ripe_ns)
            finally:
                self.steps = budget - max(trial.budget, 0)
                self.steps += len(partition.nodes.by_id) // NODES_PER_STEP
            if found and (plan := search.finish()):
                return plan
        obstacles = ", ".join(sorted(rule.obstacles))
        return Refusal(f"{_NO_ROOM}, given {obstacles}" if obstacles else _NO_ROOM, rule.ripe_ns)


def _has_anything(node: Node, entitlement: Entitlement, rule: ForAsk) -> bool:
    """Whether a trial is worth it. Thousands of asks may each ask this of a node they reserve."""
    if node.leaving or rule.candidates(node.allocations.values()):
        return True
    room = entitlement.right.room(node)
    return any(fits(shape.need, room) for shape in entitlement.members.shapes)


class _Search:
    def __init__(self, clearing: Clearing, entitlement: Entitlement, only: Sequence[Node]) -> None:
        self._clearing = clearing
        self._partition, self._rule = clearing.partition, clearing.rule
        self._entitlement = entitlement
        self._app, self._members = entitlement.app, entitlement.members
        self._only = only
        self._draft = Draft(
            clearing,
            self._members,
            lambda: not entitlement.short_of(entitlement.app.quotas, clearing.rule.freed),
        )

    def find(self) -> bool:
        return self._worth_trying() and self._find_nodes() and self._find_quota()

    def finish(self) -> Plan | None:
        """Later evictions may have broken an earlier member's rule, or changed its guarantees."""
        draft, entitled, leaf = self._draft, self._entitlement.entitled, self._app.queue
        draft.spare()
        if self._members.vetoes and not draft.repack(REPACK_STEPS):
            return None
        if self._entitlement.anywhere:
            grounds = "it can run on no other node"
        elif not entitled or all(victim.app.queue is leaf for victim in draft.victims):
            grounds = f"it has priority {self._members.priority} in queue {leaf.path}"
        elif self._entitlement.keeps_to_guarantees(self._rule.freed):
            grounds = f"queue {entitled.path} is below its guarantee"
        else:
            self._rule.obstacles.add(GUARANTEES)
            return None
        return Plan(self._clearing.trial.seated(draft.places), draft.victims, grounds)

    def _short_of(self, quotas: Iterable[Quota]) -> tuple[Quota, Totals] | None:
        return self._entitlement.short_of(quotas, self._rule.freed)

    def _worth_trying(self) -> bool:
        """Whether there is enough above the guarantees, wherever that is."""
        short = self._short_of(self._app.quotas[-1:])
        if short is None:
            return True
        rule, left = self._rule, short[1]
        for leaf in self._partition.queues.by_path.values():
            if leaf.apps and leaf.quota.used and rule.reach(leaf).ceiling > -inf:
                surplus = rule.surplus(leaf)
                for name in left:
                    staying = rule.staying(leaf, name)
                    left[name] -= min(staying, surplus.get(name, staying))
                    if surplus.get(name, staying) < staying:
                        rule.obstacles.add(GUARANTEES)
                if max(left.values()) <= 0:
                    return True
        return False

    def _find_nodes(self) -> bool:
        clearing, draft, members = self._clearing, self._draft, self._members
        haste = _RUSH_HASTE if len(self._partition.departures.by_seq) > _RUSH_VICTIMS else 1

        def offers(shape: Shape) -> Offers:
            return Survey(clearing, shape, members.shapes[shape], haste, self._only)

        clearing.open_for(members, self._only)
        if not make_room_for_sets(draft, members, _SET_SURVEY_STEPS // haste):
            return False
        loose = members.loose()
        return make_room(draft, loose.picks if loose else [], offers, members.vetoes) or (
            not members.uniform and members.count > 1 and self._clear_all()
        )

    def _clear_all(self) -> bool:
        """Node by node it failed, as mixed members can. Takes all victims, to spare them later."""
        clearing, draft = self._clearing, self._draft
        for node in self._required_nodes() or self._partition.nodes.by_id.values():
            for cost, allocation in clearing.candidates(node) if clearing.open(node) else ():
                if allocation.seq not in self._rule.gone:
                    draft.take(self._rule.victim(allocation, cost))
        left = clearing.trial.budget
        found = draft.repack(packing.SEARCH_STEPS)
        clearing.trial.budget = left
        return found

    def _find_quota(self) -> bool:
        draft, rule, quotas = self._draft, self._rule, self._app.quotas
        while short := self._short_of(quotas):
            quota, running = short[0], self._under(short[0])
            while (short := self._short_of((quota,))) and (
                sample := list(islice(running, _QUOTA_SAMPLE))
            ):
                draft.clearing.trial.spend(len(sample))
                for cost, allocation in rule.candidates(sorted(sample, key=lambda a: -a.seq)):
                    useful = any(n and name in short[1] for name, n in allocation.amounts)
                    if useful and allocation.seq not in rule.gone:
                        draft.take(rule.victim(allocation, cost))
                        if not (short := self._short_of((quota,))):
                            break
            if self._short_of((quota,)):
                return False
        return True

    def _under(self, quota: Quota) -> Iterator[Allocation]:
        """What it may reach of the work that is charged to a quota, roughly the newest first."""
        if required := self._required_nodes():
            yield from (each for node in required for each in node.allocations.values())
            return
        for leaf in self._partition.queues.by_path.values():
            if leaf.apps and f"{leaf.path}.".startswith(f"{quota.path}."):
                apps = leaf.apps.values() if self._rule.reach(leaf).ceiling > -inf else ()
                for app in sorted(apps, key=lambda app: -app.seq):
                    if quota in app.quotas:
                        yield from sorted(app.allocations.values(), key=lambda a: -a.seq)

    def _required_nodes(self) -> list[Node]:
        """If it preempts for those, it takes no victim anywhere else."""
        ids = sorted({shape.required_node for shape in self._members.shapes})
        return [self._partition.nodes.by_id[id] for id in ids] if self._entitlement.anywhere else []
