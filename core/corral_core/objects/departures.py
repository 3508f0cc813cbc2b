"""Allocations that have been told to stop, and keep their room until that is confirmed."""

from collections import OrderedDict
from heapq import heappop, heappush
from typing import TYPE_CHECKING

from msgspec import Struct

from corral_core.messages import Allocation, Amounts, Cause, Seat
from corral_core.objects.ask import Ask
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.resource import Shape, add
from corral_core.objects.timers import Timer, Timers

if TYPE_CHECKING:
    from corral_core.objects.application import Application

_OWED = 100_000


class Swap(Struct, gc=False):
    """The ask that takes a placeholder's place, as it was when that was decided."""

    ask: Ask
    shape: Shape
    node_id: str
    seat: Seat | None = None


class Leaving(Struct, eq=False, gc=False):
    allocation: Allocation
    cause: Cause
    # When its room stops being counted on. 0 for a placeholder that hands its room to an ask.
    deadline_ns: int
    stuck: bool = False
    swap: Swap | None = None


class Departures:
    def __init__(self, nodes: NodeCollection, timers: Timers) -> None:
        self.by_seq: dict[int, Leaving] = {}
        # Applications and keys that were removed while leaving, whose confirmation may yet come.
        self.owed: OrderedDict[tuple[str, str], None] = OrderedDict()
        self._nodes = nodes
        self._timers = timers
        self._deadlines: list[tuple[int, int]] = []

    def add(self, app: "Application", records: list[Leaving]) -> None:
        for leaving in records:
            allocation = leaving.allocation
            self.by_seq[allocation.seq] = leaving
            app.leaving.setdefault(allocation.key, []).append(leaving)
            if leaving.deadline_ns and not leaving.stuck:
                heappush(self._deadlines, (leaving.deadline_ns, allocation.seq))
        if len(records) > 1 or records[0].deadline_ns:
            self._count(app, records, 1)

    def remove(self, app: "Application", leaving: Leaving) -> None:
        allocation = leaving.allocation
        del self.by_seq[allocation.seq]
        app.leaving[allocation.key].remove(leaving)
        if not app.leaving[allocation.key]:
            del app.leaving[allocation.key]
        if leaving.deadline_ns:
            self._count(app, [leaving], -1)

    def owe(self, app_id: str, key: str) -> None:
        self.owed[app_id, key] = None
        if len(self.owed) > _OWED:
            self.owed.popitem(last=False)

    def overdue(self, now_ns: int) -> Leaving | None:
        """The next whose deadline has passed."""
        due = self._deadlines and self._deadlines[0][0] <= now_ns
        return self.by_seq[self._deadlines[0][1]] if due else None

    def mark_stuck(self, app: "Application", leaving: Leaving) -> None:
        self._count(app, [leaving], -1)
        leaving.stuck = True
        self._count(app, [leaving], 1)

    def rejoin(self, app: "Application") -> None:
        """Enters its totals in the quotas that a rebuild has made anew."""
        for leaving in app.all_leaving() if app.leaving else ():
            if leaving.deadline_ns:
                _count_quotas(app, leaving.allocation.amounts, leaving.stuck, 1)

    def _count(self, app: "Application", records: list[Leaving], sign: int) -> None:
        alike: dict[tuple[str, Amounts, bool], int] = {}
        for leaving in records:
            if leaving.deadline_ns:
                kind = leaving.allocation.node_id, leaving.allocation.amounts, leaving.stuck
                alike[kind] = alike.get(kind, 0) + sign
                if (seat := leaving.allocation.seat) and not leaving.stuck:
                    add((self._nodes.by_id[kind[0]].leaving,), seat.room, sign)
        for (node_id, amounts, stuck), count in alike.items():
            _count_quotas(app, amounts, stuck, count)
            if not stuck:
                node = self._nodes.by_id[node_id]
                add((node.leaving,), amounts, count)
                self._nodes.note(node)
        if alike and (sign > 0 or records[0].allocation.seq not in self.by_seq):
            self._plan()

    def _plan(self) -> None:
        deadlines = self._deadlines
        while deadlines:
            deadline_ns, seq = deadlines[0]
            leaving = self.by_seq.get(seq)
            if leaving and not leaving.stuck and leaving.deadline_ns == deadline_ns:
                if self._timers.due_ns(Timer.STUCK, None) != deadline_ns:
                    self._timers.set(Timer.STUCK, None, deadline_ns)
                return
            heappop(deadlines)
        self._timers.cancel(Timer.STUCK, None)


def _count_quotas(app: "Application", amounts: Amounts, stuck: bool, count: int) -> None:
    add([quota.leaving for quota in app.quotas], amounts, count)
    if stuck:
        add([quota.stuck for quota in app.quotas], amounts, count)
