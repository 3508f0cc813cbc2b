"""Asks, resizes, and work that is already running."""

from msgspec.structs import replace

from corral_core.config.market import parse_bid
from corral_core.config.model import SECOND_NS
from corral_core.intake import devices, nominations
from corral_core.intake.checks import (
    MAX_ASKS,
    MAX_COUNT,
    MAX_GANG_MEMBERS,
    MAX_NAME_LENGTH,
    MAX_SPAN_NS,
    InvalidInputError,
    check_amounts,
    check_at_most,
    check_name,
    check_times,
    quote,
    time_ns,
    whole_number,
)
from corral_core.intake.nodes import check_bookable
from corral_core.intake.predicates import check_constraints
from corral_core.messages import (
    BID_TAG,
    CHECKPOINT_TAG,
    CREATED_TAG,
    FOREIGN_TAG,
    REQUIRED_NODE_TAG,
    STARTED_TAG,
    Allocation,
    Cause,
    ChangeCount,
    PutAsk,
    Traits,
)
from corral_core.objects import evictions, lifecycle
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.bids import own_priority
from corral_core.objects.journal import ASKED, Note
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.quorum import MAX_TASK_GROUPS, PLACEHOLDER_TIMEOUT_NS, Placeholders
from corral_core.objects.resource import Shape
from corral_core.objects.states import State
from corral_core.planner.preemption import preemptors

RUN_LIMIT_TAG = "corral.io/run-limit"
UNPLANNED_TAG = "corral.io/unplanned"


def put_ask(partition: Partition, put: PutAsk) -> None:
    if not 0 < len(put.key) <= MAX_NAME_LENGTH:
        check_name("allocation key", put.key)
    shape = shape_of(partition, put)
    if put.node_id:
        partition.turns.setback()
    if FOREIGN_TAG in put.traits.tags:
        _put_foreign(partition, shape, put)
        return
    app = partition.apps.get(put.app_id) or application(partition, put.app_id)
    ask = app.asks.get(put.key)
    allocation = app.allocations.get(put.key)
    if BID_TAG in put.traits.tags:
        put = _read_bid(put, allocation)
    if put.traits.placeholder and not allocation:
        put = _check_placeholder(app, put)
    if put.count is not None:
        _check_counted(put, put.count, bool(allocation or (ask and ask.next_index is None)))
    elif ask and ask.next_index is not None:
        raise InvalidInputError("the key is in use by an ask with a count")

    if allocation:
        _update(partition, app, allocation, shape, put)
    elif put.node_id:
        _recover(partition, app, ask, shape, put)
    elif ask:
        _amend(partition, app, ask, shape, put)
    else:
        if (root := app.queue.root).asks >= MAX_ASKS:
            check_at_most("the number of asks", root.asks + 1, MAX_ASKS)
        created_ns = _note_arrival(partition, app, put)
        index = None if put.count is None else put.first_index
        ask = Ask(put.key, shape, put.priority, created_ns, partition.next_seq(), put.traits, index)
        if put.traits.bid:
            ask.priority = app.queue.ranked(put.priority, put.traits)
        if shape.limit_ns and not app.asks and not app.allocations:
            app.limit_ns = shape.limit_ns
            app.rekey()
        app.asks[put.key] = ask
        root.asks += 1
        if partition.journal.open:
            partition.journal.notes.append(Note(ASKED, app.owner, None, put.key, shape.amounts))
        if fragmentation := partition.nodes.ranking.fragmentation:
            fragmentation.note(shape, put.count or 1)
        app.set_remaining(ask, put.count or 1)
        if put.traits.placeholder and app.quorum:
            partition.app_changed(app)
        if put.traits.disruption:
            nominations.restore(partition, app, ask, put.traits.disruption)
        if shape.required_node or app.queue.may_preempt:
            preemptors.expect(partition, app, ask)


