"""From records to a partition."""

import msgspec

from corral_core.config.model import Limit, QueueConfig
from corral_core.messages import NO_TRAITS, Allocation, Constraints, Traits, Verdict
from corral_core.objects import lifecycle
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask, Hold
from corral_core.objects.classes import PredicateClass
from corral_core.objects.history import Finished
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.states import State
from corral_core.objects.timers import Timer
from corral_core.snapshot import format as saved


def load_partition(partition: Partition, record: saved.Partition) -> None:
    """Fills a partition that has been given its config and nothing else."""
    partition.name, partition.seq, partition.nodes.turn = record.name, record.seq, record.turn
    for queue in record.queues:
        _load_queue(partition, queue)
    for node in record.nodes:
        partition.nodes.add(Node(node.id, node.capacity, node.attributes, node.schedulable))
    for entry in record.classes:
        wanted = partition.nodes.filters.classes[entry.id] = PredicateClass(
            Verdict(*entry.otherwise)
        )
        for node_id, verdict in entry.nodes.items():
            wanted.set(Verdict(*verdict), [node_id])
    holds = [hold for app in record.applications for hold in _load_application(partition, app)]
    for hold, review_ns in sorted(holds, key=lambda pair: pair[0].seq):
        partition.add_hold(hold, review_ns)
    for allocation in record.allocations:
        _load_allocation(partition, allocation)
    for state in record.applications:
        app = partition.apps[state.id]
        app.min_members = state.min_members
        app.changed()
        app.gang_stuck = state.gang_stuck
    for finished in saved.recast(record.finished, list[Finished]):
        lifecycle.remember(partition, finished)
    if record.sweep_ns is not None:
        partition.timers.set(Timer.SWEEP, None, record.sweep_ns)
    for known in partition.queues.by_path.values():
        partition.queues.note_if_empty(known)
    partition.rebuild()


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


def _load_application(partition: Partition, record: saved.Application) -> list[tuple[Hold, int]]:
    """Returns its holds, each with the time of its review."""
    queue = partition.queues.by_path[record.queue]
    app = Application(
        record.id, queue, record.user, record.groups, record.tags, record.submitted_ns, record.seq
    )
    app.state_log = [(State(state), time_ns) for state, time_ns in record.state_log]
    app.state = app.state_log[-1][0]
    app.group, app.started, app.past_peak = record.group, record.started, record.peak
    lifecycle.enter(partition, app)
    if record.state_ends_ns is not None:
        partition.timers.set(Timer.STATE, app, record.state_ends_ns)
    if record.backoff_ends_ns is not None:
        app.backing_off = True
        partition.timers.set(Timer.BACKOFF, app, record.backoff_ends_ns)
    holds = []
    for wish in record.asks:
        constraints = saved.recast(wish.constraints, Constraints) if wish.constraints else None
        shape = partition.shapes.of(tuple(wish.resources.items()), wish.required_node, constraints)
        ask = app.asks[wish.key] = Ask(
            wish.key,
            shape,
            wish.priority,
            wish.created_ns,
            wish.seq,
            _traits(wish.traits),
            wish.next_index,
        )
        if wish.remaining:
            app.set_remaining(ask, wish.remaining)
        for hold in wish.holds:
            node = partition.nodes.by_id[hold.node_id]
            holds.append((Hold(app, ask, node, hold.seq), hold.review_ns))
    return holds


def _load_allocation(partition: Partition, record: saved.Allocation) -> None:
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
    )
    (app.allocations if app else partition.foreign)[record.key] = allocation
    partition.book(app, node, allocation, 1)
    if allocation.traits.pinned():
        partition.nodes.pin(node, allocation.amounts, 1)


def _traits(record: saved.Traits | None) -> Traits:
    return Traits(**msgspec.structs.asdict(record)) if record else NO_TRAITS
