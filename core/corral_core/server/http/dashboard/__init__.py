"""The dashboard: its files, and the compact answers that only they ask for."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from aiohttp import web

from corral_core.server.engine import Engine
from corral_core.server.http.dashboard import (
    applications,
    cluster,
    evictions,
    files,
    forms,
    nodes,
    queues,
)
from corral_core.server.http.dashboard.history import History
from corral_core.server.http.dashboard.scope import Scope
from corral_core.server.http.replies import json_reply

Answer = Callable[[Scope], Awaitable[object]]


def install(app: web.Application, engine: Engine) -> None:
    history = History(engine)
    answers: dict[str, Answer] = {
        "cluster": cluster.summary,
        "queues": partial(queues.tree, history),
        "applications": applications.listing,
        "members": applications.members,
        "nodes": nodes.racks,
        "node": nodes.detail,
        "evictions": evictions.recent,
        "quote": forms.quote,
        "config": forms.config,
    }

    def route(name: str, answer: Answer) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            return json_reply(request, await answer(Scope(engine, request)))

        return web.get(f"/api/v1/dashboard/{name}", handle)

    async def sampling(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(history.run())
        yield
        task.cancel()
        await asyncio.wait([task])

    app.add_routes([*files.routes(), *(route(name, answer) for name, answer in answers.items())])
    app.cleanup_ctx.append(sampling)
