"""The checker passes good histories, and names each kind of bad one."""

from copy import deepcopy

import pytest

from tests.k8s.control_plane import fake_node
from tests.k8s.dra import builders as dra
from tests.k8s.faults.checker import leftovers
from tests.k8s.faults.facts import EPOCH, GROUP, POOL, Change
from tests.k8s.faults.run import judge
from tests.k8s.faults.workload import config
from tests.k8s.gpu_sharing import hami
from tests.k8s.shim.batch import PLACEHOLDER, job
from tests.k8s.volumes import builders as storage


class Story:
    """Nodes a and b have 4 CPUs, a device and a shared GPU each. Queue team may have 6 CPUs."""

    def __init__(self):
        self.changes, self.rests, self.now_s, self._pods = [], [], 0, {}
        self.put("configmaps", {"metadata": {"name": "yunikorn-configs"}, "data": config(20)})
        self.elect(1)
        for name in "ab":
            self.lock(name, "")
            self.put("resourceslices", dra.pool(name, dra.gpus(1)))

    def put(self, kind, item, deleted=False):
        self.changes.append(Change(len(self.changes), self.now_s, kind, deepcopy(item), deleted))
        return self

    def rest(self):
        self.rests.append(len(self.changes) - 1)
        return self

    def wait(self, seconds):
        self.now_s += seconds
        return self

    def elect(self, epoch):
        self._epoch = epoch
        meta = {"name": "corral", "annotations": {EPOCH: str(epoch)}}
        return self.put("leases", {"metadata": meta})

    def lock(self, name, holder):
        node = hami.shared_node(name, hami.gpu("GPU"), **{hami.LOCK: f"now,default,{holder}"})
        node["metadata"]["labels"] = fake_node(name)["metadata"]["labels"] | {POOL: "all"}
        node["status"]["allocatable"]["cpu"] = "4"
        return self.put("nodes", node)

    def ask(self, name, cpu=1, queue="cheap", notes=None, app=None, **spec):
        place = {"nodeSelector": {POOL: "all"}}
        self._pods[name] = job(name, queue, str(cpu), app, annotations=notes, **place, **spec)
        return self.put("pods", self._pods[name])

    def bind(self, name, node, epoch=0):
        pod = self._pods[name]
        pod["spec"]["nodeName"], pod["status"] = node, {"phase": "Running"}
        pod["metadata"]["annotations"][EPOCH] = str(epoch or self._epoch)
        return self.put("pods", pod)

    def run(self, name, node, cpu=1, **options):
        return self.ask(name, cpu, **options).bind(name, node)

    def end(self, name):
        return self.put("pods", self._pods[name], deleted=True)

    def evict(self, *names):
        for name in names:
            pod = self._pods[name]
            pod["metadata"]["deletionTimestamp"] = "now"
            pod["status"]["conditions"] = [{"type": "DisruptionTarget", "status": "True"}]
            self.put("pods", pod).end(name)
        return self

    def gang(self, size, *nodes):
        self.put("podgroups", {"metadata": {"name": "g"}, "spec": {"minMember": size}})
        for n in range(size):
            self.ask(f"g{n}", app="g", notes={GROUP: "g"})
        for n, node in enumerate(nodes):
            self.bind(f"g{n}", node)
        return self

    def fill(self, count=8):
        for n in range(count):
            self.run(f"p{n}", "ba"[n // 4])
        return self.rest()

    def claim(self, name, node):
        made = dra.allocated(name, node, "g0", reserved_for=[{"name": name}])
        return self.put("resourceclaims", made)

    def claimant(self, name, node):
        return self.run(name, node, resourceClaims=[{"resourceClaimName": name}])

    def sharer(self, name, mib):
        return self.run(name, "a", notes={hami.ALLOCATED: f"GPU,NVIDIA,{mib},0:;"})

    def storer(self, volume_on):
        volume = storage.volume("pv", on=volume_on, claimRef=storage.reference("x"))
        self.put("persistentvolumes", volume)
        return self.run("x", "a", volumes=storage.pod("x", "x")["spec"]["volumes"])

    def late(self):
        return self.ask("late", 3).elect(2).run("x", "a", 3).run("y", "b", 3).bind("late", "a", 1)


URGENT = {"priority": 100}
STAND_IN = {"app": "job", "notes": {PLACEHOLDER: "true"}}
CASES = {
    "a full cluster": (lambda s: s.fill().ask("more"), ""),
    "a node overfull for a moment": (
        lambda s: s.run("x", "a", 3).run("y", "a", 2).end("y"),
        "node",
    ),
    "a quota exceeded for a moment": (
        lambda s: s.run("x", "a", 4, queue="team").run("y", "b", 3, queue="team").end("x"),
        "quota",
    ),
    "a device each": (lambda s: s.claim("x", "a").claimant("x", "a"), ""),
    "a device given twice": (
        lambda s: s.claim("x", "a").claim("y", "a").claimant("x", "a").claimant("y", "a"),
        "device",
    ),
    "a device on another node": (lambda s: s.claim("x", "b").claimant("x", "a"), "device"),
    "a bind before its claim": (lambda s: s.claimant("x", "a").claim("x", "a"), "device"),
    "a claim left allocated": (lambda s: s.claim("x", "a"), "leak"),
    "a GPU shared": (
        lambda s: s.lock("a", "x").sharer("x", 8000).lock("a", "y").sharer("y", 8000),
        "",
    ),
    "a GPU's memory exceeded": (
        lambda s: s.lock("a", "x").sharer("x", 8000).lock("a", "y").sharer("y", 8001),
        "device",
    ),
    "a GPU shared under another's lock": (lambda s: s.lock("a", "y").sharer("x", 1), "device"),
    "a volume in reach": (lambda s: s.storer("a"), ""),
    "a volume out of reach": (lambda s: s.storer("b"), "volume"),
    "a whole gang": (lambda s: s.gang(2, "a", "b"), ""),
    "a gang that does not fit": (lambda s: s.fill(7).gang(2), ""),
    "a partial gang": (lambda s: s.fill(7).gang(2, "a"), "gang"),
    "a placeholder that waits": (lambda s: s.fill().ask("x", app="job").ask("h", **STAND_IN), ""),
    "a placeholder with no job": (lambda s: s.fill().ask("h", **STAND_IN), "placeholder"),
    "a placeholder that is not taken up": (
        lambda s: s.fill(7).ask("x", app="job").run("h", "a", **STAND_IN),
        "placeholder",
    ),
    "a pod that fits and waits": (lambda s: s.fill(7).ask("x"), "progress"),
    "a gang that fits and waits": (lambda s: s.fill(6).gang(2), "progress"),
    "a pod that waits for quota": (
        lambda s: s.run("x", "a", 4, queue="team").ask("y", 3, "team"),
        "",
    ),
    "room held for a blocked job": (lambda s: s.fill(7).ask("big", 2, "batch").ask("x"), ""),
    "a pod that could preempt and waits": (lambda s: s.fill().ask("x", **URGENT), "progress"),
    "a preemption": (lambda s: s.fill().evict("p0").run("x", "b", **URGENT), ""),
    "a gang evicted for one pod": (
        lambda s: s.gang(2, "a", "a").fill(6).evict("g0", "g1").run("x", "a", **URGENT),
        "",
    ),
    "an eviction for no one": (lambda s: s.fill().evict("p0"), "eviction"),
    "an eviction for an equal": (lambda s: s.fill().evict("p0").run("x", "b"), "eviction"),
    "an eviction beside free room": (
        lambda s: s.fill(7).evict("p0").run("x", "b", **URGENT),
        "eviction",
    ),
    "one victim too many, whose room is taken": (
        lambda s: s.fill().evict("p0", "p1").run("x", "b", **URGENT).run("y", "b"),
        "eviction",
    ),
    "a gang that has long been short": (lambda s: s.gang(2, "a").wait(20).evict("g0"), ""),
    "a gang that has just become short": (lambda s: s.gang(2, "a").evict("g0"), "eviction"),
    "a late bind that is repaired": (lambda s: s.late().evict("late"), ""),
    "a late bind that is not": (lambda s: s.late(), "node"),
    "a late bind that costs another pod its place": (lambda s: s.late().evict("x"), "eviction"),
    "a harmless late bind that is evicted": (
        lambda s: s.ask("x").elect(2).bind("x", "a", 1).evict("x"),
        "eviction",
    ),
}


@pytest.mark.parametrize(("tell", "rule"), CASES.values(), ids=list(CASES))
def test_verdict(tell, rule):
    story = tell(Story()).rest()
    found = judge(story.changes, story.rests).violations
    assert {each.rule for each in found} == {rule} - {""}, found


def test_what_is_left_at_the_end_is_named():
    story = Story().storer("a")
    assert [each.detail for each in leftovers(judge(story.changes, []).facts)] == [
        "x is left",
        "a volume of a is kept for x",
    ]
