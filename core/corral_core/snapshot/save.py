"""From a partition to its records. Equal states give equal bytes."""

from collections.abc import Iterable, Mapping

from corral_core.config.model import Limit
from corral_core.messages import NO_TRAITS, Allocation, Traits
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.classes import PredicateClass
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.objects.timers import Timer
from corral_core.snapshot import format as saved


def save_partition(partition: Partition) -> saved.Partition:
    queues, nodes = partition.queues.by_path.values(), partition.nodes.by_id.values()
    allocations = (allocation for node in nodes for allocation in node.allocations.values())
    return saved.Partition(
        partition.name,
        partition.seq,
        partition.nodes.turn,
        partition.timers.due_ns(Timer.SWEEP, None),
        [_queue(queue) for queue in queues if queue.draining or not queue.managed],
        [saved.Node(n.id, n.capacity, dict(n.attributes), n.schedulable) for n in nodes],
        [_application(partition, app) for app in partition.apps.values()],
        [_allocation(allocation) for allocation in sorted(allocations, key=lambda a: a.seq)],
        saved.recast(list(partition.history.records.values()), list[saved.Finished]),
        [_class(id, known) for id, known in sorted(partition.nodes.filters.classes.items())],
    )


def _class(id: int, known: PredicateClass) -> saved.PredicateClass:
    nodes = {node: (v.refusal, v.score) for node, v in sorted(known.exceptions.items())}
    return saved.PredicateClass(id, (known.otherwise.refusal, known.otherwise.score), nodes)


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
            [
                saved.Hold(hold.node.id, hold.seq, partition.timers.due_ns(Timer.HOLD, hold) or 0)
                for hold in app.holds.get(ask, ())
            ],
            saved.recast(constraints, saved.Constraints) if constraints else None,
        )


def _allocation(allocation: Allocation) -> saved.Allocation:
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
    )


def _traits(traits: Traits) -> saved.Traits | None:
    return None if traits == NO_TRAITS else saved.recast(traits, saved.Traits)