def change_count(partition: Partition, change: ChangeCount) -> None:
    app = application(partition, change.app_id)
    ask = app.asks.get(change.key)
    if ask is None or ask.next_index is None:
        raise InvalidInputError("no ask with a count has this key")
    remaining = max(0, ask.remaining + change.delta)
    check_at_most("the count", remaining, MAX_COUNT)
    check_times(ask.shape.need, remaining)
    if remaining == ask.remaining:
        return
    if remaining:
        lifecycle.asked(partition, app)
    if change.delta > 0 and (fragmentation := partition.nodes.ranking.fragmentation):
        fragmentation.note(ask.shape, change.delta)
    partition.set_remaining(app, ask, remaining)
    evictions.cancel_spare_swaps(partition, app, ask)
    preemptors.expect(partition, app, ask)
    lifecycle.complete_if_idle(partition, app)


def application(partition: Partition, app_id: str) -> Application:
    app = partition.apps.get(app_id)
    if app is None:
        raise InvalidInputError(f"application {quote(app_id)} is unknown")
    return app


def shape_of(partition: Partition, put: PutAsk) -> Shape:
    tags = put.traits.tags
    required = tags.get(REQUIRED_NODE_TAG, "") if tags else ""
    limit_ns = _limit_ns(put) if tags and RUN_LIMIT_TAG in tags else 0
    constraints = put.constraints
    if constraints and (constraints.devices or constraints.topology):
        if put.node_id:  # Its seat says all that matters of these.
            constraints = replace(constraints, devices=None, topology=None)
        elif constraints.topology:
            constraints = devices.owned(constraints, put.app_id)
    shape = partition.shapes.of(put.amounts, required, constraints, limit_ns)
    if not shape.checked:
        check_amounts(put.amounts)
        if constraints:
            check_constraints(constraints)
        if shape.devices:
            devices.check_request(shape.devices)
        if shape.topology:
            devices.check_topology(shape.topology)
        shape.checked = True
    if not shape.need and not ((shape.memberships or put.seat) and FOREIGN_TAG in tags):
        raise InvalidInputError("it asks for no resources")
    return shape


def _limit_ns(put: PutAsk) -> int:
    """Work that is running is booked whatever its tag says."""
    if put.traits.placeholder:
        return 0  # Its room passes to an ask, whose time begins only then.
    text = put.traits.tags[RUN_LIMIT_TAG]
    seconds = whole_number(text)
    if seconds is None and text and not put.node_id:
        raise InvalidInputError(f"{RUN_LIMIT_TAG} {quote(text)} is not a whole number of seconds")
    return min((seconds or 0) * SECOND_NS, MAX_SPAN_NS)


def _read_bid(put: PutAsk, known: Allocation | None) -> PutAsk:
    """Work that is running is booked whatever its tag says, but cannot change to a bad bid."""
    text = put.traits.tags[BID_TAG]
    try:
        return replace(put, traits=replace(put.traits, bid=parse_bid(text)))
    except ValueError as error:
        if known.traits.tags.get(BID_TAG) == text if known else put.node_id:
            return put
        raise InvalidInputError(f"{BID_TAG} {quote(text)} is refused: {error}") from None


def _check_placeholder(app: Application, put: PutAsk) -> PutAsk:
    name = put.traits.task_group
    if not name and put.node_id:
        return replace(put, traits=replace(put.traits, placeholder=False))
    if not name:
        raise InvalidInputError("a placeholder needs a taskGroupName")
    groups = app.placeholders.groups if app.placeholders else {}
    if name not in groups:
        check_at_most("the number of task groups", len(groups) + 1, MAX_TASK_GROUPS)
    if not put.node_id and app.waiting + (put.count or 1) > MAX_GANG_MEMBERS:
        asked = app.placeholders.asked() if app.placeholders else ()
        waiting = sum(ask.remaining for ask in asked if ask.key != put.key) + (put.count or 1)
        check_at_most("the number of placeholders", waiting, MAX_GANG_MEMBERS)
    app.placeholders = app.placeholders or Placeholders(app, (), PLACEHOLDER_TIMEOUT_NS, False)
    return put


