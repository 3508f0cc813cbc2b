"""Nodes and pods as HAMi's users have them, and a stand-in for the kubelet with its plugin."""

import asyncio
import json
from collections import Counter, defaultdict
from itertools import chain

from corral_k8s.api import ApiError
from tests.k8s.control_plane import fake_node
from tests.k8s.shim.world import NODES, PODS, pod

REGISTER = "hami.io/node-nvidia-register"
LOCK = "hami.io/mutex.lock"
ALLOCATED = "hami.io/vgpu-devices-allocated"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
PHASE = "hami.io/bind-phase"
_RESOURCES = {"n": "gpu", "mib": "gpumem", "percent": "gpumem-percentage", "cores": "gpucores"}


def gpu(id, devmem=16000, **rest):
    usual = {"count": 10, "devcore": 100, "type": "NVIDIA-Tesla T4", "mode": "hami-core"}
    return {"id": id, "devmem": devmem, "health": True, **usual, **rest}


def register(*gpus):
    """As Go writes it, with no field that is zero or false."""
    numbered = [each | {"index": index} for index, each in enumerate(gpus)]
    return json.dumps([{k: v for k, v in each.items() if v} for each in reversed(numbered)])


def plain_node(name, gpus):
    node = fake_node(name)
    node["status"]["allocatable"]["nvidia.com/gpu"] = str(gpus)
    return node


def shared_node(name, *gpus, **annotations):
    node = plain_node(name, sum(each["count"] for each in gpus if each["health"]))
    node["metadata"]["annotations"] = {REGISTER: register(*gpus), **annotations}
    return node


def box(n=1, **wants):
    """A container. `n` is None for one that names no count."""
    wants = {"n": n, **wants}
    asked = {f"nvidia.com/{_RESOURCES[k]}": str(v) for k, v in wants.items() if v is not None}
    return {"image": "cuda", "resources": {"requests": asked, "limits": asked}}


def user(name, *boxes, init=(), notes=None, **spec):
    """Annotations without a prefix are under nvidia.com/."""
    notes = {k if "/" in k else f"nvidia.com/{k}": v for k, v in (notes or {}).items()}
    spec["containers"] = [each | {"name": f"c{n}"} for n, each in enumerate(boxes or [box()])]
    spec["initContainers"] = [each | {"name": f"i{n}"} for n, each in enumerate(init)]
    return pod(name, annotations=notes, **spec)


def decode(text):
    """For each container, its (id, MiB, cores)."""
    entries = [[use.split(",") for use in each.split(":") if use] for each in text.split(";")[:-1]]
    return [[(id, int(mib), int(cores)) for id, _, mib, cores in each] for each in entries]


def overuse(pods, gpus):
    """Each breach of HAMi's rules, recounted from the annotations of containers that run."""
    used, breaches = defaultdict(list), []
    for each in pods:
        if "nodeName" in each["spec"]:
            entries = decode(each["metadata"].get("annotations", {}).get(ALLOCATED, ""))
            for id, *use in chain(*entries[len(each["spec"].get("initContainers", ())) :]):
                used[id].append(use)
    for id, uses in used.items():
        memory, cores = map(sum, zip(*uses, strict=True))
        have = gpus[id]
        exclusive = have["devcore"] == 100 and any(each == 100 for _, each in uses)
        most = 1 if exclusive else have["count"]
        if memory > have["devmem"] or cores > have["devcore"] or len(uses) > most:
            breaches.append((id, uses))
    return breaches


class Plugin:
    """Like the real one it is not told which pod is starting, and goes by the node's lock."""

    def __init__(self, kube, *nodes):
        self.kube, self.nodes = kube, nodes
        self.given = {}  # By the pod that was really starting.
        self.most_at_once = 0

    async def run(self):
        while True:
            pods = await self.kube.list(PODS)
            new = [each for each in pods if self._is_new(each)]
            starting = Counter(each["spec"]["nodeName"] for each in new)
            self.most_at_once = max([self.most_at_once, *starting.values()])
            for each in new:
                try:
                    await self._start(each)
                except ApiError as error:  # A pod that has gone leaves its lock behind.
                    if error.status != 404:
                        raise
            await asyncio.sleep(0.02)

    def _is_new(self, each):
        meta, spec = each["metadata"], each["spec"]
        started = meta["name"] in self.given or each["status"]["phase"] != "Pending"
        return spec.get("nodeName") in self.nodes and not started

    async def _start(self, each):
        name, spec, given = each["metadata"]["name"], each["spec"], []
        assert each["metadata"]["labels"]["hami.io/vgpu-node"] == spec["nodeName"]
        for container in spec.get("initContainers", []) + spec["containers"]:
            if wanted := int(container["resources"].get("limits", {}).get("nvidia.com/gpu", 0)):
                given.append(await self._allocate(spec["nodeName"], wanted))
        await self.kube.patch(f"{PODS}/{name}/status", {"status": {"phase": "Running"}})
        self.given[name] = given

    async def _allocate(self, node, wanted):
        lock = (await self.kube.get(f"{NODES}/{node}"))["metadata"]["annotations"][LOCK]
        _, namespace, name = lock.split(",")
        path = f"/api/v1/namespaces/{namespace}/pods/{name}"
        notes = json.loads(await self.kube.client.request("GET", path))["metadata"]["annotations"]
        assert (notes[PHASE], notes["hami.io/vgpu-node"]) == ("allocating", node)
        assert notes["hami.io/bind-time"].isdigit()
        entries = notes[TO_ALLOCATE].split(";")
        at = next(n for n, entry in enumerate(entries) if entry)
        (uses,), entries[at] = decode(entries[at] + ";"), ""
        assert len(uses) == wanted
        rest = {TO_ALLOCATE: ";".join(entries) + ";"} | ({} if any(entries) else {PHASE: "success"})
        await self.kube.patch(path, {"metadata": {"annotations": rest}})
        if not any(entries):
            await self._release(node, lock)
        return uses

    async def _release(self, node, lock):
        """Only if it is still this pod's: once that has succeeded, the next may take it."""
        field = {"path": f"/metadata/annotations/{LOCK.replace('/', '~1')}"}
        body = [field | {"op": "test", "value": lock}, field | {"op": "remove"}]
        try:
            await self.kube.patch(f"{NODES}/{node}", body, "json")
        except ApiError as error:
            if error.status != 422:
                raise
