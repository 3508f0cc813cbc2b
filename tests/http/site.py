"""A core with HTTP on a loopback port, the mock shim and a client."""

from contextlib import asynccontextmanager

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from corral_core.server import Core
from corral_core.server.http import listen_http
from tests.scenarios.cluster import Clock, Cluster, config


@asynccontextmanager
async def serving(text=None, **options):
    clock = Clock()
    async with (
        Core(clock=clock, **options) as core,
        listen_http(core, "127.0.0.1:0") as address,
        Cluster(core, clock, text or config()) as rm,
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

    async def events(self, start=0):
        return (await self.get(f"/ws/v1/events/batch?start={start}"))["EventRecords"] or []

    async def metrics(self):
        return samples(await self.get("/metrics"))

    async def ask(self, method, path, status, **options):
        async with self.client.request(method, path, **options) as response:
            assert response.status == status, await response.text()
            is_json = response.content_type == "application/json"
            return await (response.json() if is_json else response.text())


def samples(text):
    """By `name{label=value,...}`, with the labels in order of their names."""
    found = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            labels = ",".join(f"{name}={value}" for name, value in sorted(sample.labels.items()))
            name = f"{sample.name}{{{labels}}}" if labels else sample.name
            assert name not in found
            found[name] = sample.value
    return found
