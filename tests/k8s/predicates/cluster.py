"""Predicates joined to a real core, with no more of a shim than it takes to ask where pods fit."""

from contextlib import asynccontextmanager

import msgspec

from corral_core.server import Core
from corral_k8s.objects import Namespace, Node, Pod
from corral_k8s.predicates import Predicates
from corral_k8s.quantities import allocatable, pod_request
from corral_k8s.volumes import Volumes
from corral_proto import pb, si

CONFIG = (
    "partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [{name: q}]}]}]"
)


class Ledger:
    """What a shim would have been told: it reads constraints only when they are said to change."""

    def __init__(self):
        self.predicates = Predicates(Volumes())
        self.nodes = {}
        self.pods = {}
        self.constraints = {}

    def set_node(self, manifest):
        node = msgspec.convert(manifest, Node)
        self.nodes[node.metadata.name] = node
        self.predicates.set_node(node)

    def remove_node(self, name):
        del self.nodes[name]
        self.predicates.remove_node(name)

    def set_namespace(self, name, labels):
        metadata = {"name": name, "labels": labels}
        self.predicates.set_namespace(msgspec.convert({"metadata": metadata}, Namespace))

    def put_pod(self, manifest):
        pod = msgspec.convert(manifest, Pod)
        self.pods[pod.metadata.uid] = pod
        self.predicates.put_pod(pod, pod.spec.node_name)
        return pod.metadata.uid

    def remove_pod(self, uid):
        del self.pods[uid]
        self.constraints.pop(uid, None)
        self.predicates.remove_pod(uid)

    def catch_up(self):
        changed = self.predicates.take_changed()
        self.constraints |= {uid: self.predicates.constraints(uid) for uid in changed}
        return changed

    def waiting(self):
        return [uid for uid, pod in self.pods.items() if not pod.spec.node_name]


class Cluster(Ledger):
    """Placed pods are foreign to the core, and waiting ones are sent only for a question."""

    def __init__(self, connection):
        super().__init__()
        self._connection = connection
        self._nodes_sent = {}
        self._pods_sent = {}

    async def fits(self, uid):
        """The nodes on which the core would place the pod, each tried alone."""
        await self._sync()
        found = set()
        for name in self.nodes:
            if await self._try([uid], {f"only-{name}": 1}):
                found.add(name)
        return found

    async def choices(self, *uids):
        """The core's (uid, node) decisions for one batch, in order. They are then undone."""
        await self._sync()
        return await self._try(uids, {})

    async def _try(self, uids, extra):
        asks = [self._ask(uid, extra, applicationID="app") for uid in uids]
        events = await self.send(asks)
        await self.send([_release(uid, "app") for uid in uids])
        placed = [event.allocated for event in events if event.HasField("allocated")]
        return [(each.allocationKey, each.nodeID) for each in placed]

    async def _sync(self):
        changed = self.catch_up()
        placed = {uid: pod for uid, pod in self.pods.items() if pod.spec.node_name in self.nodes}
        changes = [
            _release(uid, "")
            for uid, old in self._pods_sent.items()
            if uid not in placed or placed[uid].spec.node_name != old.spec.node_name
        ]
        for name in self._nodes_sent.keys() - self.nodes.keys():
            changes.append(pb.Change(node=si.NodeInfo(nodeID=name, action="DECOMISSION")))
        changes += self.predicates.flush()
        for name, node in self.nodes.items():
            if self._nodes_sent.get(name) is not node:
                action = "UPDATE" if name in self._nodes_sent else "CREATE"
                room = _resource(allocatable(node) | {f"only-{name}": 1})
                info = si.NodeInfo(nodeID=name, action=action, schedulableResource=room)
                attributes = pb.NodeAttributes(node_id=name, attributes=node.metadata.labels)
                changes += [pb.Change(node=info), pb.Change(attributes=attributes)]
        for uid, pod in placed.items():
            if uid in changed or self._pods_sent.get(uid) is not pod:
                tags = {"foreign": "default"}
                changes.append(self._ask(uid, {}, nodeID=pod.spec.node_name, allocationTags=tags))
        self._nodes_sent, self._pods_sent = dict(self.nodes), placed
        await self.send(changes)

    def _ask(self, uid, extra, **fields):
        request = _resource(pod_request(self.pods[uid]) | extra)
        allocation = si.Allocation(allocationKey=uid, resourcePerAlloc=request, **fields)
        return pb.Change(ask=pb.Ask(allocation=allocation, constraints=self.constraints[uid]))

    async def send(self, changes):
        await self._connection.send(pb.Request(changes=[*changes, pb.Change(barrier={})]))
        events = []
        while not any(event.HasField("settled") for event in events):
            events += (await self._connection.receive()).events
        assert not [event for event in events if event.WhichOneof("kind").endswith("rejected")]
        return events


@asynccontextmanager
async def open_cluster():
    # A clock that stands still keeps the application from ending between two questions.
    async with Core(clock=lambda: 1, reservations=False) as core:
        cluster = Cluster(await core.connect())
        register = si.RegisterResourceManagerRequest(rmID="test", config=CONFIG)
        app = si.AddApplicationRequest(applicationID="app", queueName="root.q", ugi={"user": "u"})
        await cluster.send(
            [
                pb.Change(register=pb.Register(request=register)),
                pb.Change(application=pb.Application(request=app)),
                pb.Change(synced={}),
            ]
        )
        yield cluster


def _resource(amounts):
    return si.Resource(resources={name: {"value": amount} for name, amount in amounts.items()})


def _release(uid, app):
    release = si.AllocationRelease(
        applicationID=app, allocationKey=uid, terminationType="STOPPED_BY_RM"
    )
    return pb.Change(release=release)
