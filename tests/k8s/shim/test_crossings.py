"""The shim's state against a real core, with messages held up at random in both directions."""

import asyncio
import random
from collections import Counter, deque
from itertools import count

import msgspec
import pytest

from corral_core.server import Core
from corral_k8s import changes, intake, placing, replies
from corral_k8s.cluster import Cluster
from corral_k8s.events import Events
from corral_k8s.objects import Meta, Namespace, Node, Pod
from corral_k8s.settings import Settings
from corral_proto import pb, si

NODE_CPUS = 3


class Bench:
    def __init__(self, core, clock, seed):
        self.core, self.clock, self.random = core, clock, random.Random(seed)
        self.cluster = Cluster(frozenset({"corral"}), Settings(), Events(client=None))
        intake.put_namespace(self.cluster, Namespace(Meta("ns", uid="ns")))
        self.serial = count()
        self.nodes, self.pods = {}, {}  # What the API server holds.
        self.requests, self.events, self.binding = deque(), deque(), []

    async def reconnect(self):
        self.connection = await self.core.connect()
        self.events.clear()
        register = pb.Register(request=si.RegisterResourceManagerRequest(rmID="k8s"))
        first = [pb.Change(register=register), *changes.start_afresh(self.cluster)]
        self.requests = deque([pb.Request(changes=first), changes.next_batch(self.cluster)])
        self.requests.append(pb.Request(changes=[pb.Change(synced=pb.Synced())]))
        await self.deliver_request()

    async def write(self):
        if changed := changes.next_batch(self.cluster).changes:
            self.requests.append(pb.Request(changes=changed))

    async def deliver_request(self):
        request = self.requests.popleft() if self.requests else pb.Request()
        request.changes.add(barrier=pb.Barrier())
        await self.connection.send(request)
        while True:
            events = (await self.connection.receive()).events
            self.events.extend(events)
            if any(event.HasField("settled") for event in events):
                return

    async def deliver_events(self):
        for _ in range(min(len(self.events), self.random.randint(1, 8))):
            replies.apply(self.cluster, self.events.popleft())

    async def let_applications_complete(self):
        self.clock[0] += 31 * 10**9

    async def add_pod(self):
        uid = f"p{next(self.serial)}"
        labels = {"applicationId": f"app-{self.random.randrange(6)}"}
        spec = {"schedulerName": "corral", "containers": [{"resources": {"requests": {"cpu": 1}}}]}
        metadata = {"name": uid, "namespace": "ns", "uid": uid, "labels": labels}
        self.pods[uid] = {"metadata": metadata, "spec": spec}
        self.publish(uid)

    async def delete_pod(self):
        if self.pods:
            uid = self.random.choice(list(self.pods))
            del self.pods[uid]
            intake.delete_pod(self.cluster, uid)

    async def block_or_unblock_pod(self):
        if self.pods:
            uid = self.random.choice(list(self.pods))
            spec = self.pods[uid]["spec"]
            if not spec.pop("tolerations", None):
                spec["tolerations"] = [{"operator": "Unsupported"}]
            self.publish(uid)

    async def add_or_delete_node(self):
        name = f"n{self.random.randrange(3)}"
        if uid := self.nodes.pop(name, None):
            intake.delete_node(self.cluster, uid)
            return
        uid = self.nodes[name] = f"node-{next(self.serial)}"
        status = {"allocatable": {"cpu": NODE_CPUS, "pods": 100}}
        node = {"metadata": {"name": name, "uid": uid}, "status": status}
        intake.put_node(self.cluster, msgspec.convert(node, Node))

    async def start_bind(self):
        if record := next((each for each in self.cluster.pods.values() if each.decided), None):
            if refusal := placing.assume(self.cluster, record):
                placing.set_back(self.cluster, record, refusal, "AssumePodFailed", race=True)
            else:
                self.binding.append(record)

    async def finish_bind(self):
        if self.binding and not (record := self.binding.pop(0)).gone:
            self.pods[record.uid]["spec"]["nodeName"] = record.node
            self.publish(record.uid)

    async def fail_bind(self):
        if self.binding:
            placing.set_back(self.cluster, self.binding.pop(0), "refused", "PodBindFailure")

    def publish(self, uid):
        intake.put_pod(self.cluster, msgspec.convert(self.pods[uid], Pod))

    async def settle(self):
        for _ in range(200):
            await self.write()
            unsettled = self.cluster.resting or any(p.decided for p in self.cluster.pods.values())
            if not (self.requests or self.events or self.binding or unsettled):
                return
            await self.deliver_request()
            while self.events:
                await self.deliver_events()
            await self.start_bind()
            await self.finish_bind()
            await asyncio.sleep(0)
        raise AssertionError("the shim and the core keep correcting each other")


