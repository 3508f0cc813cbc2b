"""Why something waits. Worked out when asked, by the checks that refused it, so never stale."""

from collections import Counter
from collections.abc import Mapping
from enum import Enum, auto

from msgspec import Struct

from corral_core.messages import Rule
from corral_core.objects.application import Application
from corral_core.objects.node_collection import NodeCollection
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Holder, Quota
from corral_core.objects.resource import Shape, Totals
from corral_core.objects.timers import Timer
from corral_core.planner import fit
from corral_core.planner.gangs import Members
from corral_core.planner.trial import Trial


class Kind(Enum):
    IN_LINE = auto()
    RESOURCE_MANAGER = auto()
    QUEUE_MAX = auto()
    USER_MAX = auto()
    GROUP_MAX = auto()
    QUEUE_MAX_APPLICATIONS = auto()
    USER_MAX_APPLICATIONS = auto()
    GROUP_MAX_APPLICATIONS = auto()
    STATE_AWARE = auto()
    BACKOFF = auto()
    NO_NODE = auto()
    REQUIRED_NODE = auto()
    GANG_INCOMPLETE = auto()
    GANG_NO_ROOM = auto()


class Shortfall(Struct, frozen=True):
    resource: str
    needed: int
    free: int
    limit: int = 0


class NodeCount(Struct, frozen=True):
    cause: str
    nodes: int
    resource: str = ""
    refusal: str = ""


class Reason(Struct, frozen=True):
    """The fields mean what they do in corral.v1.Reason."""

    kind: Kind
    queue: str = ""
    subject: str = ""
    shortfalls: tuple[Shortfall, ...] = ()
    nodes: int = 0
    node_counts: tuple[NodeCount, ...] = ()
    until_ns: int = 0
    projected: bool = False  # The limit is reached only once the asks ahead are counted.


_MAX_REFUSALS = 5
_OVER_MAX = {Holder.QUEUE: Kind.QUEUE_MAX, Holder.USER: Kind.USER_MAX, Holder.GROUP: Kind.GROUP_MAX}
_NO_SLOT = {
    Holder.QUEUE: Kind.QUEUE_MAX_APPLICATIONS,
    Holder.USER: Kind.USER_MAX_APPLICATIONS,
    Holder.GROUP: Kind.GROUP_MAX_APPLICATIONS,
}


def explain(
    partition: Partition, app: Application, shape: Shape, known: dict[Shape, Reason | None]
) -> Reason:
    """Why the application's asks of this shape wait. A gang's all wait for the same reason.

    `known` keeps what the nodes say of each shape, for as long as nothing changes.
    """
    have = app.waiting + len(app.allocations)
    if app.gang and have < app.min_members:
        return Reason(
            Kind.GANG_INCOMPLETE, shortfalls=(Shortfall("members", app.min_members, have),)
        )
    if reason := _kept_out(partition, app):
        return reason
    members = Members(partition, app) if app.gang else None
    total = members.total if members else shape
    quota = fit.without_room(app, total)
    # Root's limit is only the sum of the nodes, and they tell the story better.
    if quota and quota is not partition.queues.root.quota:
        return over_max(quota, total)
    if members and not members.uniform:
        reason = _no_gang_room(partition, members)
    elif total in known:
        reason = known[total]
    else:
        reason = _no_gang_room(partition, members) if members else _no_node(partition.nodes, shape)
        known[total] = reason
    return reason or (over_max(quota, total) if quota else Reason(Kind.IN_LINE))


def _kept_out(partition: Partition, app: Application) -> Reason | None:
    queue = app.queue
    if fit.out_of_turn(app):
        ahead = min(queue.starting, key=lambda app: app.seq, default=queue.accepted.first)
        turn = Shortfall("applications", 1, 0, 1)
        return Reason(Kind.STATE_AWARE, queue.path, ahead.id if ahead else "", (turn,))
    if quota := fit.without_slot(app):
        return no_slot(quota)
    if app.backing_off:
        until_ns = partition.timers.due_ns(Timer.BACKOFF, app) or 0
        return Reason(Kind.BACKOFF, queue.path, until_ns=until_ns)
    return None


def no_slot(quota: Quota, *, projected: bool = False) -> Reason:
    slot = Shortfall("applications", 1, 0, quota.max_running)
    return Reason(_NO_SLOT[quota.holder], quota.path, quota.name, (slot,), projected=projected)


def over_max(quota: Quota, shape: Shape, *, projected: Totals | None = None) -> Reason:
    """`projected` stands in for the quota's present usage."""
    totals = quota.used if projected is None else projected
    shortfalls = []
    for name, amount in shape.need:
        limit, used = quota.max.get(name, quota.otherwise), totals.get(name, 0)
        if used + amount > limit:
            shortfalls.append(Shortfall(name, amount, max(0, int(limit) - used), int(limit)))
    return Reason(
        _OVER_MAX[quota.holder],
        quota.path,
        quota.name,
        tuple(shortfalls),
        projected=projected is not None,
    )


def _no_node(nodes: NodeCollection, shape: Shape) -> Reason | None:
    if nodes.find(shape):
        return None
    if shape.required_node:
        return _required_node(nodes, shape)
    columns = nodes.columns()
    total, suitable = len(columns.nodes), columns.schedulable
    counts = [NodeCount("draining", total - int(suitable.sum()))]
    if constraints := shape.filtered:
        wanted = nodes.filters.predicate_class(constraints.class_id)
        counts += _commonest("filter", wanted.refusals(columns, suitable))
        suitable = suitable & wanted.passes(columns)
    left = usable = suitable & columns.open
    counts.append(NodeCount("reserved", int(suitable.sum() - usable.sum())))
    shortfalls = []
    for name, amount in shape.need:
        free = columns.free(name)[usable]
        largest = int(
            columns.reachable(name)[suitable if shape.filtered else slice(None)].max(initial=0)
        )
        lacking = int((free < amount).sum())
        counts.append(NodeCount("lacks", lacking, name))
        # With no node open, what the reserved ones have freed so far is the telling figure.
        most = int((free if len(free) else columns.free(name)[suitable]).max(initial=0))
        if lacking or not len(free):
            shortfalls.append(Shortfall(name, amount, most, largest))
        left = left & (columns.free(name) >= amount)
    refusals: Counter[str] = Counter()
    for rule, passes in nodes.filters.vetoes(constraints, columns) if constraints else ():
        refusals[_words(rule)] += int((left & ~passes).sum())
        left = left & passes
    counts += _commonest("rule", refusals)
    counted = tuple(count for count in counts if count.nodes)
    return Reason(Kind.NO_NODE, shortfalls=tuple(shortfalls), nodes=total, node_counts=counted)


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
    free, capacity = (node.free, node.capacity) if node else ({}, {})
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


def _no_gang_room(partition: Partition, members: Members) -> Reason | None:
    """Tries the gang, and describes the nodes as the first member that is left over finds them."""
    with Trial(partition, budget=members.count) as trial:
        placed = members.place(trial)
        reason = _no_node(partition.nodes, members.left_over) if members.left_over else None
    if reason is None:
        return None
    shortfalls = (Shortfall("members", members.count, placed), *reason.shortfalls)
    return Reason(
        Kind.GANG_NO_ROOM, "", reason.subject, shortfalls, reason.nodes, reason.node_counts
    )
