"""Prices that nothing can undercut, for all nodes at once.

They go by sums alone, and leave out much of what protects work. So they only say where to look
first and when to stop looking. The victim rule decides.
"""

from functools import reduce
from math import inf

import numpy as np
from numpy.typing import NDArray

from corral_core.config.model import INT64_MAX
from corral_core.messages import Amounts
from corral_core.objects.columns import Column, Mask, Rows
from corral_core.objects.ledger import Ledger
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.planner.pricing.bidders import ForBid

Prices = NDArray[np.float64]

FREE = -1.0  # The price of evicting nobody, which is better than evicting work that bids 0.


class Supply:
    """The room that is on each node once its first so many entries of the ledger have left."""

    def __init__(self, partition: Partition, rule: ForBid, now_ns: int) -> None:
        ages_ns = _least_ages_ns(partition, rule)
        self.ledger = partition.ledger(leaves=any(ages_ns.values()))
        self._columns = partition.nodes.columns()
        self.size = len(self._columns.nodes)
        counts = np.bincount(self.ledger.rows, minlength=self.size)
        self.starts = counts.cumsum() - counts
        self._exposed, self.ripe_ns = _exposed(self.ledger, ages_ns, now_ns)
        self._rooms: dict[str, tuple[Column, Column]] = {}

    def room(self, name: str) -> tuple[Column, Column]:
        """By row with nobody evicted, and by entry."""
        if name not in self._rooms:
            now = self._columns.unused(name) + self._columns.leaving(name)
            amounts = self.ledger.amounts(name)
            if self._exposed is not None:
                amounts *= self._exposed
            # The running sum may wrap around, but its differences are right.
            freed = np.concatenate(([0], amounts.cumsum()))
            self._rooms[name] = now, freed[1:] + (now - freed[self.starts])[self.ledger.rows]
        return self._rooms[name]

    def levels(self, low: float, high: float) -> list[float]:
        """The prices that there can be, from `low` to `high`."""
        bids = self.ledger.bids
        found: list[float] = np.unique(bids[(bids >= low) & (bids <= high)]).tolist()
        return [FREE, *found] if low <= FREE <= high else found


def _least_ages_ns(partition: Partition, rule: ForBid) -> dict[Queue, int]:
    """How long each leaf's work must have run to be a victim."""
    return {
        leaf: INT64_MAX if rule.reach(leaf).ceiling == -inf else leaf.settings.min_run_time_ns
        for leaf in partition.queues.by_path.values()
        if leaf.apps
    }


def _exposed(ledger: Ledger, ages_ns: dict[Queue, int], now_ns: int) -> tuple[Mask | None, int]:
    """Leaves out what whole leaves protect, which may be most of the cluster.

    Also says when the first minimum run time ends.
    """
    if not any(ages_ns.values()):
        return None, 0
    least_ns = ledger.by_leaf(ages_ns)
    if all(age_ns in (0, INT64_MAX) for age_ns in ages_ns.values()):
        return least_ns == 0, 0
    left_ns = least_ns - np.maximum(now_ns - ledger.placed_ns(), 0)
    ripening = left_ns[(left_ns > 0) & (least_ns < INT64_MAX)]
    return left_ns <= 0, now_ns + int(ripening.min()) if len(ripening) else 0


class Floors:
    """For up to `count` members that each need at least so much."""

    def __init__(self, supply: Supply, need: Amounts, count: int) -> None:
        rows, bids = supply.ledger.rows, supply.ledger.bids
        now, later = np.full(supply.size, count), np.full(len(rows), count)
        for name, amount in need:
            room = supply.room(name)
            now, later = np.minimum(now, room[0] // amount), np.minimum(later, room[1] // amount)
        now, later = np.maximum(now, 0), np.maximum(later, 0)
        before, used = np.roll(later, 1), np.diff(supply.starts, append=len(rows)).nonzero()[0]
        before[supply.starts[used]] = now[used]
        entries, free = (later > before).nonzero()[0], now.nonzero()[0]
        # Each step is room for so many more members on a node, at a price.
        self._rows = np.concatenate((free, rows[entries]))
        self._prices = np.concatenate((np.full(len(free), FREE), bids[entries]))
        self._gains = np.concatenate((now[free], (later - before)[entries]))
        firsts = entries[before[entries] == 0]
        self.first: Prices = np.where(now > 0, FREE, inf)  # By row: of room for one member.
        self.first[rows[firsts]] = bids[firsts]
        self._victims = np.zeros(supply.size, np.intp)
        self._victims[rows[firsts]] = firsts - supply.starts[rows[firsts]]

    def in_order(self, among: Mask, most: float) -> Rows:
        """The nodes that may take one at this price: the cheapest, then with the fewest victims."""
        rows = (among & (self.first <= most) & (self.first < inf)).nonzero()[0]
        return rows[np.lexsort((self._victims[rows], self.first[rows]))]

    def by_group(self, groups: Rows, among: Mask, count: int) -> Prices:
        """Of room for so many within each group. Infinite where there is none."""
        floors = np.full(groups.max(initial=0) + 1, inf)
        steps = among[self._rows].nonzero()[0]
        steps = steps[self._prices[steps].argsort()]
        if len(floors) > 2:
            small = groups[self._rows[steps]].astype(np.min_scalar_type(len(floors)))
            steps = steps[small.argsort(kind="stable")]
        of_step, gains = groups[self._rows[steps]], self._gains[steps]
        totals = np.bincount(of_step, gains, len(floors)).astype(np.int64)
        enough = (totals >= count).nonzero()[0]
        last = gains.cumsum().searchsorted((totals.cumsum() - totals)[enough] + count)
        floors[enough] = self._prices[steps[last]]
        return floors


def least_need(needs: list[Amounts]) -> Amounts:
    """What each of them needs at least."""

    def lower(one: Amounts, other: Amounts) -> Amounts:
        amounts = dict(other)
        return tuple((name, min(n, amounts[name])) for name, n in one if name in amounts)

    return reduce(lower, needs)
