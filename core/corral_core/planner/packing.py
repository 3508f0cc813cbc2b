"""Finding nodes for all of a gang's members, on a trial."""

from collections.abc import Collection, Sequence
from itertools import groupby

from corral_core.objects.ask import Ask
from corral_core.objects.hold import NO_RIGHT, Right
from corral_core.objects.node import Node
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.order.node_gates import room_for
from corral_core.objects.resource import Shape
from corral_core.planner.members import Members
from corral_core.planner.packing_search import Search
from corral_core.planner.seats import seat_of
from corral_core.planner.trial import OverBudgetError, Place, Trial

# Below this many members, simply trying is quicker than counting the room on every node.
_WORTH_COUNTING = 64
# A step of the search is a look at one node for one shape.
SEARCH_STEPS = 200_000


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
        if Search(trial, nodes, members).run():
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
