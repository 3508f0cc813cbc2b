"""How a preemptor waits for its victims to leave."""

from corral_core.messages import Amounts
from corral_core.objects.devices.layouts import local_part
from corral_core.objects.hold import Hold, Right
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape, Totals, add, fits
from corral_core.objects.timers import Timer
from corral_core.planner import fit


def still_waits(partition: Partition, hold: Hold) -> bool:
    """For a preemptor that cannot start. False if its room should go back to others."""
    partition.turns.preemptors[hold] = None
    if not hold.broken and not on_course(partition, hold, stuck_too=False):
        hold.broken, hold.app.preempted_up_to = True, ()
        partition.look_for_victims(hold.app, max(partition.now_ns, hold.planned_ns))
    if not hold.broken:
        partition.turns.count_on_root(hold)
    return not (hold.broken and fit.without_slot(hold.app))


def on_course(partition: Partition, hold: Hold, *, stuck_too: bool) -> bool:
    """Whether it waits for work that is leaving, and will fit once that has left."""
    right, awaited = Right(hold.shape, partition.now_ns, hold), False
    limits = [ask.shape.limit_ns for ask, _ in hold.places]
    right.end_ns, right.later_end_ns = 0, min(limits, default=0) and partition.now_ns + max(limits)
    needs: dict[Node, Totals] = {}
    for ask, node in hold.places:
        add((needs.setdefault(node, {}),), ask.shape.need, 1)
        if node not in hold.needs or not (node.schedulable or ask.shape.required_node):
            return False
        if ask.shape.filtered and partition.nodes.refused(ask.shape.filtered, node.id):
            return False
    going = partition.departures.by_seq
    whole = {node for ask, node in hold.places if ask.shape.has_vetoes()}
    for node in hold.needs:
        room, leaving = right.room(node), dict(node.leaving)
        for seq, allocation in node.allocations.items() if stuck_too else ():
            if seq in going and going[seq].stuck:
                add((leaving,), allocation.room, 1)
        if devices := local_part(hold.needs[node]):
            needs.get(node, {}).update(() if node in whole else devices)
            add((leaving,), _lingering(partition, hold, node), 1)
        add((room,), leaving.items(), 1)
        if not fits(tuple(needs[node].items()) if node in needs else hold.needs[node], room):
            return False
        awaited = awaited or bool(leaving)
    total = Shape(hold.quota)
    for quota in hold.app.quotas:
        if quota.max and not quota.admits_beside(total, fit.held_against(quota, right)):
            change = fit.expected_change(quota, right)
            add((change,), quota.stuck.items(), -stuck_too)
            if not quota.admits_beside(total, change):
                return False
            awaited = True
    return awaited


def _lingering(partition: Partition, hold: Hold, node: Node) -> Amounts:
    """Its devices that are reported as taken, as a victim's may be for a moment after it has gone.

    It waits for those as long as it would for a victim.
    """
    held = dict(hold.needs[node])
    if taken := tuple(pair for pair in node.layout.taken if pair[0] in held):
        wait_ns = hold.app.queue.settings.preemption_timeout_ns
        partition.timers.set_by(Timer.HOLD, hold, partition.now_ns + wait_ns)
    return taken
