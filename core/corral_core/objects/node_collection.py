"""The nodes of a partition in order, and the search for the first that has room."""

from collections.abc import Mapping
from functools import reduce
from heapq import heapify, heappop, heappush
from weakref import WeakKeyDictionary

import numpy as np
from sortedcontainers import SortedDict

from corral_core.config.model import NodePolicy
from corral_core.messages import Amounts, Constraints
from corral_core.objects.columns import Columns, Rows
from corral_core.objects.filters import Filters
from corral_core.objects.node import Node, Standing
from corral_core.objects.node_iterators import DefaultIterator
from corral_core.objects.ranking import Peak
from corral_core.objects.resource import Shape, Totals, add, fits, slots

_SHORTLIST = 64  # Candidates kept from one scan.
_HUGE_WEIGHT = 1e100  # Larger ones are scaled down, or a score could overflow.
_JOURNAL = 64  # Changes that a shortlist may catch up on. Beyond that a scan is cheaper.


class _Shortlist:
    """Every open node up to `bound` that had room for a shape when the journal was at `seen`."""

    __slots__ = ("bound", "heap", "seen")

    def __init__(self, heap: list[Standing], bound: Standing | None, seen: int) -> None:
        heapify(heap)
        self.heap = heap
        self.bound = bound  # None if there are no others.
        self.seen = seen


