"""Things to do later. The core reads no clock: `step` is told the time and fires what is due."""

from enum import IntEnum
from typing import Any

from corral_core.config.model import INT64_MAX
from corral_core.objects.ranking import Ranking


class Timer(IntEnum):
    """In the order in which timers that are due together fire."""

    STATE = 0  # An application has been Starting or Completing for long enough.
    BACKOFF = 1  # An application's back-off ends.
    HOLD = 2  # A hold is reviewed.
    AGED = 3  # A run is old enough to reserve a node.
    SWEEP = 4  # Empty queues go.
    HISTORY = 5  # The oldest finished application expires.


class Timers:
    """At most one timer of each kind per owner. An owner is None, or has a `seq`."""

    def __init__(self) -> None:
        self._timers: Ranking[tuple[Timer, Any]] = Ranking()

    def set(self, kind: Timer, owner: Any, due_ns: int) -> None:
        due_ns = min(due_ns, INT64_MAX)
        self._timers.put((kind, owner), (due_ns, kind, owner.seq if owner else 0))

    def set_by(self, kind: Timer, owner: Any, due_ns: int) -> None:
        """Like `set`, but never puts a timer back."""
        due = self.due_ns(kind, owner)
        if due is None or due_ns < due:
            self.set(kind, owner, due_ns)

    def cancel(self, kind: Timer, owner: Any) -> None:
        self._timers.discard((kind, owner))

    def cancel_all(self, kind: Timer) -> None:
        for timer in [timer for timer in self._timers.items if timer[0] is kind]:
            self._timers.discard(timer)

    def due_ns(self, kind: Timer, owner: Any) -> int | None:
        entry = self._timers.items.get((kind, owner))
        return entry[0] if entry else None

    def next_ns(self) -> int | None:
        first = self._timers.first
        return self.due_ns(*first) if first else None

    def pop_due(self, now_ns: int) -> tuple[Timer, Any] | None:
        first, due = self._timers.first, self.next_ns()
        if first is None or due is None or due > now_ns:
            return None
        self._timers.discard(first)
        return first
