"""Serving more of a run that has just been served, while nothing can come between its asks.

The decisions are those that single turns would make. Only the queues' totals, which no other
entry is there to see, are brought up to date once at the end.
"""

from collections.abc import Callable

from corral_core.objects.ask import Run
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape
from corral_core.planner import faults, fit


def carry_on(partition: Partition, run: Run, budget: int) -> int:
    """Returns the number of allocations that it made."""
    shape, nodes = run.shape, partition.nodes
    # Placing these may wake other entries.
    if shape.memberships or shape.topology or shape.required_node or not run.app.is_next_again(run):
        return 0
    if shape.limit_ns and nodes.hold_starts.top:  # These may go to held room first.
        return 0
    return serve(partition, run, budget, nodes.find)


def serve(partition: Partition, run: Run, budget: int, find: Callable[[Shape], Node | None]) -> int:
    """For a steady application. `find` names a node that can take the shape."""
    app, shape, asks, nodes = run.app, run.shape, run.asks, partition.nodes
    # The run's last allocation changes priorities, so that one takes a turn of its own.
    most = fit.quota_for(app.quotas, shape, min(budget, app.wanted[shape, run.priority] - 1))
    made, seq, ask = 0, partition.seq, None
    try:
        while made < most and (ask := asks.first) and (node := find(shape)):
            seat = nodes.devices_for(shape, node, node.free) if shape.devices else None
            partition.book(None, node, shape, 1, seat)
            nodes.turn += 1
            key = app.next_key(ask)
            partition.effects.append(
                partition.record(
                    app, key, node, shape, ask.priority, ask.traits, seat, 0, ask.created_ns
                )
            )
            ask.remaining -= 1
            made += 1
            if not ask.remaining:
                ask.in_run = False
                asks.remove(ask)
        app.served(run, made)
    except Exception:
        faults.take_back(partition, app, seq + made, {ask: ask.remaining} if ask else {})
        raise
    return made
