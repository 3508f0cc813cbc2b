"""Preemption in market mode: work whose bid is above its quote starts as quoted."""

from math import inf

from corral_core.objects.application import Application
from corral_core.objects.bids import bid_of
from corral_core.objects.hold import Hold
from corral_core.objects.partition import Partition
from corral_core.planner.members import Members
from corral_core.planner.preemption.plans import NODES_PER_STEP, Plan, Refusal
from corral_core.planner.pricing.admission import over_quota
from corral_core.planner.pricing.bidders import Bidder
from corral_core.planner.pricing.search import Search
from corral_core.planner.room.clearing import evictors_right

_NO_ROOM = "evicting all that a bid may would not make room"


def gang_bid(app: Application, members: Members) -> float:
    """The lowest of its members'. Pieces of a declared minimum have none of their own."""
    return min(bid_of(ask.traits, app.queue.settings) for ask, _ in members.picks if ask.key)


class ByBid:
    """Plans as `ByRight` does."""

    def __init__(
        self, partition: Partition, app: Application, members: Members, own: Hold | None
    ) -> None:
        self.steps = 0
        self._partition = partition
        self._app = app
        self._members = members
        self._own = own

    def plan(self) -> Plan | Refusal:
        partition, app, members = self._partition, self._app, self._members
        bidder, bid = Bidder(partition.now_ns, app.queue, app), gang_bid(app, members)
        right = evictors_right(bidder.now_ns, app.queue, members, self._own)
        search = Search(partition, bidder, right, members)
        deal = search.run() if search.floor < bid else None
        self.steps = search.steps + len(partition.nodes.by_id) // NODES_PER_STEP
        too_low = f"its bid of {bid:.15g} is not above the price"
        if bid <= search.floor < inf:
            return Refusal(f"{too_low}, which is at least {search.floor:.15g}", search.ripe_ns)
        if deal is None:
            return Refusal(_NO_ROOM, search.ripe_ns)
        if bid <= deal.price:
            return Refusal(f"{too_low} of {deal.price:.15g}", search.ripe_ns)
        if over_quota(app.quotas, members.total, right, deal.freed):
            return Refusal("a bid does not lift a limit", search.ripe_ns)
        grounds = f"its bid of {bid:.15g} is above the price of {max(deal.price, 0):.15g}"
        return Plan(deal.places, deal.victims, grounds)
