"""Things to do later. The core reads no clock: `step` is told the time and fires what is due."""

from collections import OrderedDict
from enum import IntEnum
from typing import Any

from corral_core.config.model import INT64_MAX
from corral_core.objects.ranking import Ranking


class Timer(IntEnum):
    """In the order in which timers that are due together fire."""

    STATE = 0  # An application has been Starting or Completing for long enough.
    BACKOFF = 1  # An application's back-off ends.
    HOLD = 2  # A hold is reviewed.
    AGED = 3  # An entry is old enough to hold room.
    SWEEP = 4  # Empty queues go.
    HISTORY = 5  # The oldest finished application expires.
    REPLAN = 6  # A hold's plan is due to be made again.
    STUCK = 7  # Work that is leaving is overdue.
    MAINTENANCE = 8  # A node's window ends.
    USAGE = 9  # The usage history is sent.

    # Chores. They end running work, so they wait until nothing more can be placed.
    PLACEHOLDERS = 10  # An application's placeholders time out.
    MEND = 11  # A gang has been short for too long.
    TRIM = 12  # A queue has been over its maximum for long enough.
    RETRY = 13  # Those who found no victims look again.
    PREEMPT = 14  # An application looks for victims.

    KEPT = 15  # Not a chore. The nodes of a gang that a fault has stopped are kept no longer.
    ASIDE = 16  # Nor is this. An application that a fault has set aside tries again.


NEVER = INT64_MAX


class Timers:
    """At most one timer of each kind per owner. An owner is None, or has a `seq`."""

    def __init__(self) -> None:
        self._timers: Ranking[tuple[Timer, Any]] = Ranking()
        # Chores that a brake keeps from evicting, in the order in which they first wanted to.
        self.deferred: OrderedDict[tuple[Timer, Any], None] = OrderedDict()

    def set(self, kind: Timer, owner: Any, due_ns: int, order: int = 0) -> None:
        """Of timers of one kind that are due together, those of a lower `order` fire first."""
        due_ns = min(due_ns, INT64_MAX)
        self._timers.put((kind, owner), (due_ns, kind, order, owner.seq if owner else 0))

    def set_by(self, kind: Timer, owner: Any, due_ns: int, order: int = 0) -> None:
        """Like `set`, but never puts a timer back."""
        due = self.due_ns(kind, owner)
        if due is None or due_ns < due:
            self.set(kind, owner, due_ns, order)

    def defer(self, kind: Timer, owner: Any) -> None:
        self.deferred[kind, owner] = None
        self.set_by(kind, owner, NEVER)

    def cancel(self, kind: Timer, owner: Any) -> None:
        if self._timers.first:
            self._timers.discard((kind, owner))
        if self.deferred:
            self.deferred.pop((kind, owner), None)

    def cancel_all(self, kind: Timer) -> None:
        for timer in [each for each in (*self._timers.items, *self.deferred) if each[0] is kind]:
            self.cancel(*timer)

    def due_ns(self, kind: Timer, owner: Any) -> int | None:
        entry = self._timers.items.get((kind, owner))
        return entry[0] if entry else None

    def listed(self) -> list[tuple[Timer, Any, int, int]]:
        """Each one's kind, owner, time and order, as they will fire."""
        entries = sorted(self._timers.items.values())
        return [(*entry[-1], entry[0], entry[2]) for entry in entries]

    def next_ns(self) -> int | None:
        due_ns = self.before(NEVER)
        return due_ns if due_ns < NEVER else None

    def before(self, time_ns: int) -> int:
        """The next timer's time, or this one if that is no earlier."""
        first = self._timers.first
        due_ns: int = self._timers.items[first][0] if first else time_ns
        return due_ns if due_ns < time_ns else time_ns

    def pop_due(self, now_ns: int) -> tuple[Timer, Any] | None:
        first = self._timers.first
        if first is None or self._timers.items[first][0] > now_ns:
            return None
        self._timers.discard(first)
        return first
