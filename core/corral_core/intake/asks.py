"""Asks, resizes, work that is already running, and releases."""

from typing import TypeVar

from corral_core.intake.checks import (
    MAX_COUNT,
    MAX_NAME_LENGTH,
    InvalidInputError,
    check_amounts,
    check_at_most,
    check_name,
    check_times,
    quote,
    time_ns,
)
from corral_core.intake.nodes import check_bookable
from corral_core.intake.predicates import check_constraints
from corral_core.messages import (
    FOREIGN_TAG,
    REQUIRED_NODE_TAG,
    Allocation,
    ChangeCount,
    PutAsk,
    Release,
)
from corral_core.objects import lifecycle
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape

T = TypeVar("T")

CREATED_TAG = "creationTime"


def put_ask(partition: Partition, put: PutAsk) -> None:
    if not 0 < len(put.key) <= MAX_NAME_LENGTH:
        check_name("allocation key", put.key)
    shape = _shape(partition, put)
    if FOREIGN_TAG in put.traits.tags:
        _put_foreign(partition, shape, put)
        return
    app = application(partition, put.app_id)
    ask = app.asks.get(put.key)
    allocation = app.allocations.get(put.key)
    if put.traits.placeholder and not put.node_id and not allocation:
        raise InvalidInputError("placeholders are not supported; use a corral.v1 gang")
    if put.count is not None:
        _check_counted(put, put.count, bool(allocation or (ask and ask.next_index is None)))
    elif ask and ask.next_index is not None:
        raise InvalidInputError("the key is in use by an ask with a count")

    if allocation:
        _resize(partition, app, allocation, shape)
    elif put.node_id:
        _recover(partition, app, ask, shape, put)
    elif ask:
        _amend(partition, app, ask, shape, put)
    else:
        created_ns = _note_arrival(partition, app, put)
        index = None if put.count is None else put.first_index
        ask = Ask(put.key, shape, put.priority, created_ns, partition.next_seq(), put.traits, index)
        app.asks[put.key] = ask
        app.set_remaining(ask, put.count or 1)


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
    partition.set_remaining(app, ask, remaining)
    lifecycle.complete_if_idle(partition, app)


def release(partition: Partition, request: Release) -> None:
    """What is unknown is ignored, since it may be a repeat of a release that was done."""
    if not request.app_id:
        if foreign := partition.foreign.get(request.key):
            partition.free(None, [foreign])
        return
    app = partition.apps.get(request.app_id)
    if app is None:
        return
    for ask in _named(app.asks, request.key):
        partition.remove_ask(app, ask)
    allocations = _named(app.allocations, request.key)
    if allocations and request.confirmation:
        partition.free(app, allocations)
    else:
        lifecycle.release(partition, app, allocations, "released by the resource manager")
    lifecycle.complete_if_idle(partition, app)


def application(partition: Partition, app_id: str) -> Application:
    app = partition.apps.get(app_id)
    if app is None:
        raise InvalidInputError(f"application {quote(app_id)} is unknown")
    return app


def _named(items: dict[str, T], key: str) -> list[T]:
    """An empty key names them all."""
    if not key:
        return list(items.values())
    return [items[key]] if key in items else []


def _shape(partition: Partition, put: PutAsk) -> Shape:
    tags = put.traits.tags
    required = tags.get(REQUIRED_NODE_TAG, "") if tags else ""
    shape = partition.shapes.of(put.amounts, required, put.constraints)
    if not shape.checked:
        check_amounts(put.amounts)
        if put.constraints:
            check_constraints(put.constraints)
        shape.checked = True
    if not shape.need and not (shape.memberships and FOREIGN_TAG in tags):
        raise InvalidInputError("it asks for no resources")
    return shape


def _check_counted(put: PutAsk, count: int, key_taken: bool) -> None:
    if not count:
        raise InvalidInputError("the count is 0; release the ask to cancel it")
    if put.node_id:
        raise InvalidInputError("work that is already on a node cannot have a count")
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
    created_ns = partition.now_ns
    if created := put.traits.tags.get(CREATED_TAG):
        created_ns = time_ns(created, created_ns)
        if created_ns < app.submitted_ns:
            app.backdate(created_ns)
    lifecycle.asked(partition, app)
    return created_ns


def _amend(partition: Partition, app: Application, ask: Ask, shape: Shape, put: PutAsk) -> None:
    """A plain ask takes the new size and constraints, and one with a count is replaced whole.

    Both keep their age.
    """
    if ask.next_index is None:
        shape = partition.shapes.of(put.amounts, ask.shape.required_node, put.constraints)
        priority = ask.priority
    else:
        priority, ask.traits = put.priority, put.traits
        ask.next_index = max(ask.next_index, put.first_index)
        lifecycle.asked(partition, app)
    if shape is not ask.shape or priority != ask.priority:
        partition.set_remaining(app, ask, 0)
        ask.shape, ask.priority = shape, priority
    if ask.remaining != (remaining := put.count or 1):
        partition.set_remaining(app, ask, remaining)


def _recover(
    partition: Partition, app: Application, ask: Ask | None, shape: Shape, put: PutAsk
) -> None:
    """Books work that is running already, so neither quota nor room is checked."""
    node = _node(partition, put.node_id)
    check_bookable(node, put.amounts)
    if ask:
        partition.remove_ask(app, ask)
    _note_arrival(partition, app, put)
    partition.book(app, node, shape, 1)
    allocation = partition.record(app, put.key, node, shape, put.priority, put.traits)
    app.changed()
    lifecycle.allocated(partition, app, allocation)


def _resize(
    partition: Partition, app: Application | None, allocation: Allocation, shape: Shape
) -> None:
    if (shape.amounts, shape.memberships) != (allocation.amounts, allocation.memberships):
        check_bookable(partition.nodes.by_id[allocation.node_id], shape.amounts, allocation.amounts)
        partition.resize(app, allocation, shape)


def _put_foreign(partition: Partition, shape: Shape, put: PutAsk) -> None:
    if not put.node_id:
        raise InvalidInputError("a foreign allocation needs a node")
    if put.count is not None:
        raise InvalidInputError("a foreign allocation cannot have a count")
    node, known = _node(partition, put.node_id), partition.foreign.get(put.key)
    if known and known.node_id == node.id:
        _resize(partition, None, known, shape)
        return
    check_bookable(node, put.amounts)
    if known:
        partition.free(None, [known])
    partition.book(None, node, shape, 1)
    partition.record(None, put.key, node, shape, put.priority, put.traits)
