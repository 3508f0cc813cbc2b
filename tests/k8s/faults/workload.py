"""The cluster, and the jobs that come and go on it.

In the pool `contested`, urgent jobs preempt cheap ones, and all pods take one CPU. In `general`
there are quotas, volumes, shared GPUs and pods of several sizes. `spare` always has room for a
tiny pod, so that there is a bind for a fault to strike.
"""

import asyncio
from itertools import count
from typing import NamedTuple

from tests.k8s.control_plane import fake_node
from tests.k8s.dra import builders as dra
from tests.k8s.faults.facts import GROUP, POOL
from tests.k8s.faults.history import GROUPS, unless_overtaken
from tests.k8s.gpu_sharing import hami
from tests.k8s.shim.batch import CLASSES, VOLCANO, job, leaf, queues, task_group, tasks
from tests.k8s.shim.world import CONFIG_MAPS, NODES, PODS
from tests.k8s.volumes import builders as storage

_CPUS = {"contested": (3, 3, 3), "general": (4, 4, 4), "spare": (1,)}
_DEVICES = {"contested": 3, "general": 2, "spare": 1}
_POOLS = {"cheap": "contested", "prod": "contested", "tiny": "spare"}
_VOLUMES = 2
_GPU_MIB = 16000
_PRIORITIES = {"prod": 100, "rush": 200}
_MOST_URGENT = 6


class Job(NamedTuple):
    queue: str
    form: str = "pods"  # Or "PodGroup", or "tasks".
    members: int = 1
    cpu: str = "1"
    extra: str = ""  # "volume", "claim" or "gpu".
    priority: str = ""

    @property
    def pool(self):
        return _POOLS.get(self.queue, "general")


# The first round has one of each feature, fills `contested`, and runs into a quota.
OPENING = (
    Job("cheap", "PodGroup", 3),
    Job("cheap", members=6),
    Job("batch", "tasks", 2, extra="claim"),
    Job("batch", "PodGroup", 2, extra="volume"),
    Job("batch", members=2, cpu="500m", extra="gpu"),
    Job("team", members=7),
    Job("prod", "PodGroup", 2, priority="prod"),
)
TINY = Job("tiny", cpu="10m")
# Between them they take every CPU, device, GPU and volume, and all of both quotas.
FULL_HOUSES = (
    (
        Job("cheap", "PodGroup", 9, extra="claim"),
        Job("batch", "PodGroup", 4, cpu="2", extra="claim"),
        Job("free", "PodGroup", 2, cpu="2", extra="claim"),
        Job("tiny", extra="claim"),
    ),
    (Job("team", "PodGroup", 6, extra="volume"), Job("free", "PodGroup", 4, "500m", "gpu")),
)


def config(mend_s):
    no_holds = {"corral_reservation_jobs": "0"}
    batch = leaf("batch", most=8)
    batch["resources"]["max"][dra.GPUS] = 4
    return queues(
        leaf("cheap", corral_preemption_priority="enabled", **no_holds),
        leaf("prod", guaranteed=sum(_CPUS["contested"])),
        batch,
        leaf("team", most=6, **no_holds),
        leaf("free", **no_holds),
        leaf("tiny", **no_holds),
        preemption_delay="1s",
        corral_gang_mend_timeout=f"{mend_s}s",
    )


