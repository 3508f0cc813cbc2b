"""Holding room for a running gang: for members that it has lost, or has yet to ask for."""

from corral_core.config.model import SECOND_NS
from corral_core.messages import Amounts, Cause
from corral_core.objects import evictions
from corral_core.objects.application import Application
from corral_core.objects.ask import NO_SHAPE
from corral_core.objects.hold import Hold, Right
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.resource import lacking, slots, summed, times
from corral_core.objects.timers import Timer
from corral_core.planner import fit, pacing
from corral_core.planner.choices import MAX_PIECES, pieces
from corral_core.planner.holding.plans import adopt
from corral_core.planner.outlook.answer import Promise

# With more members missing than this, the room that is kept stays where it is. Else a gang that is
# deleted pod by pod would have all of it found anew for each.
_FEW = 32


def keep_lost_room(partition: Partition, hold: Hold) -> None:
    """Until replacements are asked for, it keeps what room it can for members like the lost."""
    app = hold.app
    assert app.quorum
    size = app.quorum.lost or next((each.amounts for each in app.allocations.values()), ())
    size = tuple(pair for pair in size if pair[1])
    missing = 0 if app.quorum.terms.kept else app.missing()
    sound, count = _still_sound(hold, size, missing) if missing > _FEW else ({}, 0)
    adopt(partition, hold, Promise(sound, sound, 0, 0), times(size, app.missing()))
    for _ in range(missing - count):
        if not _keep_more(partition, hold, size, urgent=True):
            break


def _still_sound(hold: Hold, size: Amounts, most: int) -> tuple[dict[Node, Amounts], int]:
    """What it keeps for whole members on nodes that have the room, and for how many."""
    sound, count = {}, 0
    for node in hold.kept_nodes() if size and not hold.start_ns else ():
        amounts = hold.kept[node]
        members = 1 if amounts == size else slots(size, dict(amounts))
        whole = amounts == times(size, members) and count + members <= most
        if whole and node.schedulable and min(node.free.values(), default=0) >= 0:
            sound[node], count = amounts, count + members
    return sound, count


def keep_minimum(partition: Partition, hold: Hold) -> None:
    """Brings the hold in line with what is left of the declared minimum."""
    app, holds = hold.app, partition.holds
    assert app.quorum
    wanted = lacking(app.quorum.terms.min_resources, app.allocated)
    if not wanted:
        partition.app_changed(app)
        return
    holds.set_quota(hold, wanted)
    have = summed(*hold.needs.values())
    _shrink(partition, hold, lacking(have, dict(wanted)))
    count = 1
    while hold.stale and (more := lacking(wanted, dict(have))) and count <= MAX_PIECES:
        for piece, n in pieces(more, count).items():
            while n and _keep_more(partition, hold, piece, urgent=False):
                n -= 1
        have, count = summed(*hold.needs.values()), count * 2
    hold.stale = False
    partition.turns.held.sleep(hold, None)
    partition.turns.planned[hold] = None
    app.lane.wake_all()  # The hold gives its asks their right to room and quota.


def give_up(partition: Partition, app: Application) -> None:
    """The gang has been short for too long. Its asks stay, and wait as a new one."""
    assert app.quorum
    if pacing.held_back(partition, Timer.MEND, app):
        return
    pacing.charge(partition, Timer.MEND, app, len(app.allocations))
    timeout_ns = app.quorum.terms.mend_timeout_ns or app.queue.settings.mend_timeout_ns
    message = (
        f"its gang has been {app.missing()} short of its minimum of {app.min_members}"
        f" for {timeout_ns / SECOND_NS:g} s, so it is released whole"
    )
    evictions.evict(
        partition, app, list(app.allocations.values()), Cause.PREEMPTED, message, "gang_short"
    )


def _keep_more(partition: Partition, hold: Hold, amounts: Amounts, *, urgent: bool) -> bool:
    right = Right(NO_SHAPE, partition.now_ns)
    right.urgent = urgent
    node = fit.node_for(partition.nodes, partition.shapes.of(amounts), right)
    if node:
        partition.holds.put(hold, node, summed(hold.needs.get(node, ()), amounts))
    return bool(node)


def _shrink(partition: Partition, hold: Hold, excess: Amounts) -> None:
    """Gives up first the room that its own asks have moved into."""
    if not excess:
        return
    needs = dict(hold.needs)
    for overdrawn_only in (True, False):
        for node, amounts in reversed(needs.items()):
            spare = dict(excess)
            if overdrawn_only:
                spare = {name: min(n, max(0, -node.free.get(name, 0))) for name, n in excess}
            if any(spare.values()):
                needs[node] = lacking(amounts, spare)
                excess = lacking(excess, dict(lacking(amounts, dict(needs[node]))))
    kept = {node: amounts for node, amounts in needs.items() if amounts}
    partition.holds.set_room(hold, kept)
