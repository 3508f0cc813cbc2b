"""corral.v1.Core, over gRPC and inside the process."""

import logging
from collections.abc import AsyncIterator

from grpc import StatusCode
from grpc.aio import ServicerContext

from corral_core.server.calls import converse
from corral_core.server.engine import INTERNAL_ERROR, Engine, StreamError
from corral_core.server.streams.ordered_stream import OrderedStream
from corral_proto import pb
from corral_proto.connection import ConnectionLostError, lost
from corral_proto.corral.v1.corral_pb2_grpc import CoreServicer

log = logging.getLogger(__name__)

_CLOSED = StatusCode.CANCELLED, "the connection was closed"


class CoreService(CoreServicer):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def Connect(  # type: ignore[override]
        self, requests: AsyncIterator[pb.Request], context: ServicerContext[pb.Request, pb.Update]
    ) -> None:
        stream = OrderedStream(self._engine)

        async def read() -> None:
            async for request in requests:
                await stream.handle(request)

        async def write() -> None:
            while True:
                await context.write(await stream.next_update())

        try:
            await converse(context, read(), write())
        finally:
            stream.end(StreamError(*_CLOSED))


class LocalConnection:
    """The in-process form of corral_proto.connection.Connection."""

    def __init__(self, engine: Engine) -> None:
        self._stream = OrderedStream(engine, on_wire=False)

    async def send(self, request: pb.Request) -> None:
        try:
            await self._stream.handle(request)
        except StreamError as error:
            raise _lost(error) from None
        except Exception:
            raise self._failed() from None

    async def receive(self) -> pb.Update:
        try:
            return await self._stream.next_update()
        except StreamError as error:
            raise _lost(error) from None
        except Exception:
            raise self._failed() from None

    async def close(self) -> None:
        self._stream.end(StreamError(*_CLOSED))

    def _failed(self) -> ConnectionLostError:
        """As over gRPC, a fault of ours ends the stream, and not the shim."""
        log.exception("ending a stream after an internal error")
        self._stream.end(failure := StreamError(*INTERNAL_ERROR))
        return _lost(failure)


def _lost(error: StreamError) -> ConnectionLostError:
    return lost(error.code, str(error), "in this process")
