"""Prices that nothing can undercut, for all nodes at once.

They are no more exact than the supply, so they only say where to look first and when to stop.
"""

from functools import reduce
from math import inf

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import Amounts
from corral_core.objects.nodes.columns import Mask, Rows
from corral_core.planner.room.supply import Supply

Prices = NDArray[np.float64]

FREE = -1.0  # The price of evicting nobody, which is better than evicting work that bids 0.


def levels(supply: Supply, low: float, high: float) -> list[float]:
    """The prices that there can be, from `low` to `high`."""
    bids = supply.ledger.bids
    found: list[float] = np.unique(bids[(bids >= low) & (bids <= high) & (bids < inf)]).tolist()
    return [FREE, *found] if low <= FREE <= high else found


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
        if len(floors) <= 2 and len(steps) > count:  # One group, and each step gains at least one.
            steps = steps[self._prices[steps].argpartition(count)[:count]]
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
