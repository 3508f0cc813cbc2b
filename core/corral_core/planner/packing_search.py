"""Trying every way to place mixed members, for when taking the best node for each has failed."""

from collections import Counter
from collections.abc import Iterator

from corral_core.objects.ask import Ask
from corral_core.objects.node import Node
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.resource import Shape
from corral_core.planner.members import Members
from corral_core.planner.trial import Trial

_STEPS_PER_PLACEMENT = 20
_STEPS_PER_RULE_CHECK = 100
_SPARE_NODES = 64


class Search:
    """Depth first, the tightest node first, never the same state twice."""

    def __init__(self, trial: Trial, nodes: NodeCollection, members: Members) -> None:
        self._trial = trial
        self._nodes = nodes
        self._vetoes = members.vetoes
        self._seated = members.seated
        self._left: dict[Shape, list[Ask]] = {shape: [] for shape in members.shapes}
        for ask, count in reversed(members.picks):
            self._left[ask.shape] += [ask] * count
        self._types = [name for name, _ in members.total.need]
        self._need = members.total.need
        self._count = members.count
        self._suited: dict[Shape, list[Node]] = {}
        self._suits: dict[Node, int] = {}  # A bit for each shape.
        self._placed: Counter[tuple[Shape, Node]] = Counter()
        self._seen: set[frozenset[object]] = set()

    def run(self) -> bool:
        if not self._find_nodes():
            return False
        stack = [self._moves()]
        while stack:
            if not next(stack[-1], False):
                stack.pop()
            elif len(stack) == self._count:
                return True
            else:
                stack.append(self._moves())
        return False

    def _find_nodes(self) -> bool:
        """With a node of its own for every member, a shape needs no more, rules apart."""
        nodes, columns = self._nodes, self._nodes.columns()
        for bit, shape in enumerate(self._left):
            self._trial.spend(_STEPS_PER_RULE_CHECK)
            if shape.required_node:
                found = [node] if (node := nodes.by_id.get(shape.required_node)) else []
            else:
                rows = columns.taking(shape, "free", columns.schedulable)
                if shape.filtered:
                    wanted = nodes.filters.wanted(shape.filtered)
                    rows = rows[wanted.passes(columns)[rows]]
                most = self._count + _SPARE_NODES
                found = [columns.nodes[row] for row in rows[:: len(rows) // most or 1].tolist()]
            self._suited[shape] = found
            for node in found:
                self._suits[node] = self._suits.get(node, 0) | 1 << bit
        return all(
            amount <= sum(max(0, node.free.get(name, 0)) for node in self._suits)
            for name, amount in self._need
        )

    def _moves(self) -> Iterator[bool]:
        """Makes each move that is worth trying in turn, and takes it back when resumed."""
        trial, shapes = self._trial, [shape for shape, asks in self._left.items() if asks]
        trial.spend(sum(len(self._suited[shape]) for shape in shapes) + len(self._placed))
        state = self._state()
        if state in self._seen or not all(map(self._has_room, shapes)):
            return
        self._seen.add(state)
        # With rules, a member may be allowed only after another. With devices, which it gets
        # depends on who came before.
        for shape in shapes if self._vetoes or self._seated else shapes[:1]:
            ask = self._left[shape].pop()
            for node in self._distinct_nodes(shape):
                trial.spend(_STEPS_PER_PLACEMENT)
                mark = trial.mark()
                trial.place(ask, node)
                self._placed[shape, node] += 1
                yield True
                self._placed -= Counter({(shape, node): 1})
                trial.undo_to(mark)
            self._left[shape].append(ask)

    def _state(self) -> frozenset[object]:
        if self._vetoes:
            return frozenset(self._placed.items())
        # Nodes that have the same room and suit the same shapes are interchangeable.
        rooms = Counter(map(self._kind, self._suits))
        return frozenset((*rooms.items(), self._placed.total()))

    def _kind(self, node: Node) -> tuple[object, ...]:
        devices = (node.layout.model, node.layout.left(node.free)) if self._seated else ()
        return self._suits[node], devices, *[node.free.get(name, 0) for name in self._types]

    def _has_room(self, shape: Shape) -> bool:
        wanted = len(self._left[shape])
        for node in self._suited[shape]:
            wanted -= node.slots(shape, node.free)
            if wanted <= 0:
                return True
        return False

    def _distinct_nodes(self, shape: Shape) -> list[Node]:
        nodes = self._nodes
        found = [node for node in self._suited[shape] if node.takes(shape, node.free)]
        if shape.filtered and (self._vetoes or shape.required_node):
            self._trial.spend(_STEPS_PER_RULE_CHECK)
            columns = nodes.columns()
            allowed = nodes.filters.allowed(shape.filtered, columns)
            found = [node for node in found if allowed[columns.row[node.id]]]
        if not self._vetoes:
            found = list({self._kind(node): node for node in reversed(found)}.values())
        return sorted(found, key=lambda n: (sum(n.free.get(r, 0) / a for r, a in shape.need), n.id))
