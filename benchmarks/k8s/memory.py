"""100,000 pods through `corral k8s` with its own core, while its metrics are scraped."""

import asyncio
import os
import re
from collections.abc import Iterator, Mapping
from time import perf_counter
from typing import Any

import aiohttp
import psutil

from benchmarks.k8s.cluster import connect
from benchmarks.k8s.measure import command_for
from benchmarks.memory import flatness
from benchmarks.memory.pods import jobs_on
from benchmarks.targets import Target
from benchmarks.verify import BenchmarkError
from tests.k8s.conftest import Kube
from tests.k8s.control_plane import ControlPlane
from tests.k8s.shim.batch import VOLCANO, define
from tests.k8s.shim.world import Command

NAME = "memory"
PODS = 100_000
_WARM = 0.4


async def run(plane: ControlPlane, scale: float) -> dict[str, Any]:
    total, samples = round(PODS * scale), list[tuple[int, float]]()
    async with connect(plane) as cluster, jobs_on(kube := Kube(cluster.api)) as jobs:
        await define(kube, VOLCANO, status=False)
        shim = Command(kube, plane.directory / "memory.log", *command_for(cluster, "corral")[1:])

        async def sample(client: aiohttp.ClientSession) -> None:
            process = psutil.Process(shim.process.pid)
            for step in range(1, flatness.SAMPLES + 1):
                while jobs.counts["pods"] < total * step // flatness.SAMPLES:
                    await asyncio.sleep(0.1)
                async with client.get("/metrics") as response:
                    await response.read()
                samples.append((jobs.counts["pods"], process.memory_info().rss / 2**20))

        try:
            await shim.says("scheduling, with")
            http, began = await shim.says(r"serving HTTP at (http://[^/\s]+)"), perf_counter()
            async with aiohttp.ClientSession(http, raise_for_status=True) as client:
                await asyncio.gather(sample(client), jobs.run(lambda: jobs.counts["pods"] >= total))
            pids = {"shim": [shim.process.pid], "servers": plane.pids(), "client": [os.getpid()]}
            for name, each in pids.items():
                times = (sum(psutil.Process(pid).cpu_times()[:2]) for pid in each)
                jobs.counts[f"CPU seconds of the {name}"] = round(sum(times))
        finally:
            shim.process.kill()
            shim.process.wait()
    if fault := re.search(r"Traceback.{0,4000}", shim.log, re.DOTALL):
        raise BenchmarkError(f"the shim has logged a fault:\n{fault[0]}")
    seconds = perf_counter() - began
    return flatness.judge(samples, _WARM) | {"counts": jobs.counts, "seconds": seconds}


def targets(result: Mapping[str, Any]) -> Iterator[Target]:
    return flatness.targets(NAME, result)


def show(result: Mapping[str, Any]) -> None:
    flatness.show("pods", result)
