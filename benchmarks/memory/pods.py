"""Jobs whose pods are created, bound, finished and deleted on a real API server."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import msgspec

from benchmarks.k8s.workloads import Json, pending_pod
from benchmarks.verify import BenchmarkError
from corral_k8s.api import Client, Informer
from tests.k8s.conftest import NOW, PATCH_TYPES, Kube
from tests.k8s.control_plane import fake_node
from tests.k8s.shim.batch import VOLCANO, task_group
from tests.k8s.shim.world import NODES, PODS, Y

NODE_COUNT = 50
AT_ONCE = 48  # Jobs.
CYCLE = 20  # Jobs, after which their kinds repeat.
_PATIENCE_S = 120
_GROUPS = f"/apis/{VOLCANO}/namespaces/default/podgroups"
_GANG = 4
# Events give way to binds, so a server that is never idle would fill their buffer of 200,000.
_EVENTS_BEHIND = 1000


class _Meta(msgspec.Struct, rename="camel"):
    uid: str
    name: str
    resource_version: str = ""


class _Bound(msgspec.Struct):
    metadata: _Meta


class _Event(msgspec.Struct, rename="camel"):
    metadata: _Meta
    involved_object: _Meta


class _Watch(Informer[Any]):
    """A class of our own, so that a census does not take what it remembers for the shim's."""


class Jobs:
    """Each has an application and a size of its own. There are enough users to fill the books."""

    def __init__(self, api: Client) -> None:
        self.counts = Counter[str]()
        self.started = 0
        self._api = api
        self._unbound: dict[str, asyncio.Event] = {}
        self._unannounced: set[str] = set()

    def see(self, pod: _Bound) -> None:
        if bound := self._unbound.pop(pod.metadata.name, None):
            bound.set()

    def hear(self, event: _Event) -> None:
        self._unannounced.discard(event.involved_object.name)

    async def _events_catch_up(self, behind: int) -> None:
        async with asyncio.timeout(_PATIENCE_S):
            while len(self._unannounced) > behind:
                await asyncio.sleep(0.1)

    async def run(self, enough: Callable[[], bool]) -> None:
        async def worker() -> None:
            while not enough():
                self.started += 1
                await self._run_one(self.started)
                await self._events_catch_up(_EVENTS_BEHIND)

        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(AT_ONCE):
                    tasks.create_task(worker())
            await self._events_catch_up(0)
        except* TimeoutError:
            lacking, names = (
                ("node", self._unbound) if self._unbound else ("event", self._unannounced)
            )
            raise BenchmarkError(f"no {lacking} for {', '.join(list(names)[:5])}") from None

    async def _run_one(self, number: int) -> None:
        api, kind, name = self._api, number % CYCLE, f"job-{number}"
        pods = _pods(number)
        if kind == 0:
            body = {"apiVersion": VOLCANO, "kind": "PodGroup", "metadata": {"name": name}}
            await api.request("POST", _GROUPS, body | {"spec": {"minMember": _GANG}})
        if number % 40 == 5:  # It never fits, and is deleted while it waits.
            stuck = _pods(number)[0]
            stuck["metadata"]["name"] = f"{name}-stuck"
            stuck["spec"]["nodeSelector"] = {"pool": name}
            await api.request("POST", PODS, stuck)
        await asyncio.gather(*map(self._start, pods))
        await asyncio.gather(*(self._end(pod["metadata"]["name"], number) for pod in pods))
        if kind == 0:
            await api.request("DELETE", f"{_GROUPS}/{name}")
        if number % 40 == 5:
            await api.request("DELETE", f"{PODS}/{name}-stuck", NOW)
            self.counts["deleted while waiting"] += 1
        self.counts["gangs"] += kind in (0, 1)
        self.counts["jobs"] += 1

    async def _start(self, pod: Json) -> None:
        bound = self._unbound[pod["metadata"]["name"]] = asyncio.Event()
        self._unannounced.add(pod["metadata"]["name"])
        await self._api.request("POST", PODS, pod)
        await asyncio.wait_for(bound.wait(), _PATIENCE_S)

    async def _end(self, name: str, number: int) -> None:
        status = {"status": {"phase": "Failed" if number % 7 == 0 else "Succeeded"}}
        path = f"{PODS}/{name}"
        await self._api.request(
            "PATCH", f"{path}/status", status, content_type=PATCH_TYPES["merge"]
        )
        await self._api.request("DELETE", path, NOW)
        self.counts["pods"] += 1


def _pods(number: int) -> list[Json]:
    kind, name = number % CYCLE, f"job-{number}"
    pod = pending_pod(constrained=kind == 2)
    meta, spec = pod["metadata"], pod["spec"]
    meta["labels"]["applicationId"] = name  # The selectors share this dict.
    meta["labels"]["queue"] = f"root.q{number // 10 % 50}"
    notes = {Y + "user.info": json.dumps({"user": f"user-{number % 5000}"})}
    spec["containers"][0]["resources"]["requests"]["memory"] = str(2**20 + number)
    if kind == 0:
        notes["scheduling.k8s.io/group-name"] = name
    elif kind == 1:
        group = task_group("all", _GANG, minResource={"cpu": "100m", "memory": "1Gi"})
        notes |= {Y + "task-group-name": "all", Y + "task-groups": json.dumps([group])}
    elif kind == 3:
        spec["tolerations"] = [{"key": name, "operator": "Exists"}]
    elif kind == 4:
        spec["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 1 + number % 60_000}]
        notes["corral.io/run-limit"] = str(1000 + number)
    return [
        {"metadata": meta | {"name": f"{name}-{n}", "annotations": notes}, "spec": spec}
        for n in range(_GANG if kind < 3 else 1)
    ]


@asynccontextmanager
async def jobs_on(kube: Kube) -> AsyncIterator[Jobs]:
    """Adds the nodes. The server must have Volcano's PodGroups."""
    for n in range(NODE_COUNT):
        await kube.create(NODES, fake_node(f"node-{n}", f"zone-{n % 5}"))
    jobs = Jobs(kube.client)
    tasks = [
        asyncio.create_task(
            _Watch(kube.client, path, kind, put, lambda _: None, field_selector=which).run()
        )
        for path, kind, put, which in (
            (PODS, _Bound, jobs.see, "spec.nodeName!="),
            ("/api/v1/events", _Event, jobs.hear, "reason=Scheduled,involvedObject.kind=Pod"),
        )
    ]
    try:
        yield jobs
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
