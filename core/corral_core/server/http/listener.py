"""The HTTP listener, and the list of all that it serves."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from corral_core.server.core import Core
from corral_core.server.http import api, dashboard, guard, monitoring, yunikorn
from corral_core.server.http.yunikorn.events import STREAMS
from corral_core.server.inspection import Inspector
from corral_core.server.listener import ListenError, split_address

# Each has `routes(engine) -> list[web.RouteDef]`.
ROUTE_MODULES = (
    api,
    yunikorn,
)

_IDLE_S = 75
_SHUTDOWN_S = 0.1  # Streams never end by themselves.


@asynccontextmanager
async def listen_http(
    core: Core | None, address: str, shim: monitoring.Shim | None = None
) -> AsyncIterator[str]:
    """Serves the core at `host:port`, and gives the address with the real port if that was 0.

    With no core there are only probes, and the metrics of the shim.
    """
    host, port = split_address(address)
    app = guard.application(host, core.engine if core else None)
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
        access_log=None,
        handler_cancellation=True,
        auto_decompress=False,
        keepalive_timeout=_IDLE_S,
        shutdown_timeout=_SHUTDOWN_S,
    )
    await runner.setup()
    inspecting = [asyncio.create_task(inspector.run())] if inspector else []
    try:
        try:
            await web.TCPSite(runner, host.strip("[]"), port).start()
        except (OSError, ValueError) as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number).lower() if number > 0 else "there is no such host"
            raise ListenError(f"cannot serve HTTP on {address!r}: {cause}") from None
        yield f"{host}:{runner.addresses[0][1]}"
    finally:
        for task in inspecting:
            task.cancel()
        await asyncio.gather(*inspecting, return_exceptions=True)
        await runner.cleanup()
