"""Placing the members of a set together, on a trial, where their topology's strategy says."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import reduce
from itertools import count

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from corral_core.messages import DeviceRequest, Seat, Strategy, Topology
from corral_core.objects.ask import Ask
from corral_core.objects.constraints.counters import Counters
from corral_core.objects.hold import NO_RIGHT, Right
from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import Column, Mask, RoomKind
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.resource import Shape
from corral_core.planner.domains import STRATEGIES
from corral_core.planner.domains.site import Arrangement, Marks, Site
from corral_core.planner.seats import seat_of
from corral_core.planner.trial import Trial

_TRIES = 8  # When rules, or members of another size, undo what a strategy has proposed.
_ROWS_PER_STEP = 32

_Part = dict[int, Ask]  # Members that a strategy places in one go, by rank.


class Formation:
    """The missing members of one set or, with no topology, members of one shape."""

    def __init__(
        self, nodes: NodeCollection, topology: Topology | None, picks: list[tuple[Ask, int]]
    ) -> None:
        self.topology = topology
        self.count = sum(number for _, number in picks)
        self.shapes: Counter[Shape] = Counter()
        for ask, number in picks:
            self.shapes[self.shape_of(ask)] += number
        self.liking: NDArray[np.float64] | None = None  # Stands in for the asks' own preferences.
        self._nodes = nodes
        self._settled: dict[int, int] = {}
        self._own_marks: dict[int, Marks] = {}
        self._parts = self._in_parts(picks)

    @property
    def one_a_node(self) -> bool:
        return bool(self.topology and self.topology.strategy is not Strategy.TIGHTEST)

    def shape_of(self, ask: Ask) -> Shape:
        return ask.shape.bare() if self.topology else ask.shape

    def place(
        self,
        trial: Trial,
        right: Right = NO_RIGHT,
        among: Mask | None = None,
        near: Collection[Node] = (),
    ) -> bool:
        """Places all the members, or none. `near` are nodes that were chosen for them before."""
        columns = self._nodes.columns()
        among = self.usable(among)
        scopes = [among]
        if near:
            chosen = np.zeros(len(among), bool)
            chosen[[columns.row[node.id] for node in near]] = True
            # The other strategies judge a domain by all its free nodes, so they see all first.
            scopes.insert(self.one_a_node, among & chosen)
        return any(self._place_within(trial, right, scope) for scope in scopes)

    def fits(self, trial: Trial, among: Mask) -> bool:
        """Whether `place` would succeed."""
        trial.spend(len(among) // _ROWS_PER_STEP)
        (part, *others), shape = self._parts, next(iter(self.shapes))
        if len(self.shapes) == 1 and not (others or shape.has_vetoes()):
            return self._propose(part, self.slots("free", among), self._settled) is not None
        mark = trial.mark()
        placed = self.place(trial, among=among)
        trial.undo_to(mark)
        return placed

    def could_ever_fit(self, among: Mask) -> bool:
        """Whether its first part would, once all other work had ended."""
        part = self._parts[0]
        slots = self._slots(part, "reachable", self.usable(among), NO_RIGHT)
        return self._propose(part, slots, self._settled, Counters()) is not None

    def slots(self, kind: RoomKind, among: Mask, right: Right = NO_RIGHT) -> Column:
        """For the members of its first part, which is the largest."""
        return self._slots(self._parts[0], kind, self.usable(among), right)

    @property
    def leading_count(self) -> int:
        return len(self._parts[0])

    def usable(self, among: Mask | None) -> Mask:
        columns, topology = self._nodes.columns(), self.topology
        among = np.ones(len(columns.nodes), bool) if among is None else among
        if topology is None:
            return among
        if topology.required and self._settled:
            domains = columns.path(topology.down_to(topology.required))
            among = among & np.isin(domains, domains[list(self._settled.values())])
        return among & (columns.path(topology.levels) > 0)

    # Ranks

    def _in_parts(self, picks: list[tuple[Ask, int]]) -> list[_Part]:
        """Where ranks may go anywhere in the domain, members that differ are placed apart."""
        asks = [ask for ask, number in picks for _ in range(number)]
        if self.topology is None:
            return [dict(enumerate(asks))]
        columns = self._nodes.columns()
        domains = columns.path(self.topology.levels)
        running = self._nodes.filters.sets.members(self.topology)
        seats = [(each.seat, columns.row[each.node_id]) for each in running if each.seat]
        asks.sort(key=Ask.rank)
        given = [seat.rank for seat, _ in seats]
        ranks = _distinct([*given, *(a.traits.rank.index if a.traits.rank else None for a in asks)])
        for rank, (seat, row) in zip(ranks, seats, strict=False):
            if domains[row]:
                self._settled[rank], self._own_marks[rank] = row, seat.marks
        parts: dict[object, _Part] = {}
        for rank, ask in sorted(zip(ranks[len(seats) :], asks, strict=True), key=lambda p: p[0]):
            parts.setdefault(_kind(ask.shape), {})[rank] = ask
        weights = self._nodes.capacity
        return sorted(parts.values(), key=lambda part: -_bulk(part, weights))

    # Placing

    def _place_within(self, trial: Trial, right: Right, among: Mask) -> bool:
        topology, domains = self.topology, None
        if topology and topology.required and len(self._parts) > 1:
            domains = self._nodes.columns().path(topology.down_to(topology.required))
            for part in self._parts[1:]:
                room = np.bincount(domains, self._slots(part, "free", among, right))
                among = among & (room >= len(part))[domains]
        for _ in range(_TRIES):
            mark, settled = trial.mark(), dict(self._settled)
            if all(self._place_part(trial, right, among, part, settled) for part in self._parts):
                return True
            trial.undo_to(mark)
            if domains is None or len(settled) == len(self._settled):
                break
            among = among & (domains != domains[next(reversed(settled.values()))])
        return False

    def _place_part(
        self, trial: Trial, right: Right, among: Mask, part: _Part, settled: dict[int, int]
    ) -> bool:
        """Adds its ranks to `settled`."""
        slots = self._slots(part, "free", among, right)
        # With no strategy to satisfy, it can go on from each member that a rule has stopped.
        for _ in range(_TRIES if self.topology else len(part) + 1):
            if (proposal := self._propose(part, slots, settled)) is None:
                return False
            mark = trial.mark()
            placed = self._carry_out(trial, right, part, proposal)
            if len(placed) == len(part):
                settled.update(placed)
                return True
            allowed = self._slots(part, "free", among, right)
            if self.topology:
                used = np.bincount(list(placed.values()), minlength=len(slots))
                slots = np.minimum(slots, used + allowed)
                trial.undo_to(mark)
            else:
                part, slots = {r: ask for r, ask in part.items() if r not in placed}, allowed
        return False

    def _carry_out(
        self, trial: Trial, right: Right, part: _Part, proposal: Arrangement
    ) -> dict[int, int]:
        """Places members in the order of their ranks until one is refused. Returns their rows."""
        nodes, columns, placed = self._nodes, self._nodes.columns(), {}
        domains = columns.path(self.topology.levels).tolist() if self.topology else []
        trial.budget += len(part)
        for rank, ask in part.items():
            row, shape = proposal.rows[rank], self.shape_of(ask)
            node = columns.nodes[row]
            seat: Seat | None = seat_of(nodes, ask, node, right)
            if (shape.devices and not seat) or (
                shape.has_vetoes() and not nodes.allows(shape, node)
            ):
                break
            if seat and self.topology:
                own = rank if seat.rank is None else seat.rank
                seat = structs.replace(seat, rank=own, marks=proposal.marks.get(domains[row], ()))
            trial.place(ask, node, seat=seat)
            placed[rank] = row
        return placed

    def _slots(self, part: _Part, kind: RoomKind, among: Mask, right: Right) -> Column:
        """If so many of each shape fit, so do as many of any mix of them."""
        shapes = dict.fromkeys(map(self.shape_of, part.values()))
        each = [self._slots_of(shape, kind, among, right) for shape in shapes]
        slots: Column = reduce(np.minimum, each)
        if self.one_a_node:
            slots[list(self._settled.values())] = 0
        return np.minimum(slots, 1 if self.one_a_node else self.count)

    def _slots_of(self, shape: Shape, kind: RoomKind, among: Mask, right: Right) -> Column:
        """Rules count only for free room, since the work that trips them will end."""
        nodes, topology = self._nodes, self.topology
        columns, filters, constraints = nodes.columns(), nodes.filters, shape.filtered
        among = among & nodes.open_to(shape)
        if constraints:
            passing = filters.allowed if kind == "free" else filters.suited
            among = among & passing(constraints, columns)
        slots, rows = np.zeros(len(among), np.int64), columns.taking(shape, kind, among)
        slots[rows] = np.minimum(columns.slots(shape, kind, rows), 2**31)
        for node in right.held_nodes(nodes, shape):
            if among[row := columns.row[node.id]]:
                slots[row] = min(node.slots(shape, right.room(node)), 2**31)
        if not constraints or kind != "free":
            return slots
        required = topology and topology.required and topology.down_to(topology.required)
        slots = np.minimum(slots, 1) if self.one_a_node else slots
        return filters.capped(
            constraints, columns, slots, columns.path(required) if required else None
        )

    def _propose(
        self, part: _Part, slots: Column, settled: dict[int, int], counters: Counters | None = None
    ) -> Arrangement | None:
        if slots.sum() < len(part):
            return None
        columns, filters = self._nodes.columns(), self._nodes.filters
        shape, liking = next(iter(part.values())).shape, self.liking
        if liking is None and shape.filtered:
            liking = filters.preference(shape.filtered, columns)
        if self.topology is None or shape.topology is None:
            rows = slots.nonzero()[0]
            keys = [columns.score[rows], *(() if liking is None else (-liking[rows],))]
            rows = rows[np.lexsort(keys)][: len(part)]
            return Arrangement(dict(zip(part, rows.repeat(slots[rows]).tolist(), strict=False)))
        if shape.devices and self.one_a_node and len(part) == 1 and not settled:
            slots = self._cheapest(shape.devices, slots)
        given = {rank: ask.traits.rank for rank, ask in part.items() if ask.traits.rank}
        slot_of = {rank: each.slot for rank, each in given.items() if each.slot is not None}
        own_marks = {} if counters else self._own_marks
        site = Site(
            shape.topology,
            columns,
            counters or filters.counters,
            slots,
            liking,
            list(part),
            slot_of,
            settled,
            own_marks,
        )
        homes = {r: columns.row[each.home] for r, each in given.items() if each.home in columns.row}
        for returning in _homecomings(site, homes):
            if found := STRATEGIES[shape.topology.strategy](_with(site, returning)):
                return Arrangement(found.rows | returning, found.marks)
        return None

    def _cheapest(self, request: DeviceRequest, slots: Column) -> Column:
        """A set of one fits any domain, so the cost of its devices can come first."""
        rows, kept = slots.nonzero()[0], np.zeros_like(slots)
        costs = self._nodes.columns().devices("free").costs(request, rows)
        kept[rows[costs == costs.min()]] = 1
        return kept


def _homecomings(site: Site, homes: dict[int, int]) -> Iterator[dict[int, int]]:
    """The ranks that return: all that can, then only those of whole chunks, and then none."""
    slots, possible = site.slots.copy(), dict[int, int]()
    for rank, row in homes.items():
        if slots[row]:
            slots[row] -= 1
            possible[rank] = row
    size = site.topology.chunk or 1
    damaged = {rank // size for rank in site.wanted if rank not in possible}
    intact = {rank: row for rank, row in possible.items() if rank // size not in damaged}
    for returning in (possible, intact) if len(intact) < len(possible) else (possible,):
        if returning and _keeps_together(site, {**site.settled, **returning}):
            yield returning
    yield {}


def _keeps_together(site: Site, rows: dict[int, int]) -> bool:
    """Homes that were right when they were chosen may be so no longer."""
    topology = site.topology
    if topology.required and len(set(site.domains(topology.required)[[*rows.values()]])) > 1:
        return False
    domains, first = site.domains(topology.chunk_level).tolist(), dict[int, int]()
    return not topology.chunk or all(
        first.setdefault(rank // topology.chunk, domains[row]) == domains[row]
        for rank, row in rows.items()
    )


def _with(site: Site, returning: dict[int, int]) -> Site:
    if not returning:
        return site
    slots = site.slots - np.bincount(list(returning.values()), minlength=len(site.slots))
    wanted = [rank for rank in site.wanted if rank not in returning]
    return replace(site, slots=slots, wanted=wanted, settled={**site.settled, **returning})


def _distinct(ranks: list[int | None]) -> list[int]:
    """Those that are missing, or repeat an earlier one, become the lowest that are not in use."""
    given, seen = set(ranks), set[int | None]({None})
    spare = (rank for rank in count() if rank not in given)
    found = []
    for rank in ranks:
        found.append(next(spare) if rank is None or rank in seen else rank)
        seen.add(rank)
    return found


def _kind(shape: Shape) -> object:
    topology, fixed = shape.topology, shape.filtered.fixed() if shape.filtered else None
    assert topology
    if topology.chunk > 1 or topology.strategy is not Strategy.TIGHTEST:
        return topology
    return topology, shape.need, shape.devices, fixed, shape.required_node


def _bulk(part: _Part, capacity: dict[str, int]) -> float:
    need = next(iter(part.values())).shape.need
    return len(part) * max(amount / capacity.get(name, 1) for name, amount in need)
