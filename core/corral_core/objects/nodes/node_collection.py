"""The nodes of a partition in order, and the search for the first that has room."""

from collections.abc import Iterable, Mapping

from sortedcontainers import SortedDict

from corral_core.config.model import NodePolicy, PartitionSettings
from corral_core.messages import Allocation, Amounts, Constraints, Seat
from corral_core.objects.constraints.filters import Filters
from corral_core.objects.devices.layouts import Layout
from corral_core.objects.node import Node, Standing
from corral_core.objects.nodes.columns import Columns, Mask, RoomKind, Rows
from corral_core.objects.nodes.node_iterators import DefaultIterator
from corral_core.objects.nodes.node_ranking import NodeRanking
from corral_core.objects.nodes.shortlists import LONGEST_JOURNAL, Shortlists
from corral_core.objects.ranking import Peak
from corral_core.objects.resource import Shape, Totals, add, fits

_HUGE_WEIGHT = 1e100  # Larger ones are scaled down, or a score could overflow.
_FEW_NODES = 32  # Looking at each is quicker than a scan.


class NodeCollection:
    def __init__(self) -> None:
        self.by_id: SortedDict[str, Node] = SortedDict()
        self.capacity: Totals = {}
        self.turn = 0  # Placements so far, for the iterator.
        self.openings = 0  # Rises when a node opens, or what it could ever hold changes.
        self.scans = 0
        self.pinned: set[int] = set()  # The seqs of allocations that are not expected to leave.
        self.hold_starts = Peak()  # The known ones. Work that ends by one may use that hold's room.
        self.windows = 0  # Of maintenance, that have been announced.
        self.filters = Filters(self.by_id)
        self._iterator = DefaultIterator()
        self.packing = False
        self._weights: list[tuple[str, float]] = []
        self._columns = Columns(self.by_id, self.capacity)
        self.ranking = NodeRanking(self.filters, self.columns)
        self._steered = False  # The ranking has a say for every ask.
        self._first_is_best = True  # It has none, and every search starts at the front.
        self._shortlists = Shortlists(self.filters, self.columns)
        self._journal = self._shortlists.journal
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
        if scoring != (self.packing, self._weights):
            self.packing, self._weights = scoring
            for node in self.by_id.values():
                self._weigh(node)

    def reorder(self) -> None:
        """Forgets all that it has worked out about the nodes."""
        self._iterator.clear()
        self._shortlists = Shortlists(self.filters, self.columns)
        self._journal, self._winner = self._shortlists.journal, None
        layout, self._columns = self._columns.layout, Columns(self.by_id, self.capacity)
        self._columns.layout = layout  # It goes on rising, so no column of the old is used again.
        self._columns.regroup()
        for node in self.by_id.values():
            node.standing = None
            self.changed(node)

    def set_packing(self, settings: PartitionSettings) -> None:
        """To follow `set_policy`."""
        self._steered = self.ranking.configure(settings)
        self._first_is_best = not self._steered and type(self._iterator) is DefaultIterator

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

    def set_layout(self, node: Node, layout: Layout) -> None:
        add((node.free, node.reachable), node.layout.capacity, -1)
        add((node.free, node.reachable), layout.capacity, 1)
        node.layout = layout
        self.openings += 1
        self.changed(node)

    def pin(self, node: Node, allocation: Allocation, sign: int) -> None:
        add((node.reachable,), allocation.room, -sign)
        (self.pinned.add if sign > 0 else self.pinned.discard)(allocation.seq)
        self.openings += 1
        self.note(node)

    def note(self, node: Node) -> None:
        """Something changed that has no bearing on its place in the order."""
        self._columns.changed.add(node)

    def set_attributes(self, node: Node, attributes: Mapping[str, str]) -> None:
        node.attributes = attributes
        self.filters.version += 1
        self._columns.forget_attributes()

    def changed(self, node: Node) -> None:
        """Moves the node to its new place in the order of the node sorting policy."""
        old, new = node.standing, None
        if old is None:
            self.openings += 1
        if node.schedulable:
            usage = 0.0
            for name, weight, capacity in node.terms:
                usage += weight * (1.0 - node.free.get(name, 0) / capacity)
            new = 1.0 - usage / node.weight if self.packing else usage / node.weight, node.id, node
        node.standing = new
        self._iterator.move(old, new)
        if self._winner:
            self._winner = new if old is self._winner and new and not old < new else None
        self._columns.changed.add(node)
        self._journal.append(node)
        if len(self._journal) > LONGEST_JOURNAL:
            self._shortlists.trim()

    def columns(self) -> Columns:
        self.scans += 1
        return self._columns.refresh()

    def find(self, shape: Shape) -> Node | None:
        """The node that the shape goes to now: the best by the ranking, and then the first."""
        if shape.plain and self._first_is_best:
            return self.best_with_room(shape)
        if shape.required_node:
            node = self.by_id.get(shape.required_node)
            usable = node and node.takes(shape, node.free) and self.allows(shape, node)
            return node if usable else None
        if self._first_is_best and (named := self._few_named(shape)) is not None:
            return self._best_among(shape, named)
        if self._steered and shape.devices and self._iterator.heap:
            return self._best_of_all(shape, self._iterator.start(self.turn))
        best = self.best_with_room(shape)
        if best is None:
            return None
        start, constraints = self._iterator.start(self.turn), shape.filtered
        if not (start or constraints or self._steered):
            return best
        if shape.devices:
            if not (start or _has_rules(constraints)):
                return best
        elif not self.is_choosy(shape):
            first = start[2] if start else best
            if fits(shape.need, first.free) and self.allows(shape, first):
                return first
        return self._best_of_all(shape, start)

    def _few_named(self, shape: Shape) -> Iterable[str] | None:
        """The only nodes that its class may allow, if they are few and nothing else has a say."""
        if not shape.filtered or shape.devices or _has_rules(shape.filtered):
            return None
        known = self.filters.predicate_class(shape.filtered.class_id)
        few = known.otherwise.refusal and len(known.exceptions) <= _FEW_NODES
        return known.exceptions if few else None

    def _best_among(self, shape: Shape, ids: Iterable[str]) -> Node | None:
        wanted, found = self.filters.wanted(shape.filtered), []
        for node in filter(None, map(self.by_id.get, ids)):
            if node.standing and fits(shape.need, node.free):
                verdict = wanted.verdict(node.id)
                if not verdict.refusal:
                    found.append((-verdict.score, node.standing))
        return min(found)[1][2] if found else None

    def _best_of_all(self, shape: Shape, start: Standing | None) -> Node | None:
        columns = self.columns()
        rows = self.allowed(shape, columns.taking(shape, "free", columns.schedulable))
        return self._first_of(self.ranking.best(shape, columns, rows), start)

    def devices_for(self, shape: Shape, node: Node, room: Mapping[str, int]) -> Seat | None:
        """The devices that the shape gets out of this room, if it asks for any and they fit."""
        return node.seat(shape.devices, room) if shape.devices else None

    def allows(self, shape: Shape, node: Node) -> bool:
        """Whether the shape's constraints let it onto the node, room apart."""
        constraints = shape.filtered
        if constraints and (constraints.rules or constraints.topology):
            columns = self.columns()
            return bool(self.filters.allowed(constraints, columns)[columns.row[node.id]])
        return not constraints or not self.refused(constraints, node.id)

    def best_with_room(self, shape: Shape) -> Node | None:
        need, winner, order = shape.need, self._winner, self._iterator.heap
        if not order:
            return None
        if shape.devices:
            standing = self._shortlists.best(shape)
            return standing[2] if standing else None
        node = winner[2] if winner and need is self._winner_need else order[0][2]
        if fits(need, node.free):
            return node
        self._winner, self._winner_need = self._shortlists.best(shape), need
        return self._winner[2] if self._winner else None

    def room_for(
        self,
        shape: Shape,
        most: int,
        *,
        held_too: bool = False,
        until_ns: int = 0,
        own: Iterable[Node] = (),
    ) -> int:
        """How many of the shape the nodes could take now, counting no further than `most`.

        Rules are left out, since each placement changes what they allow. With `until_ns`, held
        room counts only on its `own` nodes, and where some of it is not needed until then.
        """
        constraints = shape.filtered
        if shape.required_node:
            node = self.by_id.get(shape.required_node)
            if node is None or (constraints and self.refused(constraints, node.id)):
                return 0
            return min(most, node.slots(shape, node.unused() if held_too else node.free))
        if not held_too and not self.best_with_room(shape):
            return 0
        columns = self.columns()
        among, count = columns.schedulable, 0
        if constraints:
            among = among & self.filters.wanted(constraints).passes(columns)
        parts: list[tuple[RoomKind, Mask]] = [("unused" if held_too else "free", among)]
        if until_ns:
            lent = ~columns.held | columns.lent_until(until_ns)
            lent[[columns.row[node.id] for node in own]] = True
            parts = [("unused", among & lent), ("free", among & ~lent)]
        for kind, mask in parts:
            rows = columns.taking(shape, kind, mask)
            if count + len(rows) >= most:
                return most
            count += sum(columns.slots(shape, kind, rows).tolist()) if len(rows) else 0
        return min(most, count)

    def could_hold(self, shape: Shape) -> bool:
        """Whether some node without a hold could take the shape, once its work has ended."""
        if shape.required_node:
            node = self.by_id.get(shape.required_node)
            return bool(node and node.takes(shape, node.whole()) and self.allows(shape, node))
        if shape.limit_ns and self.windows:
            return True  # Perhaps: it may be short enough for a node that is due for maintenance.
        if not self._iterator.heap or shape.too_big_at == self.openings:
            return False
        columns = self.columns()
        rows = columns.taking(shape, "reachable", columns.schedulable & ~columns.held)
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

    def open_to(self, shape: Shape) -> Mask:
        """`Node.is_open_to` for all rows. The answer must not be changed."""
        columns = self.columns()
        return columns.only(shape.required_node) if shape.required_node else columns.schedulable

    def is_choosy(self, shape: Shape) -> bool:
        """Whether the first node that fits and passes may still not be the one."""
        constraints = shape.filtered
        if self._steered or shape.devices or _has_rules(constraints):
            return True
        return bool(constraints and self.filters.wanted(constraints).scored)

    def refused(self, constraints: Constraints, node_id: str) -> bool:
        return bool(self.filters.wanted(constraints).verdict(node_id).refusal)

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


def _has_rules(constraints: Constraints | None) -> bool:
    return bool(constraints and (constraints.rules or constraints.topology))
