"""Where and when blocked work could start, as the work that runs now comes to its end."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from corral_core.messages import Amounts
from corral_core.objects.endings import first_room
from corral_core.objects.hold import MAINTENANCE, Hold, Right
from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import FOR_EVER, Columns, Mask
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Shape, fits, lacking
from corral_core.planner.members import Members
from corral_core.planner.outlook.answer import Needs, Outlook, Promise
from corral_core.planner.outlook.by_sums import BySums
from corral_core.planner.outlook.on_trial import OnTrial
from corral_core.planner.outlook.one_ask import OneAsk

# How many allocations a plan follows to their ends, in search of the earliest start.
HORIZON = 2000
_HORIZON_PER_MEMBER = 32
_MAINTENANCE_TRIES = 3


def promise(partition: Partition, members: Members, right: Right) -> Promise | None:
    """None if they would not fit even once everything had ended, on nodes that they may hold."""
    limit_ns, found = members.total.limit_ns, None
    start_ns = partition.now_ns
    # Nodes that are due for maintenance will do only if it would end in time. Leaving some out
    # makes it start later, which may rule out more.
    for _ in range(_MAINTENANCE_TRIES if limit_ns and partition.nodes.windows else 0):
        right.later_end_ns = start_ns + limit_ns
        found = _promise(partition, members, right)
        start_ns = max(start_ns, found.start_ns if found else 0)
        if not found or ends_in_time(found.needs, start_ns + limit_ns):
            return found
    right.later_end_ns = 0
    return _promise(partition, members, right)


def stands(partition: Partition, hold: Hold, members: Members) -> bool:
    """Whether a plain gang's timed hold is intact, and cannot be bettered. This is quick to tell,
    and often so: not even the sum of all nodes would be enough any sooner."""
    if not (_is_intact(hold, partition.now_ns) and members.uniform):
        return False
    if (
        members.first.shape.filtered
        or members.seated
        or any(quota.max for quota in hold.app.quotas[:-1])
    ):
        return False
    root = partition.queues.root.quota
    short = {n: k - root.max.get(n, 0) + root.used.get(n, 0) for n, k in members.total.need}
    if any(node.free.get(name, 0) < 0 for node in hold.kept for name in short):
        return False
    claimed_ids = {node.id for node in hold.needs} if hold.kept else ()
    for end_ns, allocations in islice(partition.endings, HORIZON):
        if end_ns > hold.start_ns or max(short.values()) <= 0:
            break
        for allocation in allocations:
            if hold.kept and allocation.node_id not in claimed_ids:
                return False  # It could count on that node, and give up an idle one.
            for name, amount in allocation.amounts if end_ns < hold.start_ns else ():
                if name in short:
                    short[name] -= amount
    return max(short.values()) > 0


def ends_in_time(nodes: Iterable[Node], end_ns: int) -> bool:
    claims = (claim for node in nodes for claim in node.holds)
    return all(end_ns <= claim.start_ns for claim in claims if claim.purpose is MAINTENANCE)


def node_start_ns(node: Node, need: Amounts, now_ns: int) -> int:
    """When the node will have this much free. 0 if that is not known."""
    start_ns, _ = first_room(node, Shape(need))
    return start_ns if now_ns < start_ns < FOR_EVER else 0


def quota_start_ns(partition: Partition, quotas: Iterable[Quota], shape: Shape) -> int:
    """When all these limits will have room for the shape. 0 if that is not known."""
    short: dict[Quota, Amounts] = {}
    for quota in quotas:
        room = {name: most - quota.used.get(name, 0) for name, most in quota.max.items()}
        if lacks := lacking([pair for pair in shape.need if pair[0] in room], room):
            short[quota] = lacks
    for end_ns, allocations in partition.endings if short else ():
        for allocation in allocations:
            owner = partition.apps.get(allocation.app_id)
            for quota in [quota for quota in owner.quotas if quota in short] if owner else ():
                short[quota] = lacking(short[quota], dict(allocation.amounts))
        if not any(short.values()):
            return end_ns if end_ns > partition.now_ns else 0
    return 0


def _promise(partition: Partition, members: Members, right: Right) -> Promise | None:
    alone = members.count == 1 and not (members.vetoes or members.first.shape.topology)
    way = OneAsk if alone else OnTrial if members.seated else BySums
    holdable, own = _holdable(partition.nodes.columns(), right)
    outlook = way(partition, members, right, holdable, own)
    if partition.endings:
        found = outlook.timed(HORIZON + _HORIZON_PER_MEMBER * members.count)
        if right.own and len(members.shapes) > 1:
            found = _never_later(partition, members, right.own, own & holdable, found)
        if found:
            return found
        if outlook.cut_short:
            return _beyond_horizon(outlook, right.own, partition.now_ns)
    needs = outlook.untimed()
    return Promise(needs, needs, 0, outlook.steps) if needs else None


def _never_later(
    partition: Partition, members: Members, hold: Hold, own: Mask, found: Promise | None
) -> Promise | None:
    """Mixed shapes are packed by rule of thumb, which can miss the plan that the hold has."""
    nodes, now_ns = partition.nodes, partition.now_ns
    if not _is_intact(hold, now_ns) or (found and found.start_ns <= hold.start_ns):
        return found
    # Which member goes where is not kept, so each must still be allowed on all of its nodes.
    classes = {shape.filtered for shape in members.shapes if shape.filtered}
    if (
        members.vetoes
        or members.in_sets
        or np.count_nonzero(own) < len(hold.needs)
        or any(nodes.refused(each, node.id) for each in classes for node in hold.needs)
    ):
        return found
    held = _when_free(dict(hold.needs), now_ns, found.steps if found else 0)
    return held if 0 < held.start_ns < (found.start_ns if found else FOR_EVER) else found


def _beyond_horizon(outlook: Outlook, own: Hold | None, now_ns: int) -> Promise | None:
    """Picks nodes without regard to time, and then sees when those will be free.

    A hold that has its time keeps its nodes, or that time could slip for ever.
    """
    needs = dict(own.needs) if own and _is_intact(own, now_ns) else outlook.untimed()
    return _when_free(needs, now_ns, outlook.steps) if needs else None


def _is_intact(hold: Hold, now_ns: int) -> bool:
    """Whether its start is still ahead, and it has the members and nodes that it planned with."""
    return bool(hold.planned_ns) and hold.start_ns > now_ns


def _when_free(needs: Needs, now_ns: int, steps: int) -> Promise:
    busy = [(node, need) for node, need in needs.items() if not fits(need, node.unused())]
    starts = [node_start_ns(node, need, now_ns) for node, need in busy]
    start_ns = max(starts) if starts and all(starts) else 0
    steps += sum(len(node.allocations) for node in needs)
    return Promise.of(needs, start_ns, steps)


def _holdable(columns: Columns, right: Right) -> tuple[Mask, Mask]:
    """A node is held for one blocked job at a time. Also returns those that only this one holds."""
    mask, alone = ~columns.held, np.zeros(len(columns.nodes), bool)
    own, others = right.own, [node for hold in right.over for node in hold.needs]
    if own and own.needs:
        row = columns.row
        alone[[row[node.id] for node in own.needs if len(node.holds) == 1]] = True
        mask |= alone
        if np.count_nonzero(alone) < len(own.needs):
            others += own.needs
    if right.urgent or right.later_end_ns:
        others = [columns.nodes[row] for row in columns.held.nonzero()[0].tolist()]
    for node in others:
        if all(right.passes(claim, node) for claim in node.holds):
            mask[columns.row[node.id]] = True
    return mask & columns.schedulable, alone
