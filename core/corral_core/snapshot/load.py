"""From records to a partition."""

from msgspec.structs import replace

from corral_core.config.model import Limit, QueueConfig
from corral_core.messages import (
    NO_TERMS,
    NO_TRAITS,
    Allocation,
    Brake,
    Cause,
    Constraints,
    Device,
    GangTerms,
    Seat,
    Traits,
    Verdict,
)
from corral_core.objects import lifecycle, swapping
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.constraints.classes import PredicateClass
from corral_core.objects.departures import Leaving, Swap
from corral_core.objects.devices.layouts import layout_of, seat_on
from corral_core.objects.history import Finished
from corral_core.objects.hold import REQUIRED, WAITING, Hold, Purpose
from corral_core.objects.holds import claimed
from corral_core.objects.maintenance import window_of
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.quorum import Placeholders, Quorum
from corral_core.objects.resource import Shape
from corral_core.objects.states import State
from corral_core.objects.timers import Timer
from corral_core.snapshot import format as saved


def load_partition(partition: Partition, record: saved.Partition) -> None:
    """Fills a partition that has been given its config and nothing else."""
    partition.name = partition.holds.partition = record.name
    partition.seq, partition.nodes.turn = record.seq, record.turn
    partition.brakes.faults |= {f.name: f for f in saved.recast(record.faults, list[Brake])}
    partition.incidents.stray_ns = record.stray_ns
    partition.now_ns = record.now_ns or partition.now_ns
    for queue in record.queues:
        _load_queue(partition, queue)
    for node in record.nodes:
        partition.nodes.add(Node(node.id, node.capacity, node.attributes, node.schedulable))
        if node.devices:
            layout = layout_of(saved.recast(node.devices, tuple[Device, ...]))
            partition.nodes.set_layout(partition.nodes.by_id[node.id], layout)
    if fragmentation := partition.nodes.ranking.fragmentation:
        fragmentation.load(record.packing)
    if partition.flow:
        partition.flow.recent = {_shape(partition, each): each.tasks for each in record.flow_demand}
    for entry in record.classes:
        wanted = partition.nodes.filters.classes[entry.id] = PredicateClass(
            Verdict(*entry.otherwise)
        )
        wanted.scored = entry.scored
        for node_id, verdict in entry.nodes.items():
            wanted.set(Verdict(*verdict), [node_id])
    for node in record.nodes:
        each = partition.nodes.by_id[node.id]
        as_of_ns = 0 if node.window_overdue else partition.now_ns
        partition.holds.set_maintenance(each, window_of(each), as_of_ns)
    as_they_came = sorted(record.applications, key=lambda app: app.seq)
    holds = [hold for app in as_they_came for hold in _load_application(partition, app)]
    asks = {ask.seq: ask for app in partition.apps.values() for ask in app.asks.values()}
    constraints = [None, *saved.recast(record.constraints, list[Constraints])]
    for allocation in record.allocations:
        _load_allocation(partition, allocation, asks, constraints[allocation.constraints])
    holds.sort(key=lambda pair: pair[0].seq)
    for hold, details in holds:
        _load_hold(partition, hold, details, asks)
    for state in record.applications:
        app = partition.apps[state.id]
        app.changed()
        app.gang_stuck = state.gang_stuck
    for hold, details in holds:  # Last, since each change above may have reset these.
        hold.stale, hold.planned_ns = details.stale, details.planned_ns
    _load_preemption(partition, record.preemption or saved.Preemption())
    if record.usage:
        partition.fairness.counted_ns = record.usage.counted_ns
        partition.timers.set(Timer.USAGE, None, record.usage.report_ns)
        for path, history in record.usage.queues.items():
            partition.fairness.restore(path, history, record.usage.counted_ns)
    for finished in saved.recast(record.finished, list[Finished]):
        lifecycle.remember(partition, finished)
    if record.sweep_ns is not None:
        partition.timers.set(Timer.SWEEP, None, record.sweep_ns)
    for known in partition.queues.by_path.values():
        partition.queues.note_if_empty(known)
    partition.rebuild()


