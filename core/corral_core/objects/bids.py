"""What a bid counts for, and how it orders waiting work in market mode.

There an ask's `priority` has its bid folded in above the 32 bits of its own priority. So all that
orders work by priority orders it by bid first, and work without a bid is left as it is.
"""

from collections.abc import Container
from struct import pack

from corral_core.config.model import INT32_MAX, INT32_MIN, QueueSettings
from corral_core.messages import Allocation, Traits

_BITS = 32
HIGHEST_UNBID = INT32_MAX  # Any higher priority has a bid in it.


def bid_of(traits: Traits, settings: QueueSettings) -> float:
    return traits.bid if traits.bid < settings.max_bid else settings.max_bid


def for_sale(allocation: Allocation, pinned: Container[int]) -> bool:
    """Whether any bid could evict it. Work that has no preemption policy has not opted out."""
    policy = allocation.traits.preemption
    return (policy is None or policy[0]) and allocation.seq not in pinned


def with_bid(priority: int, bid: float) -> int:
    # The bits of floats that are not negative sort as the floats do.
    return (int.from_bytes(pack(">d", bid)) << _BITS) + priority


def own_priority(priority: int) -> int:
    return (priority - INT32_MIN) % (1 << _BITS) + INT32_MIN


def bid_rank(priority: int) -> int:
    """Sorts as the bid does. 0 for none."""
    return (priority - INT32_MIN) >> _BITS
