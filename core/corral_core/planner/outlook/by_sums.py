"""The outlook for members that want only amounts: the sums that the nodes will have free."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import Amounts
from corral_core.objects.hold import Right
from corral_core.objects.holds import claimed
from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import Column, Mask, Rows
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape, lacking, times
from corral_core.planner import packing
from corral_core.planner.members import Members
from corral_core.planner.outlook.answer import Needs, Promise
from corral_core.planner.outlook.coming import Coming
from corral_core.planner.outlook.future import Future, Room
from corral_core.planner.scope import confined
from corral_core.planner.trial import Trial

_SEARCHED_NODES = 64
_SEARCH_STEPS = 5000


class BySums:
    def __init__(
        self, partition: Partition, members: Members, right: Right, holdable: Mask, own: Mask
    ) -> None:
        self._right = right
        self._partition = partition
        self._members = members
        self._columns = columns = partition.nodes.columns()
        self._types = [name for name, _ in members.total.need]
        self._unused = {name: columns.unused(name) for name in self._types}
        self._ever = {name: columns.reachable(name) for name in self._types}
        self._own = own
        self._suited = {
            shape: suited_rows(partition.nodes, shape, holdable) for shape in members.shapes
        }
        self.steps = len(columns.nodes) // 16
        self.cut_short = False

    def timed(self, horizon: int) -> Promise | None:
        useful = np.zeros(len(self._columns.nodes), bool)
        for rows in self._suited.values():
            useful[rows] = True
        coming = Coming(self._partition, horizon)
        most = 2 * np.count_nonzero(useful) > len(useful)  # Picking would cost more than it saves.
        endings = coming.everywhere() if most else coming.on(useful, self._suited)
        future = Future(endings, self._columns, self._unused)
        start_ns, then = self._earliest(future)
        if start_ns and (needs := self._pack(then, timed=True)):
            return Promise(needs, self._kept(needs, then), start_ns, self.steps)
        self.cut_short = coming.cut_short
        return None

    def untimed(self) -> Needs | None:
        return self._pack(self._ever, timed=False) or self._searched()

    def _searched(self) -> Needs | None:
        """For a mix of shapes that fits a few nodes so tightly that `_pack` misses it."""
        members, nodes = self._members, self._columns.nodes
        if len(members.shapes) == 1 or members.vetoes or not self._counts_suffice(self._ever):
            return None
        rows = np.unique(np.concatenate(list(self._suited.values())))
        if len(rows) > _SEARCHED_NODES or any(
            self._ever[name][rows].sum(dtype=float) < total for name, total in members.total.need
        ):
            return None
        needs: Needs = {}
        with (
            Trial(self._partition, 2 * len(rows)) as trial,
            confined(self._partition, members, np.isin(np.arange(len(nodes)), rows)) as (kept, _),
        ):
            for node in map(nodes.__getitem__, rows.tolist()):
                trial.open(node, self._right)
                trial.evict(node, [a for a in node.allocations.values() if not a.traits.pinned()])
            trial.budget = _SEARCH_STEPS
            packing.pack(trial, self._partition.nodes, kept)
            self.steps += _SEARCH_STEPS - trial.budget
            for ask, node in trial.places():
                needs[node] = claimed(needs.get(node, ()), ask.shape, 1, node)
        return needs or None

    def _slots(self, shape: Shape, room: Room) -> Column:
        """How many of the shape each of its rows has room for."""
        rows = self._suited[shape]
        each = reduce(np.minimum, [room[name][rows] // amount for name, amount in shape.need])
        np.minimum(np.maximum(each, 0, out=each), self._members.shapes[shape], out=each)
        return each

    def _earliest(self, future: Future) -> tuple[int, Room]:
        """The time, which is 0 if it is not known, and the room then."""
        low = future.enough_in_all(self._members.total.need)
        high, step = low, 1
        while not self._suffices(room := future.room(high)):
            if step == 1 and not self._counts_suffice(self._ever):
                return 0, room
            low, high, step = high + 1, future.reach(high + step), step * 2
            if high < low:
                self.steps += future.steps
                return 0, room
        while low < high:
            middle = (low + high) // 2
            if self._suffices(sooner := future.room(middle)):
                high, room = middle, sooner
            else:
                low = middle + 1
        self.steps += future.steps
        end_ns = future.time_ns(high)
        return (end_ns if end_ns > self._partition.now_ns else 0), room

    def _suffices(self, room: Room) -> bool:
        members = self._members
        # Counting each shape by itself is exact only if there is one, without rules.
        exact = len(members.shapes) == 1 and not members.vetoes
        return self._counts_suffice(room) and (exact or bool(self._pack(room, timed=True)))

    def _counts_suffice(self, room: Room) -> bool:
        shapes = self._members.shapes.items()
        return all(_sum(self._slots(shape, room)) >= count for shape, count in shapes)

    def _kept(self, needs: dict[Node, Amounts], then: Room) -> dict[Node, Amounts]:
        """The needs, less what comes free between now and then."""
        row, kept = self._columns.row, {}
        due = {name: then[name] - self._unused[name] for name in self._types}
        known: dict[tuple[Amounts, tuple[int, ...]], Amounts] = {}
        rows = np.array([row[node.id] for node in needs])
        freed = zip(*[column[rows].tolist() for column in due.values()], strict=True)
        for node, case in zip(needs, zip(needs.values(), freed, strict=True), strict=True):
            amounts = known.get(case)
            if amounts is None:
                amounts = known[case] = lacking(case[0], dict(zip(due, case[1], strict=True)))
            if amounts:
                kept[node] = amounts
        return kept

    def _pack(self, room: Room, *, timed: bool) -> Needs | None:
        with Trial(self._partition, self._members.count) as trial:
            return self._pack_on(trial, room, timed)

    def _pack_on(self, trial: Trial, room: Room, timed: bool) -> Needs | None:
        needs: dict[Node, Amounts] = {}
        now, shapes, nodes = self._unused, self._members.shapes, self._columns.nodes
        if timed and self._partition.nodes.pinned:  # Not even a run-time limit frees their room.
            room = {name: np.minimum(column, self._ever[name]) for name, column in room.items()}
        if len(shapes) > 1:
            room, now = ({name: c.copy() for name, c in each.items()} for each in (room, now))
        self.steps += self._members.count
        for shape, count in shapes.items():
            rows = self._suited[shape]
            taken = self._take(shape, count, room, now, timed)
            if taken is None:
                return None
            for name, amount in shape.need if len(shapes) > 1 else ():
                room[name][rows] -= taken * amount
                now[name][rows] -= taken * amount
            if shape.memberships and len(shapes) > 1 and self._members.vetoes:
                # They count for the rules of the shapes that follow.
                ask = next(ask for ask, _ in self._members.picks if ask.shape is shape)
                for row in rows.repeat(taken).tolist():
                    trial.place(ask, nodes[row])
            chosen = taken.nonzero()[0]
            places = zip(rows[chosen].tolist(), taken[chosen].tolist(), strict=True)
            if needs or shape.has_vetoes():
                for row, n in places:
                    needs[nodes[row]] = claimed(needs.get(nodes[row], ()), shape, n, nodes[row])
            else:
                needs = {
                    nodes[row]: times(shape.need, n) if n > 1 else shape.need for row, n in places
                }
        return needs

    def _take(self, shape: Shape, count: int, room: Room, now: Room, timed: bool) -> Column | None:
        rows, each = self._suited[shape], self._slots(shape, room)
        if _sum(each) < count:
            return None
        if shape.has_vetoes():
            return self._take_singly(shape, count, each, now)
        ready = np.minimum(each, self._slots(shape, now))
        order = (~self._own[rows]).argsort(kind="stable")
        if timed:
            # Room that is busy until the start anyway comes first, which leaves the rest to others.
            both = np.concatenate((order, order + len(rows)))
            halves = _fill(both, np.concatenate((each - ready, ready)), count)
            return halves[: len(rows)] + halves[len(rows) :]
        taken = _fill(order, ready, count)
        while left := count - _sum(taken):
            nearest = np.lexsort((~self._own[rows], shortfall(shape, rows, taken, now)))
            taken += _fill(nearest, np.minimum(each - taken, left // len(rows) or 1), left)
        return taken

    def _take_singly(self, shape: Shape, count: int, each: Column, now: Room) -> Column | None:
        """For rules, which each member's place changes."""
        nodes, rows = self._partition.nodes, self._suited[shape]
        ask = next(ask for ask, _ in self._members.picks if ask.shape is shape)
        taken = np.zeros(len(rows), np.int64)
        assert shape.filtered
        with Trial(self._partition, count) as trial:
            for _ in range(count):
                usable = nodes.filters.allowed(shape.filtered, self._columns)[rows] & (taken < each)
                if not usable.any():
                    return None
                cost = np.where(usable, shortfall(shape, rows, taken, now), np.inf)
                best = int(np.lexsort((~self._own[rows], cost))[0])
                taken[best] += 1
                trial.place(ask, self._columns.nodes[int(rows[best])])
                self.steps += 16 + len(rows) // 16
        return taken


def suited_rows(nodes: NodeCollection, shape: Shape, among: Mask) -> Rows:
    """Those that it may go to, and that could ever have room for it."""
    columns = nodes.columns()
    if shape.required_node:
        among = among & nodes.open_to(shape)
    if shape.filtered:
        among = among & nodes.filters.wanted(shape.filtered).passes(columns)
    return columns.taking(shape, "reachable", among)


def shortfall(shape: Shape, rows: Rows, taken: Column | int, now: Room) -> NDArray[np.float64]:
    """How far each row is from having room for one more."""
    short = np.zeros(len(rows))
    for name, amount in shape.need:
        short += np.maximum((taken + 1) * float(amount) - now[name][rows], 0) / amount
    return short


def _fill(order: Rows, available: Column, count: int) -> Column:
    """Takes up to `count` from what is available, in this order."""
    offered = available[order]
    running = offered.cumsum()
    last = int(running.searchsorted(count))
    if last < len(offered):
        offered[last] -= running[last] - count
        offered[last + 1 :] = 0
    taken = np.empty_like(available)
    taken[order] = offered
    return taken


def _sum(column: Column) -> int:
    return int(np.add.reduce(column))
