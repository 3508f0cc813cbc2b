"""The one way to try a change: make it in place, and keep what is needed to undo it."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from types import TracebackType
from typing import NamedTuple

from msgspec import Struct

from corral_core.messages import Allocation, Amounts, Membership, Seat
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.hold import Right
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Totals, add
from corral_core.planner.seats import seat_of

Place = tuple[Ask, Node]
Seated = tuple[Ask, Node, Seat | None]

# Called before each step. Whoever only asks a question can give up by raising from it.
watcher: ContextVar[Callable[[], None] | None] = ContextVar("watcher", default=None)


class OverBudgetError(Exception):
    """The trial took more steps than it was given. Leaving the `with` block undoes them."""


class _Lent(NamedTuple):
    node: Node
    amounts: Amounts
    memberships: Sequence[Sequence[Membership]]
    sign: int
    held: bool = False


class _Placed(Struct, gc=False):
    ask: Ask
    node: Node
    sign: int
    seat: Seat | None


class Trial:
    """Later steps see the room and the groups that earlier ones changed. Nothing else happens
    until `commit`: no effect, state change, timer or wake-up. The caller checks that steps fit,
    and checks quotas, which depend only on the sum.

        with Trial(partition, budget=100) as trial:
            trial.place(ask, node)
            trial.commit(app)  # Without this, leaving the block undoes everything.
    """

    def __init__(self, partition: Partition, budget: int) -> None:
        self.budget = budget
        self._partition = partition
        self._watcher = watcher.get()
        self._log: list[_Lent | _Placed] = []
        self._lasting: list[_Lent | _Placed] = []
        self._opened: set[Node] = set()
        self._seats: dict[Place, list[Seat]] = {}

    def __enter__(self) -> "Trial":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._log[:0] = self._lasting
        self.undo_to(0)

    def spend(self, steps: int) -> None:
        self.budget -= steps
        if self.budget < 0:
            raise OverBudgetError
        if self._watcher:
            self._watcher()

    def mark(self) -> int:
        return len(self._log)

    def undo_to(self, mark: int) -> None:
        while len(self._log) > mark:
            self._apply(self._log.pop(), -1)

    def let_stand(self, mark: int) -> None:
        """The steps since then last until the trial ends, whatever else is undone."""
        self._lasting += self._log[mark:]
        del self._log[mark:]

    def place(self, ask: Ask, node: Node, sign: int = 1, seat: Seat | None = None) -> None:
        """With -1, takes an earlier placement away again. By default it gets free devices."""
        self.budget -= 1  # As `_take` does, spelt out for the step that every member takes.
        if self.budget < 0:
            raise OverBudgetError
        if self._watcher:
            self._watcher()
        if ask.shape.seated:
            nodes = self._partition.nodes
            seat = self._seats[ask, node][-1] if sign < 0 else seat or seat_of(nodes, ask, node)
            assert seat
            self._count_seat(ask, node, seat, sign)
        self._partition.book(None, node, ask.shape, sign, seat)
        self._partition.nodes.turn += sign
        self._log.append(_Placed(ask, node, sign, seat))

    def evict(self, node: Node, allocations: Iterable[Allocation], sign: int = 1) -> None:
        """With -1, puts them back."""
        freed: Totals = {}
        memberships = []
        for allocation in allocations:
            for name, amount in allocation.room if allocation.seat else allocation.amounts:
                freed[name] = freed.get(name, 0) + amount
            if allocation.memberships:
                memberships.append(allocation.memberships)
        self._take(_Lent(node, tuple(freed.items()), memberships, sign))

    def open(self, node: Node, right: Right) -> None:
        """Frees the room there that is held against others, but not against this right."""
        if node not in self._opened:
            self._opened.add(node)
            if borrowed := right.borrows(node):
                self._take(_Lent(node, tuple(borrowed.items()), (), 1, held=True))

    def places(self, mark: int = 0) -> list[Place]:
        return [(step.ask, step.node) for step in self._log[mark:] if isinstance(step, _Placed)]

    def seated(self, places: Iterable[Place]) -> list[Seated]:
        """Each of the placements that stand, with its seat."""
        seats = {place: iter(found) for place, found in self._seats.items()}
        return [
            (ask, node, next(seats[ask, node]) if ask.shape.seated else None)
            for ask, node in places
        ]

    def commit(self, app: Application) -> list[Seated]:
        """Keeps the placements booked, charges them to the application, and returns them.

        Room that was only borrowed goes back. A placement without a key stands for asks that are
        yet to come, and is undone too.
        """
        log, self._log = self._log, []
        charged: Totals = {}
        for step in log:
            if isinstance(step, _Placed) and step.ask.key:
                for name, amount in step.ask.shape.need:
                    charged[name] = charged.get(name, 0) + amount
            else:
                self._apply(step, -1)
        add(app.used_totals, charged.items(), 1)
        return [(step.ask, step.node, step.seat) for step in log if isinstance(step, _Placed)]

    def _take(self, step: _Lent | _Placed) -> None:
        self.spend(1)
        self._apply(step, 1)
        self._log.append(step)

    def _count_seat(self, ask: Ask, node: Node, seat: Seat, sign: int) -> None:
        if sign > 0:
            self._seats.setdefault((ask, node), []).append(seat)
        else:
            self._seats[ask, node].pop()

    def _apply(self, step: _Lent | _Placed, sign: int) -> None:
        nodes = self._partition.nodes
        sign *= step.sign
        if isinstance(step, _Placed):
            self._partition.book(None, step.node, step.ask.shape, sign, step.seat)
            if step.seat:
                self._count_seat(step.ask, step.node, step.seat, sign)
            nodes.turn += sign
            return
        add((step.node.free,), step.amounts, sign)
        if step.held:
            add((step.node.kept,), step.amounts, -sign)
            if sign < 0:  # So that a later search on this trial can open it again.
                self._opened.discard(step.node)
        for memberships in step.memberships:
            nodes.filters.counters.count(memberships, step.node.id, -sign)
        nodes.changed(step.node)
