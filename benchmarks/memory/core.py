"""A million applications through the core, over gRPC, with events, metrics and chargeback on.

The clock is virtual, so that buffers which are bounded by age fill too: the run covers 4.6 days.
It has a process of its own, where no heap that others have freed can hide growth.
"""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp
import psutil
import uvloop

from benchmarks.memory import flatness
from benchmarks.memory.churn import WAVE, Churn
from benchmarks.targets import Target
from benchmarks.verify import BenchmarkError
from corral_core.server import Core, listen, tune_garbage_collector
from corral_core.server.http import listen_http
from corral_proto.connection import grpc_connector

NAME = "memory"
APPLICATIONS = 1_000_000
_WARM = 0.4
_READ = ("/metrics", "/api/v1/usage", "/api/v1/applications", "/ws/v1/events/batch?count=100")


@asynccontextmanager
async def churning(extra: dict[str, str] | None = None) -> AsyncIterator[tuple[Churn, Any]]:
    """Gives the resource manager, and a function that reads the core as its monitoring would."""
    churn: Churn | None = None
    async with (
        Core(clock=lambda: churn.now_ns if churn else 0) as core,
        listen(core, "127.0.0.1:0") as address,
        listen_http(core, "127.0.0.1:0") as http,
        aiohttp.ClientSession(f"http://{http}", raise_for_status=True) as client,
    ):

        async def read() -> None:
            for path in _READ:
                async with client.get(path) as response:
                    await response.read()

        connection = await grpc_connector(address)()
        try:
            churn = Churn(connection)
            await churn.start(extra)
            yield churn, read
        finally:
            await connection.close()


def check(churn: Churn) -> None:
    """That the run has done what it claims to."""
    counts, waves = churn.counts, churn.waves
    exact = {"application_accepted": waves * (WAVE - 1), "application_rejected": waves}
    exact |= dict.fromkeys(("allocation_rejected", "node_rejected", "change_rejected"), 0)
    least = {"allocated": 70, "gang_allocated": 9, "completed": 50, "placeholder_replaced": 4}
    least |= {"timeout": 1, "preempted_by_scheduler": 0.1}
    wrong = [name for name, count in exact.items() if counts[name] != count]
    wrong += [name for name, each in least.items() if counts[name] < each * (waves - 4)]
    if wrong:
        raise BenchmarkError(f"unexpected counts of {', '.join(wrong)}: {dict(counts)}")


async def _measure(scale: float) -> dict[str, Any]:
    waves = round(APPLICATIONS * scale / WAVE / flatness.SAMPLES)
    samples, process, began = [], psutil.Process(), time.perf_counter()
    async with churning() as (churn, read):
        tune_garbage_collector()
        for _ in range(flatness.SAMPLES):
            for _ in range(waves):
                await churn.wave()
            await read()
            samples.append((churn.waves * WAVE, process.memory_info().rss / 2**20))
        check(churn)
    seconds = time.perf_counter() - began
    return flatness.judge(samples, _WARM) | {"counts": churn.counts, "seconds": seconds}


async def run(scale: float) -> dict[str, Any]:
    command = sys.executable, "-m", "benchmarks.memory.core", str(scale)
    root = Path(__file__).parents[2]
    process = await asyncio.create_subprocess_exec(
        *command, cwd=root, stdout=asyncio.subprocess.PIPE
    )
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise BenchmarkError(f"the run ended with status {process.returncode}")
    return json.loads(output)


def targets(result: Mapping[str, Any]) -> Iterator[Target]:
    return flatness.targets(NAME, result)


def show(result: Mapping[str, Any]) -> None:
    flatness.show("applications", result)


if __name__ == "__main__":
    print(json.dumps(uvloop.run(_measure(float(sys.argv[1])))))
