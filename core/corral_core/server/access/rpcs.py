"""The gate before gRPC. A server that authenticates nobody has none of this in its way."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

import grpc
from grpc.aio import ServicerContext

from corral_core.intake.checks import quote
from corral_core.server.access import rules
from corral_core.server.access.callers import Caller
from corral_core.server.access.gate import Gate, check
from corral_core.server.calls import abort, respond
from corral_core.server.engine import StreamError
from corral_proto import pb, si

Context = ServicerContext[Any, Any]
_KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")


def server_credentials(gate: Gate) -> grpc.ServerCredentials:
    """gRPC cannot ask for a client's certificate without insisting on one."""
    tls = gate.tls
    assert tls
    in_use = None

    def if_changed() -> Any:
        """gRPC calls this before each handshake, on a thread of its own."""
        nonlocal in_use
        keys = tls.value.keys
        if keys is in_use:
            return None
        in_use = keys
        pairs = [(keys.key, keys.certificate)]
        return grpc.ssl_server_certificate_configuration(pairs, keys.authority or None)

    return grpc.dynamic_ssl_server_credentials(if_changed(), if_changed, gate.mutual)


class Interceptor(grpc.aio.ServerInterceptor):
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        handler = await continuation(handler_call_details)
        need = rules.of_rpc(handler_call_details.method)
        if handler is None or need is rules.Need.NOTHING:
            return handler
        authorization = dict(handler_call_details.invocation_metadata).get("authorization", "")
        if not self._gate.mutual:
            try:
                check(self._gate.identify(authorization, None), need)
            except StreamError as error:
                return _refusal(error)
        kind = next(kind for kind in _KINDS if getattr(handler, kind))
        guarded = self._guarded(
            getattr(handler, kind), need, authorization, handler.request_streaming
        )
        return handler._replace(**{kind: guarded})

    def _guarded(self, method: Any, need: rules.Need, authorization: str, streams: bool) -> Any:
        gate = self._gate

        async def guarded(request: Any, context: Context) -> Any:
            certificates = context.auth_context().get("x509_pem_cert", ()) if gate.mutual else ()
            certificate = next(iter(certificates), None)
            try:
                async with gate.admitting(need, authorization, certificate) as caller:
                    if need is rules.Need.MANAGE:
                        request = _all_own(caller, request) if streams else _own(caller, request)
                    return await respond(method, request, context)
            except StreamError as error:
                await abort(context, error)

        return guarded


def _refusal(error: StreamError) -> Any:
    """As a stream, whatever was called, so that a stranger's message is never read."""

    async def refuse(_: object, context: Context) -> None:
        await abort(context, error)

    return grpc.stream_stream_rpc_method_handler(refuse)


async def _all_own(caller: Caller, requests: AsyncIterator[Any]) -> AsyncIterator[Any]:
    async for request in requests:
        yield _own(caller, request)


def _own(caller: Caller, request: Any) -> Any:
    for rm_id in _spoken_for(request):
        if rm_id != caller.name:
            text = f"resource manager {quote(caller.name)} may not speak for {quote(rm_id)}"
            raise StreamError(grpc.StatusCode.PERMISSION_DENIED, text)
    return request


def _spoken_for(request: Any) -> Iterable[str]:
    """After a registration, an empty rmID stands for the stream's own."""
    if isinstance(request, pb.Request):
        for change in request.changes:
            kind = change.WhichOneof("kind")
            if kind == "register":
                yield change.register.request.rmID
            elif kind == "config" and change.config.rmID:
                yield change.config.rmID
    elif request.rmID or isinstance(request, si.RegisterResourceManagerRequest):
        yield request.rmID
