"""The checks on an ask, in the order in which they are made."""

from collections.abc import Iterable

from corral_core.objects.application import Application
from corral_core.objects.hold import MINIMUM, Right
from corral_core.objects.node import Node
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Shape, Totals, add
from corral_core.objects.states import ACCEPTED


def out_of_turn(app: Application) -> bool:
    """Whether stateaware order keeps the application from starting."""
    queue = app.queue
    return queue.state_aware and app.state is ACCEPTED and queue.next_starter() is not app


def without_slot(app: Application) -> Quota | None:
    """The limit on running applications that keeps this one from starting."""
    if app.state is ACCEPTED:
        for quota in app.quotas_to_start():
            if not quota.has_slot():
                return quota
    return None


def without_room(app: Application, shape: Shape, right: Right | None = None) -> Quota | None:
    """The first limit that the shape would exceed: a user's or group's, then leaf to root.

    What is held for others counts, unless the right passes it.
    """
    for quota in app.quotas:
        if quota.max or not quota.otherwise:
            if not quota.admits(shape):
                return quota
            if (
                quota.held
                and not quota.admits_beside(shape, quota.held)
                and not (right and quota.admits_beside(shape, held_against(quota, right)))
            ):
                return quota
    return None


def held_against(quota: Quota, right: Right) -> Totals:
    held, own = dict(quota.held), right.own
    # There may be thousands of preemptors' holds, and only another hold's rank can pass those.
    holds = quota.holds if own and right.by_rank else quota.passable
    for hold in holds.keys() | ({own} if own and own in quota.holds else ()):
        if right.passes_quota(hold):
            add((held,), hold.quota, -1)
    return held


def expected_change(quota: Quota, right: Right) -> Totals:
    """What to add to its use, to see it as this right will once evicted work has left."""
    change = held_against(quota, right)
    add((change,), quota.leaving.items(), -1)
    add((change,), quota.stuck.items(), 1)
    return change


def right_of(app: Application, shape: Shape, now_ns: int) -> Right:
    """That of an ask in its queue. It may use what is held for its gang's minimum."""
    hold = app.gang_hold
    return Right(shape, now_ns, hold if hold and hold.purpose is MINIMUM else None)


def node_for(nodes: NodeCollection, shape: Shape, right: Right) -> Node | None:
    """Room that is held for it, then room that is free, then room that it may borrow.

    Short work with no preferences borrows first, and so leaves the free room to longer work.
    """
    held = (node for node in right.held_nodes(nodes, shape) if nodes.allows(shape, node))
    if right.own and right.own.kept:
        node = next(held, None)
        return node if node in right.own.kept else nodes.find(shape) or node
    if right.may_backfill(nodes) and not nodes.is_choosy(shape):
        return next(held, None) or nodes.find(shape)
    return nodes.find(shape) or next(held, None)


def quota_for(quotas: Iterable[Quota], shape: Shape, most: int) -> int:
    """How many of the shape they all have room for, counting no further than `most`."""
    for quota in quotas:
        for name, amount in shape.need:
            left = quota.max.get(name, quota.otherwise) - quota.used.get(name, 0)
            left -= quota.held.get(name, 0)
            if left < most * amount:
                most = max(0, int(left)) // amount
    return most
