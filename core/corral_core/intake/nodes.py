"""Nodes arriving, changing and leaving."""

from corral_core.config.model import INT64_MAX
from corral_core.intake.checks import (
    MAX_NODES,
    MAX_TAGS,
    InvalidInputError,
    check_amounts,
    check_at_most,
    check_name,
    quote,
)
from corral_core.intake.predicates import plan_maintenance, set_attributes
from corral_core.messages import (
    MAINTENANCE_ATTRIBUTE,
    Accepted,
    Amounts,
    ChangeNode,
    NodeAction,
    SetAttributes,
)
from corral_core.objects import lifecycle, swapping
from corral_core.objects.journal import What
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Totals

CREATIONS = (NodeAction.CREATE, NodeAction.CREATE_DRAINING)


def change_node(partition: Partition, change: ChangeNode) -> None:
    node = partition.nodes.by_id.get(change.node_id)
    if change.action in CREATIONS:
        if node:
            raise InvalidInputError(f"node {quote(node.id)} already exists")
        _create(partition, change)
    elif change.action is NodeAction.UNKNOWN:
        raise InvalidInputError("the action is missing or unknown")
    elif node is None:
        return
    elif change.action is NodeAction.UPDATE:
        _update(partition, node, change)
    elif change.action is NodeAction.REMOVE:
        _remove(partition, node)
    else:
        _set_schedulable(partition, node, change.action is NodeAction.RESUME)


def _capacity(amounts: Amounts) -> Totals:
    check_amounts(amounts)
    return {name: amount for name, amount in amounts if amount}


def _create(partition: Partition, change: ChangeNode) -> None:
    check_name("node id", change.node_id)
    check_at_most("the number of nodes", len(partition.nodes.by_id) + 1, MAX_NODES)
    check_at_most("the number of attributes", len(change.attributes), MAX_TAGS)
    capacity = _capacity(change.capacity or ())
    node = Node(change.node_id, capacity, change.attributes, change.action is NodeAction.CREATE)
    partition.nodes.add(node)
    if MAINTENANCE_ATTRIBUTE in node.attributes:
        plan_maintenance(partition, node)
    partition.turns.capacity_changed()
    partition.turns.nodes_eased([node])
    partition.effects.append(Accepted(partition.name, "node", node.id))
    partition.journal.add(What.NODE_ADDED, amounts=change.capacity or (), node_id=node.id)


def _update(partition: Partition, node: Node, change: ChangeNode) -> None:
    capacity = node.capacity if change.capacity is None else _capacity(change.capacity)
    merged = {**node.attributes, **change.attributes}
    set_attributes(partition, SetAttributes(change.partition, node.id, merged))
    if capacity == node.capacity:
        return
    partition.nodes.resize(node, capacity)
    partition.journal.add(What.NODE_RESIZED, amounts=change.capacity or (), node_id=node.id)
    partition.holds.drop_futile(node)
    if MAINTENANCE_ATTRIBUTE in node.attributes:
        plan_maintenance(partition, node)
    partition.turns.capacity_changed()
    partition.turns.nodes_eased([node])


def _set_schedulable(partition: Partition, node: Node, schedulable: bool) -> None:
    if schedulable == node.schedulable:
        return
    node.schedulable = schedulable
    text = f"schedulable: {str(schedulable).lower()}"
    partition.journal.add(What.NODE_SCHEDULABLE, node_id=node.id, text=text)
    partition.nodes.changed(node)
    if schedulable:
        partition.turns.nodes_eased([node])
    else:
        partition.holds.drain(node)


def _remove(partition: Partition, node: Node) -> None:
    partition.holds.set_maintenance(node, None, partition.now_ns)
    partition.holds.give_up(node, node.holds)
    message, going = f"node {quote(node.id)} was removed", partition.departures.by_seq
    for leaving in going.values():
        if leaving.swap and leaving.swap.node_id == node.id:
            swapping.cancel(partition, partition.apps[leaving.allocation.app_id], leaving)
    for allocation in list(node.allocations.values()):
        app = partition.apps.get(allocation.app_id)
        if app is None:
            partition.free(None, [allocation])
            continue
        if allocation.seq in going:
            partition.departures.owe(app.id, allocation.key)
            lifecycle.release_leaving(partition, app, going[allocation.seq], message)
        else:
            lifecycle.release(partition, app, [allocation], message, What.LOST)
        lifecycle.complete_if_idle(partition, app)
    partition.nodes.remove(node)
    partition.journal.add(What.NODE_REMOVED, node_id=node.id)
    partition.turns.nodes_eased()  # An empty domain may have gone with it.
    partition.turns.capacity_changed()


def check_bookable(node: Node, amounts: Amounts, replacing: Amounts = ()) -> None:
    """Work that is reported may overfill a node, but its total must remain a 64-bit number."""
    for name, amount in amounts:
        used = node.capacity.get(name, 0) - node.free.get(name, 0)
        if used + amount > INT64_MAX and used + amount - dict(replacing).get(name, 0) > INT64_MAX:
            raise InvalidInputError(f"{quote(name)} on node {quote(node.id)} overflows 64 bits")
