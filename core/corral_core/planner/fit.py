"""The checks that come before any node is looked at, in the order in which they are made."""

from corral_core.objects.application import Application
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Shape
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


def without_room(app: Application, shape: Shape) -> Quota | None:
    """The first limit that the shape would exceed: a user's or group's, then leaf to root."""
    for quota in app.quotas:
        if (quota.max or not quota.otherwise) and not quota.admits(shape):
            return quota
    return None


def quota_for(app: Application, shape: Shape, most: int) -> int:
    """How many of the shape all its limits have room for, counting no further than `most`."""
    for quota in app.quotas:
        for name, amount in shape.need:
            left = quota.max.get(name, quota.otherwise) - quota.used.get(name, 0)
            if left < most * amount:
                most = int(left) // amount
    return most
