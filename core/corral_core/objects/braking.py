"""What follows for an application when a brake comes on or goes off."""

from corral_core.messages import BrakeKind
from corral_core.objects.application import Application
from corral_core.objects.journal import What
from corral_core.objects.partition import Partition
from corral_core.objects.timers import Timer


def review(partition: Partition, app: Application) -> None:
    brake, was = partition.brakes.on(app.queue, app.id, partition.now_ns), app.brake
    if brake == was:
        return
    if bool(brake) == bool(was):
        app.brake = brake
    else:
        if partition.flow and partition.flow.round:  # It has entries from the old line.
            partition.flow.abandon()
        for hold in sorted(app.all_holds(), key=lambda hold: hold.seq):
            partition.holds.drop(hold)
        app.set_brake(brake, partition.turns.held)
        partition.app_changed(app)
        if brake:
            _stop_preempting(partition, app)
        else:
            _resume(partition, app)
    watch_fault(partition, app)


def watch_fault(partition: Partition, app: Application) -> None:
    """An application that is set aside tries again by itself, since the cause may lie elsewhere."""
    if app.brake and app.brake.kind is BrakeKind.FAULT:
        partition.timers.set(Timer.ASIDE, app, app.brake.until_ns)
        text = f"set aside after an internal error ({app.brake.note})"
        partition.journal.add(What.SET_ASIDE, app.owner, text=text)
    else:
        partition.timers.cancel(Timer.ASIDE, app)


def _stop_preempting(partition: Partition, app: Application) -> None:
    partition.chores.cancel(Timer.PREEMPT, app)
    partition.thwarted.discard(app)
    app.preempted_up_to, app.no_victims = (), ""


def _resume(partition: Partition, app: Application) -> None:
    """It could do nothing about its deadlines meanwhile, so they start afresh."""
    chores, now_ns = partition.chores, partition.now_ns
    if app.quorum and chores.due_ns(Timer.MEND, app) is not None:
        timeout_ns = app.quorum.terms.mend_timeout_ns or app.queue.settings.mend_timeout_ns
        chores.cancel(Timer.MEND, app)
        chores.set(Timer.MEND, app, now_ns + timeout_ns)
    if app.placeholders and chores.due_ns(Timer.PLACEHOLDERS, app) is not None:
        chores.set(Timer.PLACEHOLDERS, app, now_ns + app.placeholders.timeout_ns)
    if app.queue.may_preempt or any(shape.required_node for shape, _ in app.wanted):
        partition.look_for_victims(app, now_ns)