class Workload:
    def __init__(self, kube, facts, random):
        self.jobs = {}  # Those that have not been ended, by name.
        self._kube, self._facts, self._random = kube, facts, random
        self._numbers = count()
        self._done = []  # Paths to delete once their pods have gone.

    async def set_up(self, mend_s):
        kube = self._kube
        configs = {"metadata": {"name": "yunikorn-configs"}, "data": config(mend_s)}
        await kube.create(CONFIG_MAPS, configs)
        for name, value in _PRIORITIES.items():
            await kube.create(CLASSES, {"metadata": {"name": name}, "value": value})
        await dra.create(kube, dra.device_class())
        await storage.create(kube, storage.storage_class())
        for pool, sizes in _CPUS.items():
            for n, cpus in enumerate(sizes):
                name, general = f"{pool}-{n}", pool == "general"
                gpu = hami.gpu(f"GPU-{n}", _GPU_MIB)
                node = hami.shared_node(name, gpu) if general and n else fake_node(name)
                node["metadata"]["labels"][POOL] = pool
                node["status"]["allocatable"]["cpu"] = str(cpus)
                await kube.create(NODES, node)
                await dra.create(kube, dra.pool(name, dra.gpus(_DEVICES[pool])))
                for _ in range(_VOLUMES * general):
                    await self._add_volume(name)

    async def _add_volume(self, node):
        await storage.create(self._kube, storage.volume(f"pv-{next(self._numbers)}", on=node))

    def draw(self):
        choose, members = self._random.choice, self._random.randint(2, 3)
        form = choose(("pods", "PodGroup", "tasks"))
        members = choose((1, 2)) if form == "pods" else members
        claim, kind = choose(("", "", "claim")), choose(("cheap", "urgent", "general", "general"))
        if kind == "general":
            extra = choose(("", "volume", "claim", "gpu"))
            return Job(choose(("batch", "team")), form, members, choose(("500m", "1", "2")), extra)
        # All that is urgent has to fit, or the end of one job could make an eviction needless.
        urgent = sum(each.members for each in self.jobs.values() if each.priority)
        if kind == "urgent" and urgent + members <= _MOST_URGENT:
            queue, priority = choose((("prod", "prod"), ("cheap", "rush")))
            return Job(queue, form, members, extra=claim, priority=priority)
        # Task groups are no gang once they run, so they would be evicted in part.
        return Job("cheap", "PodGroup" if form == "tasks" else form, members, extra=claim)

    async def submit(self, spec):
        name = f"{spec.priority or spec.queue}{next(self._numbers)}"
        self.jobs[name] = spec
        if spec.form == "PodGroup":
            group = {"apiVersion": VOLCANO, "kind": "PodGroup", "metadata": {"name": name}}
            await self._kube.create(GROUPS, group | {"spec": {"minMember": spec.members}})
        for pod in _pods(name, spec):
            own = pod["metadata"]["name"]
            if spec.extra == "claim":
                await dra.create(self._kube, dra.claim(own))
                dra.using(pod, own)
            elif spec.extra == "volume":
                await storage.create(self._kube, storage.claim(own))
                pod["spec"]["volumes"] = storage.pod(own, own)["spec"]["volumes"]
            await self._kube.create(PODS, pod)
        return name

    async def end_some(self):
        """Cheap jobs stay longer, so that there is someone to evict."""
        for name, spec in list(self.jobs.items()):
            odds = 1 if spec is TINY else 0.3 if spec.queue == "cheap" else 0.6
            if self._random.random() < (0.8 if spec.priority else odds):
                await self.end(name, succeed=self._random.random() < 0.5)

    async def end(self, name, succeed=False):
        spec, members = self.jobs.pop(name), self._facts.jobs().get(name, [])
        succeed = succeed and all(pod.phase == "Running" for pod in members)
        for pod in members:
            path = f"{PODS}/{pod.name}"
            if succeed:
                self._done.append(path)
                status = {"status": {"phase": "Succeeded"}}
                await unless_overtaken(self._kube.patch(f"{path}/status", status))
            else:
                await unless_overtaken(self._kube.delete(path, grace_s=30))
        self._done += [f"{GROUPS}/{name}"] * (spec.form == "PodGroup")
        if collection := {"claim": dra.CLAIMS, "volume": storage.CLAIMS}.get(spec.extra):
            self._done += [f"{collection}/{pod['metadata']['name']}" for pod in _pods(name, spec)]

    async def tidy(self):
        """At rest. Deletes what jobs have left, and puts new volumes in the place of used ones."""
        done, self._done = self._done, []
        await asyncio.gather(*(unless_overtaken(self._kube.delete(path)) for path in done))
        for name, volume in list(self._facts.objects["persistentvolumes"].items()):
            if f"{storage.CLAIMS}/{volume['spec'].get('claimRef', {}).get('name')}" in done:
                (term,) = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
                await self._kube.delete(f"{storage.VOLUMES}/{name}")
                await self._add_volume(term["matchExpressions"][0]["values"][0])


def _pods(name, spec):
    place = {"nodeSelector": {POOL: spec.pool}}
    options = {"queue": spec.queue, "cpu": spec.cpu, "priorityClassName": spec.priority, **place}
    share = hami.box(mib=_GPU_MIB // 2)["resources"]["limits"] if spec.extra == "gpu" else {}
    if spec.form == "tasks":
        group = task_group("w", spec.members, spec.cpu, **place)
        group["minResource"] |= share | ({dra.GPUS: 1} if spec.extra == "claim" else {})
        # Placeholders hold no volumes, so only mending makes such a gang all or nothing.
        mending = {"corral.io/gang-mending": "true"} if spec.extra == "volume" else None
        pods = tasks(name, "w", spec.members, group, annotations=mending, **options)
    else:
        link = {GROUP: name} if spec.form == "PodGroup" else None
        pods = [
            job(f"{name}-{n}", app=name, annotations=link, **options) for n in range(spec.members)
        ]
    for pod in pods:
        resources = pod["spec"]["containers"][0]["resources"]
        resources["requests"] |= share
        resources["limits"] = share
    return pods
