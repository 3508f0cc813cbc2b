"""The nodes that each class allows, as the bits of an integer: one for each row of the columns."""

import numpy as np

from corral_core.messages import Constraints, Selector
from corral_core.objects.nodes.columns import Columns, Mask
from corral_core.objects.nodes.node_collection import NodeCollection

_MAX_CLASSES = 10_000

Wish = tuple[int, tuple[Selector, ...]]  # A class, and the selectors that narrow it.


class Suitability:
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
            suited = self._known[wish] = bits(wanted.passes(columns))
        return suited

    def forget_class(self, id: int) -> None:
        """That class has just changed. If nothing else has, what is known of the others stays."""
        layout, version = self._versions
        if version + 1 == self._nodes.filters.version:
            self._versions = layout, version + 1
            self._known = {wish: rows for wish, rows in self._known.items() if wish[0] != id}

    def columns(self) -> Columns:
        columns = self._nodes.columns()
        versions = columns.layout, self._nodes.filters.version
        if versions != self._versions or len(self._known) > _MAX_CLASSES:
            self._versions = versions
            self.version += 1
            self._known.clear()
        return columns


def bits(mask: Mask) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")
