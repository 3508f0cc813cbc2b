"""A plan of evictions that is shown to start all of some waiting work, with no victim to spare."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from math import inf

from corral_core.config.model import PreemptionPolicy
from corral_core.messages import Allocation
from corral_core.objects.application import Application
from corral_core.objects.ask import NO_SHAPE
from corral_core.objects.hold import Hold, Right
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Shape, Totals, lacking
from corral_core.planner import fit, packing
from corral_core.planner.members import Members
from corral_core.planner.preemption.plans import Plan, Refusal
from corral_core.planner.preemption.reach import ForAsk
from corral_core.planner.room.clearing import Clearing
from corral_core.planner.room.draft import REPACK_STEPS, Draft
from corral_core.planner.room.offers import Offers
from corral_core.planner.room.search import make_room, make_room_for_sets
from corral_core.planner.trial import OverBudgetError, Trial

# A step is about the work of weighing one victim.
_STEPS = 60_000
_STEPS_PER_MEMBER = 200
_QUOTA_SAMPLE = 2000  # Victims that are compared at a time, when any under a quota would do.


class Planner:
    def __init__(
        self, partition: Partition, app: Application, members: Members, own: Hold | None
    ) -> None:
        self.steps = 0
        self._partition = partition
        self._app = app
        self._members = members
        self._rule = ForAsk(partition, app, members)
        # It will not start now, so its run-time limit gives it no right to anything.
        self._right = right = Right(NO_SHAPE, partition.now_ns, own)
        right.by_rank, right.urgent = False, True
        if limit_ns := members.total.limit_ns:
            wait_ns = app.queue.settings.preemption_timeout_ns
            right.later_end_ns = partition.now_ns + wait_ns + limit_ns
        self._beside: dict[Quota, Totals] = {}

    def plan(self, only: Sequence[Node] = ()) -> Plan | Refusal:
        """`only` keeps the search for members that are in no set to these nodes."""
        if cause := self._establish_right():
            return Refusal(cause)
        budget = _STEPS + _STEPS_PER_MEMBER * self._members.count
        with Trial(self._partition, budget) as trial:
            clearing = Clearing(self._partition, trial, self._rule, self._right)
            clearing.only = only
            clearing.hurry_in_a_rush()
            draft = Draft(clearing, self._members, lambda: not self._short_of(self._app.quotas))
            try:
                found = self._worth_trying() and self._find_nodes(draft) and self._find_quota(draft)
            except OverBudgetError:
                self.steps = budget
                return Refusal(
                    "no plan was found within the limit on the search", self._rule.ripe_ns
                )
            self.steps = budget - trial.budget
            if found:
                draft.spare()
                found = self._holds_up(draft)
            seated = trial.seated(draft.places) if found else []
        if found:
            return Plan(draft.places, draft.victims, self._grounds(draft), seated)
        obstacles = ", ".join(sorted(self._rule.obstacles))
        cause = "evicting all that it may would not make room"
        return Refusal(f"{cause}, given {obstacles}" if obstacles else cause, self._rule.ripe_ns)

    # Its right

    def _establish_right(self) -> str:
        """Sets how far it may reach. Returns why not, if it may not preempt at all."""
        app, rule, right, total = self._app, self._rule, self._right, self._members.total
        if not all(quota.could_admit(total) for quota in app.quotas):
            return "it would not fit even if nothing else ran"
        if all(shape.required_node for shape in self._members.shapes):
            rule.anywhere = right.required = True
            return "a limit is in the way" if self._short_of(app.quotas[:-1]) else ""
        leaf = app.queue
        rule.fence = next(
            queue
            for queue in leaf.chain
            if not queue.parent
            or queue.settings.preemption_policy is PreemptionPolicy.FENCE
            or self._short_of((queue.quota,))
        )
        types = dict(total.need).keys()
        nearest = next((q for q in leaf.chain if not types.isdisjoint(q.config.guaranteed)), None)
        if nearest and self._within(nearest, types) and not self._short_of(app.allowances):
            rule.entitled = nearest
        right.preemptor = self._outranks
        self._beside.clear()
        if rule.entitled or leaf.settings.priority_preemption:
            return ""
        if nearest and self._within(nearest, types):
            return "a user's or group's limit is in the way"
        return f"it does not fit in a guarantee of {leaf.path}"

    def _outranks(self, hold: Hold) -> bool:
        """Whether it may take room that is held for this blocked job."""
        entitled, ours, theirs = self._rule.entitled, self._app.queue, hold.app.queue
        if entitled and entitled not in theirs.chain:
            return True
        fenced = any(q.settings.priority_fence for q in ours.chain if q not in theirs.chain)
        return hold.priority < self._members.priority and not fenced

    def _within(self, queue: Queue, types: Collection[str]) -> bool:
        """Whether it fits in the queue's guarantee for these types."""
        held, guaranteed = fit.held_against(queue.quota, self._right), queue.config.guaranteed
        return all(
            self._rule.staying(queue, name) + held.get(name, 0) + amount <= guaranteed[name]
            for name, amount in self._members.total.need
            if name in guaranteed and name in types
        )

    def _short_of(self, quotas: Iterable[Quota]) -> tuple[Quota, Totals] | None:
        """The first that would refuse it once the victims so far had left, and by how much."""
        for quota in quotas:
            if not quota.max:
                continue
            if quota not in self._beside:
                self._beside[quota] = fit.expected_change(quota, self._right)
            beside, freed = self._beside[quota], self._rule.freed.get(quota, {})
            room = {
                name: most - quota.used.get(name, 0) - beside.get(name, 0) + freed.get(name, 0)
                for name, most in quota.max.items()
            }
            if short := lacking([p for p in self._members.total.need if p[0] in room], room):
                return quota, dict(short)
        return None

    def _grounds(self, draft: Draft) -> str:
        leaf, entitled = self._app.queue, self._rule.entitled
        if self._rule.anywhere:
            return "it can run on no other node"
        if entitled and any(victim.app.queue is not leaf for victim in draft.victims):
            return f"queue {entitled.path} is below its guarantee"
        return f"it has priority {self._members.priority} in queue {leaf.path}"

    # The search

    def _worth_trying(self) -> bool:
        """Whether there is enough above the guarantees, wherever that is."""
        short = self._short_of(self._app.quotas[-1:])
        if short is None:
            return True
        rule, left = self._rule, short[1]
        for leaf in self._partition.queues.by_path.values():
            if leaf.apps and leaf.quota.used and rule.reach(leaf).ceiling > -inf:
                for name in left:
                    most = [rule.staying(leaf, name)]
                    for guard in rule.reach(leaf).guards:
                        above = rule.staying(guard, name) - guard.config.guaranteed.get(name, 0)
                        most += [above] if above >= 0 else []
                    left[name] -= min(most)
                    if min(most) < rule.staying(leaf, name):
                        rule.obstacles.add("guarantees")
                if max(left.values()) <= 0:
                    return True
        return False

    def _find_nodes(self, draft: Draft) -> bool:
        members = self._members

        def offers(shape: Shape) -> Offers:
            return Offers(draft.clearing, shape, members.shapes[shape])

        if not make_room_for_sets(draft, members):
            return False
        loose = members.loose()
        return make_room(draft, loose.picks if loose else [], offers, members.vetoes) or (
            not members.uniform and members.count > 1 and self._clear_all(draft)
        )

    def _clear_all(self, draft: Draft) -> bool:
        """Node by node it failed, as mixed members can. Takes all victims, to spare them later."""
        clearing = draft.clearing
        for node in self._required_nodes() or self._partition.nodes.by_id.values():
            for cost, _, allocation in clearing.candidates(node) if clearing.open(node) else ():
                if allocation.seq not in self._rule.gone:
                    draft.take(self._rule.victim(allocation, cost))
        left = clearing.trial.budget
        found = draft.repack(packing.SEARCH_STEPS)
        clearing.trial.budget = left
        return found

    def _find_quota(self, draft: Draft) -> bool:
        rule, quotas = self._rule, self._app.quotas
        while short := self._short_of(quotas):
            quota, running = short[0], self._under(short[0])
            while (short := self._short_of((quota,))) and (
                sample := list(islice(running, _QUOTA_SAMPLE))
            ):
                draft.clearing.trial.spend(len(sample))
                for cost, _, allocation in rule.candidates(sample):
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
        return [self._partition.nodes.by_id[id] for id in ids] if self._rule.anywhere else []

    def _holds_up(self, draft: Draft) -> bool:
        """Later evictions may have broken an earlier member's rule, or changed its guarantees."""
        if self._members.vetoes and not draft.repack(REPACK_STEPS):
            return False
        leaf, types = self._app.queue, set(dict(self._members.total.need))
        if not self._rule.entitled or all(victim.app.queue is leaf for victim in draft.victims):
            return True
        # For each type, the nearest guarantee is the one that counts.
        for queue in leaf.chain:
            if not self._within(queue, types):
                self._rule.obstacles.add("guarantees")
                return False
            types -= queue.config.guaranteed.keys()
        return True
