"""When waiting work looks for victims."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from corral_core.config.model import SECOND_NS
from corral_core.objects.application import Application
from corral_core.objects.ask import GANG_RANK, Ask, Run
from corral_core.objects.hold import FREED, MINIMUM, Hold
from corral_core.objects.partition import Partition
from corral_core.objects.ranking import Key
from corral_core.objects.timers import Timer
from corral_core.planner.preemption.attempt import MAX_ROUNDS, PAUSE_NS, Attempt, may_preempt
from corral_core.planner.refusals import CAPPED, STOPPED

RETRY_NS = 15 * SECOND_NS
_STEPS_AT_ONCE = 256
_PAUSE_PER_STEP_NS = 1_000_000
_SEARCH_STEPS_PER_STEP = 10


class _Claimant(NamedTuple):
    rank: Key
    order: int
    ask: Ask | None  # None for the gang.
    hold: Hold | None
    run: Run | None = None


def expect(partition: Partition, app: Application, ask: Ask) -> None:
    """Has an ask look for victims when the time comes, if it may."""
    if ask.shape.required_node:
        partition.look_for_victims(app, partition.now_ns)
    elif app.queue.may_preempt and may_preempt(ask):
        due_ns = ask.created_ns + app.queue.settings.preemption_delay_ns
        partition.look_for_victims(app, due_ns)


def look(partition: Partition, app: Application) -> int:
    """Looks for victims for what it waits for, in order. Returns the steps that it took."""
    heap = [each for each in _claimants(app) if each.rank > app.preempted_up_to]
    heapify(heap)
    steps, due_ns = len(heap) // 64, []
    wasted = 0
    if not app.preempted_up_to:
        app.no_victims = ""
    while heap and steps < _STEPS_AT_ONCE:
        claimant = heappop(heap)
        attempt = Attempt(partition, app, claimant.ask, claimant.hold)
        refusal = attempt.run()
        steps += 1 + attempt.steps // _SEARCH_STEPS_PER_STEP
        if refusal:
            wasted += attempt.steps // _SEARCH_STEPS_PER_STEP
            app.preempted_up_to, app.no_victims = claimant.rank, app.no_victims or refusal.cause
            due_ns += [refusal.ripe_ns] if refusal.ripe_ns else []
            if refusal.cause in (STOPPED, CAPPED):  # It starts from the top in its turn.
                heap = [each for each in heap if each.hold and each.hold.broken]
                heapify(heap)
        elif claimant.run and (following := _of_run(claimant.run)):
            heappush(heap, following)
    if wasted > _STEPS_AT_ONCE // 8:
        # However many search in vain, they take only a small share of the time.
        partition.thwarted.retried_ns += wasted * _PAUSE_PER_STEP_NS
    if heap:
        partition.look_for_victims(app, partition.now_ns)
        return steps
    app.preempted_up_to = ()
    if app.waiting:
        partition.thwarted.add(app, partition.version(), partition.now_ns)
        if due_ns:
            pause_ns = PAUSE_NS if app.no_victims else 0
            partition.look_for_victims(app, max(min(due_ns), partition.now_ns + pause_ns))
    return steps


def plan_retry(partition: Partition) -> None:
    """A search that failed is made again only after something has changed."""
    thwarted = partition.thwarted
    if thwarted.apps and thwarted.any_outdated(partition.version()):
        partition.chores.set_by(Timer.RETRY, None, thwarted.retried_ns + RETRY_NS)


def retry(partition: Partition) -> None:
    for app in partition.thwarted.take_outdated(partition.version(), partition.now_ns):
        partition.look_for_victims(app, partition.now_ns)


def _claimants(app: Application) -> Iterator[_Claimant]:
    hold = app.gang_hold
    if app.gang and not (hold and (hold.purpose is MINIMUM or _waits(hold))):
        yield _Claimant(GANG_RANK, 0, None, hold)
    looks = not (app.short or app.backing_off)
    for ask, holds in app.holds.items():
        for each in holds:
            # A plan that has failed is made again or given up, even if the ask may not preempt.
            if each.broken or (looks and may_preempt(ask) and not _waits(each)):
                yield _Claimant(ask.rank(), each.seq, ask, each)
    if looks:
        yield from filter(None, map(_of_run, app.runs.values()))


def _of_run(run: Run) -> _Claimant | None:
    """Its first ask that may preempt. One that has had its rounds gives way to those behind it."""
    ask = run.asks.first
    if ask and not (may_preempt(ask) and ask.rounds < MAX_ROUNDS):
        willing = filter(may_preempt, run.asks)
        ask = min(willing, key=lambda ask: (ask.rounds >= MAX_ROUNDS, ask.rank()), default=None)
    return _Claimant(ask.rank(), 2**63, ask, None, run) if ask else None


def _waits(hold: Hold) -> bool:
    return hold.purpose is FREED and not hold.broken
