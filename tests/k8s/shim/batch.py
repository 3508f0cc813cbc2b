"""A world whose scheduler runs in the test's own process: it restarts at once, and its core's
clock can be put forward. Also builders for gangs and queues."""

import asyncio
import json
import time
from contextlib import AsyncExitStack

import grpc
import yaml

from corral_core.server import Core, listen
from corral_k8s.api import Client, load_credentials
from corral_k8s.shim import run_shim
from corral_proto import query
from corral_proto.corral.v1.query_pb2_grpc import QueryStub
from tests.cli.process import ANY_PORT
from tests.k8s.shim.world import PODS, World, Y, pod

PLACEHOLDER = "internal.yunikorn.apache.org/placeholder"
VOLCANO = "scheduling.volcano.sh/v1beta1"
PLUGINS = "scheduling.x-k8s.io/v1alpha1"
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"


def leaf(name, guaranteed=None, most=None, **properties):
    limits = {"guaranteed": guaranteed, "max": most}
    resources = {key: {"vcore": cpus} for key, cpus in limits.items() if cpus}
    properties = {key.replace("_", "."): value for key, value in properties.items()}
    return {"name": name, "resources": resources, "properties": properties}


def queues(*leaves, **properties):
    root = leaf("root", **properties) | {"submitacl": "*", "queues": list(leaves)}
    return {"queues.yaml": yaml.safe_dump({"partitions": [{"name": "default", "queues": [root]}]})}


def job(name, queue="default", cpu="1", app=None, labels=None, annotations=None, **spec):
    """A pod that is an application of its own, unless it names one."""
    ours = {Y + "app-id": app or name, Y + "queue": f"root.{queue}"}
    return pod(name, cpu, ours | (labels or {}), annotations, **spec)


def task_group(name, members, cpu="1", **rest):
    return {"name": name, "minMember": members, "minResource": {"cpu": cpu}, **rest}


def tasks(app, role, count, *groups, policy="", annotations=None, **options):
    """Pods of one task group, which also define the groups if any are given."""
    ours = {Y + "task-group-name": role} | (annotations or {})
    if groups:
        ours |= {Y + "task-groups": json.dumps(groups), Y + "schedulingPolicyParameters": policy}
    return [job(f"{app}-{role}{n}", app=app, annotations=ours, **options) for n in range(count)]


def members(group, count, first=0, cpu="1", annotations=None, **spec):
    """Pods of a Volcano PodGroup."""
    link = {"scheduling.k8s.io/group-name": group} | (annotations or {})
    return [pod(f"{group}-{n}", cpu, annotations=link, **spec) for n in range(first, first + count)]


def names(pods):
    return [each["metadata"]["name"] for each in pods]


def is_placeholder(each):
    return PLACEHOLDER in each["metadata"].get("annotations", {})


