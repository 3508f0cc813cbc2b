"""How far work that waits may reach for victims."""

from collections.abc import Sequence
from math import inf

from corral_core.config.model import PreemptionPolicy
from corral_core.objects.application import Application
from corral_core.objects.bids import own_priority
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.planner.members import Members
from corral_core.planner.room.victims import NO_REACH, Reach, Victims

# Starting again costs something however young the victim was.
_RESTART_S = 60


class ForAsk(Victims):
    """For work that waits: to get its queue's guarantee, its required node, or by priority."""

    def __init__(self, partition: Partition, app: Application, members: Members) -> None:
        super().__init__(partition, dict(members.total.need), app)
        self.anywhere = False  # For a required node: queues do not matter.
        self.entitled: Queue | None = None  # The queue whose guarantee it is getting.
        self.fence = partition.queues.root  # It reaches no further than this.
        self._leaf = app.queue
        self._priority = own_priority(members.priority)
        self._restart = _RESTART_S * self._size(members.total.need) / members.count

    def reach_into(self, leaf: Queue) -> Reach:
        if self.anywhere:
            return Reach(self._priority)
        if leaf.settings.preemption_policy is PreemptionPolicy.DISABLED:
            return NO_REACH
        if leaf is self._leaf:
            return Reach(self._priority - 1) if leaf.settings.priority_preemption else NO_REACH
        if not self.entitled or self.entitled in leaf.chain or self.fence not in leaf.chain:
            return NO_REACH
        theirs = [queue for queue in leaf.chain if queue not in self._leaf.chain]
        guards = tuple(queue for queue in theirs if queue.config.guaranteed)
        if guards and not any(
            name in self._types and self.staying(queue, name) > guaranteed
            for queue in guards
            for name, guaranteed in queue.config.guaranteed.items()
        ):
            self.obstacles.add("guarantees")
            return NO_REACH
        return Reach(
            self._ceiling([q for q in self._leaf.chain if q not in leaf.chain], theirs), guards
        )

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
