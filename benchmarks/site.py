"""A busy site, as a mock resource manager plays it: mixed nodes, and jobs that come and go."""

import heapq
import json
import random
from dataclasses import dataclass
from itertools import count
from typing import Any

from benchmarks.workloads import GIB, GPU
from corral_mock import ResourceManager
from corral_mock.outcome import Outcome
from corral_proto import devices, topology

MEAN_RUN_S = 900
_PATIENCE_S = 1800  # After which a user gives up on a job, and submits another.
_BACKLOG_PER_NODE = 1.0  # Jobs.
_RACK, _ZONES, _POOLS, _CLASSES = 20, 5, 10, 300
_NODES_PER_TEAM = 50
_CPUS_PER_GPU = 9  # Nodes have 12. Small jobs take most of the rest.
# By rack: the model, CPUs and GPUs.
_KINDS = (("none", 32, 0), ("a", 96, 8), ("none", 64, 0), ("b", 96, 8), ("c", 48, 4))
_IN_ONE_RACK = topology.Topology(levels=["zone", "rack"], required="rack")
_IN_ONE_ZONE = topology.Topology(levels=["zone", "rack"], required="zone", preferred="rack")


@dataclass
class Job:
    id: str
    queue: str
    members: int
    gang: bool
    run_s: float
    size: dict[str, int]
    terms: dict[str, Any]


