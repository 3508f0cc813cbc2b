"""Predicate classes: what the resource manager has said of each node, for a kind of ask."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import Verdict
from corral_core.objects.columns import Columns, Mask


class PredicateClass:
    __slots__ = ("_column", "_layout", "_palette", "exceptions", "otherwise", "scored")

    def __init__(self, otherwise: Verdict) -> None:
        self.otherwise = otherwise
        self.exceptions: dict[str, Verdict] = {}  # By node id. The node need not exist.
        self.scored = False  # Some node may have another score than the rest.
        # Each row's verdict, as a number in the palette. Made when first needed.
        self._column: NDArray[np.int32] = np.zeros(0, np.int32)
        self._palette: dict[Verdict, int] = {}
        self._layout = -1

    def verdict(self, node_id: str) -> Verdict:
        return self.exceptions.get(node_id, self.otherwise)

    def set(self, verdict: Verdict, node_ids: Iterable[str]) -> None:
        self._layout = -1
        self.scored = self.scored or verdict.score != self.otherwise.score
        for id in node_ids:
            if verdict == self.otherwise:
                self.exceptions.pop(id, None)
            else:
                self.exceptions[id] = verdict

    def passes(self, columns: Columns) -> Mask:
        column = self._rows(columns)
        return np.array([not verdict.refusal for verdict in self._palette])[column]

    def scores(self, columns: Columns) -> NDArray[np.float64]:
        column = self._rows(columns)
        return np.array([float(verdict.score) for verdict in self._palette])[column]

    def refusals(self, columns: Columns, among: Mask) -> dict[str, int]:
        """How many of these nodes it refuses, for each cause."""
        counts = np.bincount(self._rows(columns)[among]).tolist()
        found: dict[str, int] = {}
        for verdict, count in zip(self._palette, counts, strict=False):
            if count and verdict.refusal:
                found[verdict.refusal] = found.get(verdict.refusal, 0) + count
        return found

    def _rows(self, columns: Columns) -> NDArray[np.int32]:
        if self._layout != columns.layout:
            self._layout = columns.layout
            palette = self._palette = {self.otherwise: 0}
            numbers = [0] * len(columns.nodes)
            for id, verdict in self.exceptions.items():
                if (row := columns.row.get(id)) is not None:
                    numbers[row] = palette.setdefault(verdict, len(palette))
            self._column = np.array(numbers, np.int32)
        return self._column