def _shape(partition: Partition, record: saved.Ask | saved.Demand, node_id: str = "") -> Shape:
    constraints = saved.recast(record.constraints, Constraints) if record.constraints else None
    amounts = tuple(record.resources.items())
    return partition.shapes.of(amounts, node_id, constraints, record.limit_ns)


def _load_queue(partition: Partition, record: saved.Queue) -> None:
    above, _, name = record.path.rpartition(".")
    config = QueueConfig(
        name,
        record.leaf,
        guaranteed=record.guaranteed,
        max=record.max,
        max_applications=record.max_applications,
        properties=record.properties,
        user_limits=_limits(record.user_limits),
        group_limits=_limits(record.group_limits),
    )
    queue = partition.queues.add(partition.queues.by_path[above], config, managed=record.managed)
    queue.draining = record.draining


def _limits(records: dict[str, saved.Limit]) -> dict[str, Limit]:
    return {name: Limit(r.max_resources, r.max_applications) for name, r in records.items()}


def _load_application(
    partition: Partition, record: saved.Application
) -> list[tuple[Hold, saved.Hold]]:
    """Returns its holds, which have yet to be filled in from their records."""
    queue = partition.queues.by_path[record.queue]
    app = Application(
        record.id, queue, record.user, record.groups, record.tags, record.submitted_ns, record.seq
    )
    app.state_log = [(State(state), time_ns) for state, time_ns in record.state_log]
    app.state = app.state_log[-1][0]
    app.group, app.started, app.past_peak = record.group, record.started, record.peak
    app.limit_ns, app.no_victims = record.limit_ns, record.no_victims
    app.preempted_up_to = record.preempted_up_to
    _load_gang(app, record)
    lifecycle.enter(partition, app)
    if record.state_ends_ns is not None:
        partition.timers.set(Timer.STATE, app, record.state_ends_ns)
    if app.quorum and (kept := app.quorum.terms.kept):
        partition.timers.set(Timer.KEPT, app, kept.until_ns)
    if record.backoff_ends_ns is not None:
        app.backing_off = True
        partition.timers.set(Timer.BACKOFF, app, record.backoff_ends_ns)
    holds = []
    app.queue.root.asks += len(record.asks)
    for wish in record.asks:
        shape = _shape(partition, wish, wish.required_node)
        ask = app.asks[wish.key] = Ask(
            wish.key,
            shape,
            wish.priority,
            wish.created_ns,
            wish.seq,
            _traits(wish.traits),
            wish.next_index,
            oversized=wish.oversized,
            rounds=wish.rounds,
        )
        if wish.remaining:
            app.set_remaining(ask, wish.remaining)
        holds += [(_hold(app, ask, hold), hold) for hold in wish.holds]
    if record.gang_hold:
        holds.append((_hold(app, None, record.gang_hold), record.gang_hold))
    return holds


def _load_gang(app: Application, record: saved.Application) -> None:
    if quorum := record.quorum:
        app.quorum = Quorum(record.min_members, saved.recast(quorum.terms, GangTerms))
        app.quorum.lost = tuple(quorum.lost.items())
        app.quorum.minimum_until_ns = quorum.minimum_until_ns
    elif record.min_members:
        app.quorum = Quorum(record.min_members, NO_TERMS)
    if its := record.placeholders:
        app.placeholders = Placeholders(app, tuple(its.total.items()), its.timeout_ns, its.hard)
        app.placeholders.begun = its.begun
    app.gang_rounds, app.rests_until_ns = record.gang_rounds, record.rests_until_ns


def _hold(app: Application, ask: Ask | None, record: saved.Hold) -> Hold:
    if record.purpose is not None:
        return Hold(app, ask, Purpose(record.purpose), record.priority, record.seq)
    assert ask
    return Hold(
        app, ask, REQUIRED if ask.shape.required_node else WAITING, ask.priority, record.seq
    )


