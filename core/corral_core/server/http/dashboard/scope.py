"""What one request is about, and how it gives way to scheduling."""

from collections.abc import AsyncIterator, Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple, TypeVar

from aiohttp import web

from corral_core.objects.partition import Partition
from corral_core.server.engine import Engine
from corral_core.server.http.replies import HttpError, number
from corral_core.server.pace import Pace
from corral_core.server.queries.views import View

T = TypeVar("T")
Json = dict[str, object]

_CHUNK = 250
_COLOURS = 8  # As many as theme.css has.


class Page(NamedTuple):
    offset: int
    size: int
    total: int

    def of(self, items: Iterable[T]) -> list[T]:
        return list(islice(items, self.offset, self.offset + self.size))


class Scope:
    def __init__(self, engine: Engine, request: web.Request) -> None:
        self.engine = engine
        self._request = request
        self.pace = Pace(engine)

    def text(self, name: str) -> str:
        return self._request.query.get(name, "")

    def number(self, name: str, default: int, least: int = 0) -> int:
        return number(self._request, name, default, least)

    def page(self, total: int, most: int) -> Page:
        """The last one, if the list has shrunk below the one asked for."""
        size, offset = min(self.number("size", most, least=1), most), self.number("offset", 0)
        return Page(offset if offset < total else max(0, total - 1) // size * size, size, total)

    def places(self) -> list[tuple[str, Partition]]:
        tenants = sorted(self.engine.scheduler.tenants.items())
        return [(name, each) for name, tenant in tenants for each in tenant.partitions.values()]

    @cached_property
    def place(self) -> tuple[str, Partition] | None:
        """The one that is named, or else the first that has nodes."""
        rm_id, name = self.text("rm_id"), self.text("partition").lower()
        found = [
            place
            for place in self.places()
            if rm_id in ("", place[0]) and name in ("", place[1].name.lower())
        ]
        return min(found, key=lambda place: not place[1].nodes.by_id, default=None)

    @cached_property
    def partition(self) -> Partition:
        return self.view().partition

    def view(self) -> View:
        """Good until the request next gives way."""
        if self.place is None:
            raise HttpError(404, "there is no such resource manager or partition")
        rm_id, partition = self.place
        tenant = self.engine.scheduler.tenants[rm_id]
        return View(rm_id, partition, tenant.synced and rm_id not in self.engine.paused())

    @cached_property
    def resource(self) -> str:
        """The one that is named, or else what most likely runs out: devices, then CPUs."""
        capacity = self.partition.nodes.capacity
        if self.text("resource") in capacity:
            return self.text("resource")
        return min(
            (name for name, amount in capacity.items() if amount),
            key=lambda name: ("pu" not in name.lower().rpartition("/")[2], name != "vcore", name),
            default="vcore",
        )

    @cached_property
    def colours(self) -> dict[str, int]:
        """For each leaf, the same in every view."""
        queues = self.partition.queues.by_path
        leaves = (path for path, queue in queues.items() if not queue.children)
        return {path: index % _COLOURS for index, path in enumerate(leaves)}

    async def chunks(self, items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
        for start in range(0, len(items), _CHUNK):
            await self.pace.breathe()
            yield items[start : start + _CHUNK]
