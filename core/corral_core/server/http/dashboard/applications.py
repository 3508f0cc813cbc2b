"""Applications: a page of those that match, their places in line, and the members of one."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from heapq import merge
from itertools import accumulate, chain, islice

from corral_core.intake.checks import quote
from corral_core.messages import Allocation
from corral_core.objects.application import Application
from corral_core.objects.history import Finished
from corral_core.objects.queue import Queue
from corral_core.server.http.dashboard.scope import Json, Scope
from corral_core.server.http.replies import HttpError
from corral_core.server.pace import values_now
from corral_proto.as_json import to_json

App = Application | Finished

_PAGE = 50
_MAX_WORDS = 16
_NODES_NAMED = 5
_SHOWN = {
    "active": ("waiting", "running", "idle"),
    "waiting": ("waiting",),
    "running": ("running",),
    "finished": ("finished",),
}
_AFTER = 2**64  # Any time is less, so that one number orders by group and then by time.


async def listing(scope: Scope) -> Json:
    wanted = _SHOWN.get(scope.text("show") or "active")
    if wanted is None:
        raise HttpError(400, f"show must be one of {', '.join(_SHOWN)}")
    partition, matches = scope.partition, _matcher(scope)
    apps: list[App] = [*values_now(partition.apps), *values_now(partition.history.records)]
    counts, runs = Counter[str](), []
    async for chunk in scope.chunks(apps):
        found = list(filter(matches, chunk) if matches else chunk)
        groups = list(map(_group, found))
        counts.update(groups)
        kept = (app for app, group in zip(found, groups, strict=True) if group in wanted)
        runs.append(sorted(kept, key=_order))
    page, ordered = scope.page(sum(map(len, runs)), _PAGE), merge(*runs, key=_order)
    async for skipped in scope.chunks(range(page.offset)):
        list(islice(ordered, len(skipped)))
    return {
        "counts": {name: sum(counts[group] for group in each) for name, each in _SHOWN.items()},
        "rows": await _rows(scope, list(islice(ordered, page.size))),
        **page._asdict(),
    }


def _group(app: App) -> str:
    if isinstance(app, Finished):
        return "finished"
    return "waiting" if app.waiting else "running" if app.allocations else "idle"


def _order(app: App) -> int:
    """Those that wait, the oldest first, and then the rest, the newest first."""
    if isinstance(app, Finished):
        return -app.finished_ns
    return app.submitted_ns if app.waiting else 2 * _AFTER - app.submitted_ns


def _matcher(scope: Scope) -> Callable[[App], bool] | None:
    words, subtree = set(scope.text("search").casefold().split()), scope.text("queue").lower()
    if len(words) > _MAX_WORDS:
        raise HttpError(400, f"a search may have {_MAX_WORDS} words at most")

    def matches(app: App) -> bool:
        path = app.queue if isinstance(app, Finished) else app.queue.path
        if subtree and not f"{path}.".startswith(f"{subtree}."):
            return False
        text = f"{app.id} {app.user} {path} {app.state}".casefold()
        return all(map(text.__contains__, words))

    return matches if words or subtree else None


async def _rows(scope: Scope, apps: Sequence[App]) -> list[Json]:
    places, view, rows = await _places(scope, apps), scope.view(), []
    for app in apps:
        if scope.pace.due():
            await scope.pace.give_way()
            view = scope.view()
        if isinstance(app, Finished) or scope.partition.apps.get(app.id) is app:
            info = view.application(app)
            del info.state_log[:], info.groups[:]
            more = {"place": places.get(app.id), "colour": scope.colours.get(info.queue)}
            rows.append(to_json(info) | more | {"node_ids": _some_nodes(app)})
    return rows


def _some_nodes(app: App) -> list[str]:
    work = () if isinstance(app, Finished) else islice(app.allocations.values(), 100)
    return sorted({allocation.node_id for allocation in work})[:_NODES_NAMED]


async def _places(scope: Scope, apps: Sequence[App]) -> dict[str, tuple[int, int]]:
    """For each that waits: its place among those that wait in its leaf, and how many do."""
    config, places = scope.partition.config, {}
    by_leaf: dict[Queue, list[Application]] = {}
    for app in apps:
        if isinstance(app, Application) and app.waiting:
            by_leaf.setdefault(app.queue, []).append(app)
    for leaf, ours in by_leaf.items():
        ours.sort(key=lambda app: app.lane.key)
        keys, passed = [app.lane.key for app in ours], Counter[int]()
        async for chunk in scope.chunks(list(leaf.apps.values())):
            if scope.partition.config is not config:
                return {}  # The keys of another order cannot be compared with these.
            passed.update(bisect_right(keys, app.lane.key) for app in chunk if app.waiting)
        for app, ahead in zip(ours, accumulate(passed[i] for i in range(len(ours))), strict=True):
            places[app.id] = ahead + 1, max(ahead + 1, passed.total())
    return places


async def members(scope: Scope) -> Json:
    app = scope.partition.apps.get(scope.text("id"))
    if app is None:
        if scope.text("id") not in scope.partition.history.records:
            raise HttpError(404, f"there is no application {quote(scope.text('id'))}")
        return {"place": None, "rows": [], **scope.page(0, _PAGE)._asdict()}
    place = (await _places(scope, [app])).get(app.id)
    leaving = [each.allocation for records in app.leaving.values() for each in records]
    page = scope.page(len(leaving) + len(app.allocations), _PAGE)
    rows = [member(scope, each) for each in page.of(chain(leaving, app.allocations.values()))]
    return {"place": place, "rows": rows, **page._asdict()}


def member(scope: Scope, allocation: Allocation) -> Json:
    traits, seat = allocation.traits, allocation.seat
    state = "Placeholder" if traits.placeholder else "Running" if allocation.app_id else "Foreign"
    return {
        "application_id": allocation.app_id,
        "name": traits.name or allocation.key,
        "state": "Leaving" if allocation.seq in scope.partition.departures.by_seq else state,
        "node_id": allocation.node_id,
        "resources": dict(allocation.amounts),
        "devices": [use.device_id for use in seat.devices] if seat else [],
        "rank": seat.rank if seat else None,
        "placed_ns": allocation.placed_ns,
        "end_ns": allocation.end_ns,
    }
