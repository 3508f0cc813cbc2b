"""Seeded arrivals and faults on a real API server, and what has to hold once they stop."""

import asyncio
import random
from collections import Counter
from contextlib import suppress
from itertools import count

import pytest

from corral_k8s.api import ApiError
from tests.k8s.shim.batch import is_placeholder, job, leaf, members, queues, task_group, tasks
from tests.k8s.shim.world import NODES, PODS, Y

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("volcano")]

NODE_CPUS = 2


def job_of(each):
    meta = each["metadata"]
    group = meta.get("annotations", {}).get("scheduling.k8s.io/group-name")
    return group or meta["labels"][Y + "app-id"]


class History:
    def __init__(self, batch, seed):
        self.batch, self.random, self.serial = batch, random.Random(seed), count()
        self.minimums = {}  # Of the PodGroups.

    async def live(self):
        pods = (await self.batch.pods()).values()
        return [each for each in pods if each["status"]["phase"] == "Pending"]

    async def submit(self):
        name, size = f"j{next(self.serial)}", self.random.randint(2, 4)
        queue = self.random.choice(["default", "vip"])
        match self.random.choice(["plain", "group", "group", "tasks", "mended"]):
            case "plain":
                pods = [job(name, queue)]
            case "group":
                self.minimums[name] = size
                await self.batch.add_group(name, minMember=size, queue=queue)
                pods = members(name, size + self.random.randrange(2))
            case form:
                policy = "gangSchedulingStyle=" + self.random.choice(["Hard", "Soft"])
                mending = {"corral.io/gang-mending": str(form == "mended").lower()}
                options = {"policy": policy, "annotations": mending, "queue": queue}
                made = self.random.choice([1, size])
                pods = tasks(name, "w", made, task_group("w", size), **options)
        await self.batch.add(*pods)

    async def end_a_job(self):
        if pods := [each for each in await self.live() if not is_placeholder(each)]:
            chosen = job_of(self.random.choice(pods))
            await self.remove([each for each in pods if job_of(each) == chosen], grace_s=30)

    async def lose_a_pod(self):
        if pods := await self.live():
            await self.remove([self.random.choice(pods)])

    async def replace_a_node(self):
        name = f"n{self.random.randrange(3)}"
        await self.batch.kube.delete(f"{NODES}/{name}")
        await self.remove([p for p in await self.live() if p["spec"].get("nodeName") == name])
        await self.batch.add_node(name, str(NODE_CPUS))

    async def finish_terminating(self):
        await self.remove([p for p in await self.live() if "deletionTimestamp" in p["metadata"]])

    async def restart(self):
        await self.batch.start()

    async def cut_the_link(self):
        await self.batch.cut_the_link()

    async def pass_time(self):
        self.batch.skip(self.random.choice([5, 100, 1000]))

    async def remove(self, pods, grace_s=0):
        for each in pods:
            with suppress(ApiError):  # The scheduler may have been first.
                await self.batch.kube.delete(f"{PODS}/{each['metadata']['name']}", grace_s)

    async def is_sound(self):
        await self.finish_terminating()
        self.batch.skip(400)
        pods = await self.live()
        bound = Counter(job_of(each) for each in pods if "nodeName" in each["spec"])
        partial = [name for name, least in self.minimums.items() if 0 < bound[name] < least]
        held = {job_of(each) for each in pods if is_placeholder(each)}
        return not partial and held <= {job_of(each) for each in pods if not is_placeholder(each)}


WEIGHTS = {
    History.submit: 8,
    History.end_a_job: 3,
    History.lose_a_pod: 3,
    History.replace_a_node: 1,
    History.finish_terminating: 4,
    History.restart: 1,
    History.cut_the_link: 1,
    History.pass_time: 3,
}


@pytest.mark.parametrize("seed", [1])
async def test_no_gang_is_left_partial_and_no_placeholder_is_left_behind(batch, seed):
    await batch.configure(queues(leaf("default"), leaf("vip", 4, preemption_delay="1ms")))
    await batch.add_nodes(3, str(NODE_CPUS))
    await batch.start()
    history = History(batch, seed)
    for step in history.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=50):
        await step(history)
        await asyncio.sleep(history.random.choice([0, 0.01, 0.05]))  # Varies what crosses what.
        nodes = Counter(each["spec"].get("nodeName") for each in await history.live())
        assert all(pods <= NODE_CPUS for node, pods in nodes.items() if node)
    await batch.kube.wait_until(history.is_sound)
    await batch.usage_is_exact()

    # With all else gone, nothing is still held: a gang as large as the cluster starts.
    await history.remove([each for each in await history.live() if not is_placeholder(each)])
    await batch.placeholders(0)
    await batch.add_group("last", minMember=3 * NODE_CPUS)
    await batch.add(*members("last", 3 * NODE_CPUS))
    await batch.all_bound(*(f"last-{n}" for n in range(3 * NODE_CPUS)))
