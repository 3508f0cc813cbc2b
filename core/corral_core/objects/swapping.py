"""The books of a placeholder that is leaving, and of the ask that is to take its place."""

from collections.abc import Iterator

from corral_core.messages import Allocation, Cause, Released, Seat
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.departures import Leaving, Swap
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.resource import add


def begin(
    partition: Partition,
    app: Application,
    placeholder: Allocation,
    ask: Ask,
    node: Node,
    seat: Seat | None,
) -> None:
    """The ask counts for other asks' rules from now on. On another node it takes room too."""
    swap = Swap(ask, ask.shape, node.id, seat)
    book(partition, app, placeholder, swap, 1)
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


def book(
    partition: Partition, app: Application, placeholder: Allocation, swap: Swap, sign: int
) -> None:
    swap.ask.swapping += sign
    app.swapping += sign
    book_room(partition, app, placeholder, swap, sign)


def book_room(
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


def cancel(partition: Partition, app: Application, leaving: Leaving) -> None:
    """The placeholder goes on leaving, and the ask waits again."""
    if swap := leaving.swap:
        leaving.swap = None
        book(partition, app, leaving.allocation, swap, -1)
        app.refile(swap.ask)
        partition.turns.nodes_eased([partition.nodes.by_id[swap.node_id]])
        partition.app_changed(app)


def cancel_spare(partition: Partition, app: Application, ask: Ask) -> None:
    """For an ask that now waits for fewer allocations than are being swapped in."""
    for leaving in reversed(app.all_leaving()) if ask.swapping > ask.remaining else ():
        if leaving.swap and leaving.swap.ask is ask and ask.swapping > ask.remaining:
            cancel(partition, app, leaving)


def can_finish(partition: Partition, swap: Swap) -> bool:
    """Since it began, its ask may have changed, and its devices may have failed or been taken."""
    if swap.ask.shape is not swap.shape or not swap.ask.remaining:
        return False
    if not (swap.seat and swap.shape.devices):
        return True
    node = partition.nodes.by_id[swap.node_id]
    spare = node.unused()
    add((spare,), booked_twice(partition, node), 1)
    overbooked = any(spare.get(name, 0) < 0 for name, _ in swap.seat.room)
    return not overbooked and node.fit(swap.shape.devices, dict(swap.seat.room)) is not None


def booked_twice(partition: Partition, node: Node) -> Iterator[tuple[str, int]]:
    """The parts of devices that a placeholder is handing to an ask. Both are booked for them."""
    going = partition.departures.by_seq
    for seq, allocation in node.allocations.items():
        swap = going[seq].swap if seq in going else None
        if swap and swap.seat and allocation.seat and swap.node_id == node.id:
            new = dict(swap.seat.room)
            yield from (
                (name, min(n, new[name])) for name, n in allocation.seat.room if name in new
            )


def hand_over(partition: Partition, app: Application, old: Allocation, swap: Swap) -> Allocation:
    """Gives the room of a placeholder that has left to the ask that replaces it."""
    ask, shape, node = swap.ask, swap.shape, partition.nodes.by_id[swap.node_id]
    book(partition, app, old, swap, -1)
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
