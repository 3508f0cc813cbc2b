"""YuniKorn's REST API, under /ws/v1."""

from aiohttp import web

from corral_core.server.engine import Engine
from corral_core.server.http.yunikorn import cluster, configs, events, listings


def routes(engine: Engine) -> list[web.RouteDef]:
    written = configs.Configs(engine)
    return [
        *listings.routes(engine),
        *cluster.routes(engine, written),
        *written.routes(),
        *events.routes(engine),
    ]
