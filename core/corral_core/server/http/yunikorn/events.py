"""Reading the event ring, at once or as it grows."""

import asyncio
from time import perf_counter

from aiohttp import web
from msgspec.json import Encoder

from corral_core.server.engine import Engine
from corral_core.server.http.replies import JSON, HttpError, error_body, json_reply, number
from corral_core.server.http.streaming import Nested, stream_json, write
from corral_core.server.pace import Pace

STREAMS = web.AppKey("streams", dict[object, tuple[str, int]])  # Each one's host and start.

_EVENTS_PER_WRITE = 500
_GATHER_S = 0.05  # A write costs as much as many events.
_REST_PER_WORK = 49  # While there is work to place, all streams share a 50th of the time.


def routes(engine: Engine) -> list[web.RouteDef]:
    events = _Events(engine)
    return [
        web.get("/ws/v1/events/batch", events.batch),
        web.get("/ws/v1/events/stream", events.stream, allow_head=False),
    ]


class _Events:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._observer = engine.observer
        self._ring = engine.observer.events
        self._rendering = asyncio.Lock()
        self._lines = Encoder().encode_lines

    async def batch(self, request: web.Request) -> web.StreamResponse:
        ring, most = self._ring, self._observer.settings.batch
        self._check_tracking()
        start, count = number(request, "start", 0), min(number(request, "count", most, 1), most)
        found = Nested(
            InstanceUUID=self._observer.instance,
            LowestID=ring.lowest,
            HighestID=max(ring.end - 1, 0),
            EventRecords=ring.read(start, count) if ring.lowest <= start < ring.end else None,
        )
        if found["EventRecords"] is None:
            return json_reply(request, found)
        return await stream_json(self._engine, request, found)

    async def stream(self, request: web.Request) -> web.StreamResponse:
        settings, streams, host = (
            self._observer.settings,
            request.app[STREAMS],
            request.remote or "",
        )
        self._check_tracking()
        start = max(self._ring.lowest, self._ring.end - number(request, "count", 0))
        from_host = sum(other == host for other, _ in streams.values())
        if len(streams) >= settings.streams or from_host >= settings.streams_per_host:
            raise HttpError(503, "Too many streaming connections")
        response, token = web.StreamResponse(headers={"Content-Type": JSON}), object()
        streams[token] = host, self._engine.clock()
        try:
            await response.prepare(request)
            await self._follow(request, response, start)
        finally:
            del streams[token]
        return response

    async def _follow(self, request: web.Request, response: web.StreamResponse, at: int) -> None:
        ring = self._ring
        text = self._lines([{"InstanceUUID": self._observer.instance}])
        first = list(ring.read(at, _EVENTS_PER_WRITE))  # The oldest may be gone after a pause.
        text, at = text + self._lines(first), at + len(first)
        while await write(request, response, text):
            while at == ring.end and self._observer.settings.tracking:
                ring.grown.clear()
                await ring.grown.wait()
                await asyncio.sleep(_GATHER_S)
            async with self._rendering:
                await Pace(self._engine).give_way()
                if at < ring.lowest or not self._observer.settings.tracking:
                    break
                began = perf_counter()
                records = list(ring.read(at, _EVENTS_PER_WRITE))
                text, at = self._lines(records), at + len(records)
                if self._engine.busy():
                    await asyncio.sleep(_REST_PER_WORK * (perf_counter() - began))
        else:
            return
        cause = "the stream has fallen behind, and its next event is no longer kept"
        cause = cause if self._observer.settings.tracking else "event tracking is off"
        await write(request, response, error_body(200, cause) + b"\n")

    def _check_tracking(self) -> None:
        if not self._observer.settings.tracking:
            raise HttpError(500, "Event tracking is disabled")
