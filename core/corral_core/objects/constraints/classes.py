"""Predicate classes: what the resource manager has said of each node, for a kind of ask."""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import Verdict
from corral_core.objects.nodes.columns import Columns, Mask, Rows

_NONE: Rows = np.zeros(0, np.intp)


class PredicateClass:
    __slots__ = (
        "_layout", "_numbers", "_palette", "_passes", "_rows", "exceptions", "otherwise", "scored",
    )  # fmt: skip

    def __init__(self, otherwise: Verdict) -> None:
        self.otherwise = otherwise
        self.exceptions: dict[str, Verdict] = {}  # By node id. The node need not exist.
        self.scored = False  # Some node may have another score than the rest.
        # The exceptions' rows, and their verdicts as numbers in the palette. Made when needed.
        self._rows = self._numbers = _NONE
        self._palette: dict[Verdict, int] = {}
        self._passes: Mask | None = None  # Kept if it is no larger than those.
        self._layout = -1

    def verdict(self, node_id: str) -> Verdict:
        return self.exceptions.get(node_id, self.otherwise)

    def set(self, verdict: Verdict, node_ids: Iterable[str]) -> None:
        self._layout = -1
        self.scored = self.scored or verdict.score != self.otherwise.score
        if verdict == self.otherwise:
            for id in node_ids:
                self.exceptions.pop(id, None)
        else:
            self.exceptions.update(dict.fromkeys(node_ids, verdict))

    def passes(self, columns: Columns) -> Mask:
        if self._passes is not None and self._layout == columns.layout:
            return self._passes.copy()
        passes = self._column(columns, lambda verdict: not verdict.refusal)
        if passes.nbytes <= self._rows.nbytes:
            self._passes = passes.copy()
        return passes

    def scores(self, columns: Columns) -> NDArray[np.float64]:
        return self._column(columns, lambda verdict: float(verdict.score))

    def refusals(self, columns: Columns, among: Mask) -> dict[str, int]:
        """How many of these nodes it refuses, for each cause."""
        numbers = self._column(columns, lambda verdict: self._palette[verdict])
        counts = np.bincount(numbers[among]).tolist()
        found: dict[str, int] = {}
        for verdict, count in zip(self._palette, counts, strict=False):
            if count and verdict.refusal:
                found[verdict.refusal] = found.get(verdict.refusal, 0) + count
        return found

    def _column(self, columns: Columns, value: Callable[[Verdict], float]) -> NDArray[Any]:
        """Only the exceptions are kept, since there may be a class for every ask."""
        if self._layout != columns.layout:
            self._layout, self._passes = columns.layout, None
            ids, verdicts = self.exceptions.keys(), self.exceptions.values()
            distinct = {self.otherwise: None} | dict.fromkeys(verdicts)
            self._palette = {verdict: number for number, verdict in enumerate(distinct)}
            rows = np.fromiter(map(columns.row.get, ids, repeat(-1)), np.intp, len(ids))
            numbers = np.fromiter(map(self._palette.get, verdicts), np.intp, len(ids))
            self._rows, self._numbers = rows[rows >= 0], numbers[rows >= 0]
        values = np.array([value(verdict) for verdict in self._palette])
        column = values[:1].repeat(len(columns.nodes))
        column[self._rows] = values[self._numbers]
        return column
