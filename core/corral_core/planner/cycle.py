"""Taking turns: each entry is placed, gets a hold, or goes to sleep behind what refused it."""

from corral_core.objects import lifecycle
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask, Gang, Hold, Run
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.resource import fits
from corral_core.objects.states import ACCEPTED
from corral_core.objects.timers import Timer
from corral_core.objects.waiting import Gate
from corral_core.planner import backoff, fit, reservations, streak
from corral_core.planner.gangs import Members
from corral_core.planner.trial import Trial


def fire_timers(partition: Partition, budget: int) -> int:
    """Fires up to `budget` timers that are due, and returns the budget that is left."""
    while budget > 0 and (timer := partition.timers.pop_due(partition.now_ns)):
        budget -= 1
        match timer:
            case Timer.STATE, app:
                lifecycle.time_out(partition, app)
            case Timer.BACKOFF, app:
                backoff.end(partition, app)
            case Timer.HOLD, hold:
                reservations.review(partition, hold)
            case Timer.AGED, run if run in run.app.lane.asleep:
                run.app.lane.offer(run)
            case Timer.SWEEP, _:
                partition.queues.sweep()
            case Timer.HISTORY, _:
                lifecycle.expire_oldest(partition)
    return budget


def take_turns(partition: Partition, budget: int) -> int:
    """Works until everything sleeps or the budget is spent, and returns what is left of it."""
    turns = partition.turns
    while budget > 0 and (line := turns.first_line()):
        budget -= 1
        entry = line.next_entry()
        if isinstance(entry, Run):
            placed = _try_run(partition, entry)
            if placed and entry.asks.first and entry.app.queue.unrivalled():
                budget -= streak.carry_on(partition, entry, budget)
        elif isinstance(entry, Hold):
            _try_hold(partition, entry)
        elif isinstance(entry, Gang):
            budget -= _try_gang(partition, entry)
    return budget


def _try_run(partition: Partition, run: Run) -> bool:
    """True if its first ask got an allocation."""
    app, ask = run.app, run.asks.first
    assert ask is not None
    if (app.state is ACCEPTED or app.queue.settings.backoff_asks) and _kept_out(partition, run):
        return False
    if quota := fit.without_room(app, run.shape):
        _sleep(partition, run, quota.room)
    elif node := partition.nodes.find(run.shape):
        _place(partition, app, ask, node)
        return True
    elif node := reservations.node_to_hold(partition, run):
        with Trial(partition, budget=1) as trial:
            trial.hold(app, ask, node)
            trial.commit()
    elif run.shape.required_node:
        _sleep(partition, run, partition.turns.required_room)
    elif (from_ns := reservations.may_hold_from_ns(partition, run)) is None:
        _sleep(partition, run, partition.turns.room)
    elif from_ns > partition.now_ns:
        _sleep(partition, run, partition.turns.room)
        partition.timers.set(Timer.AGED, run, from_ns)
    else:
        _sleep(partition, run, partition.turns.room_or_hold)
    return False


def _try_hold(partition: Partition, hold: Hold) -> None:
    app, shape, lane = hold.app, hold.shape, partition.turns.held
    roomy, no_slot = fits(shape.need, hold.node.free), fit.without_slot(app)
    if quota := fit.without_room(app, shape):
        lane.sleep(hold, quota.room)
    elif roomy and (no_slot or not partition.nodes.allows(shape, hold.node)):
        # It cannot use the room that it waited for, and what it waits for now may need that room.
        partition.unhold(hold)
    elif no_slot:
        lane.sleep(hold, no_slot.slots)
    elif node := hold.node if roomy else partition.nodes.find(shape):
        partition.unhold(hold)
        _place(partition, app, hold.ask, node)
    else:
        # Room on its own node wakes a hold wherever it sleeps.
        lane.sleep(hold, None if shape.required_node else partition.turns.room)
        partition.turns.watchers.add(hold)


def _try_gang(partition: Partition, gang: Gang) -> int:
    """Returns the number of members that it considered."""
    app = gang.app
    if app.gang_stuck or app.waiting < app.min_members - len(app.allocations):
        app.lane.sleep(gang, None)
        return 0
    if _kept_out(partition, gang):
        return 0
    members = Members(partition, app)
    gang.shape = members.total
    if quota := fit.without_room(app, gang.shape):
        app.lane.sleep(gang, quota.room)
        return members.count
    with Trial(partition, budget=members.count) as trial:
        placed = 0 if members.hopeless() else members.place(trial)
        if placed == members.count:
            trial.commit()
            return members.count
    if members.uniform:
        app.lane.sleep(gang, partition.turns.gang_room)
    else:
        partition.turns.stick(gang)
        app.lane.sleep(gang, None)
    return members.count


def _kept_out(partition: Partition, entry: Run | Gang) -> bool:
    """Puts the entry to sleep if its application as a whole may not be served now."""
    app = entry.app
    if fit.out_of_turn(app):
        app.lane.sleep(entry, None)
    elif quota := fit.without_slot(app):
        app.lane.sleep(entry, quota.slots)
    elif app.queue.settings.backoff_asks and backoff.backs_off(partition, app):
        app.lane.sleep(entry, None)
    else:
        return False
    return True


def _place(partition: Partition, app: Application, ask: Ask, node: Node) -> None:
    partition.book(app, node, ask.shape, 1)
    partition.nodes.turn += 1
    lifecycle.allocated(partition, app, partition.grant(app, ask, node))


def _sleep(partition: Partition, run: Run, gate: Gate) -> None:
    app = run.app
    partition.turns.watchers.add(run)
    if app.queue.settings.backoff_asks:
        # A back-off can fall due without any ask becoming placeable, which no gate would notice.
        partition.turns.restless[app] = None
        app.lane.sleep(run, None)
    else:
        app.lane.sleep(run, gate)