class NodeCollection:
    def __init__(self) -> None:
        self.by_id: SortedDict[str, Node] = SortedDict()
        self.capacity: Totals = {}
        self.turn = 0  # Placements so far, for the iterator.
        self.openings = 0  # Rises when a node opens, or what it could ever hold changes.
        self.scans = 0
        self.pins = 0  # Allocations that are not expected to leave.
        self.hold_starts = Peak()  # The known ones. Work that ends by one may use that hold's room.
        self.windows = 0  # Of maintenance, that have been announced.
        self.filters = Filters()
        self._iterator = DefaultIterator()
        self._packing = False
        self._weights: list[tuple[str, float]] = []
        self._columns = Columns(self.by_id, self.capacity)
        self._shortlists: WeakKeyDictionary[Shape, _Shortlist] = WeakKeyDictionary()
        self._journal: list[Node] = []  # The latest changes.
        self._forgotten = 0  # Changes before those.
        # The last search's answer, for as long as nothing else changes and it does not fall back.
        self._winner: Standing | None = None
        self._winner_need: Amounts = ()

    def set_policy(
        self, policy: NodePolicy, weights: Mapping[str, float], iterator: DefaultIterator
    ) -> None:
        if type(iterator) is not type(self._iterator):
            self._iterator = iterator
            for node in self.by_id.values():
                iterator.move(None, node.standing)
        if (largest := max(weights.values(), default=0)) > _HUGE_WEIGHT:
            weights = {name: weight / largest for name, weight in weights.items()}
        scoring = policy is NodePolicy.BINPACKING, sorted(weights.items())
        if scoring != (self._packing, self._weights):
            self._packing, self._weights = scoring
            for node in self.by_id.values():
                self._weigh(node)

    def add(self, node: Node) -> None:
        self.by_id[node.id] = node
        add((self.capacity,), node.capacity.items(), 1)
        self._columns.regroup()
        self._weigh(node)

    def remove(self, node: Node) -> None:
        node.schedulable = False
        self.changed(node)
        del self.by_id[node.id]
        add((self.capacity,), node.capacity.items(), -1)
        for known in self.filters.classes.values():
            known.exceptions.pop(node.id, None)
        self._columns.changed.discard(node)
        self._columns.regroup()

    def resize(self, node: Node, capacity: Totals) -> None:
        add((self.capacity, node.free, node.reachable), node.capacity.items(), -1)
        add((self.capacity, node.free, node.reachable), capacity.items(), 1)
        node.capacity = capacity
        self.openings += 1
        self._weigh(node)

    def pin(self, node: Node, amounts: Amounts, sign: int) -> None:
        add((node.reachable,), amounts, -sign)
        self.pins += sign
        self.openings += 1
        self.note(node)

    def note(self, node: Node) -> None:
        """Something changed that has no bearing on its place in the order."""
        self._columns.changed.add(node)

    def set_attributes(self, node: Node, attributes: Mapping[str, str]) -> None:
        node.attributes = attributes
        self._columns.forget_attributes()

    def changed(self, node: Node) -> None:
        """Moves the node to its new place in the order. This is the one node ranking."""
        old = node.standing
        if old is None:
            self.openings += 1
        if node.schedulable:
            free, usage = node.free, 0.0
            for name, weight, capacity in node.terms:
                usage += weight * (1.0 - free.get(name, 0) / capacity)
            usage /= node.weight
            node.standing = (1.0 - usage if self._packing else usage, node.id, node)
        else:
            node.standing = None
        new = node.standing
        self._iterator.move(old, new)
        if self._winner:
            self._winner = new if old is self._winner and new and not old < new else None
        self._columns.changed.add(node)
        journal = self._journal
        journal.append(node)
        if len(journal) > 4 * _JOURNAL:
            self._forgotten += len(journal) - _JOURNAL
            del journal[:-_JOURNAL]

    def columns(self) -> Columns:
        self.scans += 1
        return self._columns.refresh()

    def find(self, shape: Shape) -> Node | None:
        """The node that the shape goes to now: the most preferred, then the iterator's first."""
        if shape.required_node:
            node = self.by_id.get(shape.required_node)
            return (
                node if node and fits(shape.need, node.free) and self.allows(shape, node) else None
            )
        best = self.best_with_room(shape)
        if best is None:
            return None
        start, constraints = self._iterator.start(self.turn), shape.filtered
        if not start and not constraints:
            return best
        first = start[2] if start else best
        if (
            not self.is_choosy(constraints)
            and fits(shape.need, first.free)
            and self.allows(shape, first)
        ):
            return first
        columns = self.columns()
        rows = self.allowed(shape, columns.with_room(shape.need))
        if len(rows) and constraints:
            preference = self.filters.preference(constraints, columns)
            if preference is not None:
                rows = rows[preference[rows] == preference[rows].max()]
        return self._first_of(rows, start)

    def allows(self, shape: Shape, node: Node) -> bool:
        """Whether the shape's constraints let it onto the node, room apart."""
        constraints = shape.filtered
        if constraints and constraints.rules:
            columns = self.columns()
            return bool(self.filters.allowed(constraints, columns)[columns.row[node.id]])
        return not constraints or not self.refused(constraints, node.id)

    def best_with_room(self, shape: Shape) -> Node | None:
        need, winner, order = shape.need, self._winner, self._iterator.heap
        if not order:
            return None
        node = winner[2] if winner and need is self._winner_need else order[0][2]
        if fits(need, node.free):
            return node
        self._winner, self._winner_need = self._search(shape), need
        return self._winner[2] if self._winner else None

    def room_for(self, shape: Shape, most: int, *, held_too: bool = False) -> int:
        """How many of the shape the nodes could take now, counting no further than `most`.

        Rules are left out, since each placement changes what they allow.
        """
        constraints = shape.filtered
        if shape.required_node:
            node = self.by_id.get(shape.required_node)
            free = (
                (node.unused() if held_too else node.free)
                if node and not (constraints and self.refused(constraints, node.id))
                else {}
            )
            return min(most, slots(shape.need, free))
        if not held_too and not self.best_with_room(shape):
            return 0
        columns = self.columns()
        room = columns.unused if held_too else columns.free
        rows = columns.having(room, shape.need, columns.schedulable)
        if constraints:
            rows = rows[self.filters.predicate_class(constraints.class_id).passes(columns)[rows]]
        if len(rows) >= most:
            return most
        each = reduce(np.minimum, [room(name)[rows] // amount for name, amount in shape.need])
        return min(most, sum(each.tolist()))

    def could_hold(self, shape: Shape) -> bool:
        """Whether some node without a hold could take the shape, once its work has ended."""
        if shape.required_node:
            node = self.by_id.get(shape.required_node)
            return bool(node and fits(shape.need, node.capacity) and self.allows(shape, node))
        if shape.limit_ns and self.windows:
            return True  # Perhaps: it may be short enough for a node that is due for maintenance.
        if not self._iterator.heap or shape.too_big_at == self.openings:
            return False
        columns = self.columns()
        rows = columns.having(columns.reachable, shape.need, columns.schedulable & ~columns.held)
        if not len(rows):
            shape.too_big_at = self.openings
        return bool(len(rows) and len(self.allowed(shape, rows)))

    def _weigh(self, node: Node) -> None:
        node.terms = tuple(
            (name, weight, node.capacity[name])
            for name, weight in self._weights
            if weight > 0 and name in node.capacity
        )
        node.weight = sum(weight for _, weight, _ in node.terms) or 1.0
        self.changed(node)

    def _search(self, shape: Shape) -> Standing | None:
        shortlist = self._shortlists.get(shape)
        if shortlist and self._catch_up(shortlist, shape):
            heap = shortlist.heap
            while heap and heap[0][2].standing is not heap[0]:
                heappop(heap)
            if heap or shortlist.bound is None:
                return heap[0] if heap else None
        # Many shapes are asked for only once, so the first scan keeps only the winner.
        shortlist = self._shortlists[shape] = self._scan(shape, _SHORTLIST if shortlist else 1)
        return shortlist.heap[0] if shortlist.heap else None

    def _catch_up(self, shortlist: _Shortlist, shape: Shape) -> bool:
        now = self._forgotten + len(self._journal)
        behind, bound = now - shortlist.seen, shortlist.bound
        # Outdated entries can pile up under the top of the heap; a new scan clears them.
        if behind > _JOURNAL or len(shortlist.heap) > 16 * _SHORTLIST:
            return False
        if behind:
            shortlist.seen = now
            for node in dict.fromkeys(self._journal[-behind:]):
                standing = node.standing
                if standing and not (bound and bound < standing) and fits(shape.need, node.free):
                    heappush(shortlist.heap, standing)
        return True

    def _scan(self, shape: Shape, keep: int) -> _Shortlist:
        columns = self.columns()
        rows = columns.with_room(shape.need)
        complete = len(rows) <= keep
        if not complete:
            scores = columns.score[rows]
            if keep == 1:
                rows = rows[[scores.argmin()]]
            else:
                cut = np.partition(scores, keep - 1)[keep - 1]
                rows = np.concatenate((rows[scores < cut], rows[scores == cut][:keep]))[:keep]
        found = [standing for row in rows.tolist() if (standing := columns.nodes[row].standing)]
        seen = self._forgotten + len(self._journal)
        return _Shortlist(found, None if complete else max(found), seen)

    def is_choosy(self, constraints: Constraints | None) -> bool:
        """Whether the first node that fits and passes may still not be the one."""
        if constraints is None:
            return False
        return bool(constraints.rules) or self.filters.predicate_class(constraints.class_id).scored

    def refused(self, constraints: Constraints, node_id: str) -> bool:
        return bool(self.filters.predicate_class(constraints.class_id).verdict(node_id).refusal)

    def allowed(self, shape: Shape, rows: Rows) -> Rows:
        if shape.filtered is None:
            return rows
        return rows[self.filters.allowed(shape.filtered, self._columns)[rows]]

    def _first_of(self, rows: Rows, start: Standing | None) -> Node | None:
        """Of these rows, the first in the order from `start` on, wrapping around."""
        columns = self._columns
        if start:
            score, scores = start[0], columns.score[rows]
            later = rows[(scores > score) | ((scores == score) & (rows >= columns.row[start[1]]))]
            rows = later if len(later) else rows
        return columns.nodes[int(rows[columns.score[rows].argmin()])] if len(rows) else None
