"""What a strategy is told, and what it answers. Nodes go by their rows, and domains by numbers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import Mark, Topology
from corral_core.objects.constraints.counters import Counters
from corral_core.objects.nodes.columns import Column, Columns, Rows

Marks = tuple[Mark, ...]
Free = dict[int, list[int]]  # For each domain that has any, its nodes with room.


class Arrangement(NamedTuple):
    rows: dict[int, int]  # For each rank that was wanted.
    marks: Mapping[int, Marks] = {}  # By innermost domain, for all the set's new members there.


@dataclass(frozen=True, slots=True)
class Site:
    topology: Topology
    columns: Columns
    counters: Counters
    slots: Column  # How many members each node has room for.
    liking: NDArray[np.float64] | None  # The resource manager's preferences.
    wanted: Sequence[int]  # Ranks, in order.
    slot_of: Mapping[int, int]  # For those that must have a certain slot.
    settled: Mapping[int, int]  # The rows of the other ranks.
    own_marks: Mapping[int, Marks]  # Of those that run already, by rank.

    def domains(self, level: str = "") -> Rows:
        """Each node's, by default at the innermost level."""
        topology = self.topology
        return self.columns.path(topology.down_to(level) if level else topology.levels)

    def own_domains(self) -> dict[int, None]:
        """The innermost ones where the set has settled."""
        return dict.fromkeys(self.domains()[list(self.settled.values())].tolist())

    def free(self) -> Free:
        """Each innermost domain's nodes are in the topology's order."""
        rows, found = self.slots.nonzero()[0], Free()
        rows = np.array(self.in_order(rows.tolist()), np.intp)
        for row, domain in zip(rows.tolist(), self.domains()[rows].tolist(), strict=True):
            found.setdefault(domain, []).append(row)
        return dict(sorted(found.items()))

    def in_order(self, rows: list[int]) -> list[int]:
        if not self.topology.order:
            return rows
        order = self.columns.numbers(self.topology.order)[rows].argsort(kind="stable")
        return [rows[index] for index in order.tolist()]

    def marked(self, mark: Mark) -> set[int]:
        """The innermost domains to which other sets have given this mark."""
        counts = self.counters.column(mark.group, self.columns).copy()
        own = [self.settled[rank] for rank, marks in self.own_marks.items() if mark in marks]
        np.subtract.at(counts, own, 1)
        return set(self.domains()[counts > 0].tolist())

    def chunks(self, size: int) -> list[tuple[list[int], list[int]]]:
        """For each chunk that lacks members: their ranks, and the rows of its settled ones."""
        found: dict[int, tuple[list[int], list[int]]] = {}
        for rank in self.wanted:
            found.setdefault(rank // size, ([], []))[0].append(rank)
        for rank, row in self.settled.items():
            if rank // size in found:
                found[rank // size][1].append(row)
        return list(found.values())


def smallest_holding(free: Free, count: int, among: Iterable[int]) -> int | None:
    enough = [domain for domain in among if len(free[domain]) >= count]
    return min(enough, key=lambda domain: len(free[domain]), default=None)


def largest_first(free: Free, among: Iterable[int]) -> list[int]:
    return sorted(among, key=lambda domain: -len(free[domain]))


def take(free: Free, domains: Iterable[int], count: int) -> list[int]:
    """Up to so many nodes, from one domain after another. They are no longer free."""
    rows: list[int] = []
    for domain in domains:
        if more := free.get(domain, [])[: count - len(rows)]:
            rows += more
            free[domain] = free[domain][len(more) :]
    return rows
