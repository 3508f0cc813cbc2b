"""Applications arriving, changing state and leaving."""

from collections.abc import Sequence

from msgspec.structs import replace

from corral_core.config.model import SECOND_NS
from corral_core.messages import Allocation, Cause, GangAllocated, Released, StateChanged
from corral_core.objects import braking, evictions
from corral_core.objects.allowances import charged_group
from corral_core.objects.application import Application
from corral_core.objects.departures import Leaving
from corral_core.objects.history import Finished
from corral_core.objects.hold import FREED
from corral_core.objects.journal import ENDINGS, MOVED, Note, Owner, What
from corral_core.objects.partition import Partition
from corral_core.objects.quorum import Placeholders
from corral_core.objects.resource import fits
from corral_core.objects.states import (
    ACCEPTED,
    COMPLETING,
    NEW,
    RESUMING,
    RUNNING,
    STARTING,
    Event,
    State,
    after,
)
from corral_core.objects.timers import Timer

STARTING_NS = 300 * SECOND_NS
SKIP_STARTING_TAG = "application.stateaware.disable"
TIMED_OUT = "ResourceReservationTimeout"
_REPRIEVE_NS = 60 * SECOND_NS
_LOG_LENGTH = 100


def admit(partition: Partition, app: Application) -> None:
    app.state_log.append((app.state, partition.now_ns))
    app.group = charged_group(app.queue, app.groups, "")
    enter(partition, app)
    partition.journal.add(What.APP_ADDED, app.owner)


def enter(partition: Partition, app: Application) -> None:
    partition.apps[app.id] = app.queue.apps[app.id] = app
    app.brake = partition.brakes.on(app.queue, app.id, partition.now_ns)
    app.join(partition.allowances.join(app.queue, app.user, app.group), partition.turns.held)
    if app.brake:
        braking.watch_fault(partition, app)


def asked(partition: Partition, app: Application) -> None:
    """The application has a new ask, or work that is already running."""
    if app.state is NEW or app.state is COMPLETING:
        move(partition, app, Event.RUN)


def allocated(partition: Partition, app: Application, allocation: Allocation) -> None:
    partition.effects.append(allocation)
    if app.placeholders:
        _note_kind(partition, app, app.placeholders, allocation)
    elif not app.started or app.state is not RUNNING:
        _count_allocations(partition, app, 1)


def gang_allocated(partition: Partition, app: Application, members: Sequence[Allocation]) -> None:
    partition.effects.append(GangAllocated(partition.name, tuple(members)))
    if members[0].traits.placeholder:
        start_placeholder_timeout(partition, app)
    elif app.placeholders:
        app.placeholders.begun = True
    _count_allocations(partition, app, len(members))


def catch_up(partition: Partition, app: Application) -> None:
    """Does what may have been left undone after its last allocations were announced."""
    if last := next(reversed(app.allocations.values()), None):
        if app.placeholders and app.placeholders.held:
            start_placeholder_timeout(partition, app)
        if app.placeholders and not last.traits.placeholder:
            app.placeholders.begun = True
        if app.state is ACCEPTED and not app.started:
            _count_allocations(partition, app, 1)
    if app.state is STARTING:
        partition.timers.set_by(Timer.STATE, app, partition.now_ns + STARTING_NS)


def _note_kind(
    partition: Partition, app: Application, placeholders: Placeholders, allocation: Allocation
) -> None:
    """Placeholders come one at a time only in a replay, and it runs once it has them all."""
    if allocation.traits.placeholder:
        start_placeholder_timeout(partition, app)
        count = int(fits(placeholders.total, placeholders.held))
    else:
        placeholders.begun, count = True, 1
    if not app.started or app.state is not RUNNING:
        _count_allocations(partition, app, count)


def start_placeholder_timeout(partition: Partition, app: Application) -> None:
    if app.placeholders:
        due_ns = partition.now_ns + app.placeholders.timeout_ns
        partition.chores.set_by(Timer.PLACEHOLDERS, app, due_ns)


