"""Keeping a whole application waiting: for its turn to start, or because it backs off.

With `application.unschedasks.backoff`, an application whose first asks find no node sits out.
"""

from heapq import nsmallest

from corral_core.objects.application import Application
from corral_core.objects.ask import Ask, Gang, Run
from corral_core.objects.partition import Partition
from corral_core.objects.timers import Timer
from corral_core.planner import fit
from corral_core.planner.holding import eligibility


def kept_out(partition: Partition, entry: Run | Gang) -> bool:
    """Puts the entry to sleep if its application may not be served now."""
    app = entry.app
    if fit.out_of_turn(app):
        app.lane.sleep(entry, None)
    elif quota := fit.without_slot(app):
        app.lane.sleep(entry, quota.slots)
    elif app.queue.settings.backoff_asks and _backs_off(partition, app):
        app.lane.sleep(entry, None)
    else:
        return False
    return True


def _backs_off(partition: Partition, app: Application) -> bool:
    """Starts a back-off if one is due, and says whether the application is in one."""
    if not app.backing_off and not app.gang and _too_many_failures(partition, app):
        app.backing_off = True
        due_ns = partition.now_ns + app.queue.settings.backoff_delay_ns
        partition.timers.set(Timer.BACKOFF, app, due_ns)
    return app.backing_off


def end(partition: Partition, app: Application) -> None:
    app.backing_off = False
    partition.timers.cancel(Timer.BACKOFF, app)
    app.lane.wake_all()


def _too_many_failures(partition: Partition, app: Application) -> bool:
    """Whether enough asks find no node before any does, with more asks behind them."""
    limit, nodes = app.queue.settings.backoff_asks, partition.nodes
    # The usual cases need no sorting: too few asks to fail, or a first one that can be placed.
    first = None if app.lane.asleep else app.lane.ready.first
    if app.waiting <= limit or (
        first and not fit.without_room(app, first.shape) and nodes.find(first.shape)
    ):
        return False
    runs = sorted(app.runs.values(), key=lambda run: run.rank)
    failed: list[tuple[tuple[int, int, int], int]] = []
    placeable = None
    for run in runs:
        right = fit.right_of(app, run.shape, partition.now_ns)
        if fit.without_room(app, run.shape, right):
            continue
        if fit.node_for(nodes, run.shape, right) or eligibility.could_reserve(partition, run):
            placeable = run.rank
            break
        if not run.shape.required_node:
            failed += [
                (ask.rank(), app.unheld(ask)) for ask in nsmallest(limit, run.asks, key=Ask.rank)
            ]
    for rank, count in sorted(failed):
        if placeable and placeable < rank:
            return False
        limit -= count
        if limit <= 0:
            return limit < 0 or any(ask.rank() > rank for run in runs for ask in run.asks)
    return False
