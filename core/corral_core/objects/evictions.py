"""Telling allocations to stop, and what happens when they do, will not, or take too long."""

from collections.abc import Sequence

from corral_core.config.model import SECOND_NS
from corral_core.messages import Allocation, Cause, Released, Seat
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.departures import Leaving, Swap
from corral_core.objects.journal import Note, What
from corral_core.objects.node import Node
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


def begin_swap(
    partition: Partition,
    app: Application,
    placeholder: Allocation,
    ask: Ask,
    node: Node,
    seat: Seat | None,
) -> None:
    """The ask counts for other asks' rules from now on. On another node it takes room too."""
    swap = Swap(ask, ask.shape, node.id, seat)
    book_swap(partition, app, placeholder, swap, 1)
    if swap.shape.memberships:
        partition.turns.groups_grew(swap.shape.memberships)
    partition.disown(app, (placeholder,))
    if app.placeholders:
        app.placeholders.groups[placeholder.traits.task_group].replaced += 1
    partition.departures.add(app, [Leaving(placeholder, Cause.REPLACED, 0, swap=swap)])
    # corral.proto promises that the message ends with the key.
    partition.effects.append(
        Released(partition.name, app.id, placeholder.key, f"replaced by {ask.key}", Cause.REPLACED)
    )
    app.refile(ask)


def book_swap(
    partition: Partition, app: Application, placeholder: Allocation, swap: Swap, sign: int
) -> None:
    swap.ask.swapping += sign
    app.swapping += sign
    book_swap_room(partition, app, placeholder, swap, sign)


def book_swap_room(
    partition: Partition, app: Application, placeholder: Allocation, swap: Swap, sign: int
) -> None:
    if swap.node_id != placeholder.node_id:
        partition.book(None, partition.nodes.by_id[swap.node_id], swap.shape, sign)
    elif swap.shape.memberships:
        partition.nodes.filters.counters.count(swap.shape.memberships, swap.node_id, sign)
    if seat := swap.seat:  # Even those of its devices that the placeholder has too.
        partition.book_seat(partition.nodes.by_id[swap.node_id], seat, sign)
        if seat.set_name is not None:
            partition.nodes.filters.sets.count(app.id, seat.set_name, swap.node_id, sign)


def cancel_swap(partition: Partition, app: Application, leaving: Leaving) -> None:
    """The placeholder goes on leaving, and the ask waits again."""
    if swap := leaving.swap:
        leaving.swap = None
        book_swap(partition, app, leaving.allocation, swap, -1)
        app.refile(swap.ask)
        partition.turns.nodes_eased([partition.nodes.by_id[swap.node_id]])
        partition.app_changed(app)


def cancel_spare_swaps(partition: Partition, app: Application, ask: Ask) -> None:
    """For an ask that now waits for fewer allocations than are being swapped in."""
    for leaving in reversed(app.all_leaving()) if ask.swapping > ask.remaining else ():
        if leaving.swap and leaving.swap.ask is ask and ask.swapping > ask.remaining:
            cancel_swap(partition, app, leaving)


def hand_over(partition: Partition, app: Application, leaving: Leaving) -> Allocation | None:
    """Frees its room, or gives that to the ask that replaces it, if that still wants it."""
    old, swap = leaving.allocation, leaving.swap
    partition.meter.ended(app, (old,), partition.now_ns, leaving.cause is Cause.PREEMPTED)
    if not swap or swap.ask.shape is not swap.shape or not swap.ask.remaining:
        cancel_swap(partition, app, leaving)
        partition.vacate(app, [old])
        partition.app_changed(app)
        return None
    ask, shape, node = swap.ask, swap.shape, partition.nodes.by_id[swap.node_id]
    book_swap(partition, app, old, swap, -1)
    same = node.id == old.node_id and shape.amounts == old.amounts and not _special(old, swap)
    if same:
        del node.allocations[old.seq]  # The usual case, in which no total changes.
        partition.nodes.note(node)
    else:
        partition.vacate(app, [old])
        partition.book(app, node, shape, 1, swap.seat)
    (allocation,) = partition.grant(app, ask, ((node, swap.seat),), swapped=True)
    if not same or not app.swapping or app.gang:
        partition.app_changed(app)
    return allocation


def _special(old: Allocation, swap: Swap) -> bool:
    return bool(
        old.memberships
        or swap.shape.memberships
        or old.seat
        or swap.seat
        or old.end_ns
        or (old.traits.tags and old.traits.pinned())
    )
