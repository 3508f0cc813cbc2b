"""Keeping a node for an ask that has waited, so that smaller ones cannot starve it."""

from corral_core.config.model import SECOND_NS
from corral_core.objects.ask import Hold, Run
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.timers import Timer
from corral_core.planner import fit

_REVIEW_AGAIN_NS = 600 * SECOND_NS


def may_hold_from_ns(partition: Partition, run: Run) -> int | None:
    """When the run's first ask is old enough to reserve a node. None for never."""
    if run.shape.required_node:
        return 0
    delay_ns, first = partition.config.settings.reservation_delay_ns, run.asks.first
    return None if delay_ns is None or first is None else first.created_ns + delay_ns


def node_to_hold(partition: Partition, run: Run) -> Node | None:
    from_ns = may_hold_from_ns(partition, run)
    if from_ns is None or from_ns > partition.now_ns:
        return None
    return partition.nodes.nearest_to_fit(run.shape)


def review(partition: Partition, hold: Hold) -> None:
    """An old hold whose ask is over a limit idles a node for nothing."""
    if fit.without_room(hold.app, hold.shape) or fit.without_slot(hold.app):
        partition.unhold(hold)
    else:
        partition.timers.set(Timer.HOLD, hold, partition.now_ns + _REVIEW_AGAIN_NS)
