"""A core with HTTP on a loopback port, the mock shim and a client."""

from contextlib import asynccontextmanager

import aiohttp

from corral_core.server import Core
from corral_core.server.http import listen_http
from corral_mock import ResourceManager
from tests.scenarios.cluster import Clock, config


@asynccontextmanager
async def serving(text=None):
    clock = Clock()
    async with (
        Core(clock=clock) as core,
        listen_http(core, "127.0.0.1:0") as address,
        ResourceManager(core.connect, "mock", text or config(), clock=clock) as rm,
        aiohttp.ClientSession(f"http://{address}") as client,
    ):
        yield Site(core, clock, address, rm, client)


class Site:
    def __init__(self, core, clock, address, rm, client):
        self.core, self.clock, self.address, self.rm, self.client = core, clock, address, rm, client

    async def get(self, path, status=200, **options):
        return await self.ask("GET", path, status, **options)

    async def post(self, path, status=200, **options):
        return await self.ask("POST", path, status, **options)

    async def ask(self, method, path, status, **options):
        async with self.client.request(method, path, **options) as response:
            assert response.status == status, await response.text()
            is_json = response.content_type == "application/json"
            return await (response.json() if is_json else response.text())
