"""One seeded fault run. The seed fixes what is drawn; how the processes interleave varies."""

import asyncio
import json
import time
from collections import Counter
from dataclasses import dataclass, field
from random import Random

from corral_k8s.api import Client, load_credentials
from tests.k8s.conftest import Kube
from tests.k8s.faults import workload
from tests.k8s.faults.checker import Checker, Violation, leftovers, unrest
from tests.k8s.faults.faults import Faults
from tests.k8s.faults.history import History, Kubelets
from tests.k8s.faults.rig import REPLICAS, Rig
from tests.k8s.shim.batch import VOLCANO, define
from tests.k8s.shim.world import PODS, pod

FEATURES = (
    "placeholders",
    "task-group members",
    "PodGroup members",
    "pods with volumes",
    "pods with claimed devices",
    "pods with shared GPUs",
    "waits for quota",
    "preemptions",
    "takeovers",
)
# Longer than any pause of Corral's, but for the five minutes after an eviction is refused.
PATIENCE_S = 120
_STILL_S = 0.3
_SERVED_WITHIN_S = 12
_MOST_MISSES = 30


@dataclass(frozen=True)
class Plan:
    seed: int
    faults: int  # At least so many strike, and every kind does.
    kinds: tuple = ()  # These come first, in this order, and are all that have to strike.
    per_round: int = 8
    lease_s: int = 6
    hurry: float = 0.7  # The odds that a killed leader's Lease is freed, to save the wait.
    stall_s: float = 9.0  # The longest that the leader is paused or cut off.
    longest_s: float = 2.0  # Of any other fault.
    overlap: float = 0.3  # The odds that the next fault does not wait for this one to heal.
    mend_s: int = 20


@dataclass
class Outcome:
    struck: Counter = field(default_factory=Counter)
    seen: Counter = field(default_factory=Counter)
    violations: list = field(default_factory=list)
    rounds: int = 0


class _StuckError(Exception):
    """There is no point in going on."""


async def run(plane, plan, tell=lambda text: None):
    """On a control plane of its own. Logs and `history.jsonl` are left in its directory."""
    async with (
        Client(load_credentials(plane.kubeconfig)) as client,
        Rig(plane, plan.lease_s) as rig,
    ):
        one = _Run(Kube(client), rig, plan, tell)
        try:
            async with asyncio.TaskGroup() as tasks:
                await one.start(tasks)
                await one.play()
                raise _StuckError  # It ends the watches.
        except* _StuckError:
            pass
        finally:
            with (plane.directory / "history.jsonl").open("w") as file:
                file.writelines(json.dumps(each) + "\n" for each in one.history.in_order())
        return one.outcome


