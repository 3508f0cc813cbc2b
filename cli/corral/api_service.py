"""`corral k8s --api-service`: joins the shim's server for `why` to a core."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import grpc

from corral.access import core_credentials, open_port
from corral.terminal import UserError
from corral_core.server import Core
from corral_core.server.access import Gate
from corral_core.server.engine import StreamError
from corral_core.server.http.queries import call
from corral_core.server.queries.query_service import QueryService
from corral_k8s.api import Client, Credentials
from corral_k8s.status import Status
from corral_k8s.why_api.server import Why, WhyServer
from corral_proto import credentials as dialling
from corral_proto import query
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
    listener = open_port(address)
    # A client of its own, so that tenants' questions never keep a bind waiting for a connection.
    async with Client(cluster) as client:
        task = asyncio.create_task(
            WhyServer(client, status, why).run(listener, lambda: tls.value.keys)
        )
        host, port = listener.getsockname()[:2]
        log.info("serving the APIService on %s:%d", f"[{host}]" if ":" in host else host, port)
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
