"""Recent evictions. Members of one application that went together are one row."""

from dataclasses import dataclass, field

from corral_core.config.model import SECOND_NS
from corral_core.objects.resource import Totals, add
from corral_core.server.http.dashboard.scope import Json, Scope

_PAGE = 50


@dataclass(slots=True)
class Row:
    time_ns: int
    application_id: str
    queue: str
    colour: int | None
    cause: str
    message: str
    count: int = 0
    resources: Totals = field(default_factory=dict)
    node_ids: list[str] = field(default_factory=list)


async def recent(scope: Scope) -> Json:
    rm_id, partition = scope.view().rm_id, scope.partition.name
    found: dict[object, Row] = {}
    for each in reversed(scope.engine.observer.evictions):
        work = each.allocation
        if (each.rm_id, work.partition) == (rm_id, partition):
            key = each.time_ns // SECOND_NS, work.app_id, each.cause, each.message
            colour = scope.colours.get(each.queue)
            new = Row(each.time_ns, work.app_id, each.queue, colour, each.cause, each.message)
            row = found.setdefault(key, new)
            row.count += 1
            add((row.resources,), work.amounts, 1)
            if work.node_id not in row.node_ids:
                row.node_ids.append(work.node_id)
    search = scope.text("search").strip().casefold()
    rows = [row for row in found.values() if search in _text(row)]
    page = scope.page(len(rows), _PAGE)
    return {"rows": page.of(rows), **page._asdict()}


def _text(row: Row) -> str:
    cause = row.cause.replace("_", " ")
    return " ".join([row.application_id, row.queue, cause, row.message, *row.node_ids]).casefold()
