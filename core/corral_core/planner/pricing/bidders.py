"""Whom a bid may evict."""

from collections.abc import Collection, Iterable
from math import inf
from typing import NamedTuple

from corral_core.config.model import PreemptionPolicy
from corral_core.messages import Allocation
from corral_core.objects.application import Application
from corral_core.objects.bids import bid_of, for_sale
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.planner.room.costs import BY_COST, RANK, Cost, Leaver
from corral_core.planner.room.victims import GUARANTEES, NO_REACH, Reach, Victim, Victims

PINNED = "work that requires its node"
_GIVEN = "the ids given"


class Bidder(NamedTuple):
    """Whom a price is worked out for."""

    now_ns: int
    leaf: Queue | None = None  # Or the nearest queue to where it would be.
    app: Application | None = None
    protected: frozenset[str] = frozenset()  # Ids of applications, and allocations' keys or names.


class ForBid(Victims):
    """For quotes and market mode: work that bids no more than `most`, whatever its priority."""

    def __init__(
        self, partition: Partition, bidder: Bidder, types: Collection[str], most: float = inf
    ) -> None:
        super().__init__(partition, types, bidder.app)
        self.most = most
        self.coupled = False  # Taking one victim may have decided against another.
        self.now_ns = bidder.now_ns
        self._protected = bidder.protected
        self._plain: dict[str, Application] = {}  # Whose work only its own traits can protect.
        self._chain = chain = bidder.leaf.chain if bidder.leaf else (partition.queues.root,)
        fences = (q for q in chain if q.settings.preemption_policy is PreemptionPolicy.FENCE)
        self._fence = next(fences, chain[-1])

    def reach_into(self, leaf: Queue) -> Reach:
        if leaf.settings.preemption_policy is PreemptionPolicy.DISABLED:
            self.obstacles.add("queues that disable preemption")
            return NO_REACH
        if self._fence not in leaf.chain:
            self.obstacles.add("preemption fences")
            return NO_REACH
        guards = tuple(q for q in leaf.chain if q.config.guaranteed and q not in self._chain)
        for queue in guards:
            used, leaving = queue.quota.used, queue.quota.leaving
            above = [
                used.get(name, 0) - leaving.get(name, 0) > guaranteed
                for name, guaranteed in queue.config.guaranteed.items()
                if name in self._types
            ]
            if above and not any(above):
                self.obstacles.add(GUARANTEES)
                return NO_REACH
        return Reach(inf, guards)

    def candidates(self, newest_first: Iterable[Allocation]) -> list[Leaver]:
        # A large quote weighs thousands, and most are of plain applications.
        found, plain, cost = list[Leaver](), self._plain, self._cost
        going, pinned = self._partition.departures.by_seq, self._partition.nodes.pinned
        for each in newest_first:
            if (
                not (app := plain.get(each.app_id))
                and each.app_id
                and each.app_id not in self._apps
            ):
                self._meet(each.app_id)
                app = plain.get(each.app_id)
            if app and each.seq not in going and for_sale(each, pinned):
                found.append((cost(app, each), each))
            else:
                found += super().candidates((each,))
        found.sort(key=BY_COST)
        while found and found[-1][0][RANK] > self.most:
            found.pop()
        return found

    def victim(self, allocation: Allocation, cost: Cost, whole: bool = False) -> Victim | None:
        app, disruption = self._plain.get(allocation.app_id), allocation.traits.disruption
        if app and not (self._reaches[app.queue].guards or (disruption and disruption.budgets)):
            alone = Victim(app, [allocation], allocation.amounts, cost)
            return alone if cost[RANK] <= self.most else None
        victim = super().victim(allocation, cost, whole)
        if victim is None:
            self.coupled = self.coupled or bool(self.gone)
            return None
        if victim.app.quorum and not victim.whole and len(victim.app.allocations) > 1:
            self.coupled = True
        return victim if victim.cost[RANK] <= self.most else None

    def entangled(self, victim: Victim) -> bool:
        """Whether taking it can use up an allowance that others draw on too."""
        app = victim.app
        return bool(
            self.reach(app.queue).guards
            or (app.quorum and not victim.whole and len(app.allocations) > 1)
            or any(a.traits.disruption and a.traits.disruption.budgets for a in victim.allocations)
        )

    def _meet(self, app_id: str) -> tuple[Application, float]:
        app, ceiling = super()._meet(app_id)
        if app is self._claimant:
            ceiling = -inf
        elif app_id in self._protected:
            ceiling = -inf
            self.obstacles.add(_GIVEN)
        timed = app.queue.settings.min_run_time_ns or self._partition.spared
        if ceiling == inf and not (app.quorum or app.placeholders or self._protected or timed):
            self._plain[app_id] = app
        met = self._apps[app_id] = app, ceiling
        return met

    def _exposed(self, app: Application, allocation: Allocation) -> bool:
        traits = allocation.traits
        if not for_sale(allocation, self._partition.nodes.pinned):
            self.obstacles.add(PINNED if traits.pinned() else "work that opts out")
            return False
        if self._protected and not self._protected.isdisjoint(
            (allocation.key, traits.name, traits.name.rpartition("/")[2])
        ):
            self.obstacles.add(_GIVEN)
            return False
        return super()._exposed(app, allocation)

    def _cost(self, app: Application, allocation: Allocation) -> Cost:
        bid = bid_of(allocation.traits, app.queue.settings)
        return 0, 0, 0, bid, 0, self.now_ns - allocation.placed_ns
