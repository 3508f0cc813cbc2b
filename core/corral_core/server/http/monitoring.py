"""Probes, health checks and metrics."""

import asyncio
from collections.abc import Iterable
from typing import Protocol

from aiohttp import web
from prometheus_client import Metric

from corral_core.server.core import Core
from corral_core.server.http.replies import json_reply, reply
from corral_core.server.http.streaming import stream
from corral_core.server.inspection import Inspector
from corral_core.server.inspection.health import Check
from corral_core.server.metrics import scrape

_METRICS = "text/plain; version=0.0.4; charset=utf-8"


class Shim(Protocol):
    """One that runs in this process."""

    def unready(self) -> str:
        """Why nothing is scheduled through it, or an empty text."""

    def metrics(self) -> Iterable[Metric]: ...


def routes(core: Core | None, inspector: Inspector | None, shim: Shim | None) -> list[web.RouteDef]:
    def dead() -> str:
        return "the scheduling loop has stopped" if core and not core.running() else ""

    async def live(_: web.Request) -> web.Response:
        return _verdict(dead())

    async def ready(_: web.Request) -> web.Response:
        return _verdict(dead() or (shim.unready() if shim else ""))

    async def metrics(request: web.Request) -> web.StreamResponse:
        # A scraper that gives up must not waste the work, or the next would give up too.
        text = await asyncio.shield(scrape(inspector, shim.metrics() if shim else ()))
        if inspector:
            return await stream(inspector.engine, request, text, _METRICS)
        return reply(request, b"".join(text), _METRICS)

    async def check(request: web.Request) -> web.Response:
        assert inspector
        health = await asyncio.shield(inspector.health.get())
        checks = [
            {
                "Name": each.value[0],
                "Succeeded": not health.faults[each],
                "Description": each.value[1],
                "DiagnosisMessage": health.diagnosis(each) or "nothing found",
            }
            for each in Check
        ]
        return json_reply(request, {"Healthy": not health.faults, "HealthChecks": checks})

    return [
        web.get("/healthz", live),
        web.get("/readyz", ready),
        web.get("/metrics", metrics),
        web.get("/ws/v1/metrics", metrics),
        *([web.get("/ws/v1/scheduler/healthcheck", check)] if inspector else []),
    ]


def _verdict(fault: str) -> web.Response:
    return web.Response(status=503 if fault else 200, text=f"{fault or 'ok'}\n")