def _load_hold(partition: Partition, hold: Hold, record: saved.Hold, asks: dict[int, Ask]) -> None:
    nodes, holds = partition.nodes.by_id, partition.holds
    hold.quota = tuple(record.quota.items())
    hold.rounds, hold.broken = record.rounds, record.broken
    if record.standing:
        key, rank, precedence = record.standing
        hold.standing = (tuple(key), tuple(rank)), tuple(precedence)
    # A plan can outlast a node, and then has to be found to have failed.
    hold.places = [
        (asks[seq], nodes.get(id) or Node(id, {}, {}, schedulable=False))
        for seq, id in record.places
    ]
    holds.add(hold)
    needs = {nodes[id]: tuple(amounts.items()) for id, amounts, _ in record.nodes}
    if record.node_id:
        needs[nodes[record.node_id]] = claimed((), hold.shape, 1, nodes[record.node_id])
    kept = {nodes[id]: tuple(amounts.items()) for id, _, amounts in record.nodes if amounts}
    holds.set_room(hold, needs, record.start_ns, None if record.node_id else kept)
    for kind, due_ns in ((Timer.HOLD, record.review_ns), (Timer.REPLAN, record.replan_ns)):
        if due_ns:
            partition.timers.set(kind, hold, due_ns)


def _load_allocation(
    partition: Partition,
    record: saved.Allocation,
    asks: dict[int, Ask],
    constraints: Constraints | None,
) -> None:
    app = partition.apps[record.app_id] if record.app_id else None
    node = partition.nodes.by_id[record.node_id]
    allocation = node.allocations[record.seq] = Allocation(
        partition.name,
        record.app_id,
        record.key,
        node.id,
        tuple(record.resources.items()),
        record.priority,
        _traits(record.traits),
        record.placed_ns,
        record.seq,
        record.memberships,
        record.end_ns,
        _seat(record.seat),
        constraints,
        record.asked_ns,
        record.swapped,
    )
    partition.book(app, node, allocation, 1)
    partition.index(allocation, node, 1)
    if record.spared_ns:
        partition.spared[record.seq] = record.spared_ns
    if app and (going := record.leaving):
        leaving = Leaving(allocation, Cause(going.cause), going.deadline_ns, going.stuck)
        if going.swap:
            leaving.swap = _swap(going.swap, asks)
            swapping.book(partition, app, allocation, leaving.swap, 1)
            app.refile(leaving.swap.ask)
        partition.departures.add(app, [leaving])
    else:
        (app.allocations if app else partition.foreign)[record.key] = allocation
        partition.enrol(app, allocation, 1)


def _swap(record: saved.Swap, asks: dict[int, Ask]) -> Swap:
    shape = Shape(tuple(record.resources.items()), "", Constraints(memberships=record.memberships))
    ask = asks.get(abs(record.ask_seq)) or Ask("", shape, 0, 0, 0, NO_TRAITS)
    return Swap(ask, ask.shape if record.ask_seq > 0 else shape, record.node_id, _seat(record.seat))


def _seat(record: saved.Seat | None) -> Seat | None:
    if record is None:
        return None
    seat = saved.recast(record, Seat)
    return replace(seat, room=seat_on(seat.devices).room)


def _load_preemption(partition: Partition, record: saved.Preemption) -> None:
    apps = partition.apps
    for chore in record.chores:
        owners = partition.queues.by_path if chore.kind == Timer.TRIM else apps
        owner = owners.get(chore.owner)
        if owner or not chore.owner:
            partition.chores.set(Timer(chore.kind), owner, chore.due_ns, chore.order)
    for kind, name in record.deferred:
        owners = partition.queues.by_path if kind == Timer.TRIM else apps
        if name in owners:
            partition.chores.deferred[Timer(kind), owners[name]] = None
    partition.brakes.paid_ns = record.paid_ns
    partition.turns.version, partition.thwarted.retried_ns = record.version, record.retried_ns
    partition.budgets, partition.over_max_since = record.budgets, record.over_max_since
    partition.thwarted.apps = {apps[id]: version for id, version in record.thwarted.items()}
    for app_id, key in record.owed:
        partition.departures.owe(app_id, key)


def _traits(record: saved.Traits | None) -> Traits:
    return saved.recast(record, Traits) if record else NO_TRAITS
