"""Fills a control plane with a workload's objects.

Creating 140,000 pods through the API takes minutes. So one object of each kind is created that
way, and copies of what the server stored for it are written straight into etcd.
"""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from itertools import islice
from time import monotonic

import psutil

from benchmarks.k8s.etcd import WRITES_PER_TRANSACTION, Etcd
from benchmarks.k8s.workloads import ZONES, Json, Workload, named, pending_pod, running_pod
from corral_k8s.api import ApiError, Client, load_credentials
from tests.k8s.control_plane import ControlPlane, fake_node

PENDING_PODS = "/api/v1/namespaces/default/pods"
RUNNING_PODS = "/api/v1/namespaces/running/pods"
CATCH_UP_AT_MOST_S = 600
IDLE_CORES, SETTLE_AT_MOST_S = 0.2, 20


class Cluster:
    def __init__(self, plane: ControlPlane, api: Client, etcd: Etcd) -> None:
        self.plane, self.api, self._etcd = plane, api, etcd

    async def add_nodes(self, count: int) -> None:
        node = fake_node(named("node", 0), named("zone", 0))
        copies = ({"node": n, "zone": n % ZONES} for n in range(count))
        await self._multiply("/api/v1/nodes", "/registry/minions/", node, copies)

    async def add_running_pods(self, work: Workload) -> None:
        await self.api.request("POST", "/api/v1/namespaces", {"metadata": {"name": "running"}})
        pod, status = running_pod()
        copies = (
            {"pod": n, "old": n // work.per_application, "node": n % work.nodes}
            for n in range(work.running)
        )
        await self._multiply(RUNNING_PODS, "/registry/pods/running/", pod, copies, status)

    async def replace_pending_pods(self, work: Workload) -> None:
        """Removes all that the last contender did, and returns once the servers are idle."""
        pods = "/registry/pods/default/"
        await self._etcd.delete_under(pods)
        await self._etcd.delete_under("/registry/events/")
        copies = ({"pod": n, "new": n // work.per_application} for n in range(work.pending))
        await self._multiply(PENDING_PODS, pods, pending_pod(work.constrained), copies)
        await self._settle()

    async def _multiply(
        self,
        path: str,
        prefix: str,
        first: Json,
        copies: Iterable[dict[str, int]],
        status: Json | None = None,
    ) -> None:
        """Each copy says which numbered names to put in; the first of them is its own."""
        made = json.loads(await self.api.request("POST", path, first))
        name, uid = made["metadata"]["name"], made["metadata"]["uid"].encode()
        if status:
            await self._patch(f"{path}/{name}/status", {"status": status})
        template = await self._etcd.get(prefix + name)

        def write(numbers: dict[str, int]) -> tuple[str, bytes]:
            value = template.replace(uid, str(uuid.uuid4()).encode())
            for kind, number in numbers.items():
                value = value.replace(named(kind, 0).encode(), named(kind, number).encode())
            return prefix + named(*next(iter(numbers.items()))), value

        writes = map(write, islice(copies, 1, None))

        async def writer() -> None:
            while batch := list(islice(writes, WRITES_PER_TRANSACTION)):
                await self._etcd.put(batch)

        await asyncio.gather(writer(), writer())
        # Once the server's cache shows a later write, it holds all the copies.
        last = await self._patch(f"{path}/{name}", {"metadata": {"annotations": {"copied": ""}}})
        seen = {"resourceVersion": last["metadata"]["resourceVersion"]}
        deadline = monotonic() + CATCH_UP_AT_MOST_S
        while True:
            try:
                await self.api.request("GET", f"{path}/{name}", params=seen, retry=False)
                return
            except ApiError as error:  # It waits 3 s for its cache, then answers 504.
                if error.status != 504 or monotonic() > deadline:
                    raise

    async def _patch(self, path: str, body: Json) -> Json:
        merge = "application/merge-patch+json"
        patched: Json = json.loads(await self.api.request("PATCH", path, body, content_type=merge))
        return patched

    async def _settle(self) -> None:
        servers = [psutil.Process(pid) for pid in self.plane.pids()]
        deadline, window_s = monotonic() + SETTLE_AT_MOST_S, 0.25
        while monotonic() < deadline:
            before = sum(sum(server.cpu_times()[:2]) for server in servers)
            await asyncio.sleep(window_s)
            used_s = sum(sum(server.cpu_times()[:2]) for server in servers) - before
            if used_s < IDLE_CORES * window_s:
                return


@asynccontextmanager
async def connect(plane: ControlPlane) -> AsyncIterator[Cluster]:
    etcd = Etcd(plane)
    async with etcd.channel, Client(load_credentials(plane.kubeconfig)) as api:
        yield Cluster(plane, api, etcd)
