"""Every change of every object that matters, and a stand-in for the kubelets."""

import asyncio
import json
import time
from contextlib import aclosing

from corral_k8s.api import ApiError
from tests.k8s.dra import builders as dra
from tests.k8s.faults.facts import Change, Facts
from tests.k8s.gpu_sharing.hami import LOCK, PHASE
from tests.k8s.shim.batch import VOLCANO
from tests.k8s.shim.world import CONFIG_MAPS, NODES, PODS
from tests.k8s.volumes.builders import VOLUMES
from tests.k8s.watching import every_change

GROUPS = f"/apis/{VOLCANO}/namespaces/default/podgroups"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
_WATCHED = (
    NODES,
    PODS,
    CONFIG_MAPS,
    LEASES,
    GROUPS,
    VOLUMES,
    dra.CLAIMS,
    dra.PATHS["ResourceSlice"],
)


class History:
    """Its API server suffers no fault, so each watch runs from start to end with no gap."""

    def __init__(self, client):
        self.changes = []
        self.now = Facts()
        self.on_pod = lambda pod: None
        self._client = client

    async def start(self, tasks):
        for path in _WATCHED:
            listed = json.loads(await self._client.request("GET", path))
            assert not listed["items"], "it has to see everything from the start"
            tasks.create_task(self._follow(path, listed["metadata"]["resourceVersion"]))

    def in_order(self):
        return sorted(self.changes, key=lambda change: change.revision)

    async def is_current(self):
        """Whether each watch has shown all that the server now has. Silence may be only lag."""

        async def agrees(path):
            listed = json.loads(await self._client.request("GET", path))["items"]
            return _versions(listed) == _versions(self.now.objects[_kind(path)].values())

        return all(await asyncio.gather(*map(agrees, _WATCHED)))

    async def _follow(self, path, version):
        kind = _kind(path)
        async with aclosing(every_change(self._client, path, version)) as changes:
            async for item, deleted in changes:
                revision = int(item["metadata"]["resourceVersion"])
                self.changes.append(Change(revision, time.monotonic(), kind, item, deleted))
                self.now.apply(self.changes[-1])
                if kind == "pods" and (pod := self.now.pods.get(item["metadata"]["name"])):
                    self.on_pod(pod)


def _kind(path):
    return path.rpartition("/")[2]


def _versions(items):
    return {each["metadata"]["resourceVersion"] for each in items}


class Kubelets:
    """They start whatever is bound, even if it does not fit: putting that right is Corral's job."""

    def __init__(self, kube, tasks, random):
        self._kube, self._tasks, self._random = kube, tasks, random
        self._begun = set()

    def see(self, pod):
        work = self._stop if pod.leaving else self._start
        if pod.holds_room and (pod.name, pod.leaving) not in self._begun:
            self._begun.add((pod.name, pod.leaving))
            self._tasks.create_task(work(pod))

    async def _start(self, pod):
        if pod.share:
            await self._unlock(pod)
        # The test keeps it from undoing the end of a job.
        body = [{"op": "test", "path": "/status/phase", "value": "Pending"}]
        body += [{"op": "replace", "path": "/status/phase", "value": "Running"}]
        await unless_overtaken(self._kube.patch(f"{PODS}/{pod.name}/status", body, "json"))

    async def _unlock(self, pod):
        served = {"metadata": {"annotations": {PHASE: "success"}}}
        await unless_overtaken(self._kube.patch(f"{PODS}/{pod.name}", served))
        meta = (await self._kube.get(f"{NODES}/{pod.node}"))["metadata"]
        if meta["annotations"].get(LOCK, "").endswith(f",{pod.name}"):
            free = {"resourceVersion": meta["resourceVersion"], "annotations": {LOCK: None}}
            await unless_overtaken(self._kube.patch(f"{NODES}/{pod.node}", {"metadata": free}))

    async def _stop(self, pod):
        await asyncio.sleep(self._random.uniform(0, 0.6))
        await unless_overtaken(self._kube.delete(f"{PODS}/{pod.name}"))


async def unless_overtaken(request):
    try:
        await request
    except ApiError as error:
        if error.status not in (404, 409, 422):
            raise
