"""Packing that keeps what is left of each node usable for the kinds of ask that come."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corral_core.objects.columns import Columns, Rows
from corral_core.objects.device_fit import Fit
from corral_core.objects.filters import Filters
from corral_core.objects.node import Node
from corral_core.objects.resource import Shape


class Fragmentation:
    def __init__(self, filters: Filters, capacity: Mapping[str, int]) -> None:
        self._filters = filters
        self._capacity = capacity

    def note(self, shape: Shape, count: int) -> None:
        """So many more of the shape have been asked for."""

    def changed(self, node: Node) -> None:
        """Its room or its devices have changed, perhaps only on a trial."""

    def costs(self, shape: Shape, columns: Columns, rows: Rows) -> NDArray[np.float64]:
        """For nodes that can take the shape in their free room. The lowest wins."""
        left = [columns.free(name)[rows] / amount for name, amount in shape.need]
        return np.minimum.reduce(left)  # type: ignore[no-any-return]

    def choose(self, shape: Shape, node: Node, room: Mapping[str, int], fits: Sequence[Fit]) -> Fit:
        """One of several ways in which the node's devices meet the shape's request."""
        return fits[0]

    def save(self) -> dict[str, Any]:
        return {}

    def load(self, record: dict[str, Any]) -> None:
        pass
