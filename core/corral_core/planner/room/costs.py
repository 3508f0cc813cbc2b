"""What it costs that work leaves."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Final

from corral_core.config.model import SECOND_NS
from corral_core.messages import CHECKPOINT_TAG, Allocation

# Lower goes first: opted out, originator, of the preemptor's own leaf, priority or else bid, a
# whole gang, and the work that is lost.
Cost = tuple[int, int, int, float, int, float]
NO_COST: Cost = (0, 0, 0, -(2**63), 0, 0.0)
# Places in one. It is a plain tuple, as a search makes and compares thousands.
RANK: Final = 3  # The priority, or else the bid.
WHOLE: Final = 4
LOST: Final = 5  # Victims are of one kind if all before this is equal.

Leaver = tuple[Cost, Allocation]
BY_COST = itemgetter(0)


def combined(costs: Sequence[Cost]) -> Cost:
    if len(costs) < 2:
        return costs[0] if costs else NO_COST
    opted_out, originators, own, priorities, wholes, work = zip(*costs, strict=True)
    return sum(opted_out), sum(originators), sum(own), max(priorities), sum(wholes), sum(work)


def unsaved_ns(allocation: Allocation, now_ns: int) -> int:
    """How long it has run since it started, or since its checkpoint."""
    since_ns, tags = allocation.placed_ns, allocation.traits.tags
    if tags and (saved := tags.get(CHECKPOINT_TAG, "")):
        valid = saved.isascii() and saved.isdigit() and len(saved) < 20
        since_ns = max(since_ns, min(now_ns, int(saved) * SECOND_NS if valid else 0))
    return now_ns - since_ns


def price(leavers: Sequence[Leaver]) -> Cost:
    """Members of one gang have one cost between them."""
    if len(leavers) == 1:
        return leavers[0][0]
    distinct = {a.app_id if cost[WHOLE] else a.seq: cost for cost, a in leavers}
    return combined(list(distinct.values()))


def earliest(*times_ns: int) -> int:
    """Of those that are known. 0 stands for none."""
    return min(filter(None, times_ns), default=0)
