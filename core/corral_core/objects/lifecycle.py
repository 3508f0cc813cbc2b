"""Applications arriving, changing state and leaving."""

from collections.abc import Sequence

from corral_core.config.model import SECOND_NS
from corral_core.messages import Allocation, GangAllocated, Released, StateChanged
from corral_core.objects.allowances import charged_group
from corral_core.objects.application import Application
from corral_core.objects.history import Finished
from corral_core.objects.partition import Partition
from corral_core.objects.states import (
    ACCEPTED,
    COMPLETING,
    NEW,
    RUNNING,
    STARTING,
    Event,
    State,
    after,
)
from corral_core.objects.timers import Timer

STARTING_NS = 300 * SECOND_NS
SKIP_STARTING_TAG = "application.stateaware.disable"
_LOG_LENGTH = 100


def admit(partition: Partition, app: Application) -> None:
    app.state_log.append((app.state, partition.now_ns))
    app.group = charged_group(app.queue, app.groups, "")
    enter(partition, app)


def enter(partition: Partition, app: Application) -> None:
    partition.apps[app.id] = app.queue.apps[app.id] = app
    app.join(partition.allowances.join(app.queue, app.user, app.group))


def asked(partition: Partition, app: Application) -> None:
    """The application has a new ask, or work that is already running."""
    if app.state is NEW or app.state is COMPLETING:
        move(partition, app, Event.RUN)


def allocated(partition: Partition, app: Application, allocation: Allocation) -> None:
    partition.effects.append(allocation)
    if not app.started or app.state is not RUNNING:
        _count_allocations(partition, app, 1)


def gang_allocated(partition: Partition, app: Application, members: Sequence[Allocation]) -> None:
    partition.effects.append(GangAllocated(partition.name, tuple(members)))
    _count_allocations(partition, app, len(members))


def _count_allocations(partition: Partition, app: Application, count: int) -> None:
    app.started = True
    app.recount()
    while count and app.state is not RUNNING:
        move(partition, app, Event.RUN)
        count -= 1


def release(
    partition: Partition, app: Application, allocations: Sequence[Allocation], message: str
) -> None:
    if allocations:
        partition.free(app, allocations)
        partition.effects += [Released(partition.name, app.id, a.key, message) for a in allocations]


def complete_if_idle(partition: Partition, app: Application) -> None:
    if not app.waiting and not app.allocations and app.state not in (NEW, COMPLETING):
        app.started = False
        move(partition, app, Event.COMPLETE)


def move(partition: Partition, app: Application, event: Event, message: str = "") -> None:
    before, now = app.state, partition.now_ns
    state = app.state = after(before, event, state_aware=app.queue.state_aware)
    app.state_log.append((state, now))
    del app.state_log[:-_LOG_LENGTH]
    partition.effects.append(StateChanged(partition.name, app.id, state, now, message or event))
    partition.timers.cancel(Timer.STATE, app)
    app.recount()
    if before is ACCEPTED:
        partition.turns.wake(app)  # The limits on starting no longer apply to it.
    if state is COMPLETING:
        timeout_ns = partition.config.settings.completing_timeout_ns
        partition.timers.set(Timer.STATE, app, now + timeout_ns)
    elif state is STARTING and app.tags.get(SKIP_STARTING_TAG):
        move(partition, app, Event.RUN)
    elif state is STARTING:
        partition.timers.set(Timer.STATE, app, now + STARTING_NS)


def time_out(partition: Partition, app: Application) -> None:
    if app.state is STARTING:
        move(partition, app, Event.RUN)
        return
    move(partition, app, Event.COMPLETE)
    remove(partition, app, "")
    record = Finished(
        app.id,
        app.state,
        app.queue.path,
        app.user,
        app.groups,
        app.submitted_ns,
        partition.now_ns,
        app.state_log,
        dict(sorted(app.peak().items())),
    )
    remember(partition, record)


def remove(partition: Partition, app: Application, message: str) -> None:
    """Takes the application away with all that it has, and announces only the releases."""
    for ask in list(app.asks.values()):
        partition.remove_ask(app, ask)
    release(partition, app, list(app.allocations.values()), message)
    app.leave()
    partition.timers.cancel(Timer.STATE, app)
    partition.timers.cancel(Timer.BACKOFF, app)
    partition.turns.restless.pop(app, None)
    partition.allowances.forget_unused(app.allowances)
    del partition.apps[app.id], app.queue.apps[app.id]
    partition.queues.note_if_empty(app.queue)
    partition.plan_sweep()


def fail(partition: Partition, app: Application, message: str) -> None:
    if app.state is COMPLETING:
        move(partition, app, Event.COMPLETE, message)
        remove(partition, app, message)
        return
    move(partition, app, Event.FAIL, message)
    remove(partition, app, message)
    move(partition, app, Event.FAIL, message)


def remember(partition: Partition, record: Finished) -> None:
    partition.history.add(record)
    _plan_expiry(partition)


def expire_oldest(partition: Partition) -> None:
    _, record = partition.history.records.popitem(last=False)
    # The news would be taken for that of a newer application with the same id.
    announce = record.state is not State.REJECTED and record.id not in partition.apps
    record.state = after(record.state, Event.EXPIRE)
    if announce:
        partition.effects.append(
            StateChanged(
                partition.name, record.id, record.state.value, partition.now_ns, Event.EXPIRE.value
            )
        )
    _plan_expiry(partition)


def _plan_expiry(partition: Partition) -> None:
    if (due_ns := partition.history.next_expiry_ns()) is not None:
        partition.timers.set(Timer.HISTORY, None, due_ns)
