"""Real asks taking the places of their task group's placeholders."""

from itertools import islice

from corral_core.messages import Allocation, Cause
from corral_core.objects import evictions
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.hold import MAINTENANCE, Right
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.quorum import Placeholders, TaskGroup
from corral_core.objects.resource import fits
from corral_core.objects.spelling import spell
from corral_core.planner.trial import Trial

_AT_ONCE = 256


def take_turn(partition: Partition, placeholders: Placeholders) -> int:
    """Returns the number of asks that it dealt with."""
    app, done = placeholders.app, 0
    partition.turns.held.withdraw(placeholders)
    placeholders.sort()
    for group in placeholders.groups.values():
        while group.parked and group.held and done < _AT_ONCE:
            _swap(partition, app, group, next(iter(group.parked)))
            placeholders.begun = True
            done += 1
    if done:
        partition.app_changed(app)
    return done


def _swap(partition: Partition, app: Application, group: TaskGroup, ask: Ask) -> None:
    shape, nodes, first = ask.shape, partition.nodes, None
    for placeholder in group.held.values():
        if placeholder.amounts is shape.amounts or fits(shape.need, dict(placeholder.amounts)):
            first = first or placeholder
            node = nodes.by_id[placeholder.node_id]
            if _suits(partition, app, ask, placeholder, node):
                evictions.begin_swap(partition, app, placeholder, ask, node)
                return
    if first and (elsewhere := nodes.find(shape)):
        evictions.begin_swap(partition, app, first, ask, elsewhere)
        return
    # Its placeholders are of no use to it, and may be all that keeps it from a node.
    spare = list(islice(group.held.values(), ask.remaining - ask.swapping))
    cause = "no node that has room suits it"
    if not first:
        cause = f"it needs {spell(shape.need)}, and the placeholder holds {spell(spare[0].amounts)}"
    ask.oversized = True
    app.refile(ask)
    message = f"{ask.traits.name or ask.key} is placed without its placeholder: {cause}"
    evictions.evict(partition, app, spare, Cause.TIMEOUT, message)


def _suits(
    partition: Partition, app: Application, ask: Ask, placeholder: Allocation, node: Node
) -> bool:
    shape = ask.shape
    if not node.is_open_to(shape):
        return False
    windows = [claim for claim in node.holds if claim.purpose is MAINTENANCE] if node.holds else ()
    if windows and not Right(shape, partition.now_ns).passes(windows[0], node):
        return False
    if not shape.has_vetoes():
        return not shape.filtered or not partition.nodes.refused(shape.filtered, node.id)
    # Placeholders that are on their way out must not count against the asks that replace them.
    going = app.all_leaving()
    with Trial(partition, len(going) + 1) as trial:
        for allocation in (placeholder, *(each.allocation for each in going if each.swap)):
            if allocation.memberships:
                trial.evict(partition.nodes.by_id[allocation.node_id], [allocation])
        return partition.nodes.allows(shape, node)
