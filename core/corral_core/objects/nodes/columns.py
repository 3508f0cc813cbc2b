"""The nodes as numpy columns, for questions about all of them at once."""

from collections.abc import Callable, Mapping
from functools import reduce
from operator import attrgetter
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import Amounts, Selector
from corral_core.objects.devices.device_columns import DeviceColumn
from corral_core.objects.node import Node
from corral_core.objects.resource import Shape

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
Column = NDArray[np.int64]
RoomKind = Literal["free", "unused", "reachable"]

FOR_EVER = 2**63 - 1  # The latest time that a column can hold.
_MAX_ATTRIBUTES = 64  # With a column at one time. Asks may name any.
_MAX_SELECTORS = 1024


class Columns:
    """Rows are in id order, so the first of several equal rows wins a tie, as it should.

    Changes are only noted, and copied in by `refresh`, so that placements which need no scan
    pay nothing. A type gets a column when it is first asked about.
    """

    def __init__(self, by_id: Mapping[str, Node], capacity: Mapping[str, int]) -> None:
        self.changed: set[Node] = set()
        self.nodes: list[Node] = []
        self.held: Mask = np.zeros(0, bool)
        self.held_until: Column = np.zeros(0, np.int64)  # The latest known start of its claims.
        self.schedulable: Mask = np.zeros(0, bool)
        self.score: NDArray[np.float64] = np.zeros(0)
        self._by_id = by_id
        self._types = capacity
        self.row: dict[str, int] = {}  # By node id.
        self.layout = 0  # Rises when rows move.
        self._amounts: dict[tuple[str, str], Column] = {}  # By a node's attribute, and type.
        self._devices: dict[RoomKind, DeviceColumn] = {}
        self._domains: dict[tuple[str, ...], Rows] = {}
        self._codes: dict[tuple[str, ...], dict[tuple[str | None, ...], int]] = {}  # Of those.
        self._numbers: dict[str, NDArray[np.float64]] = {}
        self._selected: dict[Selector, Mask] = {}
        self._regroup = False
        self._untaken: set[Node] | None = None
        self._view()

    def forget_attributes(self) -> None:
        self._domains.clear()
        self._codes.clear()
        self._numbers.clear()
        self._selected.clear()

    def regroup(self) -> None:
        """A node came or went."""
        self._regroup = True

    def refresh(self) -> "Columns":
        if self._regroup:
            self._reorder()
        if not self.changed:
            return self
        held, held_until, schedulable, score = self._views
        rows, amount_views = self.row, self._amount_views
        for node in self.changed:
            row, standing = rows[node.id], node.standing
            if node.holds or held[row]:
                start_ns = 0
                for claim in node.holds:
                    if claim.start_ns > start_ns:
                        start_ns = claim.start_ns if claim.start_ns < FOR_EVER else FOR_EVER
                held[row], held_until[row] = bool(node.holds), start_ns
            schedulable[row] = node.schedulable
            score[row] = standing[0] if standing else 0.0
            for totals, name, column in amount_views:
                column[row] = totals(node).get(name, 0)
        for devices in self._devices.values():
            devices.changed |= self.changed
        if self._untaken is not None:
            self._untaken |= self.changed
        self.changed.clear()
        return self

    def take_changed(self) -> set[Node]:
        """The nodes that `refresh` has copied in since the last call. Until the first, none."""
        changed, self._untaken = self._untaken or set(), set()
        return changed

    def free(self, name: str) -> Column:
        return self._column("free", name)

    def unused(self, name: str) -> Column:
        return self._column("free", name) + self._column("kept", name)

    def lent_until(self, end_ns: int) -> Mask:
        """The nodes with a claim that may not need its room before then."""
        return self.held_until >= min(end_ns, FOR_EVER)

    def only(self, node_id: str) -> Mask:
        mask: Mask = np.arange(len(self.nodes)) == self.row.get(node_id, -1)
        return mask

    def leaving(self, name: str) -> Column:
        return self._column("leaving", name)

    def reachable(self, name: str) -> Column:
        return self._column("reachable", name)

    def devices(self, kind: RoomKind) -> DeviceColumn:
        if kind not in self._devices:
            room = Node.unused if kind == "unused" else attrgetter(kind)
            self._devices[kind] = DeviceColumn(self.nodes, self.row, room)
        return self._devices[kind]

    def domains(self, key: str) -> Rows:
        """A number for each node's value of the attribute, from 1. 0 where it has none."""
        return self.path((key,))

    def path(self, keys: tuple[str, ...]) -> Rows:
        """The same for the values of several attributes. 0 where one is missing."""
        if keys not in self._domains:
            self._make_way()
            numbers = self._codes[keys] = {}
            paths = zip(*[[n.attributes.get(key) for n in self.nodes] for key in keys], strict=True)
            found = [0 if None in p else numbers.setdefault(p, len(numbers) + 1) for p in paths]
            self._domains[keys] = np.array(found, np.intp)
        return self._domains[keys]

    def numbers(self, key: str) -> NDArray[np.float64]:
        """Each node's value of the attribute. Infinite where that is not a whole number."""
        if key not in self._numbers:
            self._make_way()
            values = (node.attributes.get(key, "") for node in self.nodes)
            found = [float(v) if v.isascii() and v.isdigit() else np.inf for v in values]
            self._numbers[key] = np.array(found, np.float64)
        return self._numbers[key]

    def matching(self, key: str, passes: Callable[[str | None], bool]) -> Mask:
        """The nodes whose value of the attribute passes. Each distinct value is judged once."""
        domains = self.domains(key)
        verdicts = [passes(None), *(passes(value) for (value,) in self._codes[key,])]
        return np.array(verdicts, bool)[domains]

    def selected(self, selector: Selector) -> Mask:
        if (mask := self._selected.get(selector)) is None:
            if len(self._selected) >= _MAX_SELECTORS:
                self._selected.clear()
            domains, codes = self.domains(selector.key), self._codes[selector.key,]
            found = np.full(len(codes) + 1, not selector.values)
            found[[codes.get((value,), 0) for value in selector.values]] = True
            found[0] = False
            mask = self._selected[selector] = found[domains] == selector.wants_a_match()
        return mask

    def _make_way(self) -> None:
        if len(self._domains) + len(self._numbers) >= _MAX_ATTRIBUTES:
            self.forget_attributes()

    def with_room(self, need: Amounts) -> Rows:
        return self.having(self.free, need, self.schedulable)

    def having(self, column: Callable[[str], Column], need: Amounts, among: Mask) -> Rows:
        for name, amount in need:
            among = among & (column(name) >= amount)
        return among.nonzero()[0]

    def taking(self, shape: Shape, kind: RoomKind, among: Mask) -> Rows:
        """Those that have enough of this kind of room for the shape, devices included."""
        rows = self.having(getattr(self, kind), shape.need, among)
        if shape.devices:
            rows = rows[self.devices(kind).costs(shape.devices, rows) < np.inf]
        return rows

    def slots(self, shape: Shape, kind: RoomKind, rows: Rows) -> Column:
        """How many times each of these has enough."""
        room = getattr(self, kind)
        each: Column = reduce(np.minimum, [room(name)[rows] // n for name, n in shape.need])
        if shape.devices:
            each = np.minimum(each, self.devices(kind).slots(shape.devices, rows))
        return np.maximum(each, 0)

    def _column(self, totals: str, name: str) -> Column:
        column = self._amounts.get((totals, name))
        if column is None:
            if name not in self._types:
                # Not kept, or asks for made-up types would each leave a column behind.
                return np.zeros(len(self.nodes), np.int64)
            amounts = [getattr(node, totals).get(name, 0) for node in self.nodes]
            column = self._amounts[totals, name] = np.array(amounts, np.int64)
            self._view()
        return column

    def _view(self) -> None:
        """Single cells are written several times faster through a memoryview."""
        self._views: list[Any] = [
            column.data for column in (self.held, self.held_until, self.schedulable, self.score)
        ]
        self._amount_views = [
            (attrgetter(totals), name, column.data)
            for (totals, name), column in self._amounts.items()
        ]

    def _reorder(self) -> None:
        self._regroup = False
        self.nodes = [self._by_id[id] for id in self._by_id]
        # A new node takes a spare row, which refresh then fills in.
        source = np.array([self.row.get(node.id, -1) for node in self.nodes], np.intp)
        self.row = dict(zip(self._by_id, range(len(self.nodes)), strict=True))
        self.layout += 1
        if self._untaken:
            self._untaken.intersection_update(self.nodes)
        self._devices.clear()
        self.forget_attributes()
        self.held = np.append(self.held, False)[source]
        self.held_until = np.append(self.held_until, 0)[source]
        self.schedulable = np.append(self.schedulable, False)[source]
        self.score = np.append(self.score, 0.0)[source]
        self._amounts = {
            key: np.append(column, 0)[source]
            for key, column in self._amounts.items()
            if key[1] in self._types
        }
        self._view()
