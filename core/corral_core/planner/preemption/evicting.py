"""Carrying out a choice of victims."""

from collections.abc import Iterable

from corral_core.messages import Allocation, Cause
from corral_core.objects import evictions
from corral_core.objects.application import Application
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.objects.timers import Timer
from corral_core.planner import pacing
from corral_core.planner.room.victims import Victim


def evict_for(
    partition: Partition, cause: Application | Queue, victims: Iterable[Victim], message: str
) -> None:
    """For an application that waits, or for a queue that is over its maximum."""
    chore, label = (Timer.TRIM, "queue_max") if isinstance(cause, Queue) else (Timer.PREEMPT, "")
    by_app: dict[tuple[Application, bool], list[Allocation]] = {}
    for victim in victims:
        by_app.setdefault((victim.app, victim.whole), []).extend(victim.allocations)
    pacing.charge(partition, chore, cause, sum(map(len, by_app.values())))
    for (app, whole), allocations in by_app.items():
        note = "; its gang is evicted whole" if whole else ""
        evictions.evict(partition, app, allocations, Cause.PREEMPTED, message + note, label)
