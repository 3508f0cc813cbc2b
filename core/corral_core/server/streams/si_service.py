"""si.v1.Scheduler: a registration call, and three streams that are not ordered together."""

import logging
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import grpc
from grpc import StatusCode
from grpc.aio import ServicerContext

from corral_core.intake.checks import quote
from corral_core.messages import (
    Accepted,
    Allocation,
    Effect,
    GangAllocated,
    Input,
    Nominated,
    Rejected,
    StateChanged,
    Usage,
)
from corral_core.server.calls import abort, converse
from corral_core.server.codec import decode, encode
from corral_core.server.engine import Engine, StreamError
from corral_core.server.streams.outbox import PAUSE_AT, Outbox
from corral_proto import si

log = logging.getLogger(__name__)

Context = ServicerContext[Any, Any]


class _Stream(NamedTuple):
    method: str
    parse: Callable[[bytes], Any]
    inputs: Callable[[Any], Iterable[Input]]
    write: Callable[..., bytes]


_STREAMS = {
    "node": _Stream(
        "UpdateNode", si.NodeRequest.FromString, decode.node_request, encode.node_response
    ),
    "application": _Stream(
        "UpdateApplication",
        si.ApplicationRequest.FromString,
        decode.application_request,
        encode.application_response,
    ),
    "allocation": _Stream(
        "UpdateAllocation",
        si.AllocationRequest.FromString,
        decode.allocation_request,
        encode.allocation_response,
    ),
}


class _Channel:
    """One kind of stream of one resource manager. It outlives streams and registrations."""

    def __init__(self, outbox: Outbox[bytes]) -> None:
        self.outbox = outbox
        self.streams: list[Context] = []  # Replies go to the newest.


class _Session:
    def __init__(self, rm_id: str, peer: str) -> None:
        self.rm_id = rm_id
        self.peer = peer
        self.channels: dict[str, _Channel] = {}
        self.ended: StreamError | None = None

    def deliver(self, effects: Sequence[Effect]) -> None:
        lists = {kind: channel.outbox.replies for kind, channel in self.channels.items()}
        applications, allocations = lists["application"], lists["allocation"]
        for effect in effects:
            if type(effect) is Allocation:
                allocations.append(effect)
            elif type(effect) is StateChanged:
                applications.append(effect)
            elif type(effect) is Accepted or type(effect) is Rejected:
                if effect.what in lists:  # si.v1 has no way to reject other changes.
                    lists[effect.what].append(effect)
            elif type(effect) is GangAllocated:
                allocations.extend(effect.members)
            elif type(effect) is not Nominated and type(effect) is not Usage:
                allocations.append(effect)
        # A client need not listen to state changes, so with no stream open the oldest give way.
        if not self.channels["application"].streams:
            while len(applications) >= PAUSE_AT:
                applications.popleft()
        for channel in self.channels.values():
            if channel.outbox.replies:
                channel.outbox.notify()

    def stepped(self) -> None:
        pass

    def congested(self) -> bool:
        return any(
            len(channel.outbox.replies) >= PAUSE_AT and (channel.streams or kind == "allocation")
            for kind, channel in self.channels.items()
        )

    def end(self, error: StreamError) -> None:
        self.ended = error
        for channel in self.channels.values():
            channel.outbox.clear()


class SiService:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._channels: dict[str, dict[str, _Channel]] = {}

    def handler(self) -> grpc.GenericRpcHandler:
        """In place of the generated one, which could not send replies that are bytes already."""
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "RegisterResourceManager": grpc.unary_unary_rpc_method_handler(
                self._register,
                si.RegisterResourceManagerRequest.FromString,
                si.RegisterResourceManagerResponse.SerializeToString,
            )
        }
        for kind, stream in _STREAMS.items():
            serve = partial(self._serve, kind)
            methods[stream.method] = grpc.stream_stream_rpc_method_handler(serve, stream.parse)
        return grpc.method_handlers_generic_handler("si.v1.Scheduler", methods)

    async def _register(
        self, request: si.RegisterResourceManagerRequest, context: Context
    ) -> si.RegisterResourceManagerResponse:
        engine, rm_id = self._engine, request.rmID
        session = _Session(rm_id, context.peer())
        try:
            await engine.register(session, request.config, epoch=0)
        except StreamError as error:
            await abort(context, error)
        if rm_id not in self._channels:
            self._channels[rm_id] = {
                kind: _Channel(
                    Outbox(
                        partial(stream.write, rm_id=rm_id), engine.poke, ordered=False, size_of=len
                    )
                )
                for kind, stream in _STREAMS.items()
            }
        session.channels = self._channels[rm_id]
        # An si.v1 client has no way to end its replay. It adds its nodes draining instead.
        engine.scheduler.set_synced(rm_id, True)
        engine.observer.registered(rm_id, request.buildInfo, request.extraConfig)
        log.info("resource manager %r registered on si.v1", rm_id)
        return si.RegisterResourceManagerResponse()

    async def _serve(self, kind: str, requests: AsyncIterator[Any], context: Context) -> None:
        requests = aiter(requests)
        first = await anext(requests, None)
        if first is None:
            return
        engine, rm_id = self._engine, first.rmID
        try:
            session = self._session(rm_id)
        except StreamError as error:
            await abort(context, error)
        channel = session.channels[kind]
        outbox, finished = channel.outbox, False

        def current() -> _Session:
            nonlocal session
            session = self._follow(session)
            return session

        async def read() -> None:
            nonlocal finished
            request = first
            while request is not None:
                if request.rmID not in (rm_id, ""):
                    text = f"this stream belongs to {quote(rm_id)}, not {quote(request.rmID)}"
                    raise StreamError(StatusCode.INVALID_ARGUMENT, text)
                await outbox.wait_for_room()
                with engine.receiving(current()):
                    await engine.feed(session, _STREAMS[kind].inputs(request))
                request = await anext(requests, None)
            # Only nodes get no news unprompted, so only their stream ends with the requests.
            finished = kind == "node"
            outbox.notify()

        async def write() -> None:
            while True:
                current()
                if outbox.replies and channel.streams[-1] is context:
                    await context.write(outbox.take())
                elif finished:
                    return
                else:
                    await outbox.changed()

        channel.streams.append(context)
        try:
            await converse(context, read(), write())
        finally:
            channel.streams.remove(context)
            outbox.notify()
            engine.poke()

    def _follow(self, session: _Session) -> _Session:
        """A client may keep its streams when it registers again. Its predecessor's must end."""
        if session.ended is None:
            return session
        successor = self._engine.sessions.get(session.rm_id)
        if isinstance(successor, _Session) and successor.peer == session.peer:
            return successor
        raise StreamError(session.ended.code, str(session.ended))

    def _session(self, rm_id: str) -> _Session:
        session = self._engine.sessions.get(rm_id)
        if not isinstance(session, _Session):
            text = f"resource manager {quote(rm_id)} is not registered on si.v1"
            raise StreamError(StatusCode.FAILED_PRECONDITION, text)
        return session
