"""Why something waits. Worked out when asked, by the checks that refused it, so never stale."""

from collections.abc import Callable, Hashable

from msgspec.structs import replace

from corral_core.messages import Brake, BrakeKind
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.hold import FREED, Hold, Right
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Holder, Quota
from corral_core.objects.resource import Shape, Totals, summed, total
from corral_core.objects.states import RESUMING
from corral_core.objects.timers import Timer
from corral_core.planner import fit
from corral_core.planner.choices import choices, complete, in_gang
from corral_core.planner.members import Members
from corral_core.planner.node_reasons import no_gang_room, no_node
from corral_core.planner.refusals import Kind, Reason, Shortfall

_OVER_MAX = {Holder.QUEUE: Kind.QUEUE_MAX, Holder.USER: Kind.USER_MAX, Holder.GROUP: Kind.GROUP_MAX}
_NO_LIMIT_IN_THE_WAY = (Kind.GANG_NO_ROOM, Kind.GANG_NO_DOMAIN, Kind.IN_LINE)
_NO_SLOT = {
    Holder.QUEUE: Kind.QUEUE_MAX_APPLICATIONS,
    Holder.USER: Kind.USER_MAX_APPLICATIONS,
    Holder.GROUP: Kind.GROUP_MAX_APPLICATIONS,
}


def situation(app: Application, ask: Ask) -> Hashable:
    """Asks of one application wait for the same reason if this is the same for them."""
    if in_gang(app, ask):
        return None
    hold = next(iter(app.holds.get(ask, ())), None)
    return ask.shape, hold, _parked(app, ask) and ask.traits.task_group


def explain(
    partition: Partition, app: Application, ask: Ask, known: dict[Shape, Reason | None]
) -> Reason:
    """`known` keeps what the nodes say of each shape, for as long as nothing changes."""
    if app.brake:
        return braked(app.brake)
    gang = in_gang(app, ask)
    if not gang and _parked(app, ask):
        return Reason(Kind.PLACEHOLDER, subject=ask.traits.task_group)
    if gang and not complete(app):
        return incomplete(app)
    own = app.gang_hold if gang else next(iter(app.holds.get(ask, ())), None)
    if reason := _kept_out(partition, app, held=own is not None):
        return reason
    if gang:
        reason = _gang_reason(partition, app, known)
    else:
        right = Right(ask.shape, partition.now_ns, own or fit.right_of(app, ask.shape, 0).own)
        reason = _refusal(app, ask.shape, right, lambda: _no_room(partition, ask, right, known))
    if reason.kind is Kind.IN_LINE:
        return reason
    if own and own.purpose is FREED and not own.broken:
        return _victims_leaving(partition, own)
    return replace(reason, preemption=app.no_victims) if app.no_victims else reason


def braked(brake: Brake) -> Reason:
    if brake.kind is BrakeKind.FAULT:
        return Reason(Kind.SET_ASIDE, until_ns=brake.until_ns, brake=brake)
    return Reason(Kind.BRAKE, brake.name if brake.kind is BrakeKind.QUEUE else "", brake=brake)


def _parked(app: Application, ask: Ask) -> bool:
    if not app.placeholders or not ask.traits.task_group:
        return False
    group = app.placeholders.groups.get(ask.traits.task_group)
    return bool(group and (ask in group.parked or ask.swapping or app.state is RESUMING))


def incomplete(app: Application) -> Reason:
    if app.placeholders and not app.short:
        asked = total((ask.shape, ask.remaining) for ask in app.placeholders.asked())
        known = dict(summed(asked.items(), app.placeholders.held.items()))
        short = [(name, n) for name, n in app.placeholders.total if n > known.get(name, 0)]
        lacks = [Shortfall(name, n, known.get(name, 0)) for name, n in short]
        return Reason(Kind.GANG_INCOMPLETE, shortfalls=tuple(lacks))
    assert app.quorum
    for role, missing in app.quorum.missing_roles(app.roles or {}).items():
        waiting = sum(ask.remaining for ask in app.asks.values() if ask.traits.task_group == role)
        if waiting < missing:
            least = dict(app.quorum.terms.role_minimums)[role]
            lack = Shortfall("members", least, least - missing + waiting)
            return Reason(Kind.GANG_INCOMPLETE, subject=role, shortfalls=(lack,))
    have = app.waiting + len(app.allocations) + app.quorum.terms.succeeded
    lack = Shortfall("members", have - app.waiting + app.missing(), have)
    return Reason(Kind.GANG_INCOMPLETE, shortfalls=(lack,))


def _refusal(
    app: Application, shape: Shape, right: Right, nodes_say: Callable[[], Reason | None]
) -> Reason:
    quota = fit.without_room(app, shape, right)
    # Root's limit is only the sum of the nodes, and they tell the story better.
    reason = None if quota and quota is not app.quotas[-1] else nodes_say()
    if reason or not quota:
        return reason or Reason(Kind.IN_LINE)
    if quota.admits(shape):
        held = dict(summed(quota.used.items(), fit.held_against(quota, right).items()))
        return over_max(quota, shape, projected=held)
    return over_max(quota, shape)


def _no_room(
    partition: Partition, ask: Ask, right: Right, known: dict[Shape, Reason | None]
) -> Reason | None:
    nodes, shape = partition.nodes, ask.shape
    if shape.arranged() and fit.node_for(nodes, shape, right):
        return no_gang_room(partition, Members(partition, [(ask, 1)], gang=False), right)
    if (right.own or shape not in known) and fit.node_for(nodes, shape, right):
        return None
    if shape not in known:
        known[shape] = no_node(nodes, shape)
    return known[shape]


def _gang_reason(
    partition: Partition, app: Application, known: dict[Shape, Reason | None]
) -> Reason:
    """That of its preferred members, unless other members would do."""
    options, reasons = choices(partition, app), []
    for members in dict.fromkeys((options[0], options[-1])):
        right = Right(members.standard, partition.now_ns, app.gang_hold)

        def nodes_say(members: Members = members, right: Right = right) -> Reason | None:
            if right.own or not members.uniform:
                return no_gang_room(partition, members, right)
            if members.total not in known:
                known[members.total] = no_gang_room(partition, members, right)
            return known[members.total]

        reasons.append(_refusal(app, members.total, right, nodes_say))
    return reasons[0] if reasons[0].kind in _NO_LIMIT_IN_THE_WAY else reasons[-1]


def _victims_leaving(partition: Partition, hold: Hold) -> Reason:
    going = partition.departures.by_seq
    awaited = [going[seq] for node in hold.needs for seq in node.allocations if seq in going]
    until_ns = min((each.deadline_ns for each in awaited if not each.stuck), default=0)
    leaving = Shortfall("allocations", len(awaited), 0)
    return Reason(Kind.VICTIMS_LEAVING, shortfalls=(leaving,), until_ns=until_ns)


def _kept_out(partition: Partition, app: Application, *, held: bool) -> Reason | None:
    queue = app.queue
    if not held and fit.out_of_turn(app):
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
