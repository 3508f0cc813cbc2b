"""An exception in a turn costs only the application whose turn it was.

A trial undoes itself, and a placement that has not been announced is taken back. Totals that may
be half changed are then counted again. What that cannot mend is left to a replay.
"""

from collections.abc import Iterator, Mapping
from traceback import walk_tb

from corral_core.config.model import SECOND_NS
from corral_core.messages import Allocation, Brake, BrakeKind, GangAllocated
from corral_core.objects import braking, departures, evictions, holds, lifecycle, swapping, timers
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.journal import ALLOCATED
from corral_core.objects.partition import Partition
from corral_core.objects.recount import recount
from corral_core.planner import trial

FIRST_REST_NS = 600 * SECOND_NS  # It doubles with each further fault.
_LONGEST_REST_NS = 86_400 * SECOND_NS
_STRAY_NS = 10 * SECOND_NS

# These change several facts at once, and no recount can tell how far they got.
_BEYOND_REPAIR = {module.__name__ for module in (departures, evictions, holds, swapping, timers)}
_KEEP_TOTALS = (f"{lifecycle.__package__}.", trial.__name__)


def blame(partition: Partition, app: Application, *, for_good: bool = False) -> None:
    """For an exception on its way to `contain`. `for_good` says that it is beyond repair."""
    partition.incidents.suspect = app
    partition.incidents.beyond_repair |= for_good


def take_back(partition: Partition, app: Application, seq: int, asks: Mapping[Ask, int]) -> None:
    """For a placement that began at this `seq`, and was cut short.

    If it has not been announced, `asks` are left waiting for so many allocations.
    """
    partition.incidents.half_placed = True
    for effect in partition.effects:
        last = effect.members[-1] if type(effect) is GangAllocated else effect
        if type(last) is Allocation and last.partition == partition.name and last.seq > seq:
            return
    for node in partition.nodes.by_id.values():
        while next(reversed(node.allocations), 0) > seq:
            app.allocations.pop(node.allocations.popitem()[1].key, None)
    partition.journal.notes[:] = [
        note
        for note in partition.journal.notes
        if not (note.what is ALLOCATED and note.owner is app.owner)
        or (note.allocation and note.allocation.seq <= seq)
    ]
    for ask, remaining in asks.items():
        if ask.key and remaining:
            app.queue.root.asks += ask.key not in app.asks
            app.asks[ask.key], ask.remaining = ask, remaining


def contain(partition: Partition, error: Exception) -> None:
    """Raises if the partition cannot be trusted. The application is set aside even then."""
    incidents = partition.incidents
    app, half_placed, lost = incidents.suspect, incidents.half_placed, incidents.beyond_repair
    incidents.suspect, incidents.half_placed, incidents.beyond_repair = None, False, False
    incidents.caught.append((app.id if app else "", error))
    modules = set(_interrupted(error))
    if app:
        _note_fault(partition, app, error)
    if lost or modules & _BEYOND_REPAIR or (not app and partition.now_ns < incidents.stray_ns):
        raise error
    if not app or half_placed or any(name.startswith(_KEEP_TOTALS) for name in modules):
        recount(partition, app)
    partition.planning_steps = 0
    if app:
        incidents.stray_ns = 0
        lifecycle.catch_up(partition, app)
        braking.review(partition, app)
        return
    # All is awake now, and without flow each entry takes its own turn, which shows the culprit.
    incidents.stray_ns = partition.now_ns + _STRAY_NS
    if partition.flow:
        partition.flow.counts.failed += 1
        partition.flow.rests_until_ns = partition.now_ns + FIRST_REST_NS


def _interrupted(error: BaseException | None) -> Iterator[str]:
    """The modules that it came through. Undoing a trial may have raised on top of another."""
    while error:
        yield from (each.f_globals.get("__name__", "") for each, _ in walk_tb(error.__traceback__))
        error = error.__context__


def _note_fault(partition: Partition, app: Application, error: Exception) -> None:
    """Only the kind of error is shown, as its text may tell of other people's work."""
    last, now_ns = partition.brakes.faults.get(app.id), partition.now_ns
    rest_ns = min(2 * (last.until_ns - last.since_ns), _LONGEST_REST_NS) if last else FIRST_REST_NS
    partition.brakes.faults[app.id] = Brake(
        BrakeKind.FAULT, partition.name, app.id, 0, type(error).__name__, now_ns, now_ns + rest_ns
    )
