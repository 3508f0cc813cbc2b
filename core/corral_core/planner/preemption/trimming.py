"""Evicting from a queue that has been over its maximum for `quota.preemption.delay`."""

from collections.abc import Iterable, Iterator
from itertools import islice
from math import inf

from corral_core.objects.application import Application
from corral_core.objects.journal import Owner, What
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.objects.resource import Totals
from corral_core.objects.spelling import spell
from corral_core.objects.timers import Timer
from corral_core.planner import pacing
from corral_core.planner.preemption.evicting import evict_for
from corral_core.planner.preemption.preemptors import RETRY_NS
from corral_core.planner.room.victims import BUDGETS, Reach, Victim, Victims

_AT_ONCE = 2000  # Victims.
_SAMPLE = 4000  # Allocations that are compared at a time, the newest first.


class _ForMaximum(Victims):
    """Priorities, fences and `disabled` do not matter."""

    def __init__(self, partition: Partition, queue: Queue, excess: Totals) -> None:
        super().__init__(partition, excess, None)
        self._queue = queue
        cap = partition.brakes.cap
        self._most = min(_AT_ONCE, cap.per_minute) if cap else _AT_ONCE

    def reach_into(self, leaf: Queue) -> Reach:
        below = leaf.chain[: leaf.chain.index(self._queue) + 1]
        return Reach(inf, tuple(queue for queue in below if queue.config.guaranteed))

    def has_enough(self) -> bool:
        """For one go."""
        return len(self.gone) >= self._most


def trim(partition: Partition, queue: Queue) -> int:
    """Never takes more than the excess, so the queue may stay a little over. Returns its steps."""
    excess = queue.excess()
    if excess and pacing.held_back(partition, Timer.TRIM, queue):
        return 0
    partition.over_max_since.pop(queue.path, None)
    rule = _ForMaximum(partition, queue, excess)
    victims = _from(rule, queue, excess) if excess else []
    # Children's shares may each have been less than one allocation.
    freed = rule.freed.get(queue.quota, {})
    left = {name: amount - freed.get(name, 0) for name, amount in excess.items()}
    if queue.children and any(left.values()):
        victims += _from_apps(rule, _apps_under(queue), left)
    message = f"preempted: queue {queue.path} is {spell(tuple(excess.items()))} over its maximum"
    evict_for(partition, queue, victims, message)
    if victims:
        most = tuple(queue.config.max.items())
        partition.journal.add(What.QUEUE_TRIMMED, Owner(queue=queue.path), "", most, text=message)
    if again_ns := _again_ns(partition, rule):
        delay_ns = queue.settings.quota_preemption_delay_ns or 0
        partition.over_max_since[queue.path] = again_ns - delay_ns
        partition.review_maxima([queue])
    return len(rule.gone)


def _again_ns(partition: Partition, rule: _ForMaximum) -> int:
    """When there may be more to take. 0 for never."""
    if rule.has_enough():
        return partition.now_ns
    return partition.now_ns + RETRY_NS if BUDGETS in rule.obstacles else rule.ripe_ns


def _apps_under(queue: Queue) -> Iterator[Application]:
    yield from queue.apps.values()
    for child in queue.children.values():
        yield from _apps_under(child)


def _from(rule: _ForMaximum, queue: Queue, target: Totals) -> list[Victim]:
    """Children give in proportion to what they use above their guarantees."""
    children = [queue.children[name] for name in sorted(queue.children)]
    above = {
        child: {
            name: max(0, rule.staying(child, name) - child.config.guaranteed.get(name, 0))
            for name in target
        }
        for child in children
    }
    whole = {name: sum(amounts[name] for amounts in above.values()) for name in target}
    victims = _from_apps(rule, queue.apps.values(), target)
    for child, amounts in above.items() if not victims else ():
        share = {name: target[name] * amounts[name] // (whole[name] or 1) for name in target}
        if any(share.values()):
            victims += _from(rule, child, share)
    return victims


def _from_apps(rule: _ForMaximum, apps: Iterable[Application], target: Totals) -> list[Victim]:
    left, victims = dict(target), list[Victim]()
    newest = sorted(apps, key=lambda app: -app.seq)
    running = (each for app in newest for each in reversed(app.allocations.values()))
    while not rule.has_enough() and (sample := list(islice(running, _SAMPLE))):
        for cost, allocation in rule.candidates(sorted(sample, key=lambda a: -a.seq)):
            victim = None if allocation.seq in rule.gone else rule.victim(allocation, cost)
            taken = {name: n for name, n in victim.amounts if n and name in left} if victim else {}
            if victim and taken and all(amount <= left[name] for name, amount in taken.items()):
                rule.take(victim)
                victims.append(victim)
                left.update({name: left[name] - amount for name, amount in taken.items()})
                if not any(left.values()) or rule.has_enough():
                    return victims
    return victims
