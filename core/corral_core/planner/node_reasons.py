"""What the nodes have against a shape or a gang, in numbers."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from corral_core.messages import DeviceRequest, Grouping, Rule, Spanning, Strategy, Topology
from corral_core.objects.hold import MAINTENANCE, Right
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape
from corral_core.planner import packing
from corral_core.planner.formations import Formation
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
        wanted = nodes.filters.wanted(constraints)
        counts += _commonest("filter", wanted.refusals(columns, suitable))
        suitable = suitable & wanted.passes(columns)
    usable, causes = suitable.copy(), Counter[str]()
    for row in columns.taking(shape, "unused", suitable & columns.held).tolist():
        node = columns.nodes[row]
        if not node.takes(shape, node.free):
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
    if shape.devices:
        roomy, left = (
            int(left.sum()),
            np.isin(np.arange(len(left)), columns.taking(shape, "unused", left)),
        )
        counts.append(NodeCount("devices", roomy - int(left.sum()), refusal=_lack(shape.devices)))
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


def _lack(request: DeviceRequest) -> str:
    if request.refusal:
        return request.refusal
    (first, *others), *alternatives = (each.selections for each in request.alternatives)
    if others or alternatives or first.all:
        return "lack the devices that it asks for"
    what = "device" if first.count == 1 else "devices"
    what = f"{what} with room for its slice" if first.slice else f"free {what}"
    how = {
        Grouping.ONE_GROUP: f" in one {first.level}",
        Grouping.WHOLE_GROUPS: f" that make up whole {first.level} groups",
        Grouping.BALANCED: f", as many from each {first.level}",
    }
    return f"lack {first.count} {what}{how.get(first.grouping, '')}"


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
        if refusal := nodes.filters.wanted(constraints).verdict(node.id).refusal:
            counts.append(NodeCount("filter", 1, refusal=refusal))
        columns = nodes.columns()
        for rule, passes in nodes.filters.vetoes(constraints, columns):
            if not passes[columns.row[node.id]]:
                counts.append(NodeCount("rule", 1, refusal=_words(rule)))
    if node and shape.devices and not shortfalls and not node.fit(shape.devices, free):
        counts.append(NodeCount("devices", 1, refusal=_lack(shape.devices)))
    known = 1 if node else 0
    return Reason(Kind.REQUIRED_NODE, "", shape.required_node, shortfalls, known, tuple(counts[:1]))


def no_gang_room(partition: Partition, members: Members, right: Right) -> Reason | None:
    """Tries the gang, and describes the nodes as the first member that is left over finds them."""
    nodes = partition.nodes
    no_domain = None
    with Trial(partition, 0) as trial:
        if members.in_sets:
            near = right.own.needs if right.own else {}
            if packing.pack(trial, nodes, members, right, near):
                return None
            formations = members.formations(nodes)
            stuck = next((f for f in formations if not f.place(trial, right, near=near)), None)
            no_domain = _no_domain(nodes, stuck or formations[0], right)
            trial.undo_to(0)
        left_over = packing.place_greedily(trial, nodes, members, right)
        if left_over is None:
            return no_domain
        placed, reason = sum(bool(ask.key) for ask, _ in trial.places()), no_node(nodes, left_over)
    real = [(ask.shape, count) for ask, count in members.picks if ask.key]
    lack = Shortfall("members", sum(count for _, count in real), placed)
    return replace(
        reason,
        kind=Kind.GANG_NO_ROOM,
        shortfalls=(lack, *reason.shortfalls),
        declared=placed == lack.needed or left_over not in dict(real),
    )


def _no_domain(nodes: NodeCollection, formation: Formation, right: Right) -> Reason:
    topology, columns = formation.topology, nodes.columns()
    assert topology
    slots = formation.slots("free", np.ones(len(columns.nodes), bool), right)
    level = topology.required or topology.chunk_level or topology.levels[-1]
    most = int(np.bincount(columns.path(topology.down_to(level)), slots, minlength=1).max())
    lack = Shortfall("members", formation.count, most)
    return Reason(Kind.GANG_NO_DOMAIN, "", level, (lack,), len(columns.nodes), rule=_rule(topology))


def _rule(topology: Topology) -> str:
    """It follows "there is room, but not"."""
    inner, strategy = topology.levels[-1], topology.strategy
    if strategy is Strategy.TIGHTEST:
        chunks = f"with each {topology.chunk} ranks in one {topology.chunk_level or inner}"
        parts = [f"in one {topology.required}"] * bool(topology.required)
        return " and ".join(parts + [chunks] * (topology.chunk > 1)) or "as its other rules ask"
    if strategy is Strategy.BLOCKS:
        return f"in blocks of {topology.chunk or 1} nodes that are each in one {inner}"
    if topology.spanning is Spanning.NEVER:
        return f"on a node each in one {inner}"
    if strategy is Strategy.ROWS:
        return f"in rows of {topology.width} nodes whose {inner} carries no other spanning job"
    return f"on a node each while sharing its {inner} in at most {topology.shared} places"
