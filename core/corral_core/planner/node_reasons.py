"""What the nodes have against a shape or a gang, in numbers."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from corral_core.messages import Rule
from corral_core.objects.hold import MAINTENANCE, Right
from corral_core.objects.node_collection import NodeCollection
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape, fits
from corral_core.planner import packing
from corral_core.planner.members import Members
from corral_core.planner.refusals import Kind, NodeCount, Reason, Shortfall
from corral_core.planner.trial import Trial

_MAX_REFUSALS = 5


def no_node(nodes: NodeCollection, shape: Shape) -> Reason:
    if shape.required_node:
        return _required_node(nodes, shape)
    columns = nodes.columns()
    suitable = columns.schedulable
    counts = [NodeCount("draining", len(columns.nodes) - int(suitable.sum()))]
    if constraints := shape.filtered:
        wanted = nodes.filters.predicate_class(constraints.class_id)
        counts += _commonest("filter", wanted.refusals(columns, suitable))
        suitable = suitable & wanted.passes(columns)
    usable, causes = suitable.copy(), Counter[str]()
    for row in columns.having(columns.unused, shape.need, suitable & columns.held).tolist():
        node = columns.nodes[row]
        if not fits(shape.need, node.free):
            usable[row] = False
            away = any(claim.purpose is MAINTENANCE for claim in node.holds)
            causes["maintenance" if away else "reserved"] += 1
    counts += [NodeCount(cause, causes[cause]) for cause in ("maintenance", "reserved")]
    left, shortfalls = usable, []
    for name, amount in shape.need:
        unused = columns.unused(name)
        largest = int(
            columns.reachable(name)[suitable if shape.filtered else slice(None)].max(initial=0)
        )
        lacking = int((unused[usable] < amount).sum())
        counts.append(NodeCount("lacks", lacking, name))
        if lacking or not usable.any():
            shortfalls.append(Shortfall(name, amount, int(unused[usable].max(initial=0)), largest))
        left = left & (unused >= amount)
    refusals: Counter[str] = Counter()
    for rule, passes in nodes.filters.vetoes(constraints, columns) if constraints else ():
        refusals[_words(rule)] += int((left & ~passes).sum())
        left = left & passes
    counts += _commonest("rule", refusals)
    counted = tuple(count for count in counts if count.nodes)
    return Reason(
        Kind.NO_NODE, shortfalls=tuple(shortfalls), nodes=len(columns.nodes), node_counts=counted
    )


def _words(rule: Rule) -> str:
    return rule.refusal or f"fail rule {rule.kind.name} of group {rule.group}"


def _commonest(cause: str, refusals: Mapping[str, int]) -> list[NodeCount]:
    """Every node may have a refusal of its own, and a reason has to stay readable."""
    ranked = sorted((-count, words) for words, count in refusals.items())
    counts = [NodeCount(cause, -count, refusal=words) for count, words in ranked[:_MAX_REFUSALS]]
    rest = -sum(count for count, _ in ranked[_MAX_REFUSALS:])
    return [*counts, NodeCount(cause, rest, refusal="are ruled out for other causes")]


def _required_node(nodes: NodeCollection, shape: Shape) -> Reason:
    node = nodes.by_id.get(shape.required_node)
    free, capacity = (Right(shape, 0).room(node), node.capacity) if node else ({}, {})
    shortfalls = tuple(
        Shortfall(name, amount, max(0, free.get(name, 0)), capacity.get(name, 0))
        for name, amount in shape.need
        if amount > free.get(name, 0)
    )
    counts = []
    if node and (constraints := shape.filtered):
        if refusal := nodes.filters.predicate_class(constraints.class_id).verdict(node.id).refusal:
            counts.append(NodeCount("filter", 1, refusal=refusal))
        columns = nodes.columns()
        for rule, passes in nodes.filters.vetoes(constraints, columns):
            if not passes[columns.row[node.id]]:
                counts.append(NodeCount("rule", 1, refusal=_words(rule)))
    known = 1 if node else 0
    return Reason(Kind.REQUIRED_NODE, "", shape.required_node, shortfalls, known, tuple(counts[:1]))


def no_gang_room(partition: Partition, members: Members, right: Right) -> Reason | None:
    """Tries the gang, and describes the nodes as the first member that is left over finds them."""
    nodes = partition.nodes
    with Trial(partition, 0) as trial:
        left_over = packing.place_greedily(trial, nodes, members, right)
        if left_over is None:
            return None
        placed, reason = sum(bool(ask.key) for ask, _ in trial.places()), no_node(nodes, left_over)
    real = [(ask.shape, count) for ask, count in members.picks if ask.key]
    lack = Shortfall("members", sum(count for _, count in real), placed)
    return replace(
        reason,
        kind=Kind.GANG_NO_ROOM,
        shortfalls=(lack, *reason.shortfalls),
        declared=placed == lack.needed or left_over not in dict(real),
    )
