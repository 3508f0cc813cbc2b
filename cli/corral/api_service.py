"""`corral k8s --api-service`: joins the shim's server for `why` to a core."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import grpc

from corral.access import core_credentials
from corral.terminal import UserError
from corral_core.server import Core, ListenError
from corral_core.server.access import Gate
from corral_core.server.engine import StreamError
from corral_core.server.http.queries import call
from corral_core.server.listener import split_address
from corral_core.server.query_service import QueryService
from corral_k8s.api import Client, Credentials
from corral_k8s.status import Status
from corral_k8s.why_api.server import Why, WhyServer
from corral_proto import credentials as dialling
from corral_proto import query, tls_server
from corral_proto.connection import CHANNEL_OPTIONS
from corral_proto.corral.v1.query_pb2_grpc import QueryStub

log = logging.getLogger("corral")

_DEADLINE_S = 10


@asynccontextmanager
async def serving_why(
    address: str, gate: Gate, cluster: Credentials, status: Status, core: Core | str
) -> AsyncIterator[None]:
    """`core` is the one in this process, or the address of another."""
    if not (tls := gate.tls):
        raise UserError("--api-service needs --tls-cert and --tls-key")
    why: Why = (
        partial(_ask_own, core)
        if isinstance(core, Core)
        else partial(_ask, core, core_credentials())
    )
    try:
        host, port = split_address(address)
        listener = tls_server.bind(host, port)
    except ListenError as error:
        raise UserError(str(error)) from None
    except (OSError, ValueError) as error:
        cause = tls_server.why_not_bound(error)
        raise UserError(f"cannot serve the APIService on {address!r}: {cause}") from None
    # A client of its own, so that tenants' questions never keep a bind waiting for a connection.
    async with Client(cluster) as client:
        task = asyncio.create_task(
            WhyServer(client, status, why).run(listener, lambda: tls.value.keys)
        )
        log.info("serving the APIService on %s:%d", host, listener.getsockname()[1])
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])


async def _ask_own(core: Core, request: query.WhyRequest) -> query.WhyResponse:
    try:
        answer: query.WhyResponse = await call(QueryService(core.engine).Why, request)
    except StreamError as error:
        return _failed(error.code, str(error))
    return answer


async def _ask(
    address: str, shown: dialling.Credentials, request: query.WhyRequest
) -> query.WhyResponse:
    channel, _ = shown.dial(address, CHANNEL_OPTIONS)
    try:
        async with channel:
            return await QueryStub(channel).Why(request, timeout=_DEADLINE_S)
    except grpc.aio.AioRpcError as error:
        return _failed(error.code(), error.details() or "")


def _failed(code: grpc.StatusCode, text: str) -> query.WhyResponse:
    if code is not grpc.StatusCode.NOT_FOUND:
        raise ConnectionError(f"the core did not answer: {text}")
    return query.WhyResponse()
