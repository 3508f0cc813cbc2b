"""Where and when blocked work could start, as the work that runs now comes to its end."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import Allocation, Amounts
from corral_core.objects.application import Application
from corral_core.objects.columns import Column, Columns, Mask, Rows
from corral_core.objects.hold import Right
from corral_core.objects.holds import claimed
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Shape, Totals, add, fits, lacking, slots
from corral_core.planner.members import Members
from corral_core.planner.trial import Trial

Room = dict[str, Column]


class Promise(NamedTuple):
    needs: dict[Node, Amounts]
    start_ns: int  # 0 if run-time limits do not tell.
    steps: int  # The work that it took.


def promise(partition: Partition, members: Members, right: Right) -> Promise | None:
    """None if they would not fit even once everything had ended, on nodes that they may hold."""
    return _Outlook(partition, members, right).promise()


def node_start_ns(node: Node, need: Amounts, now_ns: int) -> int:
    """When the node will have this much free. 0 if that is not known."""
    room, start_ns = node.unused(), 0
    limited = [allocation for allocation in node.allocations.values() if allocation.end_ns]
    for allocation in sorted(limited, key=lambda allocation: allocation.end_ns):
        if fits(need, room):
            break
        add((room,), allocation.amounts, 1)
        start_ns = allocation.end_ns
    return start_ns if start_ns > now_ns and fits(need, room) else 0


def quota_start_ns(partition: Partition, app: Application, shape: Shape) -> int:
    """When all its limits will have room for the shape. 0 if that is not known."""
    short: dict[Quota, Amounts] = {}
    for quota in app.quotas[:-1]:
        room = {name: most - quota.used.get(name, 0) for name, most in quota.max.items()}
        if lacks := lacking([pair for pair in shape.need if pair[0] in room], room):
            short[quota] = lacks
    for end_ns, allocations in partition.endings if short else ():
        for allocation in allocations:
            owner = partition.apps.get(allocation.app_id)
            for quota in [quota for quota in owner.quotas if quota in short] if owner else ():
                short[quota] = lacking(short[quota], dict(allocation.amounts))
        if not any(short.values()):
            return end_ns if end_ns > partition.now_ns else 0
    return 0


class _Outlook:
    def __init__(self, partition: Partition, members: Members, right: Right) -> None:
        self._partition = partition
        self._members = members
        self._columns = columns = partition.nodes.columns()
        self._types = [name for name, _ in members.total.need]
        self._unused = {name: columns.unused(name) for name in self._types}
        self._own: Mask = np.zeros(len(columns.nodes), bool)
        self._open = self._holdable(columns, right)
        self._suited = {shape: self._suited_rows(shape) for shape in members.shapes}
        self._steps = len(columns.nodes) // 16

    def promise(self) -> Promise | None:
        shapes, columns = self._members.shapes, self._columns
        ever = {name: columns.reachable(name) for name in self._types}
        if any(self._slots(shape, ever).sum() < count for shape, count in shapes.items()):
            return None
        if self._partition.endings:
            start_ns, then = self._earliest()
            if start_ns and (needs := self._pack(then, timed=True)):
                return Promise(needs, start_ns, self._steps)
        needs = self._pack({name: column.copy() for name, column in ever.items()}, timed=False)
        return Promise(needs, 0, self._steps) if needs else None

    def _holdable(self, columns: Columns, right: Right) -> Mask:
        """A node is held for one blocked job at a time."""
        mask = columns.schedulable & ~columns.held
        own, others = right.own, [node for hold in right.over for node in hold.needs]
        if own and own.needs:
            rows = [columns.row[node.id] for node in own.needs if len(node.holds) == 1]
            self._own[rows] = mask[rows] = True
            others += [node for node in own.needs if len(node.holds) > 1]
        if right.urgent:
            others = [columns.nodes[row] for row in columns.held.nonzero()[0].tolist()]
        for node in others:
            if all(right.passes(claim, node) for claim in node.holds):
                mask[columns.row[node.id]] = True
        return mask & columns.schedulable

    def _suited_rows(self, shape: Shape) -> Rows:
        columns, mask = self._columns, self._open
        if shape.required_node:
            mask = mask & (np.arange(len(mask)) == columns.row.get(shape.required_node, -1))
        if shape.filtered:
            wanted = self._partition.nodes.filters.predicate_class(shape.filtered.class_id)
            mask = mask & wanted.passes(columns)
        return columns.having(columns.reachable, shape.need, mask)

    def _slots(self, shape: Shape, room: Room) -> Column:
        """How many of the shape each of its rows has room for."""
        rows = self._suited[shape]
        each = np.full(len(rows), self._members.shapes[shape])
        for name, amount in shape.need:
            each = np.minimum(each, room[name][rows] // amount)
        each[each < 0] = 0
        return each

    def _earliest(self) -> tuple[int, Room]:
        """The first end of a run-time limit by which there is room, and that room.

        Work that has overrun may end at any moment, or never, so waiting for it has no known end.
        """
        members, rooms = self._members, _Rooms(self._partition, self._types)
        short = {
            shape: count - int(self._slots(shape, self._unused).sum())
            for shape, count in members.shapes.items()
        }
        suited = {shape: set(rows.tolist()) for shape, rows in self._suited.items()}
        row_of, checks = self._columns.row, 0
        for end_ns, allocations in self._partition.endings:
            for node_id, before, after in rooms.free(allocations):
                self._steps += 1
                for shape, rows in suited.items():
                    if row_of[node_id] in rows:
                        short[shape] -= slots(shape.need, after) - slots(shape.need, before)
            if max(short.values()) > 0:
                continue
            # Counting each shape by itself is exact only if there is one, without rules.
            checks += 1
            exact = len(short) == 1 and not members.vetoes
            if exact or (checks.bit_count() == 1 and self._pack(self._with(rooms), timed=True)):
                return (end_ns if end_ns > self._partition.now_ns else 0), self._with(rooms)
        last = checks and end_ns > self._partition.now_ns
        return (end_ns if last else 0), self._with(rooms)

    def _with(self, rooms: "_Rooms") -> Room:
        rows = [self._columns.row[id] for id in rooms.by_id]
        then = {name: column.copy() for name, column in self._unused.items()}
        for name, column in then.items():
            column[rows] = [room[name] for room in rooms.by_id.values()]
        return then

    def _pack(self, room: Room, *, timed: bool) -> dict[Node, Amounts] | None:
        """Takes each shape's slots out of the room."""
        now = {name: column.copy() for name, column in self._unused.items()}
        needs: dict[Node, Amounts] = {}
        self._steps += self._members.count
        for shape, count in self._members.shapes.items():
            rows = self._suited[shape]
            taken = self._take(shape, count, room, now, timed)
            if taken is None:
                return None
            for name, amount in shape.need:
                room[name][rows] -= taken * amount
                now[name][rows] -= taken * amount
            chosen = taken.nonzero()[0]
            alone = shape.need if not shape.has_vetoes() else ()
            for row, n in zip(rows[chosen].tolist(), taken[chosen].tolist(), strict=True):
                node = self._columns.nodes[row]
                simple = n == 1 and alone and node not in needs
                needs[node] = alone if simple else claimed(needs.get(node, ()), shape, n, node)
        return needs

    def _take(self, shape: Shape, count: int, room: Room, now: Room, timed: bool) -> Column | None:
        rows, each = self._suited[shape], self._slots(shape, room)
        if each.sum() < count:
            return None
        if shape.has_vetoes():
            return self._take_singly(shape, count, each, now)
        ready = np.minimum(each, self._slots(shape, now))
        order = np.argsort(~self._own[rows], kind="stable")
        if timed:
            # Room that is busy until the start anyway comes first, which leaves the rest to others.
            taken = _fill(order, each - ready, count)
            return taken + _fill(order, ready, count - int(taken.sum()))
        taken = _fill(order, ready, count)
        while left := count - int(taken.sum()):
            nearest = np.lexsort((~self._own[rows], self._shortfall(shape, taken, now)))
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
                cost = np.where(usable, self._shortfall(shape, taken, now), np.inf)
                best = int(np.lexsort((~self._own[rows], cost))[0])
                taken[best] += 1
                trial.place(ask, self._columns.nodes[int(rows[best])])
                self._steps += 16 + len(rows) // 16
        return taken

    def _shortfall(self, shape: Shape, taken: Column, now: Room) -> NDArray[np.float64]:
        """How far each row is from having room for one more."""
        rows = self._suited[shape]
        short = np.zeros(len(rows))
        for name, amount in shape.need:
            short += np.maximum((taken + 1) * float(amount) - now[name][rows], 0) / amount
        return short


class _Rooms:
    """What some nodes would have free, as allocations end."""

    def __init__(self, partition: Partition, types: list[str]) -> None:
        self.by_id: dict[str, Totals] = {}
        self._nodes = partition.nodes.by_id
        self._types = types

    def free(self, allocations: Iterable[Allocation]) -> list[tuple[str, Totals, Totals]]:
        """Each one's node, with its room before and after."""
        changes = []
        for allocation in allocations:
            before = self.by_id.get(allocation.node_id)
            if before is None:
                node = self._nodes[allocation.node_id]
                before = {t: node.free.get(t, 0) + node.kept.get(t, 0) for t in self._types}
            after = self.by_id[allocation.node_id] = before.copy()
            for name, amount in allocation.amounts:
                if name in after:
                    after[name] += amount
            changes.append((allocation.node_id, before, after))
        return changes


def _fill(order: Rows, available: Column, count: int) -> Column:
    """Takes up to `count` from what is available, in this order."""
    offered = available[order]
    taken = np.zeros(len(available), np.int64)
    taken[order] = np.maximum(np.minimum(count - (offered.cumsum() - offered), offered), 0)
    return taken
