"""The one way to try a change: make it in place, and keep what is needed to undo it."""

from types import TracebackType
from typing import NamedTuple

from corral_core.messages import Allocation
from corral_core.objects import lifecycle
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask, Hold
from corral_core.objects.node import Node
from corral_core.objects.partition import HOLD_REVIEW_NS, Partition


class OverBudgetError(Exception):
    """The trial took more steps than it was given. Leaving the `with` block undoes them."""


class _Placed(NamedTuple):
    app: Application
    ask: Ask
    node: Node


class _Evicted(NamedTuple):
    app: Application
    allocation: Allocation
    message: str


_Step = _Placed | _Evicted | Hold


class Trial:
    """Later steps see the room and quota that earlier ones took or freed. Nothing else happens
    until `commit`: no effect, state change, timer or wake-up. The caller checks that steps fit.

        with Trial(partition, budget=100) as trial:
            trial.place(app, ask, node)
            trial.commit()  # Without this, leaving the block undoes everything.
    """

    def __init__(self, partition: Partition, budget: int) -> None:
        self._partition = partition
        self._budget = budget
        self._log: list[_Step] = []

    def __enter__(self) -> "Trial":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        while self._log:
            self._apply(self._log.pop(), -1)

    def place(self, app: Application, ask: Ask, node: Node) -> None:
        self._take(_Placed(app, ask, node))

    def evict(self, app: Application, allocation: Allocation, message: str) -> None:
        self._take(_Evicted(app, allocation, message))

    def hold(self, app: Application, ask: Ask, node: Node) -> None:
        self._take(Hold(app, ask, node, 0))

    def commit(self) -> None:
        """Evictions are announced first, then each application's placements as one decision."""
        partition, log, self._log = self._partition, self._log, []
        # Placements stay booked as they are. The rest are done again, this time for good.
        for step in reversed(log):
            if not isinstance(step, _Placed):
                self._apply(step, -1)
        evictions = [step for step in log if isinstance(step, _Evicted)]
        for app, allocation, message in evictions:
            lifecycle.release(partition, app, [allocation], message)
        granted: dict[Application, list[Allocation]] = {}
        for step in log:
            if isinstance(step, _Placed):
                granted.setdefault(step.app, []).append(partition.grant(*step))
            elif isinstance(step, Hold):
                partition.clear_ordinary_holds(step.node)
                hold = Hold(step.app, step.ask, step.node, partition.next_seq())
                partition.add_hold(hold, partition.now_ns + HOLD_REVIEW_NS)
        for app, members in granted.items():
            lifecycle.gang_allocated(partition, app, members)
        for eviction in evictions:
            lifecycle.complete_if_idle(partition, eviction.app)

    def _take(self, step: _Step) -> None:
        if self._budget <= 0:
            raise OverBudgetError
        self._budget -= 1
        self._apply(step, 1)
        self._log.append(step)

    def _apply(self, step: _Step, sign: int) -> None:
        partition = self._partition
        if isinstance(step, _Placed):
            partition.book(step.app, step.node, step.ask.shape, sign)
            partition.nodes.turn += sign
        elif isinstance(step, _Evicted):
            node = partition.nodes.by_id[step.allocation.node_id]
            partition.book(step.app, node, step.allocation, -sign)
        else:
            node = step.node
            node.holds = (*node.holds, step) if sign > 0 else node.holds[:-1]
            partition.nodes.changed(node)
