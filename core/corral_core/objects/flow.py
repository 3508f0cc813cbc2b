"""What a partition keeps for flow placement, and what it exchanges with the solver."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from weakref import WeakSet

import numpy as np

from corral_core.objects.nodes.columns import Column
from corral_core.objects.order.waiting import Entry
from corral_core.objects.resource import Shape

Failure = Literal["late", "failed"]


class Network(NamedTuple):
    """Vertices count from 0. Arcs are sorted by tail and then head, and have no lower bound."""

    supplies: Column
    tails: Column
    heads: Column
    capacities: Column
    costs: Column
    names: tuple[str, ...] = ()  # Of the vertices.

    def carries(self, flows: Column) -> bool:
        """Whether these amounts keep within the arcs, and balance at every vertex."""
        if flows.shape != self.costs.shape or ((flows < 0) | (flows > self.capacities)).any():
            return False
        balance = self.supplies.copy()
        np.subtract.at(balance, self.tails, flows)
        np.add.at(balance, self.heads, flows)
        return not balance.any()


TRIVIAL = Network(np.array([1, -1]), np.array([0]), np.array([1]), np.array([1]), np.array([0]))


class Problem(NamedTuple):
    rm_id: str
    partition: str
    network: Network
    deadline_ns: int


@dataclass(slots=True)
class Counts:
    """flow.proto says what they mean."""

    rounds: int = 0
    late: int = 0
    failed: int = 0
    stale: int = 0
    offered: int = 0
    planned: int = 0
    placed: int = 0


@dataclass(slots=True, eq=False)
class Flow:
    round: Any = None  # The planner's, from when a batch is picked until it has been committed.
    # At first a trivial one that no round waits for, so that the solver is ready when one does.
    unsent: Network | None = TRIVIAL
    last: Network | None = None
    # They have had their round, and take ordinary turns until there are none to take.
    passed: WeakSet[Entry] = field(default_factory=WeakSet)
    rests_until_ns: int = 0  # The solver has let it down, so all turns are ordinary until then.
    recent: dict[Shape, float] = field(default_factory=dict)  # Placed lately. Older ones fade.
    counts: Counts = field(default_factory=Counts)

    def abandon(self) -> None:
        if self.round:
            self.counts.stale += 1
            self.round = self.unsent = None
        self.rests_until_ns = 0
        self.passed.clear()