async def define(kube, api, kind="PodGroup", status=True):
    """Returns the definition's path."""
    group, version = api.split("/")
    plural = kind.lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema}
    served["subresources"] = {"status": {}} if status else {}
    spec = {"group": group, "scope": "Namespaced", "versions": [served]}
    spec["names"] = {"plural": plural, "kind": kind}
    await kube.create(DEFINITIONS, {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
    await kube.wait_until(lambda: kube.get(f"/apis/{api}/{plural}"))
    return f"{DEFINITIONS}/{plural}.{group}"


async def undefine(kube, *paths):
    async def gone():
        return not [path for path in paths if await kube.get(path)]

    for path in paths:
        await kube.delete(path)
    await kube.wait_until(gone)


class Batch(World):
    scheduler_names = ("corral",)

    def __init__(self, kube, kubeconfig, directory, caplog):
        super().__init__(kube, kubeconfig, directory)
        self.caplog = caplog
        self._skipped_ns = 0
        self._running = AsyncExitStack()

    async def start(self, kubeconfig=None, **options):
        """Stops the shim and its core, if they run, and starts new ones."""
        await self.stop()
        enter, starts = self._running.enter_async_context, self._starts()
        self._core = await enter(Core(clock=lambda: time.time_ns() + self._skipped_ns))
        self.core = await enter(listen(self._core, ANY_PORT))
        self._query = QueryStub(await enter(grpc.aio.insecure_channel(self.core)))
        client = await enter(Client(load_credentials(kubeconfig or self.kubeconfig)))
        options |= {"namespace": "default", "scheduler_names": self.scheduler_names}
        shim = run_shim(client, self._connect, check_config=lambda *_: "", **options)
        task = asyncio.create_task(shim)
        self._running.push_async_callback(_cancel, task)
        await self.kube.wait_until(lambda: task.done() or self._starts() > starts)

    async def stop(self):
        await self._running.aclose()

    async def cut_the_link(self):
        """The shim registers again, so the core forgets all that it knew."""
        starts = self._starts()
        await self._connection.close()
        await self.kube.wait_until(lambda: self._starts() > starts)

    async def _connect(self):
        self._connection = await self._core.connect()
        return self._connection

    def skip(self, seconds):
        self._skipped_ns += seconds * 10**9
        self._core.engine.poke()

    def _starts(self):
        return sum(message.startswith("scheduling, with") for message in self.caplog.messages)

    async def ask(self, what):
        assert what == "nodes"
        nodes = (await self._query.ListNodes(query.ListRequest())).nodes
        return [
            {"node_id": n.node_id, "allocated": dict(n.allocated), "occupied": dict(n.occupied)}
            for n in nodes
        ]

    async def knows(self, node):
        return any(each["node_id"] == node for each in await self.ask("nodes"))

    async def apps(self):
        listed = await self._query.ListApplications(query.ListApplicationsRequest())
        return {app.application_id: app for app in listed.applications}

    async def app(self, prefix, condition=lambda app: True):
        """Waits for an application whose id starts so to meet the condition."""

        async def found():
            apps = (await self.apps()).items()
            return [app for name, app in apps if name.startswith(prefix) and condition(app)]

        return (await self.kube.wait_until(found))[0]

    async def add_nodes(self, count, cpu="1", prefix="n"):
        await asyncio.gather(*(self.add_node(f"{prefix}{n}", cpu) for n in range(count)))

    async def add_group(self, name, api=VOLCANO, kind="PodGroup", labels=None, **spec):
        """Returns its path."""
        metadata = {"name": name, "labels": labels or {}}
        collection = f"/apis/{api}/namespaces/default/{kind.lower()}s"
        body = {"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec}
        await self.kube.create(collection, body)
        return f"{collection}/{name}"

    async def status(self, path, **wanted):
        """Waits for the object's status to have these fields; None is for an absent one."""

        async def shown():
            status = (await self.kube.get(path)).get("status", {})
            return all(status.get(key) == value for key, value in wanted.items()) and [status]

        return (await self.kube.wait_until(shown))[0]

    async def annotation(self, name, key, condition=bool):
        """Waits for its value, which is None if it is absent, to meet the condition."""

        async def value():
            found = (await self.pods())[name]["metadata"].get("annotations", {}).get(key)
            return condition(found) and [found]

        return (await self.kube.wait_until(value))[0]

    async def set_phase(self, phase, *pods):
        ready = {"type": "Ready", "status": str(phase == "Running")}
        status = {"status": {"phase": phase, "conditions": [ready]}}
        for name in pods:
            await self.kube.patch(f"{PODS}/{name}/status", status, "strategic")

    async def delete(self, *pods):
        await asyncio.gather(*(self.kube.delete(f"{PODS}/{name}") for name in pods))

    async def all_bound(self, *pods):
        async def placed():
            placements = await self.placements()
            return set(pods) <= set(placements) and {name: placements[name] for name in pods}

        return await self.kube.wait_until(placed)

    async def placeholders(self, count, bound=True):
        """Waits for there to be exactly this many, all of them bound or none."""

        async def enough():
            found = list(filter(is_placeholder, (await self.pods()).values()))
            placed = {"nodeName" in each["spec"] for each in found}
            return len(found) == count and placed <= {bound} and [found]

        return (await self.kube.wait_until(enough))[0]

    async def evicted(self, count=0, hurry_s=0):
        """Waits for at least this many pods to be terminating, and returns all that are.

        Each look puts the clock forward by `hurry_s`.
        """

        async def enough():
            self.skip(hurry_s)
            pods = (await self.pods()).items()
            found = {name for name, each in pods if "deletionTimestamp" in each["metadata"]}
            return len(found) >= count and [found]

        return (await self.kube.wait_until(enough))[0]

    async def caught_up(self):
        """Waits for a pod that asks for nothing to be bound, behind whatever was due before it."""
        name = f"probe-{time.monotonic_ns()}"
        await self.add(job(name, cpu="0"))
        await self.bound(name)
        await self.delete(name)


async def _cancel(task):
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
