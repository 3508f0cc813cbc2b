"""Judges a run by the API server's objects and their history alone.

A run is a series of rounds. In each, jobs end, then others arrive, and then the cluster is left
alone until it is at rest. Some rules hold at every moment, and the others at rest.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.k8s.dra.builders import GPUS, devices_of
from tests.k8s.faults.facts import GROUP, Facts, Pod
from tests.k8s.gpu_sharing.hami import LOCK
from tests.k8s.shim.world import Y

# A gang's clock starts at a whole second, and the watch may show its first bind late.
_MEND_SLACK_S = 3


class Violation(NamedTuple):
    rule: str
    detail: str


def overcommitted(facts, pods):
    """Of the nodes, devices, volumes and queues, if these pods are those that have room."""
    cpu, mib, users, charged = Counter(), Counter(), defaultdict(list), defaultdict(Counter)
    for pod in pods:
        cpu[pod.node] += pod.cpu
        charged[pod.queue] += pod.charge
        for id in facts.devices_of(pod):
            users[id].append(pod.name)
        if share := pod.share:
            mib[pod.node, share[0]] += share[1]
        yield from _unequipped(facts, pod)
    for node, used in cpu.items():
        if used > facts.cpu_of(node):
            yield Violation("node", f"{node} has {used}m of {facts.cpu_of(node)}m CPU in use")
    for id, names in users.items():
        if len(names) > 1:
            yield Violation("device", f"{id} is used by {' and '.join(sorted(names))}")
    for (node, id), used in mib.items():
        if used > facts.gpus_of(node).get(id, 0):
            yield Violation("device", f"{id} of {node} has {used} MiB in use")
    for queue, used in charged.items():
        for name, most in facts.queues[queue].most.items():
            if used[name] > most:
                yield Violation("quota", f"{queue} has {used[name]} of {most} {name} in use")


def _unequipped(facts, pod):
    devices = facts.devices_of(pod)
    claims = [facts.objects["resourceclaims"].get(name, {}) for name in pod.claims]
    reserved = [[r["name"] for r in c.get("status", {}).get("reservedFor", ())] for c in claims]
    if (
        len(devices) < len(claims)
        or (devices and not set(devices) <= set(facts.devices_on(pod.node)))
        or any(pod.name not in names for names in reserved)
        or (pod.gpu_mib and not pod.share)
    ):
        yield Violation("device", f"{pod.name} is on {pod.node} without its devices")
    if any((pod.node, claim) not in facts.volumes() for claim in pod.volumes):
        yield Violation("volume", f"{pod.name} is on {pod.node} without its volume")


def unrest(facts):
    """What has to pass by itself once nothing else happens."""
    yield from overcommitted(facts, facts.placed())
    jobs = facts.jobs()
    for job, members in jobs.items():
        if 0 < (present := facts.present(members)) < (least := facts.minimum(members[0])):
            yield Violation("gang", f"{job} has {present} of {least} members")
    for pod in facts.pods.values():
        if pod.placeholder:
            # All of a job's pods are made at once here, so a placeholder is soon taken up.
            if pod.node or not any(member.waits for member in jobs.get(pod.job, ())):
                yield Violation("placeholder", f"{pod.name} is kept for no one")
        elif pod.phase == "Failed":
            yield Violation("progress", f"{pod.name} has been failed")
        if pod.holds_room and (pod.leaving or pod.phase != "Running"):
            yield Violation("progress", f"{pod.name} is still starting or stopping")
    in_use = {name for pod in facts.placed() for name in pod.claims}
    for name, claim in facts.objects["resourceclaims"].items():
        if devices_of(claim) and name not in in_use:
            yield Violation("leak", f"claim {name} has devices, and no pod that runs")
    yield from _left_waiting(facts, jobs)


def leftovers(facts):
    """For when all jobs have been deleted."""
    for pod in facts.pods.values():
        yield Violation("leak", f"{pod.name} is left")
    for node, claim in facts.volumes():
        if claim:
            yield Violation("leak", f"a volume of {node} is kept for {claim}")


def _left_waiting(facts, jobs):
    fitting, holders = [], set()
    for job, members in jobs.items():
        waiting = [pod for pod in members if pod.waits]
        missing = max(1, facts.minimum(members[0]) - facts.present(members))
        if len(waiting) < missing:
            continue
        first = waiting[0]
        if _fit(facts, waiting[:missing]):
            fitting.append((job, first))
        elif facts.queues[first.queue].holds_room and (
            missing > 1 or _within_quota(facts, [first])  # Only a gang holds quota too.
        ):
            holders.add(first.pool)
    for job, first in fitting:
        # Room may be held for a job that is blocked, but not against a higher priority.
        if first.priority or first.pool not in holders:
            yield Violation("progress", f"{job} fits, and waits")


def _within_quota(facts, pods):
    queue = pods[0].queue
    used = sum((p.charge for p in (*facts.placed(), *pods) if p.queue == queue), Counter())
    return all(used[name] <= most for name, most in facts.queues[queue].most.items())


def _fit(facts, pods):
    """Pods that are alike, in the room that is free or that lower priorities have."""
    if not _within_quota(facts, pods):
        return False
    first, volumes = pods[0], list(facts.volumes())
    staying = [pod for pod in facts.placed() if pod.priority >= first.priority]
    slots = {}
    for node in facts.nodes(first.pool):
        here = [pod for pod in staying if pod.node == node]
        slots[node] = (facts.cpu_of(node) - sum(pod.cpu for pod in here)) // first.cpu
        if first.claims:
            free = len(facts.devices_on(node)) - sum(pod.charge[GPUS] for pod in here)
            slots[node] = min(slots[node], free)
        if first.gpu_mib:
            free = Counter(facts.gpus_of(node))
            for id, mib in filter(None, (pod.share for pod in here)):
                free[id] -= mib
            slots[node] = min(slots[node], sum(mib // first.gpu_mib for mib in free.values()))
    tied = Counter(node for node, claim in volumes if any(claim in pod.volumes for pod in pods))
    if any(count > slots[node] for node, count in tied.items()):
        return False
    if first.volumes:
        slots = {n: min(room, tied[n] + volumes.count((n, ""))) for n, room in slots.items()}
    return sum(slots.values()) >= len(pods)


@dataclass
class _Round:
    bound: list = field(default_factory=list)
    late: set = field(default_factory=set)
    harmful: set = field(default_factory=set)  # Those of the late ones that did not fit.
    victims: dict = field(default_factory=lambda: defaultdict(list))  # By job.
    broken: set = field(default_factory=set)  # Jobs that had been short for too long.


class Checker:
    """Takes the changes in the order of their revisions, and is told when there was rest.

    The bind of a former leader cannot always be stopped. It alone may overcommit something, and
    only until the next rest.
    """

    def __init__(self):
        self.facts = Facts()
        self.violations = {}  # In order, each with the revision that showed it.
        self.seen = Counter()  # What the run has exercised.
        self._round = _Round()
        self._short_since = {}
        self._revision = 0

    def take(self, change):
        facts, name = self.facts, change.item["metadata"]["name"]
        before, epoch = facts.pods.get(name) if change.kind == "pods" else None, facts.epoch
        facts.apply(change)
        self._revision = change.revision
        self.seen["takeovers"] += 0 < epoch < facts.epoch
        if before:
            pod = Pod.read(change.item) if change.deleted else facts.pods[name]
            if pod.node and not before.node:
                self._bound(pod)
            if pod.disrupted and (pod.leaving or change.deleted) and not before.leaving:
                self._evicted(before, change.seen_s)
            self._time_gang(pod, change.seen_s)
        if change.kind in ("resourceclaims", "persistentvolumes"):
            self._check_room()

    def rest(self):
        self._report(unrest(self.facts))
        self._report(self._needless_evictions())
        for members in self.facts.jobs().values():
            waiting = [pod for pod in members if pod.waits]
            self.seen["waits for quota"] += bool(waiting) and not _within_quota(self.facts, waiting)
        self._round = _Round()

    def _report(self, violations):
        for violation in violations:
            self.violations.setdefault(violation, self._revision)

    def _bound(self, pod):
        facts, seen = self.facts, self.seen
        if pod.epoch < facts.epoch:
            self._round.late.add(pod.name)
            seen["late binds"] += 1
        elif pod.share:
            lock = facts.objects["nodes"][pod.node]["metadata"]["annotations"].get(LOCK, "")
            if not lock.endswith(f",{pod.name}"):
                self._report([Violation("device", f"{pod.name} was bound without the GPU lock")])
        self._check_room()
        seen["binds"] += 1
        seen["placeholders"] += pod.placeholder
        if not pod.placeholder:
            self._round.bound.append(pod)
            seen["task-group members"] += Y + "task-groups" in pod.notes
            seen["PodGroup members"] += GROUP in pod.notes
            seen["pods with volumes"] += bool(pod.volumes)
            seen["pods with claimed devices"] += bool(pod.claims)
            seen["pods with shared GPUs"] += bool(pod.share)

    def _check_room(self):
        placed, late = self.facts.placed(), self._round.late
        timely = [pod for pod in placed if pod.name not in late]
        self._report(overcommitted(self.facts, timely))
        if late and any(overcommitted(self.facts, placed)):
            self._round.harmful |= late

    def _time_gang(self, pod, now_s):
        members = [p for p in self.facts.pods.values() if p.job == pod.job and not p.placeholder]
        if 0 < self.facts.present(members) < self.facts.minimum(pod):
            self._short_since.setdefault(pod.job, now_s)
        else:
            self._short_since.pop(pod.job, None)

    def _evicted(self, pod, now_s):
        short_s = now_s - self._short_since.get(pod.job, now_s)
        if pod.job not in self._round.victims and short_s >= self.facts.mend_s - _MEND_SLACK_S:
            self._round.broken.add(pod.job)
        self._round.victims[pod.job].append(pod)

    def _needless_evictions(self):
        facts, round, pools = self.facts, self._round, defaultdict(dict)
        for job, pods in round.victims.items():
            late = [pod for pod in pods if pod.name in round.late]
            if job in round.broken:
                self.seen["short gangs evicted"] += 1
            elif any(pod.name in round.harmful for pod in late) or (
                late and any(overcommitted(facts, facts.placed() + late))
            ):
                self.seen["late binds evicted"] += 1
            else:
                self.seen["preemptions"] += len(pods)
                pools[pods[0].pool][job] = pods
        for pool, victims in pools.items():
            for job in self._spared(pool, victims):
                yield Violation("eviction", f"{job} was evicted, and could have stayed")

    def _spared(self, pool, victims):
        """There has to be an order in which each job made room that was lacking, and was then used
        by higher priorities. Where there is preemption all pods are of one size, so sums tell."""
        facts = self.facts
        free = sum(map(facts.cpu_of, facts.nodes(pool)))
        free -= sum(pod.cpu for pod in facts.placed() if pod.pool == pool)
        sizes = {job: sum(pod.cpu for pod in pods) for job, pods in victims.items()}
        newcomers = [pod for pod in self._round.bound if pod.pool == pool]

        def may_be_last(job):
            wanted = sum(pod.cpu for pod in newcomers if pod.priority > victims[job][0].priority)
            return free < sizes[job] and sum(sizes.values()) - sizes[job] < wanted

        while last := next(filter(may_be_last, sizes), None):
            free -= sizes.pop(last)
        return list(sizes)
