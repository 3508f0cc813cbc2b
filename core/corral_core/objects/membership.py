"""What follows when a gang gains or loses members."""

from typing import TYPE_CHECKING

from corral_core.config.model import SECOND_NS
from corral_core.objects.application import Application
from corral_core.objects.hold import FREED, MENDING, MINIMUM, WAITING, Hold
from corral_core.objects.resource import lacking
from corral_core.objects.timers import Timer

if TYPE_CHECKING:
    from corral_core.objects.partition import Partition

MINIMUM_NS = 900 * SECOND_NS


def review(partition: "Partition", app: Application) -> None:
    """Gives a gang that runs the hold that it is due: for what it has lost, or will ask for."""
    quorum, hold, due = app.quorum, app.gang_hold, None
    if app.short and app.holds:
        # Members that hold nodes one by one would be a half-started gang in all but name.
        for each in sorted(app.all_holds(), key=lambda each: each.seq):
            if each.ask:
                partition.holds.drop(each)
    if quorum and quorum.terms.kept and app.short:
        due = MENDING
    if quorum and app.allocations and app.short:
        due = MENDING
        if partition.chores.due_ns(Timer.MEND, app) is None:
            terms = quorum.terms
            since_ns = min(terms.short_since_ns or partition.now_ns, partition.now_ns)
            timeout_ns = terms.mend_timeout_ns or app.queue.settings.mend_timeout_ns
            partition.chores.set(Timer.MEND, app, since_ns + timeout_ns)
    else:
        partition.chores.cancel(Timer.MEND, app)
    if quorum and not app.allocations:
        quorum.minimum_until_ns = 0
    elif quorum and quorum.terms.min_resources and not app.short:
        first = next(iter(app.allocations.values()))
        quorum.minimum_until_ns = quorum.minimum_until_ns or first.placed_ns + MINIMUM_NS
        if not lacking(quorum.terms.min_resources, app.allocated):
            quorum.minimum_until_ns = 1  # It has had its minimum once.
        due = MINIMUM if partition.now_ns < quorum.minimum_until_ns else None
    if app.brake or (hold and hold.purpose in (due, FREED)):
        return
    if hold and (due or hold.purpose is not WAITING):
        partition.holds.drop(hold)
    if due and quorum:
        hold = Hold(app, None, due, app.top_priority() or 0, partition.next_seq())
        hold.stale = True
        partition.holds.add(hold)
        if due is MINIMUM:
            partition.timers.set(Timer.HOLD, hold, quorum.minimum_until_ns)
