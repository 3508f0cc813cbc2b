"""One run of a workload by Corral, by kube-scheduler, or by bare Binding calls."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Sized
from contextlib import asynccontextmanager
from time import perf_counter
from typing import Any

import msgspec

from benchmarks.k8s.cluster import PENDING_PODS, Cluster
from benchmarks.k8s.verify import verify
from benchmarks.k8s.workloads import SCHEDULER_NAME, Workload, named
from benchmarks.processes import CORRAL, Server
from benchmarks.verify import BenchmarkError
from corral_k8s.api import Informer
from tests.k8s.control_plane import spawn

Figures = dict[str, float]

BARE_AT_ONCE = 32
BIND_PATIENCE_S = 120
# kube-scheduler drops events under load, so waiting long for its last one is wasted time.
EVENT_PATIENCE_S = {"corral": 20, "kube-scheduler": 3}


class _Meta(msgspec.Struct, rename="camel"):
    uid: str
    name: str
    resource_version: str = ""


class _Spec(msgspec.Struct, rename="camel"):
    node_name: str = ""


class _Pod(msgspec.Struct):
    metadata: _Meta
    spec: _Spec


class _Event(msgspec.Struct, rename="camel"):
    metadata: _Meta
    involved_object: _Meta


class _Binds:
    """What a watch has shown of the workload's pods."""

    def __init__(self) -> None:
        self.nodes: dict[str, str] = {}
        self.uids: set[str] = set()
        self.times: list[float] = []

    def see(self, pod: _Pod) -> None:
        if pod.metadata.uid not in self.uids:
            self.uids.add(pod.metadata.uid)
            self.nodes[pod.metadata.name] = pod.spec.node_name
            self.times.append(perf_counter())

    def figures(self) -> Figures:
        count = len(self.times)
        return {"binds": count, "per_s": (count - 1) / (self.times[-1] - self.times[0])}


async def run(cluster: Cluster, work: Workload, contender: str) -> Figures:
    await cluster.replace_pending_pods(work)
    binds = _Binds()
    async with _watching(cluster, PENDING_PODS, _Pod, binds.see, "spec.nodeName!="):
        if contender == "bindings":
            await _bind_directly(cluster, work)
            await _wait_for(binds.nodes, work.pending, BIND_PATIENCE_S, lambda: True)
            verify(work, binds.nodes)
            return binds.figures()
        return await _schedule(cluster, work, contender, binds)


async def _schedule(cluster: Cluster, work: Workload, contender: str, binds: _Binds) -> Figures:
    log = cluster.plane.directory / f"{contender}.log"
    log.unlink(missing_ok=True)
    command = command_for(cluster, contender)
    started = perf_counter()
    process = spawn(command, log)
    announced: set[str] = set()

    def alive() -> bool:
        return process.poll() is None

    def see(event: _Event) -> None:
        if event.involved_object.uid in binds.uids:
            announced.add(event.involved_object.uid)

    try:
        await _wait_for(binds.nodes, work.pending, BIND_PATIENCE_S, alive)
        verify(work, binds.nodes)
        # Only now, so that watching events takes nothing from the binds.
        async with _watching(cluster, "/api/v1/events", _Event, see, "reason=Scheduled"):
            await _wait_for(announced, work.pending, EVENT_PATIENCE_S[contender], alive)
        if not alive():
            raise BenchmarkError(f"it exited with status {process.returncode}")
        server = Server(process.pid, "")
        return binds.figures() | {
            "first_bind_s": binds.times[0] - started,
            "events": len(announced),
            "cpu_s": server.cpu_s(),
            "peak_mib": server.peak_mib(),
        }
    except BenchmarkError as error:
        tail = log.read_text(errors="replace")[-4000:]
        raise BenchmarkError(f"{contender}: {error}\nThe end of its log:\n{tail}") from None
    finally:
        process.kill()
        process.wait()


def command_for(cluster: Cluster, contender: str) -> list[str]:
    plane = cluster.plane
    if contender == "corral":
        ports = ("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
        return [CORRAL, "k8s", "--kubeconfig", str(plane.kubeconfig), *ports]
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 1e5, "burst": 100_000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": SCHEDULER_NAME}],  # So that both get the very same pods.
    }
    config = plane.directory / "kube-scheduler.json"
    config.write_text(json.dumps(settings))
    return [str(plane.binary("kube-scheduler")), f"--config={config}", "--secure-port=0"]


async def _bind_directly(cluster: Cluster, work: Workload) -> None:
    numbers = iter(range(work.pending))

    async def binder() -> None:
        for number in numbers:
            name = named("pod", number)
            target = {"kind": "Node", "name": named("node", number % work.nodes)}
            body = {"metadata": {"name": name}, "target": target}
            await cluster.api.request("POST", f"{PENDING_PODS}/{name}/binding", body)

    await asyncio.gather(*(binder() for _ in range(BARE_AT_ONCE)))


@asynccontextmanager
async def _watching(
    cluster: Cluster, path: str, kind: type, see: Callable[[Any], None], selector: str
) -> AsyncIterator[None]:
    informer: Informer[Any] = Informer(
        cluster.api, path, kind, see, lambda _: None, field_selector=selector
    )
    task = asyncio.create_task(informer.run())
    try:
        await asyncio.wait_for(informer.synced.wait(), BIND_PATIENCE_S)
        yield
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def _wait_for(seen: Sized, count: int, patience_s: float, alive: Callable[[], bool]) -> None:
    """Returns when there are `count`, or when no more are coming."""
    had, since = len(seen), perf_counter()
    while len(seen) < count and alive() and perf_counter() - since < patience_s:
        await asyncio.sleep(0.1)
        if len(seen) > had:
            had, since = len(seen), perf_counter()
