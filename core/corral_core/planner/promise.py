"""Where and when blocked work could start, as the work that runs now comes to its end."""

from collections.abc import Iterable
from functools import reduce
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import Amounts
from corral_core.objects.application import Application
from corral_core.objects.columns import Column, Columns, Mask, Rows
from corral_core.objects.hold import MAINTENANCE, Hold, Right
from corral_core.objects.holds import claimed, to_keep
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Shape, add, fits, lacking, times
from corral_core.planner.future import Future, Room
from corral_core.planner.members import Members
from corral_core.planner.trial import Trial

# How many allocations a plan follows to their ends, in search of the earliest start.
_HORIZON = 2000
_HORIZON_PER_MEMBER = 32
_MAINTENANCE_TRIES = 3


class Promise(NamedTuple):
    needs: dict[Node, Amounts]
    kept: dict[Node, Amounts]  # As in a claim.
    start_ns: int  # 0 if run-time limits do not tell.
    steps: int  # The work that it took.


def promise(partition: Partition, members: Members, right: Right) -> Promise | None:
    """None if they would not fit even once everything had ended, on nodes that they may hold."""
    limit_ns, found = members.total.limit_ns, None
    start_ns = partition.now_ns
    # Nodes that are due for maintenance will do only if it would end in time. Leaving some out
    # makes it start later, which may rule out more.
    for _ in range(_MAINTENANCE_TRIES if limit_ns and partition.nodes.windows else 0):
        right.later_end_ns = start_ns + limit_ns
        found = _Outlook(partition, members, right).promise()
        start_ns = max(start_ns, found.start_ns if found else 0)
        if not found or ends_in_time(found.needs, start_ns + limit_ns):
            return found
    right.later_end_ns = 0
    return _Outlook(partition, members, right).promise()


def ends_in_time(nodes: Iterable[Node], end_ns: int) -> bool:
    claims = (claim for node in nodes for claim in node.holds)
    return all(end_ns <= claim.start_ns for claim in claims if claim.purpose is MAINTENANCE)


def stands(partition: Partition, hold: Hold, members: Members) -> bool:
    """Whether a plain gang's timed hold is intact, and cannot be bettered. This is quick to tell,
    and often so: not even the sum of all nodes would be enough any sooner."""
    if hold.start_ns <= partition.now_ns or not hold.planned_ns or not members.uniform:
        return False
    if members.first.shape.filtered or any(quota.max for quota in hold.app.quotas[:-1]):
        return False
    root = partition.queues.root.quota
    short = {n: k - root.max.get(n, 0) + root.used.get(n, 0) for n, k in members.total.need}
    if any(node.free.get(name, 0) < 0 for node in hold.kept for name in short):
        return False
    claimed_ids = {node.id for node in hold.needs} if hold.kept else ()
    for end_ns, allocations in islice(partition.endings, _HORIZON):
        if end_ns > hold.start_ns or max(short.values()) <= 0:
            break
        for allocation in allocations:
            if hold.kept and allocation.node_id not in claimed_ids:
                return False  # It could count on that node, and give up an idle one.
            for name, amount in allocation.amounts if end_ns < hold.start_ns else ():
                if name in short:
                    short[name] -= amount
    return max(short.values()) > 0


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
        self._hold = right.own
        self._columns = columns = partition.nodes.columns()
        self._types = [name for name, _ in members.total.need]
        self._unused = {name: columns.unused(name) for name in self._types}
        self._ever = {name: columns.reachable(name) for name in self._types}
        self._own: Mask = np.zeros(len(columns.nodes), bool)
        self._open = self._holdable(columns, right)
        self._suited = {shape: self._suited_rows(shape) for shape in members.shapes}
        self._steps = len(columns.nodes) // 16

    def promise(self) -> Promise | None:
        if self._partition.endings:
            horizon = _HORIZON + _HORIZON_PER_MEMBER * self._members.count
            future = Future(self._partition, self._columns, self._unused, horizon)
            start_ns, then = self._earliest(future)
            if start_ns and (needs := self._pack(then, timed=True)):
                return Promise(needs, self._kept(needs, then), start_ns, self._steps)
            if future.cut_short():
                return self._beyond_horizon()
        needs = self._pack(self._ever, timed=False)
        return Promise(needs, needs, 0, self._steps) if needs else None

    def _beyond_horizon(self) -> Promise | None:
        """Picks nodes without regard to time, and then sees when those will be free.

        A hold that has its time keeps its nodes, or that time could slip for ever.
        """
        own, now_ns = self._hold, self._partition.now_ns
        intact = own and own.planned_ns and own.start_ns > now_ns
        needs = dict(own.needs) if own and intact else self._pack(self._ever, timed=False)
        if not needs:
            return None
        busy = [(node, need) for node, need in needs.items() if not fits(need, node.unused())]
        starts = [node_start_ns(node, need, now_ns) for node, need in busy]
        start_ns = max(starts) if starts and all(starts) else 0
        kept = {node: to_keep(start_ns, node, need) for node, need in needs.items()}
        steps = self._steps + sum(len(node.allocations) for node in needs)
        return Promise(needs, {node: kept[node] for node in kept if kept[node]}, start_ns, steps)

    def _holdable(self, columns: Columns, right: Right) -> Mask:
        """A node is held for one blocked job at a time."""
        mask = ~columns.held
        own, others = right.own, [node for hold in right.over for node in hold.needs]
        if own and own.needs:
            row = columns.row
            self._own[[row[node.id] for node in own.needs if len(node.holds) == 1]] = True
            mask |= self._own
            if np.count_nonzero(self._own) < len(own.needs):
                others += own.needs
        if right.urgent or right.later_end_ns:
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
        each = reduce(np.minimum, [room[name][rows] // amount for name, amount in shape.need])
        np.minimum(np.maximum(each, 0, out=each), self._members.shapes[shape], out=each)
        return each

    def _earliest(self, future: Future) -> tuple[int, Room]:
        """The first end of a run-time limit by which there is room, and that room.

        Work that has overrun may end at any moment, or never, so waiting for it has no known end.
        """
        low = high = future.enough_in_all(self._members.total.need)
        step = 1
        while not self._suffices(room := future.room(high)):
            if step == 1 and not self._counts_suffice(self._ever):
                return 0, room
            low, high, step = high + 1, future.reach(high + step), step * 2
            if high < low:
                self._steps += future.steps
                return 0, room
        while low < high:
            middle = (low + high) // 2
            if self._suffices(sooner := future.room(middle)):
                high, room = middle, sooner
            else:
                low = middle + 1
        self._steps += future.steps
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

    def _pack(self, room: Room, *, timed: bool) -> dict[Node, Amounts] | None:
        with Trial(self._partition, self._members.count) as trial:
            return self._pack_on(trial, room, timed)

    def _pack_on(self, trial: Trial, room: Room, timed: bool) -> dict[Node, Amounts] | None:
        needs: dict[Node, Amounts] = {}
        now, shapes, nodes = self._unused, self._members.shapes, self._columns.nodes
        if len(shapes) > 1:
            room, now = ({name: c.copy() for name, c in each.items()} for each in (room, now))
        self._steps += self._members.count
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
        if timed and self._partition.nodes.pins:  # Not even a run-time limit frees their room.
            each = np.minimum(each, self._slots(shape, self._ever))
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
