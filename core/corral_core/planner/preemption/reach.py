"""Whom work that waits may evict, given what it is entitled to."""

from collections.abc import Sequence
from math import inf

from corral_core.config.model import PreemptionPolicy
from corral_core.objects.bids import own_priority
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.planner.preemption.entitlement import Entitlement
from corral_core.planner.room.victims import GUARANTEES, NO_REACH, Reach, Victims

# Starting again costs something however young the victim was.
_RESTART_S = 60


class ForAsk(Victims):
    def __init__(self, partition: Partition, entitlement: Entitlement) -> None:
        members = entitlement.members
        super().__init__(partition, dict(members.total.need), entitlement.app)
        self._entitlement = entitlement
        self._leaf = entitlement.app.queue
        self._priority = own_priority(members.priority)
        self._restart = _RESTART_S * self._size(members.total.need) / members.count

    def reach_into(self, leaf: Queue) -> Reach:
        entitlement, ours, chain = self._entitlement, self._leaf.chain, leaf.chain
        if entitlement.anywhere:
            return Reach(self._priority)
        if leaf.settings.preemption_policy is PreemptionPolicy.DISABLED:
            return NO_REACH
        if leaf is self._leaf:
            return Reach(self._priority - 1) if leaf.settings.priority_preemption else NO_REACH
        entitled = entitlement.entitled
        if not entitled or entitled in chain or entitlement.fence not in chain:
            return NO_REACH
        shared = 1  # Queues, from the root down.
        while shared < min(len(ours), len(chain)) and ours[-shared - 1] is chain[-shared - 1]:
            shared += 1
        guards = tuple([queue for queue in chain[:-shared] if queue.config.guaranteed])
        if guards and not self._any_surplus(guards):
            self.obstacles.add(GUARANTEES)
            return NO_REACH
        return Reach(self._ceiling(ours[:-shared], chain[:-shared]), guards)

    def _any_surplus(self, queues: Sequence[Queue]) -> bool:
        for queue in queues:
            for name, guaranteed in queue.config.guaranteed.items():
                if name in self._types and self.staying(queue, name) > guaranteed:
                    return True
        return False

    def _ceiling(self, ours: Sequence[Queue], theirs: Sequence[Queue]) -> float:
        """Its priority as their leaf sees it: up to the common ancestor, and down again."""
        priority = self._priority
        for queue in ours:
            settings = queue.settings
            priority = settings.priority_offset + (0 if settings.priority_fence else priority)
        for queue in reversed(theirs):
            if queue.settings.priority_fence:
                return inf if queue.settings.priority_offset <= priority else -inf
            priority -= queue.settings.priority_offset
        return priority
