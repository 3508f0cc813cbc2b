"""Where each size may still go, so that most sleepers are passed over without a look at the nodes.

A long backlog has few sizes and many classes. Sets of nodes are kept as the bits of an integer, so
"has any node of this class room for this size" is one AND.
"""

from collections.abc import Callable

import numpy as np

from corral_core.messages import Amounts, Constraints, DeviceRequest, Selector
from corral_core.objects.columns import FOR_EVER, Column, Columns, Mask
from corral_core.objects.node_collection import NodeCollection
from corral_core.objects.resource import Shape

_MAX_CELLS = 2**22
_MAX_CLASSES = 10_000

Wish = tuple[int, tuple[Selector, ...]]  # A class, and the selectors that narrow it.


class Suitability:
    """The nodes that each wish allows."""

    def __init__(self, nodes: NodeCollection) -> None:
        self.version = 0  # Rises when `columns` finds that rows have moved, or classes changed.
        self._nodes = nodes
        self._known: dict[Wish, int] = {}
        self._versions = -1, -1

    def of(self, wish: Wish) -> int:
        suited = self._known.get(wish)
        if suited is None or self._versions[1] != self._nodes.filters.version:
            columns = self.columns()
            wanted = self._nodes.filters.wanted(Constraints(class_id=wish[0], selectors=wish[1]))
            suited = self._known[wish] = _bits(wanted.passes(columns))
        return suited

    def columns(self) -> Columns:
        columns = self._nodes.columns()
        versions = columns.layout, self._nodes.filters.version
        if versions != self._versions or len(self._known) > _MAX_CLASSES:
            self._versions = versions
            self.version += 1
            self._known.clear()
        return columns


class Vacancies:
    """It may name nodes that have filled up since, but leaves none out until `forget` is due."""

    def __init__(
        self,
        suitability: Suitability,
        now: Callable[[], int],
        until: Callable[[Columns, Shape], Column],
    ) -> None:
        """`until` gives for each node the time until which it has room for the shape's size."""
        self._suitability = suitability
        self._now = now
        self._until = until
        # With that column, the nodes by run-time limit.
        self._sizes: dict[tuple[Amounts, DeviceRequest | None], tuple[Column, dict[int, int]]] = {}
        self._version = -1  # Of the suitability, when those were worked out.

    def forget(self) -> None:
        """For when room has come free."""
        self._sizes.clear()

    def refused(self, shape: Shape) -> None:
        """Looks afresh at the size of a shape that has no place, if other shapes may share it."""
        if (shape.filtered or shape.limit_ns) and not shape.required_node:
            columns, version = self._suitability.columns(), self._suitability.version
            if version != self._version or len(self._sizes) * len(columns.nodes) > _MAX_CELLS:
                self._version = version
                self._sizes.clear()
            self._sizes[shape.need, shape.devices] = self._until(columns, shape), {}

    def rules_out(self, shape: Shape) -> bool:
        if not self._sizes or (known := self._sizes.get((shape.need, shape.devices))) is None:
            return False
        until, by_limit = known
        if (roomy := by_limit.get(shape.limit_ns)) is None:
            end_ns = min(FOR_EVER, self._now() + shape.limit_ns) if shape.limit_ns else FOR_EVER
            roomy = by_limit[shape.limit_ns] = _bits(until >= end_ns)
        if not (roomy and (wish := shape.filtered)):
            return not roomy
        suited = self._suitability.of((wish.class_id, wish.selectors))
        return self._version == self._suitability.version and not roomy & suited


def room_now(columns: Columns, shape: Shape) -> Column:
    """Free room, and held room until its holder starts."""
    until = np.zeros(len(columns.nodes), np.int64)
    lent = columns.taking(shape, "unused", columns.schedulable & columns.lent_until(1))
    until[lent] = columns.held_until[lent]
    until[columns.taking(shape, "free", columns.schedulable)] = FOR_EVER
    return until


def room_to_hold(columns: Columns, shape: Shape) -> Column:
    until = np.zeros(len(columns.nodes), np.int64)
    until[columns.taking(shape, "reachable", columns.schedulable & ~columns.held)] = FOR_EVER
    return until


def _bits(mask: Mask) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")