def _check_counted(put: PutAsk, count: int, key_taken: bool) -> None:
    if not count:
        raise InvalidInputError("the count is 0; release the ask to cancel it")
    if put.node_id:
        raise InvalidInputError("work that is already on a node cannot have a count")
    if put.traits.rank:
        raise InvalidInputError("an ask with a count cannot have a rank")
    if key_taken:
        raise InvalidInputError("the key is in use by an allocation, or an ask without a count")
    check_at_most("the count", count, MAX_COUNT)
    check_times(put.amounts, count)


def _node(partition: Partition, node_id: str) -> Node:
    node = partition.nodes.by_id.get(node_id)
    if node is None:
        raise InvalidInputError(f"node {quote(node_id)} is unknown")
    return node


def _note_arrival(partition: Partition, app: Application, put: PutAsk) -> int:
    """Returns when the work was created."""
    if app.placeholders and app.state is State.FAILING and not put.node_id:
        raise InvalidInputError("its application has failed")
    created_ns = partition.now_ns
    if created := put.traits.tags.get(CREATED_TAG):
        created_ns = time_ns(created, created_ns)
        if created_ns < app.submitted_ns:
            app.backdate(created_ns)
    if not app.waiting:
        lifecycle.asked(partition, app)
    return created_ns


def _amend(partition: Partition, app: Application, ask: Ask, shape: Shape, put: PutAsk) -> None:
    """A plain ask takes the new size, constraints and bid, and one with a count is replaced whole.

    Both keep their age.
    """
    if ask.next_index is None:
        shape = partition.shapes.of(
            put.amounts, ask.shape.required_node, shape.constraints, shape.limit_ns
        )
        priority, traits = own_priority(ask.priority), _with_protection(ask.traits, put)
        if put.traits.rank != traits.rank:
            traits = replace(traits, rank=put.traits.rank)
    else:
        priority, traits = put.priority, put.traits
        ask.next_index = max(ask.next_index, put.first_index)
        lifecycle.asked(partition, app)
    priority = app.queue.ranked(priority, traits)
    role = ask.traits.task_group, ask.traits.placeholder, ask.traits.rank
    regrouped = role != (traits.task_group, traits.placeholder, traits.rank)
    if shape is not ask.shape or priority != ask.priority or regrouped:
        partition.set_remaining(app, ask, 0)
        ask.shape, ask.priority = shape, priority
    ask.traits = traits
    if ask.remaining != (remaining := put.count or 1):
        partition.set_remaining(app, ask, remaining)
    preemptors.expect(partition, app, ask)


def _recover(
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
    started_ns = _note_arrival(partition, app, put)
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


def _update(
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
        traits=_with_protection(traits, put),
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


def _with_protection(traits: Traits, put: PutAsk) -> Traits:
    if (bid := put.traits.tags.get(BID_TAG)) is not None and bid != traits.tags.get(BID_TAG):
        traits = replace(traits, tags={**traits.tags, BID_TAG: bid}, bid=put.traits.bid)
    new = put.traits.preemption or traits.preemption, put.traits.disruption
    if new == (traits.preemption, traits.disruption):
        return traits
    return replace(traits, preemption=new[0], disruption=new[1])


def _is_leaving(put: PutAsk) -> bool:
    return bool(put.traits.disruption and put.traits.disruption.leaving)


def _put_foreign(partition: Partition, shape: Shape, put: PutAsk) -> None:
    if not put.node_id:
        raise InvalidInputError("a foreign allocation needs a node")
    if put.count is not None:
        raise InvalidInputError("a foreign allocation cannot have a count")
    node, known = _node(partition, put.node_id), partition.foreign.get(put.key)
    if known and known.node_id == node.id:
        _update(partition, None, known, shape, put)
        return
    check_bookable(node, put.amounts)
    seat = devices.reported_seat(put) if put.seat else None
    if known:
        partition.free(None, [known])
    partition.book(None, node, shape, 1, seat)
    partition.record(None, put.key, node, shape, put.priority, put.traits, seat)
