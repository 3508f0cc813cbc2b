"""Which nodes are faulty, and whether so many are that the fault is likely to lie elsewhere."""

import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

NODE_DOWN = "NodeUnhealthy"
# Failures that begin within this time of one another are "together".
WINDOW_S = 300


class Fault(NamedTuple):
    """Something that is wrong with a node, or with one of its devices."""

    cause: str  # Such as "CardUnhealthy".
    device: str = ""  # Empty for the whole node.
    mild: bool = False  # Work can run on, though not at its best.


class Limits(NamedTuple):
    patience_s: float = 60  # With a node that is not ready.
    # Recovery is suspended when failures reach both of these.
    storm_nodes: float = 3
    storm_percent: float = 30


class Health:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.suspended = False
        self.storm: dict[str, float] = {}  # The nodes that it is suspended for, and since when.
        self.due_s = math.inf  # When `review` may next find otherwise.
        self._nodes: set[str] = set()
        self._excused: set[str] = set()
        self._down: dict[str, float] = {}
        self._faults: dict[str, tuple[Fault, ...]] = {}
        self._onsets: dict[str, float] = {}
        self._calm_s: float | None = None
        self._stale = False

    def put_node(
        self, name: str, *, down_since_s: float | None = None, excused: bool = False
    ) -> bool:
        """Says if that is news. An `excused` node is being seen to, and suspends nothing."""
        known, down = name in self._nodes, down_since_s is not None
        if known and (down, excused) == (name in self._down, name in self._excused):
            return False
        self._nodes.add(name)
        (self._excused.add if excused else self._excused.discard)(name)
        if down_since_s is None:
            self._down.pop(name, None)
        elif name not in self._down:
            self._down[name] = down_since_s
            if known:  # A node that is still starting has not failed.
                self._onsets.setdefault(name, down_since_s)
        self._settle(name)
        return True

    def set_faults(self, name: str, faults: Iterable[Fault], now_s: float) -> bool:
        """Says if that is news."""
        before, after = self._faults.get(name, ()), tuple(faults)
        if after == before:
            return False
        self._faults[name] = after
        if not after:
            del self._faults[name]
        if any(not each.mild for each in set(after) - set(before)):
            self._onsets.setdefault(name, now_s)
        self._settle(name)
        return True

    def remove_node(self, name: str, now_s: float, *, busy: bool) -> None:
        """One that was `busy` has failed, and counts as such for a while."""
        if busy and name not in self._excused:
            self._onsets.setdefault(name, now_s)
        else:
            self._onsets.pop(name, None)
        self._nodes.discard(name)
        self._excused.discard(name)
        self._down.pop(name, None)
        self._faults.pop(name, None)
        self._stale = True

    def begin(self, storm: Mapping[str, float], busy: Callable[[str], bool]) -> None:
        """After a start, once all nodes are known. Old faults did not all begin just now."""
        self._onsets = {name: since_s for name, since_s in self._down.items() if busy(name)}
        for name, since_s in storm.items():
            if name not in self._nodes or self._failing(name):
                self._onsets[name] = since_s
        self._stale = True

    def review(self, now_s: float) -> None:
        """Brings `suspended` up to date. It outlasts a storm, as nodes return one by one."""
        if not self._stale and now_s < self.due_s:
            return
        self._stale, self.due_s = False, math.inf
        for name in self._onsets.keys() - self._nodes:
            if now_s >= (end_s := self._onsets[name] + WINDOW_S):
                del self._onsets[name]
            else:
                self.due_s = min(self.due_s, end_s)
        self.storm = self._find_storm()
        if self.storm:
            self.suspended, self._calm_s = True, None
        elif self.suspended:
            if self._calm_s is None:
                self._calm_s = now_s + self.limits.patience_s
            self.suspended = now_s < self._calm_s
            if self.suspended:
                self.due_s = min(self.due_s, self._calm_s)

    def troubled(self, name: str) -> bool:
        return name in self._down or name in self._faults or name not in self._nodes

    def is_down(self, name: str) -> bool:
        return name in self._down

    def lost_at_s(self, name: str) -> float:
        """When the node counts as lost, as things stand."""
        if name not in self._nodes:
            return -math.inf
        return self._down.get(name, math.inf) + self.limits.patience_s

    def fault_of(self, name: str, devices: Collection[str]) -> Fault | None:
        """The worst that is reported of a node, or of these of its devices."""
        found = [f for f in self._faults.get(name, ()) if not f.device or f.device in devices]
        return min(found, key=lambda each: (each.mild, each.device), default=None)

    def _failing(self, name: str) -> bool:
        return name in self._down or any(not each.mild for each in self._faults.get(name, ()))

    def _settle(self, name: str) -> None:
        self._stale = True
        if not self._failing(name):
            self._onsets.pop(name, None)

    def _find_storm(self) -> dict[str, float]:
        failed = sorted((s, name) for name, s in self._onsets.items() if name not in self._excused)
        total = len(self._nodes) + len(self._onsets.keys() - self._nodes)
        enough = max(self.limits.storm_nodes, self.limits.storm_percent * total / 100)
        times = [since_s for since_s, _ in failed]
        for first, since_s in enumerate(times):
            if bisect_right(times, since_s + WINDOW_S) - first >= enough:
                return {name: each_s for each_s, name in failed[first:]}
        return {}
