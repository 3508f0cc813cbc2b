"""From a partition to its records. Equal states give equal bytes."""

from collections.abc import Iterable, Mapping

import msgspec

from corral_core.config.model import Limit
from corral_core.messages import NO_TRAITS, Allocation, Traits
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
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
        msgspec.convert(
            msgspec.to_builtins(list(partition.history.records.values())), list[saved.Finished]
        ),
    )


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
    )


def _traits(traits: Traits) -> saved.Traits | None:
    if traits == NO_TRAITS:
        return None
    return saved.Traits(
        dict(traits.tags),
        traits.task_group,
        traits.placeholder,
        traits.originator,
        traits.preemption,
    )
