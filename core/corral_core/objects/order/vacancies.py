"""Where each size may still go, so that most sleepers are passed over without a look at the nodes.

This is the only statement of what room is of use to a sleeper. `demand.py` and `held_gangs.py` ask
it about the nodes that have just gained room, and a ward about one sleeper's shape. A long backlog
has few sizes and many classes, so "has any node of this class room for this size" is one AND.
"""

from collections.abc import Callable, Collection
from typing import Protocol

import numpy as np

from corral_core.messages import Amounts, DeviceRequest
from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import FOR_EVER, Column, Columns
from corral_core.objects.order.suitability import Suitability, bits
from corral_core.objects.resource import Shape

_MAX_CELLS = 2**22
_MAX_LIMITS = 32  # For one size.
_MAX_GAINS = 4096
_FEW = 128  # Looking at more nodes one by one takes longer than a scan of all.


class Room(Protocol):
    """Until when there is room for a shape's size: 0 if there is none, or else up to FOR_EVER."""

    def on(self, node: Node, shape: Shape) -> int: ...

    def on_all(self, columns: Columns, shape: Shape) -> Column: ...


class ToRun:
    """Free room, and held room until its holder starts."""

    def on(self, node: Node, shape: Shape) -> int:
        free, kept, is_free = node.free, node.kept, True
        for name, amount in shape.need:
            if (short := amount - free.get(name, 0)) > 0:
                if short > kept.get(name, 0):
                    return 0
                is_free = False
        if not node.schedulable:
            return 0
        if is_free and not (shape.devices and node.fit(shape.devices, free) is None):
            return FOR_EVER
        if not kept or (shape.devices and node.fit(shape.devices, node.unused()) is None):
            return 0
        return min(FOR_EVER, max([claim.start_ns for claim in node.holds]))

    def on_all(self, columns: Columns, shape: Shape) -> Column:
        until = np.zeros(len(columns.nodes), np.int64)
        lent = columns.taking(shape, "unused", columns.schedulable & columns.lent_until(1))
        until[lent] = columns.held_until[lent]
        until[columns.taking(shape, "free", columns.schedulable)] = FOR_EVER
        return until


class ToHold:
    """What a node without a hold has once its work has ended.

    One that is due for maintenance may do for short work. Only `on` allows for that.
    """

    def on(self, node: Node, shape: Shape) -> int:
        for claim in node.holds:
            if not claim.is_window():
                return 0
        return FOR_EVER if node.schedulable and node.takes(shape, node.reachable) else 0

    def on_all(self, columns: Columns, shape: Shape) -> Column:
        until = np.zeros(len(columns.nodes), np.int64)
        until[columns.taking(shape, "reachable", columns.schedulable & ~columns.held)] = FOR_EVER
        return until


def _end_of(limit_ns: int, now_ns: int) -> int:
    """Until when work that starts now needs its room."""
    return min(FOR_EVER, now_ns + limit_ns) if limit_ns else FOR_EVER


class _Size:
    __slots__ = ("by_limit", "seen", "until")

    def __init__(self, until: Column, seen: int) -> None:
        self.until = until
        self.by_limit: dict[int, int] = {}  # The rows that have room for so long.
        self.seen = seen  # How many of the gains it has caught up with.


class Vacancies:
    """It is told of every node that gains room. That one has filled up it finds out by looking."""

    def __init__(self, room: Room, suitability: Suitability, now: Callable[[], int]) -> None:
        self._room = room
        self.suitability = suitability
        self._now = now
        self._sizes: dict[tuple[Amounts, DeviceRequest | None], _Size] = {}
        self._gains: list[Node] = []
        # The rows by which the sizes go, and the suitability's version then.
        self._nodes: list[Node] = []
        self._row: dict[str, int] = {}
        self._version = -1

    def gained(self, nodes: Collection[Node] | None) -> None:
        """With None, any node may have more room, or have come or gone."""
        if not self._sizes:
            return
        if nodes is None or len(self._gains) + len(nodes) > _MAX_GAINS:
            self._forget()
        else:
            self._gains += nodes

    def offers(self, node: Node, size: Shape, limit_ns: int) -> bool:
        """Whether the node has room for that size, for work with this run-time limit."""
        until = self._room.on(node, size)
        return until > 0 and until >= _end_of(limit_ns, self._now())

    def refused(self, shape: Shape) -> None:
        """Begins to follow the size of a shape that has no place, if other shapes may share it."""
        if (shape.filtered or shape.limit_ns) and not shape.required_node:
            columns, version = self.suitability.columns(), self.suitability.version
            if version != self._version or len(self._sizes) * len(columns.nodes) > _MAX_CELLS:
                self._forget()
                self._version, self._nodes, self._row = version, columns.nodes, columns.row
            if (key := (shape.need, shape.devices)) not in self._sizes:
                self._sizes[key] = _Size(self._room.on_all(columns, shape), len(self._gains))

    def rules_out(self, shape: Shape) -> bool:
        return bool(self._sizes) and self.nodes_for(shape, 1) == []

    def may_have(self, shape: Shape) -> bool:
        """For a shape that has been refused before."""
        if (shape.need, shape.devices) not in self._sizes:
            self.refused(shape)
        return not self.rules_out(shape)

    def nodes_for(self, shape: Shape, most: int) -> list[Node] | None:
        """Up to so many that suit it and have room, rules apart. None if that takes a scan."""
        size = self._sizes.get((shape.need, shape.devices))
        if size is None or shape.required_node:
            return None
        if size.seen < len(self._gains) and not self._catch_up(size, shape):
            return None
        if (rows := size.by_limit.get(shape.limit_ns)) is None:
            if len(size.by_limit) >= _MAX_LIMITS:
                size.by_limit.clear()
            end_ns = _end_of(shape.limit_ns, self._now())
            rows = size.by_limit[shape.limit_ns] = bits(size.until >= end_ns)
        if rows and (wish := shape.filtered):
            rows &= self.suitability.of((wish.class_id, wish.selectors))
            if self._version != self.suitability.version:
                return None
        return self._confirmed(size, shape, rows, most) if rows else []

    def _confirmed(self, size: _Size, shape: Shape, rows: int, most: int) -> list[Node] | None:
        found, end_ns = list[Node](), _end_of(shape.limit_ns, self._now())
        for _ in range(_FEW):
            row = rows.bit_length() - 1
            until = self._room.on(self._nodes[row], shape)
            if until < end_ns:
                self._enter(size, row, until)
            else:
                found.append(self._nodes[row])
            if len(found) == most or not (rows := rows ^ 1 << row):
                return found
        del self._sizes[shape.need, shape.devices]
        return None

    def _catch_up(self, size: _Size, shape: Shape) -> bool:
        nodes, size.seen = dict.fromkeys(self._gains[size.seen :]), len(self._gains)
        if len(nodes) > _FEW:
            del self._sizes[shape.need, shape.devices]
            return False
        for node in nodes:
            if until := self._room.on(node, shape):
                self._enter(size, self._row[node.id], until)
        return True

    def _enter(self, size: _Size, row: int, until: int) -> None:
        size.until[row], bit, now_ns = until, 1 << row, self._now()
        for limit_ns, rows in size.by_limit.items():
            if (until == FOR_EVER or 0 < limit_ns <= until - now_ns) != bool(rows & bit):
                size.by_limit[limit_ns] = rows ^ bit

    def _forget(self) -> None:
        self._sizes.clear()
        self._gains.clear()
