"""What a hold keeps: making its plan, carrying that out, and making it again."""

from collections.abc import Sequence

from corral_core.messages import Amounts, KeptNodes
from corral_core.objects.application import Application
from corral_core.objects.ask import NO_SHAPE, Ask
from corral_core.objects.devices.layouts import local_part
from corral_core.objects.hold import MENDING, WAITING, Hold, Right
from corral_core.objects.partition import Partition
from corral_core.objects.timers import Timer
from corral_core.planner import fit
from corral_core.planner.holding.eligibility import holds_quota
from corral_core.planner.members import Members
from corral_core.planner.outlook.answer import Promise
from corral_core.planner.outlook.promise import (
    ends_in_time,
    node_start_ns,
    promise,
    quota_start_ns,
    stands,
)

# If planning all gangs' holds takes more steps than this, each pauses between its plans, so that
# planning stays a small share of the time.
_QUICK_STEPS = 2000
_PAUSE_PER_STEP_NS = 50_000
# A start that is far off is seldom bettered. The pause is then so many times longer, but no more
# than that part of the wait.
_PATIENCE = 16
# Nor is a plan that has just come out as it was, since its nodes drain while the others refill.
_CONFIRMED = 4


def plan(
    partition: Partition, app: Application, choices: Sequence[Members], right: Right, *, gang: bool
) -> tuple[Promise, Amounts] | None:
    """The room and the quota to hold, for the first choice that could ever start."""
    limited = holds_quota(app, gang=gang) and any(quota.max for quota in app.quotas[:-1])
    for members in choices:
        total = members.total
        if not all(quota.could_admit(total) for quota in app.quotas):
            continue
        if found := promise(partition, members, right):
            if limited and fit.without_room(app, total, right) not in (None, app.quotas[-1]):
                found = _short_of_quota(
                    found, quota_start_ns(partition, app.quotas[:-1], total), right.own
                )
            return found, total.need if limited else ()
    return None


def _short_of_quota(found: Promise, quota_ns: int, own: Hold | None) -> Promise:
    """Nodes would only stand idle while it waits, unless the quota is due when they are.

    Without that exception, work that is let into its quota would cost it its nodes.
    """
    due_ns = max(found.start_ns, own.start_ns if own and own.needs else 0)
    if 0 < quota_ns <= due_ns:
        return found._replace(start_ns=max(found.start_ns, quota_ns))
    return Promise({}, {}, quota_ns, found.steps)


def adopt(partition: Partition, hold: Hold, found: Promise, quota: Amounts) -> None:
    if hold.purpose is MENDING and hold.app.quorum and (kept := hold.app.quorum.terms.kept):
        found = _with_kept_nodes(partition, found, kept)
    now_ns, later = partition.now_ns, found.start_ns > hold.start_ns
    same = found.start_ns == hold.start_ns and found.needs == hold.needs
    partition.holds.set_room(hold, found.needs, found.start_ns, found.kept)
    partition.holds.set_quota(hold, quota, again=later)
    partition.planning_steps += found.steps
    hold.stale, hold.planned_ns = False, now_ns + _pause_ns(partition, found, same=same)
    if hold.roams:
        partition.turns.planned[hold] = None
    if found.start_ns:
        partition.timers.set(Timer.REPLAN, hold, found.start_ns)
    else:
        partition.timers.cancel(Timer.REPLAN, hold)


def _pause_ns(partition: Partition, found: Promise, *, same: bool) -> int:
    steps = found.steps * max(1, partition.holds.for_gangs)
    if steps <= _QUICK_STEPS:
        return 0
    least_ns, longer = steps * _PAUSE_PER_STEP_NS, _CONFIRMED if same else 1
    if not found.start_ns:
        return least_ns * longer
    wait_ns = found.start_ns - partition.now_ns
    return max(least_ns, longer * min(least_ns * _PATIENCE, wait_ns // _PATIENCE))


def _with_kept_nodes(partition: Partition, found: Promise, kept: KeptNodes) -> Promise:
    """Its members may be back at any moment, so nothing is let in for being short."""
    needs = dict(found.needs)
    for node in filter(None, map(partition.nodes.by_id.get, kept.node_ids)):
        room = [pair for pair in node.reachable.items() if pair[1] > 0]
        if kept.resources:
            room = [*local_part(room), *(pair for pair in room if pair[0] in kept.resources)]
        if room:
            needs[node] = tuple(sorted({**dict(needs.get(node, ())), **dict(room)}.items()))
    return Promise(needs, needs, 0, found.steps + len(needs))


def renew_gang(partition: Partition, hold: Hold, options: Sequence[Members]) -> bool:
    """Plans again, if that is due. False if no choice of its members could ever start."""
    if not hold.stale:
        return True
    if partition.now_ns < hold.planned_ns:
        partition.timers.set_by(Timer.REPLAN, hold, hold.planned_ns)
        return True
    if len(options) == 1 and stands(partition, hold, options[0]):
        hold.stale = False
        partition.timers.set(Timer.REPLAN, hold, hold.start_ns)
        return True
    right = Right(NO_SHAPE, partition.now_ns, hold)
    if found := plan(partition, hold.app, options, right, gang=True):
        adopt(partition, hold, *found)
    return bool(found)


def renew(partition: Partition, hold: Hold, ask: Ask) -> bool:
    """An ask stays with the node that it has reserved, but when that will be free can change.

    One that holds only quota may get a node now. False if there is none that it could ever have.
    """
    stale, hold.stale = hold.stale and hold.purpose is WAITING, False
    if stale and not hold.needs:
        right = Right(NO_SHAPE, partition.now_ns, hold)
        found = plan(
            partition, hold.app, [Members(partition, [(ask, 1)], gang=False)], right, gang=False
        )
        if found:
            adopt(partition, hold, *found)
        return bool(found)
    if stale and (partition.endings or hold.start_ns or partition.nodes.windows):
        ((node, need),) = hold.needs.items()
        devices = () if hold.shape.has_vetoes() else local_part(need)
        start_ns = node_start_ns(node, hold.shape.need + devices, partition.now_ns)
        if not ends_in_time([node], max(start_ns, partition.now_ns) + hold.shape.limit_ns):
            return False
        adopt(partition, hold, Promise.of(hold.needs, start_ns, 0), hold.quota)
    return True