def _count_allocations(partition: Partition, app: Application, count: int) -> None:
    app.started = True
    app.recount()
    if partition.turns.preemptors and not all(quota.has_slot() for quota in app.quotas):
        partition.turns.setback()  # It may have taken the last slot that one of them had.
    while count and app.state in (ACCEPTED, STARTING, COMPLETING):
        move(partition, app, Event.RUN)
        count -= 1


def release(
    partition: Partition,
    app: Application,
    allocations: Sequence[Allocation],
    message: str,
    how: What = What.STOPPED,
) -> None:
    if allocations:
        partition.free(app, allocations, how)
        partition.effects += [Released(partition.name, app.id, a.key, message) for a in allocations]


def release_leaving(partition: Partition, app: Application, leaving: Leaving, message: str) -> None:
    """Ends it without waiting for its confirmation."""
    partition.effects.append(Released(partition.name, app.id, leaving.allocation.key, message))
    gone(partition, app, leaving)


def gone(partition: Partition, app: Application, leaving: Leaving) -> None:
    """An allocation that was leaving has left. If an ask was to take its place, it does."""
    if partition.journal.open:
        partition.journal.notes.append(Note(ENDINGS[leaving.cause], app.owner, leaving.allocation))
    if granted := evictions.confirm(partition, app, leaving):
        allocated(partition, app, granted)


def complete_if_idle(partition: Partition, app: Application) -> None:
    """To be called after it has lost an ask or an allocation."""
    if app.placeholders and _wind_up(partition, app, app.placeholders):
        return
    awaited = app.quorum and app.quorum.terms.kept  # Its members are being made again.
    if not (app.waiting or app.allocations or app.leaving or awaited):
        _complete(partition, app)


def plan_kept_nodes(partition: Partition, app: Application) -> None:
    """To be called when its terms have been set."""
    kept = app.quorum.terms.kept if app.quorum else None
    if kept and kept.until_ns > partition.now_ns:
        partition.timers.set(Timer.KEPT, app, kept.until_ns)
        if app.state is COMPLETING:
            move(partition, app, Event.RUN)
        partition.app_changed(app)
    elif kept or partition.timers.due_ns(Timer.KEPT, app) is not None:
        end_kept_nodes(partition, app)


def end_kept_nodes(partition: Partition, app: Application) -> None:
    if app.quorum:
        app.quorum.terms = replace(app.quorum.terms, kept=None)
    partition.timers.cancel(Timer.KEPT, app)
    partition.app_changed(app)
    complete_if_idle(partition, app)


def _complete(partition: Partition, app: Application) -> None:
    if app.state not in (NEW, COMPLETING):
        app.started = False
        move(partition, app, Event.COMPLETE)


def _wind_up(partition: Partition, app: Application, placeholders: Placeholders) -> bool:
    """The moves that wait for placeholders to go. True if there is nothing more to do."""
    empty = not (app.allocations or app.leaving)
    if app.state is State.FAILING:
        if empty:
            _finish(partition, app, Event.FAIL, TIMED_OUT)
    elif app.state is RESUMING:
        if not (placeholders.held or app.leaving):
            app.started = bool(app.allocations)
            move(partition, app, Event.RUN)
            partition.app_changed(app)
            if app.started:
                _count_allocations(partition, app, 1)
    elif app.state is COMPLETING:
        if empty and partition.timers.due_ns(Timer.STATE, app) is None:
            _finish(partition, app, Event.COMPLETE)
    else:
        if placeholders.begun and not app.waiting and _only_placeholders(app, placeholders):
            _complete(partition, app)
        return False
    return True


def _only_placeholders(app: Application, placeholders: Placeholders) -> bool:
    held = sum(len(group.held) for group in placeholders.groups.values())
    return held == len(app.allocations) and all(
        leaving.allocation.traits.placeholder for leaving in app.all_leaving()
    )


