"""What it costs to be watched: listings beside scheduling, `why`, and events and metrics.

Run as a program, this is the baseline: a core with gRPC and nothing that watches it.
"""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from statistics import median
from time import perf_counter
from typing import Any

import aiohttp
import uvloop

from benchmarks import client as wire
from benchmarks import report, workloads
from benchmarks.processes import CORE, Server, probing, serving
from benchmarks.targets import Target, under
from benchmarks.verify import BenchmarkError
from benchmarks.workloads import Ask, Workload
from corral_core.server import Core, listen, tune_garbage_collector

NAME = "observe"
PAUSE_MS, WHY_MS, COST_PERCENT = 100, 50, 10
_BARE = (sys.executable, "-m", "benchmarks.observe")
_RUNS = 5
_SCRAPE_S = 1
_PARTITION = "/ws/v1/partition/default"
_READS = {
    "nodes": f"{_PARTITION}/nodes",
    "applications": f"{_PARTITION}/applications/active",
    "queues": f"{_PARTITION}/queues",
    "users": f"{_PARTITION}/usage/users",
    "dump": "/debug/fullstatedump",
    "health": "/ws/v1/scheduler/healthcheck",
    "metrics": "/metrics",
    "events": "/ws/v1/events/stream?count=100000",
    "a page of nodes": "/api/v1/nodes",
}


@asynccontextmanager
async def _client(server: Server) -> AsyncIterator[aiohttp.ClientSession]:
    async with aiohttp.ClientSession(f"http://{server.http}", raise_for_status=True) as session:
        yield session


async def _read(session: aiohttp.ClientSession, path: str, lines: int = 0) -> int:
    """Returns the bytes read. A stream is read for so many lines."""
    size = 0
    async with session.get(path) as response:
        async for piece in response.content.iter_any():
            size, lines = size + len(piece), lines - piece.count(b"\n")
            if "stream" in path and lines <= 0:
                break
    return size


def _crowded(scale: float, apps: float) -> Workload:
    """100,000 asks, half of which find no node."""
    work = workloads.mixed(scale)
    leaves = sorted(set(work.apps.values()))
    queues = {f"app-{i}": leaves[i % len(leaves)] for i in range(max(2, round(apps * scale)))}
    names, count = list(queues), round(50_000 * scale)
    asks = [
        Ask(names[i % len(names)], f"ask-{i}", 1000 if i < count else 33_000)
        for i in range(2 * count)
    ]
    return replace(work, apps=queues, asks=asks, waiting=count)


async def _pauses(work: Workload, names: Iterable[str]) -> dict[str, Any]:
    """A gRPC health check takes several turns of the loop, so it waits longer than a step does."""
    reads, placed = {}, len(work.asks) - work.waiting
    async with (
        serving(CORE) as server,
        wire.connect(server.address, work) as client,
        _client(server) as session,
    ):
        await client.exchange(list(wire.ask_requests(work.asks)), placed)
        await client.catch_up()
        await asyncio.sleep(3 if placed > 10_000 else 0)  # Blocked work is woken once, after 2 s.
        host, _, port = server.http.rpartition(":")
        with socket.create_connection((host, int(port))) as never_read:
            never_read.sendall(f"GET {_READS['events']} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
            for name in names:
                async with probing(server.address) as probe:
                    began = perf_counter()
                    size = await _read(session, _READS[name], min(100_000, placed))
                    seconds = perf_counter() - began
                    await probe.tell("pause")
                reads[name] = {
                    "seconds": seconds,
                    "bytes": size,
                    "pause_ms": 1000 * probe.slowest_s,
                }
        why_ms = {}
        for kind, name in (("application", work.asks[-1].app), ("ask", work.asks[-1].key)):
            times = []
            for _ in range(5):
                began = perf_counter()
                await _read(session, f"/api/v1/why?name={name}")
                times.append(1000 * (perf_counter() - began))
            why_ms[kind] = median(times)
        async with session.get(_READS["health"]) as response:
            if not (health := await response.json())["Healthy"]:
                raise BenchmarkError(f"a health check fails: {health}")
    return {"applications": len(work.apps), "reads": reads, "why_ms": why_ms}


async def _watch(server: Server) -> None:
    async with _client(server) as session:
        following = asyncio.create_task(_read(session, "/ws/v1/events/stream", sys.maxsize))
        try:
            await asyncio.sleep(_SCRAPE_S / 2)  # So that even a short run has a scrape.
            while True:
                await _read(session, "/metrics")
                await asyncio.sleep(_SCRAPE_S)
        finally:
            following.cancel()


async def _rate(work: Workload, *, watched: bool) -> float:
    requests = list(wire.ask_requests(work.asks))
    async with (
        serving(CORE if watched else _BARE) as server,
        wire.connect(server.address, work) as client,
    ):
        if watched:  # The first scrape also looks at everything, once.
            async with _client(server) as session:
                await _read(session, "/metrics")
        watching = asyncio.create_task(_watch(server) if watched else asyncio.sleep(0))
        try:
            return len(work.asks) / await client.exchange(requests, len(work.asks))
        finally:
            watching.cancel()
            await asyncio.gather(watching, return_exceptions=True)


async def run(scale: float) -> dict[str, Any]:
    work = workloads.identical(scale)
    work = replace(work, asks=[*work.asks, *(a._replace(key=f"{a.key}b") for a in work.asks)])
    runs = [
        (await _rate(work, watched=False), await _rate(work, watched=True))
        for _ in range(_RUNS if scale >= 1 else 1)
    ]
    bare, watched = map(max, zip(*runs, strict=True))
    counts, names = ((100, 100_000), list(_READS)) if scale >= 1 else ((100,), ["dump"])
    return {
        "asks": len(work.asks),
        "bare_per_s": bare,
        "watched_per_s": watched,
        "cost_percent": 100 * (1 - watched / bare),
        "clusters": [await _pauses(_crowded(scale, apps), names) for apps in counts],
    }


def targets(result: Mapping[str, Any]) -> Iterator[Target]:
    clusters = result["clusters"]
    pause_ms = max(read["pause_ms"] for each in clusters for read in each["reads"].values())
    why_ms = max(ms for each in clusters for ms in each["why_ms"].values())
    yield under(NAME, "the longest pause during a read, ms", pause_ms, PAUSE_MS)
    yield under(NAME, "why, ms", why_ms, WHY_MS)
    yield under(NAME, "events and metrics, % of the rate", result["cost_percent"], COST_PERCENT)


def show(result: Mapping[str, Any]) -> None:
    rows = []
    for cluster in result["clusters"]:
        for name, read in cluster["reads"].items():
            figures = cluster["applications"], read["bytes"] / 2**20, read["seconds"]
            rows.append([name, *map(report.number, (*figures, read["pause_ms"]))])
    report.table(["READ", "APPLICATIONS", "MiB", "SECONDS", "PAUSE MS"], rows, range(1, 5))
    print(
        "PAUSE is the slowest gRPC health check meanwhile. One event stream is never read.\n"
        f"Of {result['asks']:,} asks, {result['bare_per_s']:,.0f} a second are placed unwatched,"
        f" and {result['watched_per_s']:,.0f} with events, a scrape a second and a stream.\n"
    )


async def _serve_bare() -> None:
    tune_garbage_collector()
    async with Core() as core, listen(core, "127.0.0.1:0") as address:
        print(f"listening on {address}", file=sys.stderr, flush=True)
        await core.failed()


if __name__ == "__main__":
    uvloop.run(_serve_bare())