@pytest.mark.parametrize(
    ("scheduler", "tags"),
    [("corral", {"yunikorn.apache.org/requiredNode": "n"}), ("other", {"foreign": "static"})],
)
async def test_a_bound_daemon_is_sent_as_work_that_never_leaves(scheduler, tags):
    cluster = Cluster(frozenset({"corral"}), Settings(), Events(client=None))
    intake.put_node(cluster, msgspec.convert({"metadata": {"name": "n", "uid": "n"}}, Node))
    owner = {"kind": "DaemonSet", "name": "agent", "uid": "1"}
    metadata = {"name": "p", "namespace": "ns", "uid": "p", "ownerReferences": [owner]}
    spec = {"schedulerName": scheduler, "nodeName": "n"}
    intake.put_pod(cluster, msgspec.convert({"metadata": metadata, "spec": spec}, Pod))
    assert dict(changes.next_batch(cluster).changes[-1].ask.allocation.allocationTags) == tags


async def test_an_ask_that_crosses_with_its_applications_end_is_no_setback():
    clock = [10**18]
    async with Core(clock=lambda: clock[0]) as core:
        bench = Bench(core, clock, 0)
        bench.random.randrange = lambda *_: 1  # One application.
        await bench.reconnect()
        for step in bench.add_pod, bench.settle, bench.delete_pod, bench.settle:
            await step()
        await bench.let_applications_complete()
        await bench.deliver_request()
        for step in bench.add_pod, bench.write, bench.deliver_request, bench.settle:
            await step()
    assert [(pod.sent, pod.setbacks) for pod in bench.cluster.pods.values()] == [("", 0)]


WEIGHTS = {
    Bench.write: 12,
    Bench.deliver_request: 8,
    Bench.deliver_events: 10,
    Bench.add_pod: 4,
    Bench.delete_pod: 3,
    Bench.block_or_unblock_pod: 4,
    Bench.add_or_delete_node: 2,
    Bench.start_bind: 5,
    Bench.finish_bind: 2,
    Bench.fail_bind: 2,
    Bench.let_applications_complete: 2,
    Bench.reconnect: 0.2,
}


@pytest.mark.parametrize("seed", [*range(30), 117, 158])
async def test_the_core_ends_up_holding_exactly_the_cluster(seed, monkeypatch):
    monkeypatch.setattr("corral_k8s.placing._FIRST_REST_S", 0)
    clock = [10**18]
    async with Core(clock=lambda: clock[0], reservations=False) as core:
        bench = Bench(core, clock, seed)
        await bench.reconnect()
        for step in bench.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=400):
            await step(bench)
        await bench.settle()
        apps = core.engine.scheduler.tenants["k8s"].partitions["default"].apps.values()

    bound = {uid: pod["spec"].get("nodeName") for uid, pod in bench.pods.items()}
    booked = {key: each.node_id for app in apps for key, each in app.allocations.items()}
    assert booked == {uid: node for uid, node in bound.items() if node in bench.nodes}
    waiting = {u for u in bound if not bound[u] and "tolerations" not in bench.pods[u]["spec"]}
    assert {key for app in apps for key in app.asks} == waiting
    used = Counter(filter(None, bound.values()))
    assert max(used.values(), default=0) <= NODE_CPUS
    assert not waiting or all(used[node] == NODE_CPUS for node in bench.nodes)
