"""The best node that has room for a shape, without a look at every node for every ask."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush
from math import inf
from weakref import WeakKeyDictionary

import numpy as np

from corral_core.messages import Amounts, DeviceRequest
from corral_core.objects.constraints.filters import Filters
from corral_core.objects.node import Node, Standing
from corral_core.objects.nodes.columns import Columns, Rows
from corral_core.objects.resource import Shape, fits

_LENGTH = 64  # Candidates kept from one scan.
JOURNAL = 64  # Changes that a shortlist may catch up on. Beyond that a scan is cheaper.
LONGEST_JOURNAL = 4 * JOURNAL
_MAX_SIZES = 256

# The first steps of the node ranking, and then the node's standing. Only a shape with a device
# request has its class and devices looked at here.
_Entry = tuple[float, float, Standing]


class _Shortlist:
    """Every open node up to `bound` that had room for a shape when the journal was at `seen`."""

    __slots__ = ("bound", "classes", "heap", "seen")

    def __init__(self, heap: list[_Entry], bound: _Entry | None, seen: int, classes: int) -> None:
        heapify(heap)
        self.heap = heap
        self.bound = bound  # None if there are no others.
        self.seen = seen
        self.classes = classes


class Shortlists:
    def __init__(self, filters: Filters, columns: Callable[[], Columns]) -> None:
        self.journal: list[Node] = []  # The latest changes.
        self._forgotten = 0  # Changes before those.
        self._filters = filters
        self._columns = columns
        self._lists: WeakKeyDictionary[Shape, _Shortlist] = WeakKeyDictionary()
        self._sizes: dict[Amounts, Shape] = {}

    def trim(self) -> None:
        self._forgotten += len(self.journal) - JOURNAL
        del self.journal[:-JOURNAL]

    def best(self, shape: Shape) -> Standing | None:
        if not shape.devices:
            shape = self._size_of(shape)
        shortlist = self._lists.get(shape)
        if shortlist and self._catch_up(shortlist, shape):
            heap = shortlist.heap
            while heap and (standing := heap[0][2])[2].standing is not standing:
                heappop(heap)
            if heap or shortlist.bound is None:
                return heap[0][2] if heap else None
        # Many shapes are asked for only once, so the first scan keeps only the winner.
        shortlist = self._lists[shape] = self._scan(shape, _LENGTH if shortlist else 1)
        return shortlist.heap[0][2] if shortlist.heap else None

    def _size_of(self, shape: Shape) -> Shape:
        """Shapes of one size share a list, whatever their limit or class, and it outlasts them."""
        if shape.need not in self._sizes:
            if len(self._sizes) >= _MAX_SIZES:
                self._sizes.clear()
            self._sizes[shape.need] = Shape(shape.need)
        return self._sizes[shape.need]

    def _catch_up(self, shortlist: _Shortlist, shape: Shape) -> bool:
        now, request = self._forgotten + len(self.journal), shape.devices
        behind, bound = now - shortlist.seen, shortlist.bound
        # Outdated entries can pile up under the top of the heap; a new scan clears them.
        if behind > JOURNAL or len(shortlist.heap) > 16 * _LENGTH:
            return False
        if request and shape.filtered and shortlist.classes != self._filters.version:
            return False
        shortlist.seen = now
        for node in dict.fromkeys(self.journal[-behind:]) if behind else ():
            if (standing := node.standing) and fits(shape.need, node.free):
                entry = self._entry(shape, request, standing) if request else (0, 0, standing)
                if entry and not (bound and bound < entry):
                    heappush(shortlist.heap, entry)
        return True

    def _entry(self, shape: Shape, request: DeviceRequest, standing: Standing) -> _Entry | None:
        node = standing[2]
        verdict = self._filters.wanted(shape.filtered).verdict(node.id)
        fit = None if verdict.refusal else node.fit(request, node.free)
        return (-verdict.score, fit.cost, standing) if fit else None

    def _scan(self, shape: Shape, keep: int) -> _Shortlist:
        columns, request = self._columns(), shape.devices
        rows = columns.with_room(shape.need)
        if request:
            rows, complete = self._best_with_devices(shape, request, columns, rows, keep)
        elif not (complete := len(rows) <= keep):
            rows = _lowest(rows, columns, keep)
        standings = [each for row in rows.tolist() if (each := columns.nodes[row].standing)]
        entries = (self._entry(shape, request, s) if request else (0, 0, s) for s in standings)
        found: list[_Entry] = [entry for entry in entries if entry]
        seen = self._forgotten + len(self.journal)
        return _Shortlist(found, None if complete else max(found), seen, self._filters.version)

    def _best_with_devices(
        self, shape: Shape, request: DeviceRequest, columns: Columns, rows: Rows, keep: int
    ) -> tuple[Rows, bool]:
        """Also says whether those are all that fit."""
        wanted = self._filters.wanted(shape.filtered)
        rows = rows[wanted.passes(columns)[rows]] if shape.filtered else rows
        costs = columns.devices("free").costs(request, rows)
        rows, costs = rows[costs < inf], costs[costs < inf]
        if len(rows) <= keep:
            return rows, True
        if wanted.scored:
            scores = wanted.scores(columns)[rows]
            rows, costs = rows[scores == scores.max()], costs[scores == scores.max()]
        if len(rows) > keep:
            cut = np.partition(costs, keep - 1)[keep - 1]
            better, level = rows[costs < cut], rows[costs == cut]
            rows = np.concatenate((better, _lowest(level, columns, keep - len(better))))
        return rows, False


def _lowest(rows: Rows, columns: Columns, keep: int) -> Rows:
    """The first so many in the nodes' order. There must be as many."""
    scores = columns.score[rows]
    if keep == 1:
        return rows[[scores.argmin()]]
    cut = np.partition(scores, keep - 1)[keep - 1]
    return np.concatenate((rows[scores < cut], rows[scores == cut][:keep]))[:keep]
