"""Limits on gRPC calls. Each method has its own, so readers cannot shut a resource manager out."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from grpc.aio import ServicerContext

from corral_core.server.calls import abort, respond
from corral_core.server.engine import Engine, StreamError
from corral_core.server.pace import Pace
from corral_core.server.rate import QueryRate
from corral_proto import si

MAX_QUERIES = 256  # Of one method, being answered at once.
MAX_STREAMS = 2000  # Likewise. Two for each resource manager, as a new one overlaps the old.
MAX_CHANGES = 2_000_000  # In one request.
MAX_QUERY_BYTES = 4 * 2**20
MAX_PREVIEW_BYTES = 20 * 2**20  # It holds a config.

_QUERIES = "/corral.v1.Query/"
_PROBE = "/grpc.health.v1.Health/Check"
_KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")


class Throttle(grpc.aio.ServerInterceptor):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._rate = QueryRate()
        self._open = Counter[str]()  # By method.

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        handler, name = await continuation(handler_call_details), handler_call_details.method
        if handler is None or name == _PROBE:
            return handler
        kind = next(kind for kind in _KINDS if getattr(handler, kind))
        method, is_query = getattr(handler, kind), name.startswith(_QUERIES)

        async def limited(request: Any, context: ServicerContext[Any, Any]) -> Any:
            self._open[name] += 1
            try:
                most = MAX_QUERIES if is_query else MAX_STREAMS
                _check("the number of open calls of this method", self._open[name], most)
                if is_query:
                    await self._admit(request, context.peer())
                elif handler.request_streaming:
                    request = _checked(request)
                return await respond(method, request, context)
            except StreamError as error:
                await abort(context, error)
            finally:
                self._open[name] -= 1

        if is_query:
            most = MAX_PREVIEW_BYTES if name == _QUERIES + "Preview" else MAX_QUERY_BYTES
            decode = partial(_decoded, handler.request_deserializer, most)
            handler = handler._replace(request_deserializer=decode)
        return handler._replace(**{kind: limited})

    async def _admit(self, request: object, peer: str) -> None:
        await self._rate.admit(peer.rpartition(":")[0])
        if isinstance(request, StreamError):
            raise request
        await Pace(self._engine).give_way()


def _check(what: str, number: int, limit: int) -> None:
    if number > limit:
        text = f"{what} is {number}, above the limit of {limit}"
        raise StreamError(grpc.StatusCode.RESOURCE_EXHAUSTED, text)


def _decoded(decode: Callable[[bytes], object], most: int, data: bytes) -> object:
    """Decoding can take many times the size. If this raised, the caller would not learn why."""
    try:
        _check("the query's size in bytes", len(data), most)
    except StreamError as error:
        return error
    return decode(data)


async def _checked(requests: AsyncIterator[Any]) -> AsyncIterator[Any]:
    """Each change may get a reply, and those wait in memory until the request is done."""
    async for request in requests:
        count = sum(len(value) for field, value in request.ListFields() if field.is_repeated)
        if isinstance(request, si.AllocationRequest):
            count += len(request.releases.allocationsToRelease)
        _check("the number of changes in a request", count, MAX_CHANGES)
        yield request
