"""The HTTP listener, and the list of all that it serves."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from corral_core.server.access import Gate
from corral_core.server.core import Core
from corral_core.server.http import api, dashboard, guard, monitoring, yunikorn
from corral_core.server.http.yunikorn.events import STREAMS
from corral_core.server.inspection import Inspector
from corral_core.server.listener import ListenError, split_address
from corral_proto import tls_server

log = logging.getLogger(__name__)
# What is not HTTP gets a 400. It is no fault of ours, and must not fill the log with tracebacks.
log.addFilter(
    lambda each: not (each.exc_info and isinstance(each.exc_info[1], HttpProcessingError))
)

# Each has `routes(engine) -> list[web.RouteDef]`.
ROUTE_MODULES = (api, yunikorn)

MAX_CONNECTIONS = 512  # So that gRPC and the shim are left some file descriptors.
_IDLE_S = 75
_SHUTDOWN_S = 0.1  # Streams never end by themselves.


@asynccontextmanager
async def listen_http(
    core: Core | None, address: str, shim: monitoring.Shim | None = None, gate: Gate | None = None
) -> AsyncIterator[str]:
    """Serves the core at `host:port`, and gives the address with the real port if that was 0.

    With no core there are only probes, and the metrics of the shim.
    """
    host, port = split_address(address)
    app = guard.application(host, core.engine if core else None, gate)
    inspector = Inspector(core.engine) if core else None
    app.add_routes(monitoring.routes(core, inspector, shim))
    if core:
        core.engine.observer.watch()
        app[STREAMS] = {}
        for module in ROUTE_MODULES:
            app.add_routes(module.routes(core.engine))
        dashboard.install(app, core.engine)
    runner = web.AppRunner(
        app,
        logger=log,
        access_log=None,
        handler_cancellation=True,
        auto_decompress=False,
        keepalive_timeout=_IDLE_S,
        shutdown_timeout=_SHUTDOWN_S,
    )
    await runner.setup()
    inspecting = [asyncio.create_task(inspector.run())] if inspector else []
    try:
        async with AsyncExitStack() as stack:
            yield f"{host}:{await _bind(stack, runner, host, port, gate)}"
    finally:
        for task in inspecting:
            task.cancel()
        await asyncio.gather(*inspecting, return_exceptions=True)
        await runner.cleanup()


class _Refusal(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


async def _bind(
    stack: AsyncExitStack, runner: web.AppRunner, host: str, port: int, gate: Gate | None
) -> int:
    handlers = runner.server
    assert handlers

    def room() -> int:
        return MAX_CONNECTIONS - len(handlers.connections)

    try:
        if gate and (tls := gate.tls):
            listener = tls_server.bind(host, port)
            await stack.enter_async_context(
                tls_server.serving_tls(listener, handlers, lambda: tls.value.context, room)
            )
            return int(listener.getsockname()[1])
        server = await asyncio.get_running_loop().create_server(
            lambda: handlers() if room() > 0 else _Refusal(), host.strip("[]"), port
        )
    except (OSError, ValueError) as error:
        cause = tls_server.why_not_bound(error)
        raise ListenError(f"cannot serve HTTP on {f'{host}:{port}'!r}: {cause}") from None
    stack.callback(server.close)
    return int(server.sockets[0].getsockname()[1])
