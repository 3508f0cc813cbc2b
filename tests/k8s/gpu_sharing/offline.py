"""The shim and a real core, with dicts in place of the API server."""

import copy
from contextlib import asynccontextmanager
from itertools import count

import msgspec

from corral_core.server import Core
from corral_k8s import changes, intake, placing, replies
from corral_k8s.cluster import Cluster
from corral_k8s.events import Events
from corral_k8s.gangs import pod_groups
from corral_k8s.gangs.kinds import GroupObject
from corral_k8s.gangs.members import VOLCANO
from corral_k8s.gpu_sharing import GpuSharing
from corral_k8s.hardware.family import PrepareError
from corral_k8s.objects import Meta, Namespace, Node, Pod
from corral_k8s.settings import Settings
from corral_k8s.topology import Topology
from corral_proto import pb, si


class Offline:
    def __init__(self, core, settings=(), queues=""):
        self.core, self.settings, self.queues = core, dict(settings), queues
        self.nodes, self.pods, self.groups = {}, {}, {}  # By name.
        self._uids = count()

    def families(self):
        self.topology = Topology(self.cluster, self)
        return self.topology, GpuSharing(self.cluster, self)

    async def restart(self):
        self.warnings, self.sent, self.decisions = [], [], []
        settings = Settings(hardware=tuple(self.settings.items()))
        cluster = self.cluster = Cluster(frozenset({"corral"}), settings, Events(client=None))
        cluster.hardware.warn_of_setting = self.warnings.append
        cluster.hardware.families = self.families()
        cluster.decisions.add = self.decisions.append
        cluster.gangs.finished_known.set()
        intake.put_namespace(self.cluster, Namespace(Meta("default", uid="default")))
        self.put_nodes(*self.nodes.values())
        for name, (annotations, spec) in self.groups.items():
            self.put_group(name, annotations, **spec)
        self.put_pods(*self.pods.values())
        self._connection = await self.core.connect()
        request = si.RegisterResourceManagerRequest(rmID="k8s", config=self.queues)
        register = pb.Change(register=pb.Register(request=request))
        await self._send(pb.Request(changes=[register, *changes.start_afresh(cluster)]))
        await self.exchange()
        await self._send(pb.Request(changes=[pb.Change(synced=pb.Synced())]))

    def put_nodes(self, *nodes):
        for node in nodes:
            meta = node["metadata"]
            self.nodes[meta.setdefault("uid", meta["name"])] = node
            intake.put_node(self.cluster, msgspec.convert(node, Node))

    def put_pods(self, *pods):
        for pod in pods:
            meta = pod["metadata"]
            meta.setdefault("uid", f"{meta['name']}@{next(self._uids)}")
            meta["namespace"] = "default"
            self.pods[meta["name"]] = pod
            intake.put_pod(self.cluster, msgspec.json.decode(msgspec.json.encode(pod), type=Pod))

    def put_group(self, name, annotations=None, **spec):
        self.groups[name] = annotations, spec
        meta = {"name": name, "namespace": "default", "uid": name, "annotations": annotations or {}}
        item = msgspec.convert({"metadata": meta, "spec": spec}, GroupObject)
        pod_groups.put_group(self.cluster, VOLCANO, "", item)

    def delete(self, *names):
        for name in names:  # Not by way of the wait for a gang member's outcome.
            intake.pods.drop_pod(self.cluster, self.pods.pop(name)["metadata"]["uid"])

    def record(self, name):
        return self.cluster.pods[self.pods[name]["metadata"]["uid"]]

    def reason(self, name):
        return placing.why_withheld(self.record(name))

    def events(self):
        return [event.note for event in self.cluster.events.backlog._since]

    def placements(self):
        return {name: n for name, pod in self.pods.items() if (n := pod["spec"].get("nodeName"))}

    async def exchange(self):
        """Has the core decide, and carries nothing out."""
        while self.cluster.changed.is_set():
            await self._send(changes.next_batch(self.cluster))

    async def carry_out(self):
        cluster, decision = self.cluster, self.decisions.pop(0)
        if isinstance(decision, tuple):
            members = placing.accept(cluster, decision)
        elif not (decision.pod and decision.decided):
            members = []
        elif refusal := placing.assume(cluster, decision):
            placing.take_back(cluster, decision)
            return refusal
        else:
            members = [decision]
        await self.bind_all(members)
        return ""

    async def bind_all(self, members):
        for record in members:
            await self._bind(record)

    async def settle(self):
        for _ in range(50):
            await self.exchange()
            if not self.decisions:
                return self.placements()
            while self.decisions:
                await self.carry_out()
        raise AssertionError("the shim and the core keep correcting each other")

    async def request(self, method, path, body=None, **_):
        """A node whose lock is always free, and a server that takes every write."""
        return b"{}"

    async def _bind(self, record):
        pod, annotations = copy.deepcopy(self.pods[record.subject.name]), {}
        try:
            if binding := self.cluster.hardware.binding(record):
                async with binding as annotations:
                    record.pod = None
        except PrepareError:
            placing.take_back(self.cluster, record)
            return
        pod["metadata"]["annotations"] |= annotations
        pod["spec"]["nodeName"] = record.node
        self.put_pods(pod)

    async def _send(self, request):
        self.sent += request.changes
        request.changes.add(barrier=pb.Barrier())
        await self._connection.send(request)
        settled = False
        while not settled:
            for event in (await self._connection.receive()).events:
                assert not event.WhichOneof("kind").endswith("rejected"), event
                settled |= event.HasField("settled")
                replies.apply(self.cluster, event)


@asynccontextmanager
async def offline(*nodes, **options):
    async with Core(reservations=False) as core:
        site = Offline(core, **options)
        site.nodes = {node["metadata"]["name"]: node for node in nodes}
        await site.restart()
        yield site
