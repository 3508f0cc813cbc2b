"""A page of the queue tree, in one resource."""

from msgspec import Struct

from corral_core.intake.checks import quote
from corral_core.objects.queue import Queue
from corral_core.server.http.dashboard.history import (
    SPANS_S,
    History,
    Load,
    Sample,
    pending_by_queue,
)
from corral_core.server.http.dashboard.scope import Json, Scope
from corral_core.server.http.replies import HttpError

_PAGE = 100
_TREND_POINTS = 50
_IDLE = Load({}, {})


class Series(Struct):
    times_ns: tuple[int, ...]
    allocated: tuple[int, ...]
    pending: tuple[int, ...]


async def tree(history: History, scope: Scope) -> Json:
    span_s = scope.number("seconds", SPANS_S[0])
    if span_s not in SPANS_S:
        raise HttpError(400, f"seconds must be one of {', '.join(map(str, SPANS_S))}")
    pending = await pending_by_queue(scope.partition, scope.pace)
    path = scope.text("queue").lower() or "root"
    top = scope.partition.queues.by_path.get(path)
    if top is None:
        raise HttpError(404, f"there is no queue {quote(path)}")
    shown, resource = _upper_levels(top, scope.page(0, _PAGE).size), scope.resource
    page, now_ns = scope.page(len(shown), _PAGE), scope.engine.clock()
    samples = history.samples(scope.view().rm_id, scope.partition.name, span_s)
    few = samples[:: 1 + len(samples) // _TREND_POINTS]

    def row(queue: Queue, samples: list[Sample]) -> Json:
        used, waiting = queue.quota.used.get(resource, 0), pending.get(queue, {}).get(resource, 0)
        return {
            "path": queue.path,
            "name": queue.config.name,
            "depth": len(queue.chain) - len(top.chain),
            "children": len(queue.children),
            "colour": scope.colours.get(queue.path),
            "draining": queue.draining,
            "allocated": used,
            "pending": waiting,
            "guaranteed": queue.config.guaranteed.get(resource),
            "max": queue.quota.max.get(resource),
            "applications": queue.quota.members,
            "history": _series(samples, queue.path, resource, (now_ns, used, waiting)),
        }

    details = {
        "resources": {
            "allocated": top.quota.used,
            "guaranteed": top.config.guaranteed,
            "max": top.quota.max,
            "pending": pending.get(top, {}),
        },
        "managed": top.managed,
        "running_applications": top.quota.running,
        "max_applications": top.quota.max_running,
        "properties": dict(top.config.properties),
    }
    return {
        "top": row(top, samples) | details,
        "rows": [row(queue, few) for queue in page.of(shown)],
        **page._asdict(),
    }


def _upper_levels(top: Queue, most: int) -> list[Queue]:
    """Its children, and as many whole levels below those as fit. Each follows its parent."""
    level = list(top.children.values())
    shown = [top, *level]
    while level := [child for queue in level for child in queue.children.values()]:
        if len(shown) + len(level) > most:
            break
        shown += level
    return sorted(shown, key=lambda queue: queue.path.replace(".", "\0"))


def _series(samples: list[Sample], path: str, resource: str, now: tuple[int, int, int]) -> Series:
    points = [
        (sample.time_ns, load.allocated.get(resource, 0), load.pending.get(resource, 0))
        for sample in samples
        if (load := sample.loads.get(path, _IDLE if sample.whole else None))
    ]
    return Series(*zip(*points, now, strict=True))
