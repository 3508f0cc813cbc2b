"""Releases, and what the resource manager says about evictions."""

from typing import TypeVar

from corral_core.intake.checks import MAX_BUDGETS, check_at_most
from corral_core.messages import Cause, ChangeBudget, RefuseEviction, Release
from corral_core.objects import evictions, lifecycle, swapping
from corral_core.objects.partition import Partition

T = TypeVar("T")

_BY_RM = "released by the resource manager"
REMOVED = "the application was removed"


def release(partition: Partition, request: Release) -> None:
    """What is unknown is ignored, since it may be a repeat of a release that was done.

    A key can name an attempt that is leaving, and a later one. A confirmation is of the oldest,
    and any other release is of the newest.
    """
    key = request.key
    if not request.app_id:
        if foreign := partition.foreign.get(key):
            partition.free(None, [foreign])
        return
    app = partition.apps.get(request.app_id)
    if request.confirmation and app and key in app.leaving:
        lifecycle.gone(partition, app, app.leaving[key][0])
    elif request.confirmation and (request.app_id, key) in partition.departures.owed:
        del partition.departures.owed[request.app_id, key]
    elif app:
        asks, allocations = _named(app.asks, key), _named(app.allocations, key)
        for ask in asks:
            partition.remove_ask(app, ask)
            swapping.cancel_spare(partition, app, ask)
        if allocations and request.confirmation:
            partition.free(app, allocations)
        else:
            lifecycle.release(partition, app, allocations, REMOVED if request.removal else _BY_RM)
        if app.leaving and not (key and (asks or allocations)):
            for leaving in app.leaving.get(key, [])[:1] if key else app.all_leaving():
                lifecycle.release_leaving(partition, app, leaving, _BY_RM)
    if app:
        lifecycle.complete_if_idle(partition, app)


def refuse_eviction(partition: Partition, refusal: RefuseEviction) -> None:
    app = partition.apps.get(refusal.app_id)
    for leaving in app.leaving.get(refusal.key, [])[-1:] if app else ():
        # A victim that was replayed as leaving has the cause STOPPED.
        if app and leaving.cause in (Cause.PREEMPTED, Cause.STOPPED):
            evictions.take_back(partition, app, leaving)
            if leaving.allocation.traits.placeholder:  # Its timeout may have passed meanwhile.
                lifecycle.start_placeholder_timeout(partition, app)


def change_budget(partition: Partition, change: ChangeBudget) -> None:
    if change.allowed is None:
        partition.budgets.pop(change.id, None)
        return
    if change.id not in partition.budgets:
        check_at_most("the number of disruption budgets", len(partition.budgets) + 1, MAX_BUDGETS)
    partition.budgets[change.id] = change.allowed
    partition.turns.version += 1


def _named(items: dict[str, T], key: str) -> list[T]:
    """An empty key names them all."""
    if not key:
        return list(items.values())
    return [items[key]] if key in items else []
