"""How a shim reaches a core: one small interface, and its gRPC form.

The in-process form is in the core's server package, and carries the same messages.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol

import grpc

from corral_proto import pb
from corral_proto.corral.v1.corral_pb2_grpc import CoreStub
from corral_proto.credentials import Credentials

MAX_MESSAGE_BYTES = 64 * 2**20
CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),  # A gang's decision is one message, however large.
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    # A core is dialled directly, whatever proxy the environment names for the web.
    ("grpc.enable_http_proxy", 0),
    # Each channel dials afresh, and does not inherit the back-off of one that failed.
    ("grpc.use_local_subchannel_pool", 1),
    # Notice a core that vanished without closing the socket.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),  # It is not keepalive_timeout_ms that ends the wait.
    ("grpc.http2.max_pings_without_data", 0),  # Or an idle stream's pings slow down after two.
)


class ConnectionLostError(ConnectionError):
    """The stream has ended. Connect again, register and replay."""


class RefusedError(ConnectionLostError):
    """The core ended the stream on purpose: bad credentials or config, or a newer connection."""


class Connection(Protocol):
    """One ordered corral.v1 stream. One task may send while another receives."""

    async def send(self, request: pb.Request) -> None:
        """Waits while the core is behind. Raises ConnectionLostError."""

    async def receive(self) -> pb.Update:
        """The next update. Raises ConnectionLostError. Cancelling it loses nothing."""

    async def close(self) -> None:
        """Drops the stream, and whatever is still on its way. Safe to repeat."""


Connector = Callable[[], Awaitable[Connection]]

_REFUSALS = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.ABORTED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
)


def lost(code: grpc.StatusCode, details: str, where: str) -> ConnectionLostError:
    """The error for a stream that ended with this status."""
    if code in _REFUSALS:
        return RefusedError(details)
    return ConnectionLostError(f"no connection to the core {where}: {details}")


def grpc_connector(address: str, credentials: Credentials | None = None) -> Connector:
    """Connects to the core at `host:port`. An unreachable one shows at the first use."""

    async def connect() -> Connection:
        return _GrpcConnection(address, credentials or Credentials())

    return connect


class _GrpcConnection:
    def __init__(self, address: str, credentials: Credentials) -> None:
        self._address = address
        self._channel, metadata = credentials.dial(address, CHANNEL_OPTIONS)
        self._call = CoreStub(self._channel).Connect(metadata=metadata)
        # gRPC cancels the whole call if a read is cancelled, so a task of our own does the reading.
        self._updates: asyncio.Queue[pb.Update | None] = asyncio.Queue(maxsize=4)
        self._reader = asyncio.create_task(self._read())

    async def send(self, request: pb.Request) -> None:
        try:
            await self._call.write(request)
        except (grpc.RpcError, grpc.aio.UsageError, asyncio.InvalidStateError):
            raise await self._failure() from None

    async def receive(self) -> pb.Update:
        ended = self._reader.done() and self._updates.empty()
        update = None if ended else await self._updates.get()
        if update is None:
            raise await self._failure()
        return update

    async def close(self) -> None:
        self._reader.cancel()
        self._call.cancel()
        while not self._updates.empty():
            self._updates.get_nowait()
        self._updates.put_nowait(None)
        await self._channel.close()

    async def _read(self) -> None:
        try:
            async for update in self._call:
                await self._updates.put(update)
        except grpc.RpcError:
            pass  # The call keeps its status for _failure.
        await self._updates.put(None)

    async def _failure(self) -> ConnectionLostError:
        return lost(await self._call.code(), await self._call.details(), f"at {self._address}")
