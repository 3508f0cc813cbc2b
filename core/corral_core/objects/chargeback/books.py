"""Resource-time by account and period, in exact integers and in bounded room.

Only starts and ends are entered, each in its own period. So work that runs for months costs no
more than work that runs for a second, and joining two periods is an addition.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

import numpy as np

from corral_core.messages import Amounts

MS_NS = 10**6
_MINUTE_MS, _HOUR_MS, _DAY_MS = 60_000, 3_600_000, 86_400_000

MAX_ACCOUNTS = 10_000
MAX_CELLS = 40_000
OTHER = "(other)"

# Periods are minutes, hours, days and months of UTC. Each kind is kept for at least this long.
_KEEP_MS = (2 * _HOUR_MS, 35 * _DAY_MS, 400 * _DAY_MS, 1830 * _DAY_MS)
_SHARES = (1, 2, 8, 4)  # Of the periods, when there is no room for all.
_MONTHS = 3

# Preempted time is known only at the end, so it is a part of "run" and not beside it.
Kind = Literal["run", "preempted", "placeholder"]
Account = tuple[str, str, str]  # Queue, user and device model.
Series = tuple[str, str, str, Kind, str]  # The account, the kind and a resource.
# By how much the amount in use changed, and the sum of each change times its time in the period.
Cell = tuple[int, int]


class Books:
    """Times are Unix milliseconds, and totals are amounts times milliseconds."""

    def __init__(self) -> None:
        self.until_ms = 0  # Of closed books: when they were closed.
        # By their start. Period 0 holds all that is older than the months.
        self.periods: dict[int, dict[Series, Cell]] = {}
        self.horizons = [0] * len(_KEEP_MS)  # Where each kind of period begins.
        self.accounts: dict[Account, Account] = {}
        self._in_use: dict[Series, int] = {}

    def account(self, wanted: Account) -> Account:
        """Past the limit, newcomers share one: that of their queue, while there is room for it."""
        if wanted not in self.accounts and len(self.accounts) >= MAX_ACCOUNTS:
            wanted = wanted[0], OTHER, ""
            if wanted not in self.accounts and len(self.accounts) >= 2 * MAX_ACCOUNTS:
                wanted = OTHER, OTHER, ""
        return self.accounts.setdefault(wanted, wanted)

    def floor(self, time_ms: int) -> int:
        """The start of the period that holds this time."""
        for tier, horizon in enumerate(self.horizons):
            if time_ms >= horizon:
                return _start(time_ms, tier)
        return 0

    def enter(
        self, account: Account, kind: Kind, amounts: Amounts, at_ms: int, count: int, sum_ms: int
    ) -> None:
        """Starts, less ends, in the period of `at_ms`: their number and the sum of their times."""
        start = self.floor(at_ms)
        cells, in_use = self.periods.setdefault(start, {}), self._in_use
        offset_ms = sum_ms - count * start
        for name, amount in amounts:
            series = (*account, kind, name)
            change, moment = cells.get(series, (0, 0))
            cells[series] = change + amount * count, moment + amount * offset_ms
            if now := in_use.pop(series, 0) + amount * count:
                in_use[series] = now

    def closed(self, at_ms: int) -> "Books":
        """A copy in which all that runs has ended at this time."""
        copy = Books()
        copy.until_ms, copy.horizons = at_ms, self.horizons.copy()
        copy.accounts = self.accounts.copy()
        copy.periods = {start: cells.copy() for start, cells in self.periods.items()}
        if self._in_use:
            start = self.floor(at_ms)
            ends = {series: (-amount, 0) for series, amount in self._in_use.items()}
            _join(copy.periods.setdefault(start, {}), ends, at_ms - start)
        return copy

    def between(self, from_ms: int, to_ms: int) -> dict[Series, int]:
        """Of closed books. Each time is the start of a period, or not before `until_ms`."""
        totals: dict[Series, int] = {}
        for start, cells in self.periods.items():
            if start >= to_ms:
                continue
            length_ms = to_ms - max(start, from_ms)
            for series, (change, moment) in cells.items():
                part = change * length_ms - (moment if start >= from_ms else 0)
                totals[series] = totals.get(series, 0) + part
        return {series: total for series, total in totals.items() if total > 0}

    def size(self) -> int:
        return sum(map(len, self.periods.values()))

    def tidy(self, now_ms: int) -> None:
        """Joins periods that have aged, and more of them if there are too many cells."""
        for tier, keep_ms in enumerate(_KEEP_MS):
            self._advance(tier, _start(max(now_ms - keep_ms, 0), tier + 1))
        while self.size() > MAX_CELLS and self.coarsen():
            pass

    def coarsen(self) -> bool:
        """Joins the older half of the periods of one kind. False if none can be joined."""
        tiers = list(self._starts_by_tier())
        if not (crowded := [tier for tier, starts in enumerate(tiers) if len(starts) > 1]):
            return False
        tier = max(crowded, key=lambda tier: len(tiers[tier]) / _SHARES[tier])
        starts = tiers[tier]
        horizon = _start(starts[len(starts) // 2], tier + 1)
        if horizon <= starts[0]:
            longest_ms = (_HOUR_MS, _DAY_MS, 31 * _DAY_MS)[tier]
            horizon = _start(horizon + longest_ms, tier + 1)
        self._advance(tier, horizon)
        return True

    def keep_users(self, count: int) -> None:
        """Of closed books: all but this many accounts, the largest, join their queue's "other"."""
        totals, whole = self.between(0, self.until_ms), dict[str, int]()
        for series, total in totals.items():
            whole[series[4]] = whole.get(series[4], 0) + total
        shares: dict[Account, float] = {}
        for series, total in totals.items():
            shares[series[:3]] = max(shares.get(series[:3], 0), total / whole[series[4]])
        kept = set(sorted(shares, key=lambda account: (-shares[account], account))[:count])
        for start, cells in self.periods.items():
            joined = self.periods[start] = {}
            for series, cell in cells.items():
                queue = series[0] if count else OTHER
                new = series if series[:3] in kept else (queue, OTHER, "", *series[3:])
                _join(joined, {new: cell}, 0)
        self.list_accounts()

    def list_accounts(self) -> None:
        found = (series[:3] for cells in self.periods.values() for series in cells)
        self.accounts = {account: account for account in found}

    def _starts_by_tier(self) -> Iterator[list[int]]:
        starts = sorted(self.periods)
        for horizon in self.horizons:
            yield [start for start in starts if start >= horizon]
            starts = [start for start in starts if start < horizon]

    def _advance(self, tier: int, horizon: int) -> None:
        if horizon <= self.horizons[tier]:
            return
        for finer in range(tier + 1):
            self.horizons[finer] = max(self.horizons[finer], horizon)
        for start in list(self.periods):
            if (new := self.floor(start)) != start:
                _join(self.periods.setdefault(new, {}), self.periods.pop(start), start - new)


def _join(cells: dict[Series, Cell], later: dict[Series, Cell], offset_ms: int) -> None:
    for series, (change, moment) in later.items():
        before = cells.pop(series, (0, 0))
        cell = before[0] + change, before[1] + moment + change * offset_ms
        if cell != (0, 0):
            cells[series] = cell


def _start(time_ms: int, tier: int) -> int:
    if tier >= _MONTHS:
        return _month(time_ms // _DAY_MS)
    return time_ms - time_ms % (_MINUTE_MS, _HOUR_MS, _DAY_MS)[tier]


@lru_cache(maxsize=4096)
def _month(day: int) -> int:
    first = np.datetime64(day, "D").astype("M8[M]").astype("M8[D]")
    return int(first.astype(np.int64)) * _DAY_MS
