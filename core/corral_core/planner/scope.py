"""The nodes that a quote may use, and keeping members to some of them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from corral_core.config.model import Toleration
from corral_core.messages import TAINTS_ATTRIBUTE, Constraints, Verdict
from corral_core.objects.constraints.classes import PredicateClass
from corral_core.objects.nodes.columns import Columns, Mask
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape
from corral_core.planner.members import Members


def suited(nodes: NodeCollection, shape: Shape) -> Mask:
    """The nodes that are open to it, and that nothing rules out but other work."""
    mask = nodes.open_to(shape).copy()
    return mask & nodes.filters.suited(shape.filtered, nodes.columns()) if shape.filtered else mask


def tolerating(columns: Columns, tolerations: Iterable[Toleration]) -> Mask:
    def tolerated(taint: str) -> bool:
        rest, _, effect = map(str.strip, taint.partition(":"))
        key, _, value = map(str.strip, rest.partition("="))
        effect = effect.lower() or "noschedule"
        return (
            not key
            or effect == "prefernoschedule"
            or any(
                each.key in ("", key)
                and each.value in (None, value)
                and each.effect.lower() in ("", effect)
                for each in tolerations
            )
        )

    return columns.matching(
        TAINTS_ATTRIBUTE, lambda taints: all(map(tolerated, (taints or "").split(",")))
    )


@contextmanager
def confined(
    partition: Partition, members: Members, among: Mask
) -> Iterator[tuple[Members, dict[Shape, Shape]]]:
    """Like members that may use only these nodes, and the shape that each of theirs stands for.

    They have predicate classes of their own for as long as the block lasts, so every part of the
    planner keeps to the nodes. A resource manager's classes have no negative ids.
    """
    if among.all():
        yield members, {shape: shape for shape in members.shapes}
        return
    filters, columns = partition.nodes.filters, partition.nodes.columns()
    classes: dict[int, PredicateClass] = {}
    shapes: dict[Shape, Shape] = {}
    for shape in members.shapes:
        constraints = shape.constraints or Constraints()
        id = -1 - constraints.class_id
        if id not in classes:
            rows = (among & filters.predicate_class(constraints.class_id).passes(columns)).nonzero()
            classes[id] = PredicateClass(Verdict("are outside the quote"))
            classes[id].set(Verdict(), [columns.nodes[row].id for row in rows[0].tolist()])
        constraints = replace(constraints, class_id=id)
        shapes[shape] = Shape(shape.amounts, shape.required_node, constraints, shape.limit_ns)
    picks = [(replace(ask, shape=shapes[ask.shape]), count) for ask, count in members.picks]
    filters.classes.update(classes)
    try:
        yield (
            Members(partition, picks, gang=members.in_sets),
            {new: old for old, new in shapes.items()},
        )
    finally:
        for id in classes:
            del filters.classes[id]
