"""Working a partition's totals out again from its facts, after a change that was cut short."""

from corral_core.objects import swapping
from corral_core.objects.application import Application
from corral_core.objects.constraints.counters import Counters
from corral_core.objects.constraints.sets import Sets
from corral_core.objects.endings import Endings
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.resource import add


def recount(partition: Partition, culprit: Application | None) -> None:
    """Allocations, holds and what each ask still waits for are taken as they are.

    Only the culprit's asks are filed again, as a turn touches no others.
    """
    nodes = partition.nodes
    nodes.filters.counters, nodes.filters.sets = Counters(), Sets()
    partition.endings, nodes.pinned = Endings(), set()
    for node in nodes.by_id.values():
        _recount_node(partition, node)
    nodes.reorder()
    partition.forget_ledger()
    for app in partition.apps.values():
        _recount_work(partition, app)
        app.forget_order(asks_too=app is culprit)
    partition.rebuild()
    if culprit:
        culprit.file_all()
        partition.app_changed(culprit)


def _recount_node(partition: Partition, node: Node) -> None:
    node.free, node.reachable, node.kept = node.whole(), node.whole(), {}
    for allocation in node.allocations.values():
        add((node.free,), allocation.room, -1)
        if allocation.memberships:
            partition.nodes.filters.counters.count(allocation.memberships, node.id, 1)
        if allocation.end_ns:
            partition.endings.add(allocation)
        if allocation.traits.tags and allocation.traits.pinned():
            partition.nodes.pin(node, allocation, 1)
    for claim in node.holds:
        add((node.kept,), claim.kept.get(node, ()), 1)
    add((node.free,), node.kept.items(), -1)


def _recount_work(partition: Partition, app: Application) -> None:
    app.allocated = {}
    for allocation in app.allocations.values():
        add((app.allocated,), allocation.amounts, 1)
        if allocation.seat and allocation.seat.set_name is not None:
            partition.nodes.filters.sets.enrol(allocation, allocation.seat.set_name, 1)
    for leaving in app.all_leaving() if app.leaving else ():
        add((app.allocated,), leaving.allocation.amounts, 1)
        if swap := leaving.swap:
            swapping.book_room(partition, app, leaving.allocation, swap, 1)
