"""The offline shim with recovery, a clock to put forward, and a controller that remakes pods."""

import copy
import json
import time
from contextlib import asynccontextmanager

import msgspec

from corral_core.server import Core
from corral_k8s import intake
from corral_k8s.api import ApiError
from corral_k8s.ascend.faults import AscendFaults
from corral_k8s.gangs import pod_groups
from corral_k8s.gangs.kinds import GroupObject
from corral_k8s.gangs.members import VOLCANO
from corral_k8s.gpu_sharing import GpuSharing
from corral_k8s.objects import Pod
from corral_k8s.recovery import Recovery
from tests.k8s.ascend.plugin import chips_of, report
from tests.k8s.ascend.site import Site


class Clock:
    def __init__(self):
        self.s = int(time.time())

    def __call__(self):
        return self.s * 10**9


class FaultySite(Site):
    def __init__(self, core, clock, settings):
        super().__init__(core, settings)
        self.clock = clock
        self.stored = {}  # The data of the ConfigMaps that the shim writes, by name.
        self.group_notes = {}
        self.stopped = []  # How, and which pod.
        self.protected = set()  # By a disruption budget.
        self.templates = {}  # Of the pods that a controller would make again.
        self.health = {}  # What each node's plugin reports, beyond its free chips.
        self.remakes = True
        self.lags = False  # The plugin does not report at once that a pod has gone.

    def families(self):
        (ascend,) = super().families()
        self.faults, self.recovery = AscendFaults(self.cluster, self), Recovery(self.cluster, self)
        self.recovery.clock, self._started = lambda: self.clock.s, False
        return GpuSharing(self.cluster, self), ascend, self.faults, self.recovery

    async def exchange(self):
        if not self._started:
            self._started = True
            for family in self.faults, self.recovery:
                await family.load()
            for family in self.cluster.hardware.families:
                family.synced()
        await super().exchange()

    def put_pods(self, *pods):
        for each in pods:
            if "nodeName" not in each["spec"] and "uid" not in each["metadata"]:
                self.templates[each["metadata"]["name"]] = copy.deepcopy(each)
            if each.get("status", {}).get("phase") == "Failed":
                intake.put_finished_pod(
                    self.cluster, msgspec.json.decode(json.dumps(each), type=Pod)
                )
            else:
                super().put_pods(each)

    def delete(self, *names):
        for name in names:
            intake.delete_finished_pod(self.cluster, self.pods[name]["metadata"]["uid"])
        super().delete(*names)

    def remake_group(self, name, uid, owner, **spec):
        """As a job's controller may. It does not outlive a restart."""
        for old in list(self.cluster.gangs.groups_by_uid):
            pod_groups.delete_group(self.cluster, old)
        owners = [{"kind": "Job", "name": name, "uid": owner}]
        meta = {"name": name, "namespace": "default", "uid": uid, "ownerReferences": owners}
        item = msgspec.convert({"metadata": meta, "spec": spec}, GroupObject)
        pod_groups.put_group(self.cluster, VOLCANO, "", item)

    # What goes wrong

    def set_ready(self, ready, *names):
        for name in names:
            self.nodes[name]["status"]["conditions"] = [{"type": "Ready", "status": str(ready)}]
            self.put_nodes(self.nodes[name])

    def remove_node(self, name):
        intake.delete_node(self.cluster, self.nodes.pop(name)["metadata"]["uid"])

    def crash(self, name):
        self.pods[name]["status"] = {"phase": "Failed"}
        self.put_pods(self.pods[name])

    def report(self, node, **health):
        """What the plugin would say now. The health stays until it is given again."""
        old = self.ascend.report_of(node)
        health = self.health[node] = self.health.get(node, {}) | health
        used = {n for each in self.running_on(node) for n in chips_of(each) or ()}
        size = int(self.nodes[node]["status"]["allocatable"][f"huawei.com/{old.chip}"])
        free = sorted(set(range(size)) - used - set(health.get("unhealthy", ())))
        self.apply(report(node, free, f"huawei.com/{old.chip}", old.super_pod, **health))

    # What follows

    def running_on(self, node):
        pods = (each for each in self.pods.values() if "status" not in each)
        return [each for each in pods if each["spec"].get("nodeName") == node]

    @property
    def leaving(self):
        return sorted(n for n, each in self.pods.items() if "deletionTimestamp" in each["metadata"])

    async def after(self, seconds=0):
        """Runs everything until it is quiet, puts the clock forward, and does so again."""
        await self._run()
        if seconds:
            self.clock.s += seconds
            await self._run()
        return self.placements()

    async def exits(self, *names):
        """By default, all that have been evicted."""
        self.end(*names or self.leaving)
        return await self.after()

    async def _run(self):
        for _ in range(20):
            before = copy.deepcopy(self.pods)
            self.recovery.review()
            await self.chosen()
            self.recovery.review()
            await self.exchange()
            await _drain(self.recovery.stopper.backlog, self.recovery.stopper.carry_out)
            await _drain(self.faults.unwritten, self.faults.write)
            for mirror in self.recovery.store, self.faults.ledger, self.faults.reasons:
                await mirror.flush()
            if self.pods == before:
                return
        raise AssertionError("recovery never comes to rest")

    def end(self, *names, for_good=False):
        for name in names:
            node = self.pods[name]["spec"].get("nodeName")
            self.delete(name)
            if node in self.nodes and self.ascend.report_of(node) and not self.lags:
                self.report(node)
            if self.remakes and not for_good:
                self.put_pods(self.templates[name])

    async def request(self, method, path, body=None, params=None, **_):
        *_, kind, name = path.removesuffix("/eviction").split("/")
        if name == "configmaps":
            data = self.stored.get(params["fieldSelector"].partition("=")[2])
            return json.dumps({"items": [{"data": data}] if data else []})
        if kind == "configmaps" and method == "GET":
            if name not in self.stored:
                raise ApiError(404, "NotFound", name)
            return json.dumps({"data": self.stored[name]})
        if kind == "configmaps":
            self.stored[name] = self.stored.get(name, {}) | body["data"]
        elif kind == "podgroups":
            notes = self.group_notes | body["metadata"]["annotations"]
            self.group_notes = {key: value for key, value in notes.items() if value}
        elif kind == "pods":
            self._stop(method, name, body.get("deleteOptions", body))
        return b"{}"

    def _stop(self, method, name, options):
        meta = self.pods[name]["metadata"]
        assert options["preconditions"] == {"uid": meta["uid"]}
        if method == "DELETE":
            assert options["gracePeriodSeconds"] == 0
            self.stopped.append(("force", name))
            self.end(name)
        elif name in self.protected:
            raise ApiError(429, "TooManyRequests", "it would violate the disruption budget")
        else:
            self.stopped.append(("evict", name))
            meta["deletionTimestamp"] = "2030-01-01T00:00:00Z"
            self.put_pods(self.pods[name])


async def _drain(backlog, handle):
    items = list(backlog._since)
    backlog.clear()
    for item in items:
        await handle(item)


@asynccontextmanager
async def faulty_site(*items, settings=None):
    clock = Clock()
    async with Core(clock=clock) as core:
        site = FaultySite(core, clock, settings or {})
        await site.restart()
        site.add(*items)
        yield site
