"""Who may be evicted, for whom, and at what cost. Every kind of preemption asks here."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from math import inf
from typing import NamedTuple

from msgspec import Struct

from corral_core.config.model import SECOND_NS
from corral_core.messages import Allocation, Amounts
from corral_core.objects.application import Application
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Totals, add
from corral_core.planner.room.costs import (
    BY_COST,
    LOST,
    WHOLE,
    Cost,
    Leaver,
    combined,
    earliest,
    unsaved_ns,
)

BUDGETS = "disruption budgets"
GUARANTEES = "guarantees"
MIN_RUN_TIMES = "minimum run times"


class Victim(Struct, eq=False, gc=False):
    """What is evicted as one: an allocation, or a whole gang."""

    app: Application
    allocations: list[Allocation]
    amounts: Iterable[tuple[str, int]]
    cost: Cost
    whole: bool = False


class Reach(NamedTuple):
    """What may be taken from one leaf."""

    ceiling: float  # The highest priority.
    guards: tuple[Queue, ...] = ()  # Queues that must keep their guarantees.


NO_REACH = Reach(-inf)


class Victims:
    """Keeps count of those taken so far, since each changes who else may go.

    A subclass says how far one kind of preemption reaches into each leaf.
    """

    def __init__(
        self, partition: Partition, types: Collection[str], claimant: Application | None
    ) -> None:
        self.now_ns = partition.now_ns
        self.gone: set[int] = set()
        self.ripe_ns = 0  # When the first that is protected only for now stops being so.
        self.obstacles: set[str] = set()  # What has kept otherwise eligible work from going.
        self._freed: dict[Quota, Totals] = {}
        self._uncounted: dict[tuple[tuple[Quota, ...], Amounts], int] = {}
        self._partition = partition
        self._types = types
        self._claimant = claimant
        self._restart = 0.0  # Added to each victim's lost work.
        self._reaches: dict[Queue, Reach] = {}
        self._apps: dict[str, tuple[Application, float]] = {}
        self._sizes: dict[Amounts, float] = {}
        self._budgets: dict[int, int] = {}  # The evictions that each has been charged.
        # Taken from each gang, by task group.
        self._members: dict[Application, Counter[str]] = defaultdict(Counter)
        self._gang_costs: dict[Application, Cost] = {}

    def reach_into(self, leaf: Queue) -> Reach:
        raise NotImplementedError

    def reach(self, leaf: Queue) -> Reach:
        if (reach := self._reaches.get(leaf)) is None:
            reach = self._reaches[leaf] = self.reach_into(leaf)
        return reach

    def candidates(self, newest_first: Iterable[Allocation]) -> list[Leaver]:
        """Those that nothing protects by themselves, the cheapest and then the newest first."""
        found, apps = [], self._apps
        for allocation in newest_first:
            if allocation.app_id:
                app, ceiling = apps.get(allocation.app_id) or self._meet(allocation.app_id)
                if allocation.priority <= ceiling and self._exposed(app, allocation):
                    whole = (app.quorum or app.placeholders) and self._takes_all(app, allocation)
                    cost = self._gang_cost(app) if whole else self._cost(app, allocation)
                    found.append((cost, allocation))
        found.sort(key=BY_COST)
        return found

    def victim(self, allocation: Allocation, cost: Cost, whole: bool = False) -> Victim | None:
        """What has to go for this candidate to go, if that may. `whole` insists on all its gang."""
        app, ceiling = self._apps.get(allocation.app_id) or self._meet(allocation.app_id)
        if (app.quorum or app.placeholders) and (
            (whole and app.quorum) or self._takes_all(app, allocation)
        ):
            members = [each for each in app.allocations.values() if each.seq not in self.gone]
            if not all(m.priority <= ceiling and self._exposed(app, m) for m in members):
                self.obstacles.add("gangs that cannot be evicted whole")
                return None
            amounts: Totals = {}
            for member in members:
                add((amounts,), member.amounts, 1)
            victim = Victim(app, members, amounts.items(), self._gang_cost(app), whole=True)
        else:
            victim = Victim(app, [allocation], allocation.amounts, cost)
        guards = self._reaches[app.queue].guards
        if guards and not self._keeps_guarantees(guards, victim):
            self.obstacles.add(GUARANTEES)
        elif (victim.whole or allocation.traits.disruption) and not self._within_budgets(victim):
            self.obstacles.add(BUDGETS)
        else:
            return victim
        return None

    def take(self, victim: Victim, sign: int = 1) -> None:
        """With -1, it stays after all."""
        app = victim.app
        kind = app.quotas, tuple(victim.amounts)
        self._uncounted[kind] = self._uncounted.get(kind, 0) + sign
        for allocation in victim.allocations:
            (self.gone.add if sign > 0 else self.gone.remove)(allocation.seq)
            if (disruption := allocation.traits.disruption) and disruption.budgets:
                for id in set(disruption.budgets):
                    self._budgets[id] = self._budgets.get(id, 0) + sign
            if app.quorum:
                self._members[app][allocation.traits.task_group] += sign

    @property
    def freed(self) -> dict[Quota, Totals]:
        """What those taken so far use. Victims that are alike are added up in one go."""
        while self._uncounted:
            (quotas, amounts), count = self._uncounted.popitem()
            add([self._freed.setdefault(quota, {}) for quota in quotas], amounts, count)
        return self._freed

    def staying(self, queue: Queue, name: str) -> int:
        """Its use of a type, once those taken and those already leaving have gone."""
        quota = queue.quota
        used = quota.used.get(name, 0) - quota.leaving.get(name, 0)
        return used - self.freed.get(quota, {}).get(name, 0) if self.gone else used

    def surplus(self, leaf: Queue) -> Totals:
        """The most that all victims together may take from it, in types that a guarantee limits."""
        found: Totals = {}
        for queue in self.reach(leaf).guards:
            used, leaving = queue.quota.used, queue.quota.leaving
            for name, guaranteed in queue.config.guaranteed.items():
                if (above := used.get(name, 0) - leaving.get(name, 0) - guaranteed) >= 0:
                    found[name] = min(above, found.get(name, above))
        return found

    def note_wait(self, until_ns: int, obstacle: str) -> None:
        self.ripe_ns = earliest(self.ripe_ns, until_ns)
        self.obstacles.add(obstacle)

    def _meet(self, app_id: str) -> tuple[Application, float]:
        app = self._partition.apps[app_id]
        # An application may give up one ask for a more urgent one, but a gang may not eat itself.
        own_gang = app is self._claimant and (app.quorum or app.placeholders)
        met = self._apps[app_id] = app, -inf if own_gang else self.reach(app.queue).ceiling
        return met

    def _exposed(self, app: Application, allocation: Allocation) -> bool:
        partition, seq = self._partition, allocation.seq
        if seq in partition.departures.by_seq or seq in partition.nodes.pinned:
            return False
        ripe_ns = app.queue.settings.min_run_time_ns
        ripe_ns = ripe_ns and ripe_ns + allocation.placed_ns
        if partition.spared:
            ripe_ns = max(ripe_ns, partition.spared.get(seq, 0))
        if ripe_ns <= self.now_ns:
            return True
        refused = partition.spared.get(seq) == ripe_ns
        self.note_wait(ripe_ns, "refused evictions" if refused else MIN_RUN_TIMES)
        return False

    def _takes_all(self, app: Application, allocation: Allocation) -> bool:
        """Whether the gang cannot do without this member."""
        if app.placeholders and not app.placeholders.begun:
            return len(app.allocations) > 1
        if not app.quorum:
            return False
        taken, roles = self._members.get(app), app.roles
        if roles and app.quorum.terms.role_minimums:
            roles = roles - (taken or Counter()) - Counter([allocation.traits.task_group])
        left = len(app.allocations) - (taken.total() if taken else 0) - 1
        return len(app.allocations) > 1 and app.quorum.missing(left + app.swapping, roles or {}) > 0

    def _cost(self, app: Application, allocation: Allocation) -> Cost:
        traits, size = allocation.traits, self._sizes.get(allocation.amounts)
        if size is None:
            size = self._sizes[allocation.amounts] = self._size(allocation.amounts)
        lost_ns = unsaved_ns(allocation, self._partition.now_ns)
        return (
            not (traits.preemption and traits.preemption[0]),
            traits.originator,
            self._claimant is not None and app.queue is self._claimant.queue,
            allocation.priority,
            0,
            0.0 if traits.placeholder else size * lost_ns / SECOND_NS + self._restart,
        )

    def _size(self, amounts: Amounts) -> float:
        capacity = self._partition.nodes.capacity
        return sum(amount / capacity.get(name, inf) for name, amount in amounts)

    def _gang_cost(self, app: Application) -> Cost:
        if app not in self._gang_costs:
            costs, last = list[Cost](), None
            for member in app.allocations.values():
                # Most gangs have members that are alike, and started together.
                kind = member.traits, member.amounts, member.priority, member.placed_ns
                costs.append(costs[-1] if kind == last else self._cost(app, member))
                last = kind
            cost = combined(costs)
            self._gang_costs[app] = (*cost[:WHOLE], 1, cost[LOST])
        return self._gang_costs[app]

    def _keeps_guarantees(self, guards: Iterable[Queue], victim: Victim) -> bool:
        """Each must be above its guarantee in a type that is wanted and that the victim
        holds, and fall below it in none."""
        amounts = dict(victim.amounts)
        for queue in guards:
            concerned = above = False
            for name, guaranteed in queue.config.guaranteed.items():
                staying = self.staying(queue, name)
                if staying >= guaranteed > staying - amounts.get(name, 0):
                    return False
                if name in self._types:
                    concerned = True
                    above = above or (staying > guaranteed and amounts.get(name, 0) > 0)
            if concerned and not above:
                return False
        return True

    def _within_budgets(self, victim: Victim) -> bool:
        drawn = [
            id
            for allocation in victim.allocations
            if allocation.traits.disruption
            for id in allocation.traits.disruption.budgets
        ]
        allowed = self._partition.budgets
        return not drawn or all(
            self._budgets.get(id, 0) + count <= allowed.get(id, 0)
            for id, count in Counter(drawn).items()
        )
