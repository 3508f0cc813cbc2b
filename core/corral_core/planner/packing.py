"""Finding nodes for all of a gang's members, on a trial."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from corral_core.objects.ask import Ask
from corral_core.objects.hold import NO_RIGHT, Right
from corral_core.objects.node import Node
from corral_core.objects.node_collection import NodeCollection
from corral_core.objects.node_gates import room_for
from corral_core.objects.resource import Shape
from corral_core.planner.members import Members
from corral_core.planner.seats import seat_of
from corral_core.planner.trial import OverBudgetError, Place, Trial

# Below this many members, simply trying is quicker than counting the room on every node.
_WORTH_COUNTING = 64
# A step of the search is a look at one node for one shape.
SEARCH_STEPS = 200_000
_STEPS_PER_PLACEMENT = 20
_STEPS_PER_RULE_CHECK = 100
_SPARE_NODES = 64


def hopeless(nodes: NodeCollection, members: Members, right: Right) -> bool:
    """Whether the members of one shape would not fit even without the others."""
    return any(
        (count >= _WORTH_COUNTING or right.own) and room_for(nodes, shape, count, right) < count
        for shape, count in members.shapes.items()
    )


def open_held(trial: Trial, nodes: NodeCollection, members: Members, right: Right) -> None:
    """Frees the held room that some member may use, for a search that knows nothing of rights."""
    held = [node for shape in members.shapes for node in right.held_nodes(nodes, shape)]
    trial.budget += len(held)
    for node in held:
        trial.open(node, right)


def pack(
    trial: Trial,
    nodes: NodeCollection,
    members: Members,
    right: Right = NO_RIGHT,
    near: Collection[Node] = (),
) -> bool:
    """Places all the members, or none. Sets go first, and by preference on the nodes `near`."""
    if not members.in_sets:
        return _pack_loose(trial, nodes, members, right)
    mark, loose = trial.mark(), members.loose()
    if all(each.place(trial, right, near=near) for each in members.formations(nodes)) and (
        loose is None or _pack_loose(trial, nodes, loose, right)
    ):
        return True
    trial.undo_to(mark)
    return False


def _pack_loose(trial: Trial, nodes: NodeCollection, members: Members, right: Right) -> bool:
    mark = trial.mark()
    if kept := _kept_without_precedence(nodes, members, right):
        trial.budget += len(kept)
        for node in kept:
            trial.open(node, right)
        if not place_greedily(trial, nodes, members, NO_RIGHT):
            return True
        trial.undo_to(mark)
    if not place_greedily(trial, nodes, members, right):
        return True
    trial.undo_to(mark)
    if members.uniform or members.count == 1:
        return False
    try:
        open_held(trial, nodes, members, right)
        if _Search(trial, nodes, members).run():
            return True
    except OverBudgetError:
        trial.budget = 0
    trial.undo_to(mark)
    return False


def _kept_without_precedence(nodes: NodeCollection, members: Members, right: Right) -> list[Node]:
    """Nodes kept after a fault rank like free ones, if the members may prefer to avoid some."""
    own = right.own
    if not (own and own.app.quorum and own.app.quorum.terms.kept):
        return []
    classes = (shape.filtered.class_id for shape in members.shapes if shape.filtered)
    scored = any(nodes.filters.predicate_class(each).scored for each in classes)
    return list(own.kept_nodes()) if scored else []


def place_greedily(
    trial: Trial, nodes: NodeCollection, members: Members, right: Right
) -> Shape | None:
    """Places members until one finds no node, and returns that one's shape.

    Held room that they may use is filled first, since it would otherwise stay idle.
    """
    trial.budget += members.count
    for shape, picks in groupby(members.picks, _shape_of):
        held, spare, node = right.held_nodes(nodes, shape), 0, None
        for ask, count in picks:
            for _ in range(count):
                if shape.devices and spare and node:  # Which it took may have left fewer.
                    spare = node.slots(shape, right.room(node))
                while not (spare and node and nodes.allows(shape, node)):
                    node = next(held, None)
                    spare = node.slots(shape, right.room(node)) if node else 0
                    if node is None:
                        break
                spare -= bool(node)
                if (target := node or nodes.find(shape)) is None:
                    return shape
                trial.place(
                    ask, target, 1, seat_of(nodes, ask, target, right) if shape.seated else None
                )
    return None


def _shape_of(pick: tuple[Ask, int]) -> Shape:
    return pick[0].shape


def place_as_planned(
    trial: Trial, nodes: NodeCollection, places: Sequence[Place], right: Right = NO_RIGHT
) -> bool:
    mark = trial.mark()
    trial.budget += len(places)
    for ask, node in places:
        shape = ask.shape
        eligible = node.is_open_to(shape)
        if not (eligible and node.takes(shape, right.room(node)) and nodes.allows(shape, node)):
            trial.undo_to(mark)
            return False
        trial.place(ask, node, 1, seat_of(nodes, ask, node, right) if shape.seated else None)
    return True


class _Search:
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
