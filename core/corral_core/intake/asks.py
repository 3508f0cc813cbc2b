"""Asks: new ones, and changes to those that wait."""

from msgspec.structs import replace

from corral_core.intake import nominations, running
from corral_core.intake.applications import application
from corral_core.intake.checks import (
    MAX_ASKS,
    MAX_COUNT,
    MAX_GANG_MEMBERS,
    MAX_NAME_LENGTH,
    InvalidInputError,
    check_at_most,
    check_name,
    check_times,
)
from corral_core.intake.reading import note_arrival, read_bid, shape_of, with_protection
from corral_core.messages import (
    BID_TAG,
    FOREIGN_TAG,
    ChangeCount,
    PutAsk,
)
from corral_core.objects import lifecycle, swapping
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.bids import own_priority
from corral_core.objects.journal import ASKED, Note
from corral_core.objects.partition import Partition
from corral_core.objects.quorum import MAX_TASK_GROUPS, PLACEHOLDER_TIMEOUT_NS, Placeholders
from corral_core.objects.resource import Shape
from corral_core.planner.preemption import preemptors


def put_ask(partition: Partition, put: PutAsk) -> None:
    key, tags = put.key, put.traits.tags
    if not 0 < len(key) <= MAX_NAME_LENGTH:
        check_name("allocation key", key)
    shape = shape_of(partition, put)
    if put.node_id:
        partition.turns.setback()
    if FOREIGN_TAG in tags:
        running.put_foreign(partition, shape, put)
        return
    app = partition.apps.get(put.app_id) or application(partition, put.app_id)
    if BID_TAG in tags:
        put = read_bid(put, app.allocations.get(key))
    if put.traits.placeholder and key not in app.allocations:
        put = _check_placeholder(app, put)
    if put.count is not None:
        _check_counted(app, put, put.count)
    if put.node_id or key in app.asks or key in app.allocations:
        _put_again(partition, app, shape, put)
    else:
        _add(partition, app, shape, put)


def _add(partition: Partition, app: Application, shape: Shape, put: PutAsk) -> None:
    queue, key, traits, count = app.queue, put.key, put.traits, put.count
    if queue.root.asks >= MAX_ASKS:
        check_at_most("the number of asks", queue.root.asks + 1, MAX_ASKS)
    created_ns = note_arrival(partition, app, put)
    seq = partition.seq = partition.seq + 1
    ask = Ask(key, shape, put.priority, created_ns, seq, traits)
    if count:
        ask.next_index = put.first_index
    if traits.bid:
        ask.priority = queue.ranked(put.priority, traits)
    if shape.limit_ns and not app.asks and not app.allocations:
        app.limit_ns = shape.limit_ns
        app.rekey()
    app.asks[key] = ask
    queue.root.asks += 1
    if partition.journal.open:
        partition.journal.notes.append(Note(ASKED, app.owner, None, key, shape.amounts))
    if fragmentation := partition.nodes.ranking.fragmentation:
        fragmentation.note(shape, count or 1)
    app.set_remaining(ask, count or 1)
    if traits.placeholder and app.quorum:
        partition.app_changed(app)
    if traits.disruption:
        nominations.restore(partition, app, ask, traits.disruption)
    if shape.required_node or queue.may_preempt:
        preemptors.expect(partition, app, ask)


def _put_again(partition: Partition, app: Application, shape: Shape, put: PutAsk) -> None:
    """For a key that is in use, or work that was placed earlier."""
    ask = app.asks.get(put.key)
    if put.count is None and ask and ask.next_index is not None:
        raise InvalidInputError("the key is in use by an ask with a count")
    if allocation := app.allocations.get(put.key):
        running.update(partition, app, allocation, shape, put)
    elif ask and not put.node_id:
        _amend(partition, app, ask, shape, put)
    else:
        running.recover(partition, app, ask, shape, put)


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
    swapping.cancel_spare(partition, app, ask)
    preemptors.expect(partition, app, ask)
    lifecycle.complete_if_idle(partition, app)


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


def _check_counted(app: Application, put: PutAsk, count: int) -> None:
    if not count:
        raise InvalidInputError("the count is 0; release the ask to cancel it")
    if put.node_id:
        raise InvalidInputError("work that is already on a node cannot have a count")
    if put.traits.rank:
        raise InvalidInputError("an ask with a count cannot have a rank")
    ask = app.asks.get(put.key)
    if put.key in app.allocations or (ask and ask.next_index is None):
        raise InvalidInputError("the key is in use by an allocation, or an ask without a count")
    check_at_most("the count", count, MAX_COUNT)
    check_times(put.amounts, count)


def _amend(partition: Partition, app: Application, ask: Ask, shape: Shape, put: PutAsk) -> None:
    """A plain ask takes the new size, constraints and bid, and one with a count is replaced whole.

    Both keep their age.
    """
    if ask.next_index is None:
        shape = partition.shapes.of(
            put.amounts, ask.shape.required_node, shape.constraints, shape.limit_ns
        )
        priority, traits = own_priority(ask.priority), with_protection(ask.traits, put)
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