def config(nodes: int) -> str:
    """Four teams to a department. Together they are guaranteed three quarters of the site."""
    teams = _teams(nodes)
    part = 0.75 * nodes / len(_KINDS) / teams
    cpus, gpus = (round(part * sum(kind[i] for kind in _KINDS)) for i in (1, 2))

    def queue(name: str, weight: int, **more: Any) -> dict[str, Any]:
        guaranteed = {"vcore": weight * cpus, GPU: weight * gpus}
        return {"name": name, "resources": {"guaranteed": guaranteed}, **more}

    leaves = [queue(f"t{i}", 1) for i in range(4)]
    queues = [queue(f"d{i}", 4, queues=leaves) for i in range(teams // 4)]
    root = {"name": "root", "submitacl": "*", "queues": queues}
    return json.dumps({"partitions": [{"name": "default", "queues": [root]}]})


def _teams(nodes: int) -> int:
    return 4 * max(1, round(nodes / _NODES_PER_TEAM / 4))


def _whole_gpus(count: int) -> devices.DeviceRequest:
    selection = devices.Selection(count=count)
    return devices.DeviceRequest(alternatives=[devices.Alternative(selections=[selection])])


class Site:
    def __init__(self, rm: ResourceManager, nodes: int) -> None:
        self.capacity = {"vcore": 0, GPU: 0}
        self._rm = rm
        self._nodes = nodes
        self._random = random.Random(0)
        self._ids = count()
        self._waiting: dict[str, Job] = {}
        self._running: dict[str, Job] = {}
        self._ends: list[tuple[float, str]] = []
        self._end_s: dict[str, float] = {}
        self._classes = [self._selector() for _ in range(_CLASSES)]
        for index in range(nodes):
            self._add_node(index)

    def _add_node(self, index: int) -> None:
        rack = index // _RACK
        model, cpus, gpus = _KINDS[rack % len(_KINDS)]
        zone = rack // len(_KINDS) % _ZONES
        labels = {"rack": f"r{rack}", "zone": f"z{zone}", "pool": f"p{index % _POOLS}"}
        size = {"vcore": 1000 * cpus, "memory": 8 * cpus * GIB, **({GPU: gpus} if gpus else {})}
        chips = [devices.Device(id=f"gpu{number}") for number in range(gpus)]
        self._rm.add_node(f"n{index}", size, attributes={**labels, "model": model}, devices=chips)
        for name in self.capacity:
            self.capacity[name] += size.get(name, 0)

    def _selector(self) -> dict[str, list[str]]:
        pick = self._random
        pools = pick.sample(range(_POOLS), pick.randint(4, _POOLS))
        zones = {0, *pick.sample(range(_ZONES), pick.randint(2, _ZONES))}
        return {"pool": [f"p{i}" for i in sorted(pools)], "zone": [f"z{i}" for i in sorted(zones)]}

    def _draw(self) -> Job:
        pick, teams = self._random, _teams(self._nodes)
        team = int(teams * pick.random() ** 2)  # Some teams want far more than their share.
        run_s, kind = 10 + pick.expovariate(1 / MEAN_RUN_S), pick.random()
        terms: dict[str, Any] = {"priority": pick.choice((0, 0, 0, 10))}
        selector = pick.choice(self._classes)
        if kind < 0.55:
            cpus, gpus, members = pick.choice((1, 2, 4, 8)), 0, pick.choice((1, 1, 2, 5, 10, 20))
            selector = {**selector, "model": ["none"]} if cpus > 2 else selector
        elif kind < 0.95:
            gpus, members = pick.choice((1, 1, 1, 2, 4)), pick.choice((1, 1, 1, 2, 4))
            cpus = _CPUS_PER_GPU * gpus
        else:
            cpus, gpus, members = _CPUS_PER_GPU * 8, 8, pick.choice((2, 2, 4, 8, 16))
            selector = {"model": [pick.choice("ab")]}
            terms["topology"] = _IN_ONE_RACK if members <= 4 else _IN_ONE_ZONE
        size = {"vcore": 1000 * cpus, "memory": pick.choice((2, 4, 8)) * cpus * GIB}
        if gpus:
            size[GPU], terms["devices"] = gpus, _whole_gpus(gpus)
        if pick.random() < 0.5:
            terms["run_limit_s"] = 600 * (1 + int(run_s * pick.uniform(1, 3) / 600))
        gang = members > 1 and (gpus > 0 or pick.random() < 0.3)
        id, queue = f"job-{next(self._ids)}", f"root.d{team // 4}.t{team % 4}"
        return Job(id, queue, members, gang, run_s, size, {**terms, "selector": selector})

    def submit(self, now_s: float) -> int:
        """Tops up the backlog. Returns how many jobs that took."""
        missing = max(0, round(_BACKLOG_PER_NODE * self._nodes) - len(self._waiting))
        for _ in range(missing):
            job = self._draw()
            minimum, user = job.members if job.gang else 0, job.queue.removeprefix("root.")
            self._rm.add_application(job.id, queue=job.queue, user=user, min_members=minimum)
            self._ask(job, now_s)
        return missing

    def finish(self, now_s: float) -> None:
        while self._ends and self._ends[0][0] <= now_s:
            end_s, id = heapq.heappop(self._ends)
            if self._end_s.get(id) == end_s:
                del self._end_s[id]
                self._waiting.pop(id, None)
                self._running.pop(id, None)
                self._rm.remove_application(id)

    def take(self, outcome: Outcome, now_s: float) -> None:
        """A job's time runs from its first allocation. One that loses any starts again."""
        for allocation in outcome.allocated:
            if job := self._waiting.pop(allocation.application, None):
                self._running[job.id] = job
                self._end_at(job, now_s + job.run_s)
        victims = dict.fromkeys(id for id, _ in self._rm.leaving)
        self._rm.confirm()
        for id in victims:
            if job := self._running.pop(id, None):
                self._rm.release(id)
                self._ask(job, now_s)

    def used(self) -> dict[str, float]:
        """As a share of the capacity."""
        running = self._rm.allocations.values()
        return {
            name: sum(each.resources.get(name, 0) for each in running) / total
            for name, total in self.capacity.items()
        }

    def _ask(self, job: Job, now_s: float) -> None:
        self._waiting[job.id] = job
        self._rm.ask(job.id, f"{job.id}-{next(self._ids)}", job.size, job.members, **job.terms)
        self._end_at(job, now_s + self._random.expovariate(1 / _PATIENCE_S))

    def _end_at(self, job: Job, end_s: float) -> None:
        self._end_s[job.id] = end_s
        heapq.heappush(self._ends, (end_s, job.id))