def placeholders_time_out(partition: Partition, app: Application) -> None:
    placeholders = app.placeholders
    if not placeholders or not (placeholders.held or placeholders.asked()):
        return
    if (hold := app.gang_hold) and hold.purpose is FREED and not hold.broken:
        # Failing now would have evicted its victims for nothing. Their deadlines bound the wait.
        partition.chores.set(Timer.PLACEHOLDERS, app, partition.now_ns + _REPRIEVE_NS)
        return
    failed = app.state is ACCEPTED and placeholders.hard
    if app.state is ACCEPTED:
        move(partition, app, Event.FAIL if failed else Event.RESUME, TIMED_OUT)
    message = "the placeholders timed out"
    for ask in list(app.asks.values()) if failed else placeholders.asked():
        if ask.traits.placeholder and ask.remaining:  # A restored core has no group for the spent.
            placeholders.groups[ask.traits.task_group].timed_out += ask.remaining
        partition.remove_ask(app, ask, What.ASK_TIMED_OUT)
        partition.effects.append(Released(partition.name, app.id, ask.key, message, Cause.TIMEOUT))
    evictions.evict(partition, app, placeholders.allocations(), Cause.TIMEOUT, message)
    partition.app_changed(app)
    complete_if_idle(partition, app)


def move(partition: Partition, app: Application, event: Event, message: str = "") -> None:
    before, now = app.state, partition.now_ns
    state = app.state = after(before, event, app.queue.state_aware)
    app.state_log.append((state, now))
    del app.state_log[:-_LOG_LENGTH]
    partition.effects.append(StateChanged(partition.name, app.id, state, now, message or event))
    partition.journal.add(MOVED, app.owner, state, (), "", message)
    if before is STARTING or before is COMPLETING:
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
    elif app.placeholders and (app.allocations or app.leaving):
        unused = app.placeholders.allocations()
        evictions.evict(partition, app, unused, Cause.TIMEOUT, "the application has ended")
    else:
        _finish(partition, app, Event.COMPLETE)


def _finish(partition: Partition, app: Application, event: Event, message: str = "") -> None:
    move(partition, app, event, message)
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
        spent=app.spent,
    )
    remember(partition, record)


def remove(partition: Partition, app: Application, message: str) -> None:
    """Takes the application away with all that it has, and announces only the releases."""
    if not (app.gang or app.gang_hold or app.placeholders):
        app.quorum = None  # Or a whole gang would be readied for mending as its members go.
    for ask in list(app.asks.values()):
        partition.remove_ask(app, ask)
    release(partition, app, list(app.allocations.values()), message)
    for leaving in app.all_leaving():
        partition.departures.owe(app.id, leaving.allocation.key)
        release_leaving(partition, app, leaving, message)
    if app.gang_hold:
        partition.holds.drop(app.gang_hold)
    if app.placeholders:
        partition.turns.held.withdraw(app.placeholders)
    for chore in (Timer.PLACEHOLDERS, Timer.PREEMPT):
        partition.chores.cancel(chore, app)
    partition.thwarted.discard(app)
    partition.meter.bill(app, partition.now_ns)
    app.leave()
    partition.timers.cancel(Timer.STATE, app)
    partition.timers.cancel(Timer.BACKOFF, app)
    partition.timers.cancel(Timer.KEPT, app)
    if app.id in partition.brakes.faults:
        del partition.brakes.faults[app.id]
        partition.timers.cancel(Timer.ASIDE, app)
    partition.turns.restless.pop(app, None)
    partition.allowances.forget_unused(app.allowances)
    del partition.apps[app.id], app.queue.apps[app.id]
    partition.journal.add(What.APP_REMOVED, app.owner)
    partition.queues.note_if_empty(app.queue)
    partition.plan_sweep()


def fail(partition: Partition, app: Application, message: str) -> None:
    if app.state is COMPLETING:
        move(partition, app, Event.COMPLETE, message)
        remove(partition, app, message)
        return
    if app.state is RESUMING:
        move(partition, app, Event.RUN, message)
    if app.state is not State.FAILING:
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
        partition.journal.add(MOVED, Owner(record.id), record.state)
        partition.effects.append(
            StateChanged(
                partition.name, record.id, record.state.value, partition.now_ns, Event.EXPIRE.value
            )
        )
    _plan_expiry(partition)


def _plan_expiry(partition: Partition) -> None:
    if (due_ns := partition.history.next_expiry_ns()) is not None:
        partition.timers.set(Timer.HISTORY, None, due_ns)
