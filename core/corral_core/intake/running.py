"""Work that is on a node already: replayed, resized, or placed by another scheduler."""

from msgspec.structs import replace

from corral_core.intake import devices
from corral_core.intake.checks import (
    InvalidInputError,
    quote,
    time_ns,
)
from corral_core.intake.nodes import check_bookable
from corral_core.intake.reading import note_arrival, with_protection
from corral_core.messages import (
    CHECKPOINT_TAG,
    STARTED_TAG,
    Allocation,
    Cause,
    PutAsk,
)
from corral_core.objects import evictions, lifecycle
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape

UNPLANNED_TAG = "corral.io/unplanned"


def recover(
    partition: Partition, app: Application, ask: Ask | None, shape: Shape, put: PutAsk
) -> None:
    """Books work that is running already, so neither quota nor room refuses it."""
    node = _node(partition, put.node_id)
    for leaving in app.leaving.get(put.key, ()):
        # The resource manager's news of it has crossed with its release.
        begun_here = leaving.cause is not Cause.STOPPED and not ask
        if leaving.allocation.node_id == node.id and (begun_here or _is_leaving(put)):
            return
    check_bookable(node, put.amounts)
    seat = devices.reported_seat(put) if put.seat or put.constraints else None
    if ask:
        partition.remove_ask(app, ask)
    started_ns = note_arrival(partition, app, put)
    if started := put.traits.tags.get(STARTED_TAG):
        started_ns = time_ns(started, partition.now_ns)
    excess = _excess(app, shape) if put.traits.tags.get(UNPLANNED_TAG) else ""
    partition.book(app, node, shape, 1, seat)
    allocation = partition.record(
        app, put.key, node, shape, put.priority, put.traits, seat, started_ns
    )
    partition.meter.reported(allocation)
    lifecycle.allocated(partition, app, allocation)
    # A placeholder may have been leaving for an ask, which has to get its room as it would have.
    if _is_leaving(put) and not put.traits.placeholder:
        evictions.evict(partition, app, [allocation], Cause.STOPPED, "")
    elif excess and not partition.brakes.evictions:
        evictions.evict(partition, app, [allocation], Cause.PREEMPTED, excess)
    partition.app_changed(app)
    partition.review_maxima(app.queue.chain)


def _excess(app: Application, shape: Shape) -> str:
    """Names a limit that the shape exceeds, even when what is leaving has left."""
    for quota in app.quotas:
        leaving = {name: -amount for name, amount in quota.leaving.items()}
        if not quota.admits_beside(shape, leaving):
            whose = f"{quota.holder} {quota.name or quota.path}"
            return f"it was placed without a decision, and takes {whose} over its maximum"
    return ""


def update(
    partition: Partition, app: Application | None, old: Allocation, shape: Shape, put: PutAsk
) -> None:
    """A running allocation can change its size, groups, seat and times, and what protects it."""
    traits, tags, placed_ns = old.traits, put.traits.tags, old.placed_ns
    if (saved := tags.get(CHECKPOINT_TAG)) and saved != traits.tags.get(CHECKPOINT_TAG):
        traits = replace(traits, tags={**traits.tags, CHECKPOINT_TAG: saved})
    if STARTED_TAG in tags:
        placed_ns = time_ns(tags[STARTED_TAG], partition.now_ns)
    limit_ns = shape.limit_ns or (old.end_ns and old.end_ns - old.placed_ns)
    seat = devices.reported_seat(put, old.seat) if put.seat or put.constraints else old.seat
    new = replace(
        old,
        amounts=shape.amounts,
        memberships=shape.memberships + seat.memberships() if seat else shape.memberships,
        seat=seat,
        traits=with_protection(traits, put),
        placed_ns=placed_ns,
        end_ns=limit_ns and placed_ns + limit_ns,
    )
    if new != old:
        check_bookable(partition.nodes.by_id[old.node_id], shape.amounts, old.amounts)
        partition.replace(app, old, new)
    if app and new.amounts != old.amounts:
        partition.turns.setback()
        partition.review_maxima(app.queue.chain)
    if app and _is_leaving(put):
        evictions.evict(partition, app, [new], Cause.STOPPED, "")


def _is_leaving(put: PutAsk) -> bool:
    return bool(put.traits.disruption and put.traits.disruption.leaving)


def put_foreign(partition: Partition, shape: Shape, put: PutAsk) -> None:
    if not put.node_id:
        raise InvalidInputError("a foreign allocation needs a node")
    if put.count is not None:
        raise InvalidInputError("a foreign allocation cannot have a count")
    node, known = _node(partition, put.node_id), partition.foreign.get(put.key)
    if known and known.node_id == node.id:
        update(partition, None, known, shape, put)
        return
    check_bookable(node, put.amounts)
    seat = devices.reported_seat(put) if put.seat else None
    if known:
        partition.free(None, [known])
    partition.book(None, node, shape, 1, seat)
    partition.record(None, put.key, node, shape, put.priority, put.traits, seat)


def _node(partition: Partition, node_id: str) -> Node:
    node = partition.nodes.by_id.get(node_id)
    if node is None:
        raise InvalidInputError(f"node {quote(node_id)} is unknown")
    return node