class _Run:
    def __init__(self, kube, rig, plan, tell):
        self.outcome = Outcome()
        self.history = History(kube.client)
        self._kube, self._rig, self._plan, self._tell = kube, rig, plan, tell
        self._facts = self.history.now
        self._work = workload.Workload(kube, self._facts, Random(f"jobs {plan.seed}"))
        self._random = Random(f"faults {plan.seed}")
        self._rests = []  # Revisions.
        self._deck = []
        self._misses = 0

    async def start(self, tasks):
        kube, plan = self._kube, self._plan
        starting = tasks.create_task(self._rig.start())
        await define(kube, VOLCANO, status=False)
        await self.history.start(tasks)
        self.history.on_pod = Kubelets(kube, tasks, Random(plan.seed)).see
        await self._work.set_up(plan.mend_s)
        for name in REPLICAS:
            await kube.create(PODS, pod(name, schedulerName="other"))
        await starting
        await self._rig.start_replicas()
        self._faults = Faults(kube, self._rig, self._facts, self._random, plan)
        kinds = list(self._faults.kinds)
        self._kinds = plan.kinds or self._random.sample(kinds, len(kinds))
        self._deck = list(reversed(self._kinds))

    async def play(self):
        work = self._work
        *opening, urgent = workload.OPENING
        for job in opening:
            await work.submit(job)
        await self._rest()
        await work.submit(urgent)
        while not self._enough():
            await self._round()
        await self._drain()
        # Only if Corral books nothing any more can these start.
        for jobs in workload.FULL_HOUSES:
            for job in jobs:
                await work.submit(job)
            await self._rest(_all_running)
            await self._drain()

    def _enough(self):
        struck = self.outcome.struck
        return struck.total() >= self._plan.faults and set(struck) >= set(self._kinds)

    async def _round(self):
        work, plan = self._work, self._plan
        async with asyncio.TaskGroup() as faults:
            for turn in range(plan.per_round):
                if self._enough():
                    break
                fault = faults.create_task(self._strike())
                if turn == 0 and self.outcome.rounds:
                    await work.end_some()
                await work.submit(work.draw())
                tiny = await work.submit(workload.TINY)  # Something to bind, however full it is.
                if self._random.random() >= plan.overlap:
                    await fault
                    await self._served(f"{tiny}-0")
        self.outcome.rounds += 1
        await self._rest()
        await work.tidy()
        self._tell(f"round {self.outcome.rounds}: {self.outcome.struck.total()} faults")

    async def _strike(self):
        kinds, struck = self._faults.kinds, self.outcome.struck
        if not self._deck:
            if self._plan.kinds:
                return
            self._deck = [name for name, (share, _) in kinds.items() for _ in range(share)]
            self._random.shuffle(self._deck)
        name, begun_s = self._deck.pop(), time.monotonic()
        if await kinds[name][1]():
            struck[name] += 1
            self._misses = 0
            self._tell(f"  {name}, for {time.monotonic() - begun_s:.1f} s")
        else:
            self._deck.insert(0, name)
            self._misses += 1
            assert self._misses < _MOST_MISSES, "the faults find nothing to strike"

    async def _served(self, name):
        """Gives Corral a while to bind this pod, since faults prove little while it is away."""
        pods, deadline = self._facts.pods, time.monotonic() + _SERVED_WITHIN_S
        while time.monotonic() < deadline and not (name in pods and pods[name].node):
            await asyncio.sleep(0.05)

    async def _drain(self):
        """Ends what runs until nothing does, and so lets all that waits have its turn."""
        work = self._work
        while work.jobs:
            jobs = self._facts.jobs()
            running = [name for name in work.jobs if any(pod.node for pod in jobs.get(name, ()))]
            for name in running or list(work.jobs):
                await work.end(name)
            await self._rest()
            await work.tidy()
        await self._rest(leftovers)

    async def _rest(self, more=lambda facts: ()):
        """Waits until nothing is amiss, and then has all that has happened checked."""
        facts, changes = self._facts, self.history.changes
        deadline, quiet_from, count = time.monotonic() + PATIENCE_S, 0, 0
        while (now := time.monotonic()) < deadline:
            still = quiet_from and now - quiet_from >= _STILL_S and await self.history.is_current()
            news = any(each.kind != "leases" for each in changes[count:])
            count = len(changes)
            amiss = [*unrest(facts), *more(facts), *self._unsteady()]
            if amiss or news or not quiet_from:
                quiet_from, still = time.monotonic(), False
            if still or self._rig.mishaps():
                break
            await asyncio.sleep(0.1)
        # Not a renewal's, which may be later than a change that has yet to be shown.
        self._rests.append(max(each.revision for each in changes if each.kind != "leases"))
        checker = judge(self.history.in_order(), self._rests)
        found = {**checker.violations, **dict.fromkeys(amiss, self._rests[-1])}
        found |= {Violation("crash", text): self._rests[-1] for text in self._rig.mishaps()}
        self.outcome.seen = +checker.seen
        self.outcome.violations = [
            f"{r}: {detail} (revision {n})" for (r, detail), n in found.items()
        ]
        if found:
            raise _StuckError

    def _unsteady(self):
        if any(wire.held for wire in self._rig.wires.values()):
            yield Violation("progress", "a request is still under way")
        pods = self._facts.objects["pods"]
        labels = {name: pods[name]["metadata"].get("labels", {}) for name in REPLICAS}
        labelled = [name for name in REPLICAS if "corral.io/leader" in labels[name]]
        if labelled != [self._rig.leader(self._facts)]:
            yield Violation("leader", f"the pods with the leader's label are {labelled}")


def _all_running(facts):
    return [Violation("leak", f"{p.name} finds no room") for p in facts.pods.values() if p.waits]


def judge(changes, rests):
    checker, rests = Checker(), list(rests)
    for change in changes:
        while rests and change.revision > rests[0]:
            rests.pop(0)
            checker.rest()
        checker.take(change)
    if rests:
        checker.rest()
    return checker
