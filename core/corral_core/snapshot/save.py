"""From a partition to its records. Equal states give equal bytes."""

from collections.abc import Iterable, Mapping

from corral_core.config.model import Limit
from corral_core.messages import NO_TRAITS, Allocation, Constraints, Seat, Traits
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.constraints.classes import PredicateClass
from corral_core.objects.departures import Leaving
from corral_core.objects.hold import MAINTENANCE, Hold
from corral_core.objects.maintenance import window_of
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.objects.quorum import Placeholders, Quorum
from corral_core.objects.resource import Shape
from corral_core.objects.timers import Timer
from corral_core.snapshot import format as saved


def save_partition(partition: Partition) -> saved.Partition:
    queues, nodes = partition.queues.by_path.values(), partition.nodes.by_id.values()
    allocations = (allocation for node in nodes for allocation in node.allocations.values())
    numbers: dict[Constraints, int] = {}
    return saved.Partition(
        partition.name,
        partition.seq,
        partition.nodes.turn,
        partition.timers.due_ns(Timer.SWEEP, None),
        [_queue(queue) for queue in queues if queue.draining or not queue.managed],
        [_node(node, partition.now_ns) for node in nodes],
        [_application(partition, app) for app in partition.apps.values()],
        [
            _allocation(partition, allocation, numbers)
            for allocation in sorted(allocations, key=lambda a: a.seq)
        ],
        saved.recast(list(partition.history.records.values()), list[saved.Finished]),
        [_class(id, known) for id, known in sorted(partition.nodes.filters.classes.items())],
        _preemption(partition),
        _usage(partition),
        fragmentation.save() if (fragmentation := partition.nodes.ranking.fragmentation) else {},
        [_demand(*pair) for pair in partition.flow.recent.items()] if partition.flow else [],
        saved.recast(list(numbers), list[saved.Constraints]),
        saved.recast([f for _, f in sorted(partition.brakes.faults.items())], list[saved.Brake]),
        partition.incidents.stray_ns,
        partition.now_ns,
    )


def _demand(shape: Shape, tasks: float) -> saved.Demand:
    constraints = saved.recast(shape.constraints, saved.Constraints) if shape.constraints else None
    return saved.Demand(dict(shape.amounts), constraints, shape.limit_ns, tasks)


def _node(node: Node, now_ns: int) -> saved.Node:
    devices = saved.recast(node.layout.devices, list[saved.Device]) if node.layout.devices else []
    window = any(claim.purpose is MAINTENANCE for claim in node.holds) and window_of(node)
    overdue = bool(window and 0 < window[1] <= now_ns)
    attributes = dict(node.attributes)
    return saved.Node(node.id, node.capacity, attributes, node.schedulable, devices, overdue)


def _seat(seat: Seat | None) -> saved.Seat | None:
    return saved.recast(seat, saved.Seat) if seat else None


def _preemption(partition: Partition) -> saved.Preemption:
    return saved.Preemption(
        partition.turns.version,
        [
            saved.Chore(kind, _name(owner), *when)
            for kind, owner, *when in partition.chores.listed()
        ],
        dict(sorted(partition.budgets.items())),
        {app.id: version for app, version in partition.thwarted.apps.items()},
        partition.thwarted.retried_ns,
        dict(sorted(partition.over_max_since.items())),
        list(partition.departures.owed),
        [(kind, _name(owner)) for kind, owner in partition.chores.deferred],
        partition.brakes.paid_ns,
    )


def _name(owner: Application | Queue | None) -> str:
    return owner.path if isinstance(owner, Queue) else owner.id if owner else ""


def _usage(partition: Partition) -> saved.Usage | None:
    fairness, report_ns = partition.fairness, partition.timers.due_ns(Timer.USAGE, None)
    return saved.Usage(fairness.counted_ns, report_ns, fairness.histories()) if report_ns else None


def _class(id: int, known: PredicateClass) -> saved.PredicateClass:
    nodes = {node: (v.refusal, v.score) for node, v in sorted(known.exceptions.items())}
    otherwise = known.otherwise.refusal, known.otherwise.score
    return saved.PredicateClass(id, otherwise, nodes, known.scored)


def _queue(queue: Queue) -> saved.Queue:
    config = queue.config
    return saved.Queue(
        queue.path,
        queue.managed,
        queue.draining,
        config.leaf,
        dict(config.guaranteed),
        dict(config.max),
        config.max_applications,
        dict(config.properties),
        _limits(config.user_limits),
        _limits(config.group_limits),
    )


