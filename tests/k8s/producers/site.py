"""A cluster whose pods run: one watch on them, and a stand-in for the kubelets."""

import asyncio
import json
import re
from collections import Counter
from contextlib import aclosing, suppress

import grpc

from corral_k8s.api import ApiError
from corral_proto.corral.v1.query_pb2 import ListRequest
from corral_proto.corral.v1.query_pb2_grpc import QueryStub
from tests.k8s.conftest import PATIENCE_S
from tests.k8s.shim.batch import is_placeholder
from tests.k8s.shim.world import NODES, PODS
from tests.k8s.watching import every_change

_THOUSANDTHS = {"m": 1, "": 1000, "Mi": 1000 << 20, "Gi": 1000 << 30}


def amounts(resources):
    """In thousandths of each unit."""
    parts = {name: re.fullmatch(r"(\d+)(\w*)", str(text)) for name, text in resources.items()}
    return Counter({name: int(part[1]) * _THOUSANDTHS[part[2]] for name, part in parts.items()})


def requested(*pods):
    containers = [container for pod in pods for container in pod["spec"]["containers"]]
    return sum((amounts(each["resources"]["requests"]) for each in containers), Counter())


def node_of(pod):
    return pod["spec"].get("nodeName")


def reason_of(pod):
    """Why the pod says that it is not scheduled, or None."""
    for condition in pod["status"].get("conditions", ()):
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            return condition["reason"]
    return None


class Site:
    def __init__(self, world):
        self.world, self.kube = world, world.kube
        self.pods = {}  # Those that have not ended, by name.
        self.history = []  # Every version of every pod, in the server's order.
        self.stuck = set()  # Pods that do not stop when they are deleted.
        self.listeners = []  # Each is called after every change of a pod.
        self._watch = asyncio.create_task(self._follow_pods())

    async def close(self):
        self._watch.cancel()
        with suppress(asyncio.CancelledError):
            await self._watch

    async def start_corral(self, config):
        await self.world.configure(config)
        await self.world.start()

    async def until(self, condition):
        def check():
            if self._watch.done():
                self._watch.result()  # Fail with the cause, and not with a timeout.
            return condition()

        try:
            return await self.kube.wait_until(check)
        except AssertionError as error:
            for name, pod in self.pods.items():
                error.add_note(f"{name} on {node_of(pod)}: {pod['status']}")
            raise

    async def running(self, *names):
        def phases():
            return {
                self.pods[name]["status"]["phase"] if name in self.pods else "" for name in names
            }

        await self.until(lambda: phases() <= {"Running"})

    async def succeed(self, *names):
        await self.world.set_phase("Succeeded", *names)

    def on(self, node):
        return [pod for pod in self.pods.values() if node_of(pod) == node]

    def placeholders(self):
        return [pod for pod in self.pods.values() if is_placeholder(pod)]

    def waiting(self):
        """How many pods give each reason."""
        return Counter(filter(None, map(reason_of, self.pods.values())))

    def ever_marked(self):
        """The pods that have called for a node, however briefly."""
        return {
            pod["metadata"]["name"] for pod in self.history if reason_of(pod) == "Unschedulable"
        }

    async def core_nodes(self):
        async with grpc.aio.insecure_channel(self.world.core) as channel:
            listed = await QueryStub(channel).ListNodes(ListRequest(), timeout=PATIENCE_S)
        return {node.node_id: node for node in listed.nodes}

    async def _follow_pods(self):
        listed = json.loads(await self.kube.client.request("GET", PODS))
        for pod in listed["items"]:
            await self._see(pod, deleted=False)
        version = listed["metadata"]["resourceVersion"]
        async with aclosing(every_change(self.kube.client, PODS, version)) as changes:
            async for pod, deleted in changes:
                await self._see(pod, deleted)

    async def _see(self, pod, deleted):
        name = pod["metadata"]["name"]
        self.history.append(pod)
        if deleted or pod["status"]["phase"] in ("Succeeded", "Failed"):
            self.pods.pop(name, None)
        else:
            self.pods[name] = pod
        for listener in self.listeners:
            listener()
        if name in self.pods and node_of(pod):
            try:
                await self._act_as_kubelet(name, pod)
            except ApiError as error:
                if error.status not in (404, 409):  # Else a newer version is on its way.
                    raise

    async def _act_as_kubelet(self, name, pod):
        metadata = pod["metadata"]
        if "deletionTimestamp" in metadata:
            if name not in self.stuck:
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                await self.kube.client.request("DELETE", f"{PODS}/{name}", options)
        elif pod["status"]["phase"] == "Pending":
            node = await self.kube.get(f"{NODES}/{node_of(pod)}")
            assert node, f"{name} is on a node that has gone"
            assert not node["spec"].get("taints"), f"{name} is on a node that is still starting"
            excess = requested(*self.on(node_of(pod))) - amounts(node["status"]["allocatable"])
            assert not excess, f"{name} does not fit on {node_of(pod)}"
            started = {
                "metadata": {"resourceVersion": metadata["resourceVersion"]},
                "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
            }
            await self.kube.patch(f"{PODS}/{name}/status", started, "strategic")
