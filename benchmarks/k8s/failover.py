"""From the end of a leader to its standby's first bind."""

import asyncio
import json
import signal
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from time import perf_counter

from benchmarks.k8s.cluster import PENDING_PODS, Cluster, connect
from benchmarks.k8s.measure import BIND_PATIENCE_S, command_for
from benchmarks.k8s.workloads import Workload, pending_pod
from benchmarks.targets import Target, under
from benchmarks.verify import BenchmarkError
from tests.k8s.control_plane import ControlPlane, spawn

NAME = "failover"
_ENDINGS = {"graceful": (signal.SIGTERM, 3), "killed": (signal.SIGKILL, 20)}
_WARM_S = 60


async def run(plane: ControlPlane, work: Workload) -> dict[str, float]:
    """With as many pods running as there are nodes."""
    replicas: list[subprocess.Popen[bytes]] = []
    numbers, seconds = count(), {}

    async def start(words: str) -> None:
        log = plane.directory / f"replica-{len(replicas)}.log"
        replicas.append(spawn([*command_for(cluster, "corral"), "--leader-elect"], log))
        await _says(log, words)

    async with connect(plane) as cluster:
        await cluster.add_nodes(work.nodes)
        await cluster.add_running_pods(replace(work, running=work.nodes))
        try:
            await start("scheduling, with")
            for name, (how, _) in _ENDINGS.items():
                await start("the standby has")
                epoch = await _bind_one(cluster, next(numbers))
                replicas[-2].send_signal(how)
                ended = perf_counter()
                while await _bind_one(cluster, next(numbers)) == epoch:
                    pass
                seconds[name] = perf_counter() - ended
        finally:
            for process in replicas:
                process.kill()
                process.wait()
    return seconds


async def _says(log: Path, words: str) -> None:
    deadline = perf_counter() + _WARM_S
    while words not in log.read_text():
        if perf_counter() > deadline:
            raise BenchmarkError(f"a replica did not start:\n{log.read_text()[-4000:]}")
        await asyncio.sleep(0.1)


async def _bind_one(cluster: Cluster, number: int) -> str:
    """Creates a pod, and returns the epoch of the leader that binds it."""
    pod, deadline = pending_pod(False), perf_counter() + BIND_PATIENCE_S
    name = pod["metadata"]["name"] = f"probe-{number}"
    await cluster.api.request("POST", PENDING_PODS, pod)
    while perf_counter() < deadline:
        pod = json.loads(await cluster.api.request("GET", f"{PENDING_PODS}/{name}"))
        if pod["spec"].get("nodeName"):
            return str(pod["metadata"]["annotations"]["corral.io/epoch"])
        await asyncio.sleep(0.05)
    raise BenchmarkError("no replica bound a pod")


def targets(seconds: Mapping[str, float]) -> Iterator[Target]:
    for name, taken in seconds.items():
        most = _ENDINGS[name][1]
        yield under(NAME, f"{name}: first bind, s", taken, most)
