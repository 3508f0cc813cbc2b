"""Holds that end without being used: for their age, or because others bid more."""

from corral_core.config.model import SECOND_NS
from corral_core.objects.bids import bid_rank
from corral_core.objects.hold import FREED, MINIMUM, WAITING, Hold, Right
from corral_core.objects.partition import Partition
from corral_core.objects.timers import Timer
from corral_core.planner import fit

REVIEW_NS = 3600 * SECOND_NS
_REVIEW_AGAIN_NS = 600 * SECOND_NS


def review(partition: Partition, hold: Hold) -> None:
    """Ends an old hold that idles room for nothing."""
    app, now_ns = hold.app, partition.now_ns
    if hold.purpose in (FREED, MINIMUM):
        keep = False
    elif hold.ask is None:
        keep = bool(hold.start_ns)
        if not keep:
            app.rests_until_ns = now_ns + (app.queue.settings.reservation_timeout_ns or 0)
    else:
        quota = fit.without_room(app, hold.shape, Right(hold.shape, now_ns, hold))
        expected = hold.standing and (hold.quota or quota is app.quotas[-1])
        possible = all(each.could_admit(hold.shape) for each in app.quotas)
        keep = possible and not fit.without_slot(app) and bool(expected or not quota)
    if keep:
        again_ns = _REVIEW_AGAIN_NS if hold.ask else app.queue.settings.reservation_timeout_ns
        partition.timers.set(Timer.HOLD, hold, now_ns + (again_ns or REVIEW_NS))
    else:
        partition.holds.drop(hold)
        partition.app_changed(app)


def is_outbid(partition: Partition, hold: Hold) -> bool:
    """Whether it is a blocked job's in a market, and work waits that bids more."""
    if hold.purpose is not WAITING or not hold.app.queue.market:
        return False
    own = bid_rank(hold.ask.priority if hold.ask else hold.app.top_priority() or 0)
    return any(queue.top_bid() > own for queue in partition.queues.by_path.values())


def give_way(partition: Partition, hold: Hold) -> None:
    """The room that an outbid job waited for is there, and goes by the order of the bids."""
    app = hold.app
    app.rests_until_ns = max(app.rests_until_ns, partition.now_ns + SECOND_NS)
    partition.holds.drop(hold)
    partition.app_changed(app)
