"""Telling allocations to stop, and what happens when they do, will not, or take too long."""

from collections.abc import Sequence

from corral_core.config.model import SECOND_NS
from corral_core.messages import Allocation, Cause, Released
from corral_core.objects import swapping
from corral_core.objects.application import Application
from corral_core.objects.departures import Leaving
from corral_core.objects.journal import Note, What
from corral_core.objects.partition import Partition

SPARED_NS = 300 * SECOND_NS
_AFTER_GRACE_NS = 60 * SECOND_NS


def evict(
    partition: Partition,
    app: Application,
    allocations: Sequence[Allocation],
    cause: Cause,
    message: str,
    label: str = "",
) -> None:
    """With cause STOPPED the resource manager has begun it, and is not told.

    `label` tells those who watch more than the cause does.
    """
    if not allocations:
        return
    usual_ns = partition.now_ns + app.queue.settings.preemption_timeout_ns
    records = []
    for allocation in allocations:
        deadline_ns, disruption = usual_ns, allocation.traits.disruption
        if disruption and disruption.grace_ns is not None:
            deadline_ns = partition.now_ns + disruption.grace_ns + _AFTER_GRACE_NS
        if disruption and cause is Cause.PREEMPTED:
            for id in partition.budgets.keys() & disruption.budgets:
                partition.budgets[id] = max(0, partition.budgets[id] - 1)
        records.append(Leaving(allocation, cause, deadline_ns))
    if cause is not Cause.STOPPED:
        name = partition.name
        partition.effects += [Released(name, app.id, a.key, message, cause) for a in allocations]
        if partition.journal.open:
            label = label or ("placeholder_timeout" if cause is Cause.TIMEOUT else "preemption")
            partition.journal.notes += [
                Note(What.EVICTING, app.owner, each, label, text=message) for each in allocations
            ]
    if cause is Cause.TIMEOUT and app.placeholders:
        for allocation in allocations:
            app.placeholders.groups[allocation.traits.task_group].timed_out += 1
    partition.disown(app, allocations)
    partition.departures.add(app, records)
    partition.app_changed(app)
    partition.turns.version += 1


def confirm(partition: Partition, app: Application, leaving: Leaving) -> Allocation | None:
    """It has left. Its room is free, unless an ask was to take its place and still can."""
    old, swap = leaving.allocation, leaving.swap
    # First, since its own devices count as booked twice only while it is among the departures.
    finishes = swap and swapping.can_finish(partition, swap)
    partition.departures.remove(app, leaving)
    partition.meter.ended(app, (old,), partition.now_ns, leaving.cause is Cause.PREEMPTED)
    if swap and finishes:
        return swapping.hand_over(partition, app, old, swap)
    swapping.cancel(partition, app, leaving)
    partition.vacate(app, [old])
    partition.app_changed(app)
    return None


def take_back(partition: Partition, app: Application, leaving: Leaving) -> None:
    """The resource manager will not evict it."""
    allocation = leaving.allocation
    if allocation.key in app.allocations or allocation.key in app.asks:
        if not leaving.stuck:
            partition.departures.mark_stuck(app, leaving)
    else:
        partition.departures.remove(app, leaving)
        app.allocations[allocation.key] = allocation
        app.allocations = dict(sorted(app.allocations.items(), key=lambda item: item[1].seq))
        partition.enrol(app, allocation, 1)
        partition.spared[allocation.seq] = partition.now_ns + SPARED_NS
        partition.review_maxima(app.queue.chain)
        partition.app_changed(app)
    partition.turns.setback()
    partition.turns.nodes_eased([partition.nodes.by_id[allocation.node_id]])


def mark_overdue(partition: Partition) -> None:
    """Their room still counts as used, and those who waited for it plan again."""
    while leaving := partition.departures.overdue(partition.now_ns):
        allocation = leaving.allocation
        partition.departures.mark_stuck(partition.apps[allocation.app_id], leaving)
        partition.turns.setback()
        partition.turns.nodes_eased([partition.nodes.by_id[allocation.node_id]])
