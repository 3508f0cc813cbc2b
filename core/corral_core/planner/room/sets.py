"""The least work that has to leave for a formation to fit, found on a trial.

A preemptor's leavers are victims, and a blocked job's are those that it will wait for. Either way
nodes are weighed domain by domain, so that what comes free lies together.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Protocol, TypeVar

import numpy as np

from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import Column, Mask, Rows
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.planner.formations import Formation
from corral_core.planner.room.costs import LOST, NO_COST, Cost, Leaver, price
from corral_core.planner.room.one_node import Rung, ladder
from corral_core.planner.scope import suited
from corral_core.planner.trial import Trial

T = TypeVar("T")

_SCOPES_AT_ONCE = 2  # At the least.
_SMALL_SHARE = 64  # A domain is small if the cluster is so many times larger.


class Leavers(Protocol):
    survey_steps: int  # How much to weigh before choosing.

    def candidates(self, node: Node) -> list[Leaver]:
        """The cheapest first."""

    def take(self, rung: Rung) -> None:
        """Evicts those of them that may go, on the trial."""

    def give_back(self) -> None:
        """The last rung that was taken has been undone on the trial."""


def climb(
    trial: Trial,
    steps: Iterator[T],
    take: Callable[[T], None],
    fits: Callable[[], bool],
    give_back: Callable[[], None] = lambda: None,
) -> T | None:
    """Takes the fewest of the first steps after which `fits` holds, and returns the last of them.

    If all are not enough, none stays taken.
    """
    known: list[T] = []
    marks: list[int] = []

    def move_to(number: int) -> int:
        while len(marks) > number:
            trial.undo_to(marks.pop())
            give_back()
        while len(marks) < number:
            if len(known) == len(marks):
                known.extend(islice(steps, 1))
            if len(known) == len(marks):
                break
            marks.append(trial.mark())
            take(known[len(marks) - 1])
        return len(marks)

    low = 0  # So many are not enough.
    while (high := move_to(2 * low + 1)) > low and not fits():
        low = high
    if high == low:
        move_to(0)
        return None
    while high - low > 1:
        middle = move_to((low + high) // 2)
        low, high = (low, middle) if fits() else (middle, high)
    return known[move_to(high) - 1]


class Clearance:
    def __init__(
        self, trial: Trial, nodes: NodeCollection, formation: Formation, leavers: Leavers
    ) -> None:
        self._trial = trial
        self._formation = formation
        self._leavers = leavers
        self._columns = nodes.columns()
        shapes, most = formation.shapes, 1 if formation.one_a_node else formation.count
        self._wanted = {shape: min(count, most) for shape, count in shapes.most_common()}
        self._suited = {shape: suited(nodes, shape) for shape in shapes}
        # Work can be in the way by its groups or marks, and not only by its size.
        self._by_groups = formation.one_a_node or any(shape.has_vetoes() for shape in shapes)

    def place(self, among: Mask) -> bool:
        """Places the formation after its leavers, or changes nothing."""
        trial, formation, leavers = self._trial, self._formation, self._leavers
        if formation.place(trial, among=among):
            return True
        if not formation.could_ever_fit(among):
            return False
        among, topology = formation.usable(among), formation.topology
        if topology and topology.required:
            scopes = self._required_domains(among, topology.down_to(topology.required))
        else:
            scopes = iter(
                [(among, self._by_cell(self._cells(among, formation.slots("free", among))))]
            )
        for scope, rungs in scopes:
            fits = partial(self._fits, scope)
            if climb(trial, rungs, leavers.take, fits, leavers.give_back):
                return formation.place(trial, among=scope)
        return False

    def _fits(self, scope: Mask) -> bool:
        """A small domain mostly fails by its sums, which takes no pass over the cluster."""
        formation, rows = self._formation, scope.nonzero()[0]
        if len(rows) * _SMALL_SHARE <= len(scope):
            self._trial.spend(len(rows))
            nodes = [self._columns.nodes[row] for row in rows.tolist()]
            slots = sum(node.slots(each, node.free) for node in nodes for each in formation.shapes)
            if slots < formation.count:
                return False
        return formation.fits(self._trial, scope)

    def _required_domains(
        self, among: Mask, path: tuple[str, ...]
    ) -> Iterator[tuple[Mask, Iterator[Rung]]]:
        """Those with the most room are weighed first, and the cheapest of them tried first."""
        formation, trial = self._formation, self._trial
        domains, count = self._columns.path(path), formation.leading_count
        slots = formation.slots("free", among)
        free = np.bincount(domains, slots)
        possible = (np.bincount(domains, formation.slots("reachable", among)) >= count).nonzero()[0]
        waiting = possible[(-free[possible]).argsort(kind="stable")].tolist()[::-1]
        while waiting:
            stop_at = trial.budget - self._leavers.survey_steps
            weighed: list[tuple[Cost, int, Mask, Iterator[Rung]]] = []
            while waiting and (trial.budget > stop_at or len(weighed) < _SCOPES_AT_ONCE):
                domain = waiting.pop()
                scope = among & (domains == domain)
                cells, missing = self._cells(scope, slots), count - int(free[domain])
                rungs = self._in_order(cells, missing)
                if (cost := _cost_of(rungs, missing)) is not None:
                    weighed.append((cost, len(weighed), scope, chain(rungs, self._by_cell(cells))))
            for *_, scope, later in sorted(weighed, key=lambda each: each[:2]):
                yield scope, later

    def _by_cell(self, cells: Iterator[tuple[Rows, int]]) -> Iterator[Rung]:
        while rungs := self._in_order(cells, self._formation.count):
            yield from rungs

    def _cells(self, among: Mask, free: Column) -> Iterator[tuple[Rows, int]]:
        """The domains that count by themselves, or else nodes, each with its free slots."""
        formation, columns = self._formation, self._columns
        rows = among.nonzero()[0]
        if (topology := formation.topology) is None:
            shape = next(iter(self._wanted))
            rows = formation.slots("reachable", among).nonzero()[0]
            short = sum(
                np.maximum((free[rows] + 1.0) * amount - columns.free(name)[rows], 0) / amount
                for name, amount in shape.need
            )
            for row in rows[np.argsort(short, kind="stable")]:
                yield np.array([row]), int(free[row])
            return
        level = topology.chunk_level or topology.levels[-1]
        domains = columns.path(topology.down_to(level))[rows]
        room = np.bincount(domains, free[rows])
        order = np.lexsort((domains, -room[domains]))
        for cell in np.split(order, np.diff(domains[order]).nonzero()[0] + 1) if len(rows) else ():
            yield rows[cell], int(room[domains[cell[0]]])

    def _in_order(self, cells: Iterator[tuple[Rows, int]], wanted: int) -> list[Rung]:
        """The rungs of the next cells, enough for so many more members and some to choose from.

        They are in order of the kind of victim, and then cell by cell.
        """
        trial, keyed, gain = self._trial, list[tuple[tuple[object, ...], Rung]](), 0
        stop_at = trial.budget - self._leavers.survey_steps
        for number, (rows, free) in enumerate(cells):
            rungs = list(self._rungs(rows))
            more = sum(rung.gain for _, rung in rungs)
            each = sum(cost[LOST] for cost, _ in rungs) / max(1, free + more)
            keyed += [((c[:LOST], each, number, not rung.gain, c[LOST]), rung) for c, rung in rungs]
            gain += more
            if trial.budget <= stop_at and gain > max(0, wanted + wanted // 4):
                break
        return [rung for _, rung in sorted(keyed, key=lambda pair: pair[0])]

    def _rungs(self, rows: Rows) -> Iterable[tuple[Cost, Rung]]:
        """Each with the highest price of its node's rungs so far, which keeps those in order."""
        for row in rows.tolist():
            node, highest = self._columns.nodes[row], NO_COST
            self._trial.spend(1)
            if not (candidates := self._leavers.candidates(node)):
                continue
            wanted = {shape: n for shape, n in self._wanted.items() if self._suited[shape][row]}
            rungs = ladder(self._trial, wanted, node, candidates)
            if self._by_groups:
                going = {allocation.seq for rung in rungs for _, allocation in rung.leavers}
                grouped = [c for c in candidates if c[1].memberships and c[1].seq not in going]
                rungs += [Rung(node, grouped, 0)] if grouped else []
            for rung in rungs:
                highest = max(highest, price(rung.leavers))
                yield highest, rung


def _cost_of(rungs: list[Rung], missing: int) -> Cost | None:
    """Of the first that gain so many slots. None if all do not."""
    leavers: list[Leaver] = []
    for rung in rungs:
        leavers += rung.leavers
        missing -= rung.gain
        if missing <= 0:
            return price(leavers)
    return price(leavers) if any(not rung.gain for rung in rungs) else None