def _limits(limits: Mapping[str, Limit]) -> dict[str, saved.Limit]:
    return {
        name: saved.Limit(dict(limit.max_resources), limit.max_applications)
        for name, limit in limits.items()
    }


def _application(partition: Partition, app: Application) -> saved.Application:
    return saved.Application(
        app.id,
        app.queue.path,
        app.user,
        app.groups,
        dict(app.tags),
        app.submitted_ns,
        app.seq,
        [(state.value, time_ns) for state, time_ns in app.state_log],
        app.group,
        app.started,
        app.min_members,
        app.gang_stuck,
        dict(sorted(app.peak().items())),
        partition.timers.due_ns(Timer.STATE, app),
        partition.timers.due_ns(Timer.BACKOFF, app),
        list(_asks(partition, app, app.asks.values())),
        _quorum(app.quorum) if app.quorum else None,
        _placeholders(app.placeholders) if app.placeholders else None,
        _hold(partition, app.gang_hold) if app.gang_hold else None,
        app.gang_rounds,
        app.rests_until_ns,
        app.limit_ns,
        app.preempted_up_to,
        app.no_victims,
    )


def _quorum(quorum: Quorum) -> saved.Quorum:
    terms = saved.recast(quorum.terms, saved.Terms)
    return saved.Quorum(terms, dict(quorum.lost), quorum.minimum_until_ns)


def _placeholders(its: Placeholders) -> saved.Placeholders:
    return saved.Placeholders(dict(its.total), its.timeout_ns, its.hard, its.begun)


def _hold(partition: Partition, hold: Hold) -> saved.Hold:
    standing, asks = hold.standing, hold.app.asks
    return saved.Hold(
        hold.seq,
        partition.timers.due_ns(Timer.HOLD, hold) or 0,
        "",
        hold.purpose,
        hold.priority,
        [(node.id, dict(n), dict(hold.kept.get(node, ()))) for node, n in hold.needs.items()],
        dict(hold.quota),
        hold.start_ns,
        partition.timers.due_ns(Timer.REPLAN, hold) or 0,
        hold.planned_ns,
        hold.stale,
        (list(standing[0][0]), list(standing[0][1]), list(standing[1])) if standing else None,
        [(ask.seq, node.id) for ask, node in hold.places if asks.get(ask.key) is ask],
        hold.rounds,
        hold.broken,
    )


def _asks(partition: Partition, app: Application, asks: Iterable[Ask]) -> Iterable[saved.Ask]:
    for ask in asks:
        constraints = ask.shape.constraints
        yield saved.Ask(
            ask.key,
            dict(ask.shape.amounts),
            ask.priority,
            ask.created_ns,
            ask.seq,
            ask.remaining,
            ask.next_index,
            ask.shape.required_node,
            _traits(ask.traits),
            [_hold(partition, hold) for hold in app.holds.get(ask, ())],
            saved.recast(constraints, saved.Constraints) if constraints else None,
            ask.shape.limit_ns,
            ask.oversized,
            ask.rounds,
        )


def _allocation(
    partition: Partition, allocation: Allocation, numbers: dict[Constraints, int]
) -> saved.Allocation:
    own = allocation.constraints
    leaving = partition.departures.by_seq.get(allocation.seq)
    return saved.Allocation(
        allocation.app_id,
        allocation.key,
        allocation.node_id,
        dict(allocation.amounts),
        allocation.priority,
        allocation.placed_ns,
        allocation.seq,
        _traits(allocation.traits),
        allocation.memberships,
        allocation.end_ns,
        _leaving(partition, leaving) if leaving else None,
        partition.spared.get(allocation.seq, 0),
        _seat(allocation.seat),
        numbers.setdefault(own, len(numbers) + 1) if own else 0,
        allocation.asked_ns,
        allocation.swapped,
    )


def _leaving(partition: Partition, leaving: Leaving) -> saved.Leaving:
    record = saved.Leaving(leaving.cause, leaving.deadline_ns, leaving.stuck)
    if swap := leaving.swap:
        ask, shape = swap.ask, swap.shape
        live = partition.apps[leaving.allocation.app_id].asks.get(ask.key) is ask
        seq = (ask.seq if ask.shape is shape else -ask.seq) if live else 0
        record.swap = saved.Swap(
            seq, dict(shape.amounts), shape.memberships, swap.node_id, _seat(swap.seat)
        )
    return record


def _traits(traits: Traits) -> saved.Traits | None:
    return None if traits == NO_TRAITS else saved.recast(traits, saved.Traits)
