"""Real asks taking the places of their task group's placeholders."""

from collections.abc import Iterable
from itertools import chain, islice

from msgspec.structs import replace

from corral_core.messages import Allocation, Cause, Seat
from corral_core.objects import evictions, swapping
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.hold import MAINTENANCE, Right
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.quorum import Placeholders, TaskGroup
from corral_core.objects.resource import fits, summed
from corral_core.objects.spelling import spell
from corral_core.planner.seats import in_set, seat_of
from corral_core.planner.trial import Trial

_AT_ONCE = 256


def take_turn(partition: Partition, placeholders: Placeholders) -> int:
    """Returns the number of asks that it dealt with."""
    app, done = placeholders.app, 0
    partition.turns.held.withdraw(placeholders)
    placeholders.sort()
    for group in placeholders.groups.values():
        while group.parked and group.held and done < _AT_ONCE:
            _swap(partition, app, group, next(iter(group.parked)))
            placeholders.begun = True
            done += 1
    if done:
        partition.app_changed(app)
    return done


def _swap(partition: Partition, app: Application, group: TaskGroup, ask: Ask) -> None:
    shape, nodes, first = ask.shape, partition.nodes, None
    for placeholder in _own_rank_first(group, ask):
        if placeholder.amounts is shape.amounts or fits(shape.need, dict(placeholder.amounts)):
            first = first or placeholder
            node = nodes.by_id[placeholder.node_id]
            seat = _seat_after(partition, ask, placeholder, node) if shape.seated else None
            if (seat or not shape.seated) and _suits(partition, app, ask, placeholder, node):
                swapping.begin(partition, app, placeholder, ask, node, seat)
                return
    if first and (elsewhere := nodes.find(shape)):
        swapping.begin(partition, app, first, ask, elsewhere, seat_of(nodes, ask, elsewhere))
        return
    # Its placeholders are of no use to it, and may be all that keeps it from a node.
    spare = list(islice(group.held.values(), ask.remaining - ask.swapping))
    cause = "no node that has room suits it"
    if not first:
        cause = f"it needs {spell(shape.need)}, and the placeholder holds {spell(spare[0].amounts)}"
    ask.oversized = True
    app.refile(ask)
    message = f"{ask.traits.name or ask.key} is placed without its placeholder: {cause}"
    evictions.evict(partition, app, spare, Cause.TIMEOUT, message)


def _own_rank_first(group: TaskGroup, ask: Ask) -> Iterable[Allocation]:
    held, rank = group.held.values(), ask.traits.rank
    if rank is None or rank.index is None:
        return held
    own = next((each for each in held if each.seat and each.seat.rank == rank.index), None)
    return chain((own,), held) if own else held


def _seat_after(partition: Partition, ask: Ask, placeholder: Allocation, node: Node) -> Seat | None:
    """The placeholder's devices if those will do, and its rank and marks."""
    old, seat = placeholder.seat, None
    if ask.shape.devices:
        theirs = old.room if old else ()
        devices = dict(
            summed(node.free.items(), (*theirs, *swapping.booked_twice(partition, node)))
        )
        own = {name: devices.get(name, 0) for name, _ in theirs}
        seat = node.seat(ask.shape.devices, own) or partition.nodes.devices_for(
            ask.shape, node, devices
        )
    seat = in_set(ask, seat)
    if seat and old and ask.shape.topology:
        return replace(seat, marks=old.marks, rank=old.rank if seat.rank is None else seat.rank)
    return seat


def _suits(
    partition: Partition, app: Application, ask: Ask, placeholder: Allocation, node: Node
) -> bool:
    # A placeholder of its own set is where the topology has put it.
    placed = placeholder.seat and placeholder.seat.set_name
    shape = (
        ask.shape.bare() if ask.shape.topology and ask.shape.topology.name == placed else ask.shape
    )
    if not node.is_open_to(shape):
        return False
    windows = [claim for claim in node.holds if claim.purpose is MAINTENANCE] if node.holds else ()
    if windows and not Right(shape, partition.now_ns).passes(windows[0], node):
        return False
    if not (shape.has_vetoes() or shape.topology):
        return not shape.filtered or not partition.nodes.refused(shape.filtered, node.id)
    # Placeholders that are on their way out must not count against the asks that replace them.
    going = app.all_leaving()
    with Trial(partition, len(going) + 1) as trial:
        for allocation in (placeholder, *(each.allocation for each in going if each.swap)):
            if allocation.memberships:
                trial.evict(partition.nodes.by_id[allocation.node_id], [allocation])
        return partition.nodes.allows(shape, node)
