"""Seeded histories with restarts, against a recount that shares nothing with the books."""

import random
from collections import Counter
from contextlib import AsyncExitStack

import pytest

from corral_core.server import Core
from corral_core.server.queries.query_service import QueryService
from corral_proto import charges
from tests.scenarios.cluster import SECOND, START_S, Clock, Cluster, config, q

MODELS = {"n1": "A100", "n2": "T4", "n3": ""}
QUICK = {"preemption.delay": "1s"}
CONFIG = config(q("a", guaranteed=6, props=QUICK), q("b", guaranteed=2, props=QUICK))
PAUSES_S = [1, 1, 7, 50, 700, 9000, 200_000]


class History:
    def __init__(self, seed, stack):
        self.random, self.stack, self.clock = random.Random(seed), stack, Clock()
        self.owners, self.live, self.spans = {}, {}, []

    async def begin(self):
        self.c = Cluster(await self.new_core(), self.clock, CONFIG)
        await self.stack.enter_async_context(self.c)
        for node in MODELS:
            self.add_node(node)

    async def new_core(self):
        self.core = await self.stack.enter_async_context(Core(clock=self.clock))
        return self.core

    def add_node(self, node):
        self.c.add_node(node, {"vcore": "4"}, attributes={"corral.io/device-model": MODELS[node]})

    @property
    def now_s(self):
        return self.clock.now_ns // SECOND

    def submit(self):
        name, pick = f"j{len(self.owners)}", self.random.choice
        queue, user = pick("ab"), pick(["ann", "bob"])
        cores, count, gang = pick([1, 2]), pick([1, 2, 3]), pick([False, False, True])
        self.owners[name] = f"root.{queue}", user
        size = {"vcore": str(cores)}
        if gang:
            self.c.app(name, queue, user=user, placeholder_ask={"vcore": str(cores * count)})
            self.c.ask(name, "ph", size, count, task_group="w", placeholder=True)
            self.c.ask(name, "w", size, 1, task_group="w")
        else:
            self.c.app(name, queue, user=user)
            self.c.ask(name, "w", size, count, may_preempt=True)

    def finish(self):
        running = sorted(self.c.allocations)
        if running and self.random.random() < 0.7:
            self.c.release(*self.random.choice(running))
        elif running and self.random.random() < 0.8:
            self.c.remove_application(self.random.choice(running)[0])
        elif running:
            self.c.fail_node(node := self.random.choice(list(MODELS)))
            self.add_node(node)
        self.note()

    def note(self, outcome=None):
        """From what the resource manager sees. A victim leaves a second after it is told."""
        for name in [name for name in self.live if name not in self.c.allocations]:
            if name not in self.c.leaving:
                self.close(name, preempted=False)
        for allocation in outcome.allocated if outcome else ():
            self.live[allocation.application, allocation.key] = allocation, self.now_s

    def close(self, name, preempted):
        self.spans.append(self.span(name, preempted))
        del self.live[name]

    def span(self, name, preempted):
        allocation, start_s = self.live[name]
        kind = "placeholder" if name[1].startswith("ph") else "preempted" if preempted else "used"
        line = *self.owners[name[0]], MODELS[allocation.node], kind
        return line, allocation.resources["vcore"], start_s, self.now_s

    async def settle(self):
        self.note(await self.c.sync())
        while self.c.leaving:
            self.clock.now_ns += SECOND
            for name, release in self.c.leaving.items():
                self.close(name, release.cause == "PREEMPTED_BY_SCHEDULER")
            self.c.confirm()
            self.note(await self.c.sync())

    async def restart(self):
        await self.c.disconnect()
        for _ in range(self.random.randrange(3)):
            self.clock.now_ns += self.random.choice(PAUSES_S) * SECOND
            self.finish()
        core = await self.new_core() if self.random.random() < 0.7 else self.core
        self.c.scheduler = core.engine.scheduler
        outcome = await self.c.reconnect(core.connect)
        assert outcome.rejected == []
        self.note(outcome)

    async def compare(self, from_s=0, to_s=0):
        request = charges.UsageRequest(
            from_ns=from_s * SECOND, to_ns=to_s * SECOND, by="queue,user,model"
        )
        answer = await QueryService(self.core.engine).Usage(request, None)
        assert answer.from_ns <= from_s * SECOND
        got = {
            (row.queue, row.user, row.model, kind): getattr(row, kind)
            for row in answer.rows
            for kind in ("used", "preempted", "placeholder")
            if getattr(row, kind)
        }
        want = Counter()
        for line, amount, start, end in self.spans + [self.span(n, False) for n in self.live]:
            seconds = min(end, answer.to_ns // SECOND) - max(start, answer.from_ns // SECOND)
            want[line] += amount * max(seconds, 0)
        assert got == +want
        return got


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 10))]
)
async def test_totals_equal_a_recount(seed):
    async with AsyncExitStack() as stack:
        history = History(seed, stack)
        await history.begin()
        pick = history.random
        for _ in range(100):
            history.clock.now_ns += pick.choice(PAUSES_S) * SECOND
            luck = pick.random()
            if luck < 0.12:
                await history.restart()
            elif luck < 0.2:
                history.note(await history.c.read_charges())
            else:
                pick.choice([history.submit, history.finish])()
            await history.settle()
            if pick.random() < 0.2:
                await history.compare()
                start_s = pick.randrange(START_S, history.now_s)
                await history.compare(start_s, pick.randint(start_s + 1, history.now_s))
        kinds = {line[3] for line in await history.compare()}
        assert seed > 1 or kinds == {"used", "preempted", "placeholder"}
