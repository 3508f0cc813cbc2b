"""For members that no price can place: whether protected work is all that is in their way."""

from contextlib import suppress

import numpy as np

from corral_core.objects.hold import Right
from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import Mask, Rows
from corral_core.objects.partition import Partition
from corral_core.planner import packing, scope
from corral_core.planner.members import Members
from corral_core.planner.pricing.bidders import Bidder, ForBid
from corral_core.planner.room.clearing import Clearing
from corral_core.planner.trial import OverBudgetError, Trial

_STEPS = 200_000
_STEPS_PER_MEMBER = 200
_STEPS_PER_ALLOCATION = 4


def in_the_way(
    partition: Partition, bidder: Bidder, right: Right, members: Members, groups: Rows
) -> set[str] | None:
    """What protects the work on nodes that would take them were they empty. None if none would."""
    nodes = partition.nodes.columns().nodes
    possible, usable = np.ones(groups.max(initial=0) + 1, bool), []
    for shape, count in members.shapes.items():
        rows = (scope.suited(partition.nodes, shape) & (groups > 0)).nonzero()[0]
        slots = np.array(
            [min(count, nodes[r].slots(shape, nodes[r].whole())) for r in rows.tolist()]
        )
        possible &= np.bincount(groups[rows], slots, len(possible)) >= count
        usable.append(rows[slots > 0])
    # With a node for every member, a shape needs no more, rules apart.
    most = None if members.vetoes or members.in_sets else members.count
    budget = _STEPS + _STEPS_PER_MEMBER * members.count
    with suppress(OverBudgetError):
        for group in possible.nonzero()[0].tolist():
            among: Mask = groups == group
            chosen = {nodes[row]: None for rows in usable for row in rows[among[rows]][:most]}
            rule = ForBid(partition, bidder, dict(members.total.need))
            with (
                scope.confined(partition, members, among) as (confined, _),
                Trial(partition, budget) as trial,
            ):
                if _fit_when_empty(Clearing(partition, trial, rule, right), confined, list(chosen)):
                    return _obstacles(rule, bidder, [node for _, node in trial.places()])
                trial.spend(len(nodes) // 8)
            budget = trial.budget
    return None


def _fit_when_empty(clearing: Clearing, members: Members, nodes: list[Node]) -> bool:
    trial, going = clearing.trial, clearing.partition.departures.by_seq
    for node in nodes:
        trial.spend(_STEPS_PER_ALLOCATION * len(node.allocations))
        if clearing.open(node):
            trial.evict(node, [a for seq, a in node.allocations.items() if seq not in going])
    return packing.pack(trial, clearing.partition.nodes, members)


def _obstacles(rule: ForBid, bidder: Bidder, nodes: list[Node]) -> set[str]:
    for node in dict.fromkeys(nodes):
        owners = {allocation.app_id for allocation in node.allocations.values()}
        if "" in owners:
            rule.obstacles.add("foreign allocations")
        if bidder.app and bidder.app.id in owners:
            rule.obstacles.add("its own allocations")
        for cost, allocation in rule.candidates(reversed(node.allocations.values())):
            if allocation.seq not in rule.gone and (victim := rule.victim(allocation, cost)):
                rule.take(victim)
    return rule.obstacles
