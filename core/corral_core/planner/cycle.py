"""Taking turns: each entry is placed, gets a hold, or goes to sleep behind what refused it."""

from typing import Any

from corral_core.messages import Usage
from corral_core.objects import braking, evictions, lifecycle
from corral_core.objects.application import Application
from corral_core.objects.ask import Gang, Run
from corral_core.objects.hold import Hold
from corral_core.objects.order.waiting import Entry
from corral_core.objects.partition import Partition
from corral_core.objects.quorum import Placeholders
from corral_core.objects.timers import NEVER, Timer
from corral_core.planner import (
    backoff,
    faults,
    gangs,
    pacing,
    singles,
    streak,
    swaps,
)
from corral_core.planner.flow import rounds
from corral_core.planner.holding import giving_up, mending
from corral_core.planner.preemption import preemptors, trimming

_PLANNING_STEPS_PER_STEP = 16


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
                giving_up.review(partition, hold)
            case Timer.AGED, entry if entry in entry.app.lane.asleep:
                entry.app.lane.offer(entry)
            case Timer.SWEEP, _:
                for queue in partition.queues.sweep():
                    partition.fairness.queue_removed(queue)
            case Timer.HISTORY, _:
                lifecycle.expire_oldest(partition)
            case Timer.REPLAN, hold:
                hold.stale = True
                partition.turns.held.offer(hold)
            case Timer.STUCK, _:
                evictions.mark_overdue(partition)
            case Timer.MAINTENANCE, window:
                partition.holds.end_maintenance(window)
            case Timer.KEPT, app:
                lifecycle.end_kept_nodes(partition, app)
            case Timer.USAGE, _:
                _report_usage(partition)
            case Timer.ASIDE, app:
                braking.review(partition, app)
    return budget


def take_turns(partition: Partition, budget: int) -> int:
    """Works until everything sleeps or the budget is spent, and returns what is left of it."""
    try:
        return _take_turns(partition, budget)
    except Exception as error:
        faults.contain(partition, error)
        return 0


def _take_turns(partition: Partition, budget: int) -> int:
    turns, flow = partition.turns, partition.flow
    while budget > 0:
        line = turns.first_line()
        if flow and line is not turns.held.line:
            if rounds.is_waiting(flow):
                break
            if steps := rounds.advance(partition, flow, line, budget):
                budget -= steps
                continue
        if line is None:
            if not (steps := _do_chore(partition)):
                break
            budget -= steps
            continue
        budget -= 1
        entry = line.next_entry()
        try:
            if isinstance(entry, Run):
                placed = singles.take_turn(partition, entry)
                if placed and entry.asks.first and entry.app.queue.unrivalled():
                    budget -= streak.carry_on(partition, entry, budget)
            elif entry:
                budget -= _take_other_turn(partition, entry)
        except Exception:
            assert isinstance(entry, Run | Gang | Hold | Placeholders)
            faults.blame(partition, entry.app)
            raise
        if partition.planning_steps:
            budget -= partition.planning_steps // _PLANNING_STEPS_PER_STEP
            partition.planning_steps = 0
    return budget


def _take_other_turn(partition: Partition, entry: Entry) -> int:
    """Returns the steps that it took beyond the first."""
    if isinstance(entry, Gang):
        return gangs.take_turn(partition, entry)
    if isinstance(entry, Placeholders):
        return swaps.take_turn(partition, entry)
    assert isinstance(entry, Hold)
    if not entry.ask:
        return gangs.take_held_turn(partition, entry)
    singles.take_held_turn(partition, entry, entry.ask)
    return 0


def has_work(partition: Partition, now_ns: int) -> bool:
    if partition.turns.first_line() or (partition.flow and partition.flow.round):
        return True
    preemptors.plan_retry(partition)
    pacing.call_next(partition)
    due_ns = partition.chores.next_ns()
    return due_ns is not None and due_ns <= now_ns


def _do_chore(partition: Partition) -> int:
    """Returns the steps that it took. 0 if none is due."""
    preemptors.plan_retry(partition)
    pacing.call_next(partition)
    if not (chore := partition.chores.pop_due(partition.now_ns)):
        return 0
    kind, owner = chore
    app = owner if isinstance(owner, Application) else None
    if app and app.brake:  # It must lose nothing for being held. See `braking._resume`.
        partition.chores.cancel(kind, app)
        if kind is not Timer.PREEMPT:
            partition.chores.set(kind, app, NEVER)
        return 1
    try:
        steps = _carry_out(partition, kind, owner)
    except Exception:
        partition.chores.cancel(kind, owner)
        if app:
            faults.blame(partition, app, for_good=kind is Timer.PLACEHOLDERS)
        raise
    if partition.chores.deferred and not (kind is Timer.PREEMPT and owner.preempted_up_to):
        pacing.had_its_turn(partition, kind, owner)
    return 1 + steps


def _carry_out(partition: Partition, kind: Timer, owner: Any) -> int:
    match kind:
        case Timer.PLACEHOLDERS:
            lifecycle.placeholders_time_out(partition, owner)
        case Timer.MEND:
            mending.give_up(partition, owner)
        case Timer.TRIM:
            return trimming.trim(partition, owner)
        case Timer.RETRY:
            preemptors.retry(partition)
        case Timer.PREEMPT:
            return preemptors.look(partition, owner)
    return 0


def _report_usage(partition: Partition) -> None:
    fairness = partition.fairness
    if histories := fairness.histories():
        partition.effects.append(Usage(partition.name, fairness.counted_ns, histories))
    partition.plan_usage_report()
