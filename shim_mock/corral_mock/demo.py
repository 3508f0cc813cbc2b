"""A small GPU cluster and the teams that share it: an endless workload, made from a seed."""

import heapq
import math
import random
from collections import Counter
from dataclasses import dataclass, field

from corral_mock.manager import ResourceManager
from corral_mock.outcome import Allocation
from corral_proto import devices, topology

GPU = "nvidia.com/gpu"
GPUS_PER_NODE = 8
RACKS = {f"r{rack}": tuple(f"gpu-{rack}{slot}" for slot in range(1, 5)) for rack in range(1, 7)}
NODES = {node: rack for rack, nodes in RACKS.items() for node in nodes}

CONFIG = """\
partitions:
  - name: default
    nodesortpolicy:
      type: binpacking
    queues:
      - name: root
        submitacl: "*"
        properties:
          corral.completing.timeout: 1s
          preemption.delay: 3s
        queues:
          - name: research
            queues:
              - name: llm
                resources:
                  guaranteed: {nvidia.com/gpu: 72}
                  max: {nvidia.com/gpu: 96}
              - name: vision
                resources:
                  guaranteed: {nvidia.com/gpu: 32}
                  max: {nvidia.com/gpu: 64}
              - name: robots
                resources:
                  guaranteed: {nvidia.com/gpu: 16}
                  max: {nvidia.com/gpu: 48}
          - name: product
            queues:
              - name: search
                resources:
                  guaranteed: {nvidia.com/gpu: 24}
                  max: {nvidia.com/gpu: 40}
              - name: speech
                maxapplications: 3
                resources:
                  guaranteed: {nvidia.com/gpu: 16}
                  max: {nvidia.com/gpu: 32}
              - name: ads
                resources:
                  guaranteed: {nvidia.com/gpu: 8}
                  max: {nvidia.com/gpu: 40}
"""

FIRST_FAILURE_S = 15
OUTAGE_S = 30
FAILURE_INTERVAL_S = 60
GPU_FAULT_S = 50  # One GPU is always broken, each for this long.
# A team with this many unfinished jobs holds its next one back, so a long run does not pile up.
MAX_JOBS_PER_TEAM = 5
# How much shorter or longer than the rest one task of a batch job may run.
STRETCH = (0.7, 1.3)


@dataclass(frozen=True, slots=True)
class Kind:
    """A sort of job that a team submits. A pair is a range to draw from."""

    name: str
    members: tuple[int, int]
    gpus_each: int
    run_s: tuple[float, float]
    gang: bool = False
    one_rack: bool = False


@dataclass(frozen=True, slots=True)
class Team:
    queue: str
    users: tuple[str, ...]
    bid: float  # It sets the prices in quotes. Market mode is off, so it evicts nobody.
    first_jobs: int
    mean_gap_s: float
    kinds: tuple[Kind, ...]


_PRETRAIN = Kind("pretrain", (3, 4), 8, (30, 50), gang=True, one_rack=True)
_FINETUNE = Kind("finetune", (3, 6), 4, (20, 35), gang=True)
_SEGMENT = Kind("segment", (3, 5), 4, (20, 40), gang=True, one_rack=True)
_SWEEP = Kind("sweep", (4, 8), 2, (12, 28))
_POLICY = Kind("policy", (3, 6), 2, (20, 35), gang=True)
_ROLLOUT = Kind("rollout", (6, 12), 1, (12, 30))
_EMBED = Kind("embed", (6, 12), 1, (10, 24))
_RERANK = Kind("rerank", (3, 5), 2, (15, 30), gang=True)
_CAPTION = Kind("caption", (4, 8), 1, (12, 24))
_VOICE = Kind("voice", (1, 3), 4, (15, 30))
_CLICKS = Kind("clicks", (4, 7), 2, (20, 40))

# The first team starts with little and the others borrow its share, which it soon takes back.
TEAMS = (
    Team("root.research.llm", ("llm-train", "llm-tune"), 8, 1, 12, (_PRETRAIN, _FINETUNE)),
    Team("root.research.vision", ("vision-lab", "vision-ci"), 5, 3, 8, (_SEGMENT, _SWEEP)),
    Team("root.research.robots", ("robots-lab", "robots-sim"), 2, 3, 9, (_POLICY, _ROLLOUT)),
    Team("root.product.search", ("search-index", "search-rank"), 6, 3, 7, (_EMBED, _RERANK)),
    Team("root.product.speech", ("speech-lab",), 4, 3, 8, (_CAPTION, _VOICE)),
    Team("root.product.ads", ("ads-daily", "ads-trials"), 1, 3, 12, (_CLICKS,)),
)

# Larger than its queue's maximum, so that there is always a job to ask `why` about.
OVERSIZED_JOB = "giant-1"
_OVERSIZED = Kind("giant", (14, 14), 8, (30, 30), gang=True)


@dataclass(slots=True)
class Job:
    name: str
    team: Team
    kind: Kind
    members: int
    run_s: float
    submitted_s: float
    started_s: float | None = None
    done: int = 0
    attempts: int = 0
    ends_s: dict[str, float] = field(default_factory=dict)  # Of its running members, by key.

    @property
    def queue(self) -> str:
        return self.team.queue


@dataclass(frozen=True, slots=True)
class Happening:
    time_s: float
    verb: str
    subject: str  # A job or a node.
    detail: str
    queue: str = ""


@dataclass(slots=True)
class Totals:
    """Counted by queue, where there is a Counter."""

    submitted: Counter[str] = field(default_factory=Counter)
    started: Counter[str] = field(default_factory=Counter)
    completed: Counter[str] = field(default_factory=Counter)
    waited_s: dict[str, float] = field(default_factory=dict)
    allocations: int = 0
    gang_starts: int = 0
    node_failures: int = 0
    evictions: int = 0
    busy_gpu_s: float = 0
    offered_gpu_s: float = 0


class Workload:
    """Plays the cluster through a resource manager that was registered with CONFIG.

    It reads no clock: the caller says what time it is.
    """

    def __init__(self, manager: ResourceManager, seed: int) -> None:
        self.jobs: dict[str, Job] = {}  # The unfinished ones.
        self.totals = Totals()
        self.failed_node = ""
        self.now_s = 0.0
        self._manager = manager
        self._random = random.Random(seed)
        self._news: list[Happening] = []
        self._outage_change_s: float = FIRST_FAILURE_S
        self.broken_gpu = ("", "")  # Its node and its id.
        self._gpu_fault_s = 0.0
        self._arrivals = [(1.0 + index, index) for index in range(len(TEAMS))]
        for node in NODES:
            self._add_node(node)
        self._submit(TEAMS[0], _OVERSIZED)
        for team in TEAMS:
            for number in range(team.first_jobs):
                self._submit(team, team.kinds[number % len(team.kinds)])

    async def advance(self, now_s: float) -> list[Happening]:
        """Does what is due `now_s` seconds into the run, and returns what came of it."""
        busy = sum(work.resources[GPU] for work in self._manager.allocations.values())
        offered = (len(NODES) - bool(self.failed_node)) * GPUS_PER_NODE
        self.totals.busy_gpu_s += busy * (now_s - self.now_s)
        self.totals.offered_gpu_s += offered * (now_s - self.now_s)
        self.now_s = now_s
        self._finish_due_work()
        self._submit_due_jobs()
        if now_s >= self._outage_change_s:
            self._fail_or_restore_node()
        if now_s >= self._gpu_fault_s:
            self._break_another_gpu()
        outcome = await self._manager.sync()
        if outcome.rejected:
            raise RuntimeError(f"the core refused the demo's workload: {outcome.rejected[0]}")
        for name, allocations in _by_job(outcome.allocated).items():
            self._start(self.jobs[name], allocations)
        self._stop_victims()
        news, self._news = self._news, []
        return news

    def gpu_owners(self) -> dict[str, list[str]]:
        """For each node, the queue that holds each of its busy GPUs."""
        owners: dict[str, list[str]] = {node: [] for node in NODES}
        for work in self._manager.allocations.values():
            owners[work.node] += [self.jobs[work.application].queue] * work.resources[GPU]
        return owners

    def _add_node(self, node: str, ready: bool = True) -> None:
        hall, model = ("east", "H100") if NODES[node] <= "r3" else ("west", "A100")
        labels = {"rack": NODES[node], "hall": hall, "corral.io/device-model": model}
        self._manager.add_node(
            node,
            self._capacity(node),
            attributes=labels if ready else labels | {"ready": "false"},
            draining=not ready,
            devices=self._gpus(node),
        )

    def _capacity(self, node: str) -> dict[str, str | int]:
        working = GPUS_PER_NODE - (node == self.broken_gpu[0])
        return {"vcore": "96", "memory": "768Gi", GPU: working}

    def _gpus(self, node: str) -> list[devices.Device]:
        gpus = [devices.Device(id=f"gpu{number}") for number in range(GPUS_PER_NODE)]
        for gpu in gpus:
            if (node, gpu.id) == self.broken_gpu:
                gpu.state = devices.Device.UNHEALTHY
        return gpus

    def _submit_due_jobs(self) -> None:
        while self._arrivals[0][0] <= self.now_s:
            index = self._arrivals[0][1]
            team = TEAMS[index]
            gap_s = team.mean_gap_s * self._random.uniform(0.4, 1.6)
            heapq.heapreplace(self._arrivals, (self.now_s + gap_s, index))
            if sum(job.queue == team.queue for job in self.jobs.values()) < MAX_JOBS_PER_TEAM:
                self._submit(team, self._random.choice(team.kinds))

    def _submit(self, team: Team, kind: Kind) -> None:
        self.totals.submitted[team.queue] += 1
        name = f"{kind.name}-{self.totals.submitted.total()}"
        members, run_s = self._random.randint(*kind.members), self._random.uniform(*kind.run_s)
        job = self.jobs[name] = Job(name, team, kind, members, run_s, self.now_s)
        user = self._random.choice(team.users)
        minimum = members if kind.gang else 0
        self._manager.add_application(name, queue=team.queue, user=user, min_members=minimum)
        self._ask(job, members)

    def _ask(self, job: Job, count: int) -> None:
        key = f"{job.name}-retry{job.attempts}" if job.attempts else f"{job.name}-worker"
        job.attempts += 1
        gpus = job.kind.gpus_each
        size = {"vcore": f"{6 * gpus}", "memory": f"{48 * gpus}Gi", GPU: f"{gpus}"}
        # A team knows only how long a job of this kind can take.
        limit_s = math.ceil(job.kind.run_s[1] * (1 if job.kind.gang else STRETCH[1]))
        whole_gpus = devices.Alternative(selections=[devices.Selection(count=gpus)])
        one_rack = topology.Topology(levels=["rack"], required="rack")
        self._manager.ask(
            job.name,
            key,
            size,
            count,
            run_limit_s=limit_s,
            bid=job.team.bid,
            devices=devices.DeviceRequest(alternatives=[whole_gpus]),
            topology=one_rack if job.kind.one_rack else None,
        )

    def _start(self, job: Job, allocations: list[Allocation]) -> None:
        totals = self.totals
        if job.started_s is None:
            job.started_s = self.now_s
            totals.started[job.queue] += 1
            waited_s = self.now_s - job.submitted_s
            totals.waited_s[job.queue] = totals.waited_s.get(job.queue, 0) + waited_s
        totals.allocations += len(allocations)
        totals.gang_starts += job.kind.gang
        for allocation in allocations:
            # A gang's members end together, and a batch job's tasks one by one.
            stretch = 1 if job.kind.gang else self._random.uniform(*STRETCH)
            job.ends_s[allocation.key] = self.now_s + job.run_s * stretch
        size = f"{len(allocations)}x{job.kind.gpus_each} GPU"
        numbers = sorted({allocation.node.removeprefix("gpu-") for allocation in allocations})
        self._tell("gang" if job.kind.gang else "placed", job, f"{size} on gpu-{','.join(numbers)}")

    def _finish_due_work(self) -> None:
        for job in list(self.jobs.values()):
            for key in [key for key, end_s in job.ends_s.items() if end_s <= self.now_s]:
                self._manager.release(job.name, key)
                del job.ends_s[key]
                job.done += 1
            if job.done == job.members:
                del self.jobs[job.name]
                self.totals.completed[job.queue] += 1
                self._tell("done", job, f"after {self.now_s - job.submitted_s:.0f}s")

    def _fail_or_restore_node(self) -> None:
        if node := self.failed_node:
            self.failed_node = ""
            self._outage_change_s = self.now_s + FAILURE_INTERVAL_S - OUTAGE_S
            self._manager.remove_node(node)
            self._add_node(node)
            self._news.append(Happening(self.now_s, "back", node, "is in service again"))
            return
        busy = [node for node, owners in self.gpu_owners().items() if owners]
        node = self.failed_node = self._random.choice(busy or list(NODES))
        self._outage_change_s = self.now_s + OUTAGE_S
        self.totals.node_failures += 1
        self._news.append(Happening(self.now_s, "failed", node, "is lost, with its work"))
        for name, lost in _by_job(self._manager.fail_node(node)).items():
            self._retry(self.jobs[name], [allocation.key for allocation in lost], "retry")
        self._add_node(node, ready=False)  # So that it stays on the map.

    def _break_another_gpu(self) -> None:
        mended, _ = self.broken_gpu
        node, gpu = self._random.choice(list(NODES)), f"gpu{self._random.randrange(GPUS_PER_NODE)}"
        self.broken_gpu, self._gpu_fault_s = (node, gpu), self.now_s + GPU_FAULT_S
        for changed in filter(None, (mended, node)):
            self._manager.update_node(changed, self._capacity(changed))
            self._manager.set_devices(changed, self._gpus(changed))
        self._news.append(Happening(self.now_s, "failed", node, f"has a fault in {gpu}"))
        for work in list(self._manager.allocations.values()):
            if work.node == node and gpu in work.devices:
                self._manager.release(work.application, work.key)
                self._retry(self.jobs[work.application], [work.key], "retry")

    def _stop_victims(self) -> None:
        victims: dict[str, list[str]] = {}
        for name, key in self._manager.leaving:
            victims.setdefault(name, []).append(key)
        self._manager.confirm()
        for name, keys in victims.items():
            self.totals.evictions += len(keys)
            self._retry(self.jobs[name], keys, "evict")

    def _retry(self, job: Job, lost: list[str], verb: str) -> None:
        # A gang is of no use with a member missing, so all of it starts again.
        keys = list(job.ends_s) if job.kind.gang else lost
        for key in keys:
            del job.ends_s[key]
            if key not in lost:
                self._manager.release(job.name, key)
        self._ask(job, len(keys))
        self._tell(verb, job, f"lost {len(lost)} of {job.members}")

    def _tell(self, verb: str, job: Job, detail: str) -> None:
        self._news.append(Happening(self.now_s, verb, job.name, detail, job.queue))


def _by_job(allocations: list[Allocation]) -> dict[str, list[Allocation]]:
    groups: dict[str, list[Allocation]] = {}
    for allocation in allocations:
        groups.setdefault(allocation.application, []).append(allocation)
    return groups
