"""Seeded random histories with faults. The shim's record and the core must never part."""

import asyncio
import random
from contextlib import AsyncExitStack, suppress

import pytest

from corral_core.planner.choices import complete
from corral_core.server import Core, listen
from corral_mock import ResourceManager
from corral_proto.connection import ConnectionLostError, grpc_connector
from tests.scenarios.cluster import SECOND, Clock, config, q, size
from tests.support.invariants import check

STEPS = 120
LIMITS = [{"users": ["*"], "maxresources": size(9), "maxapplications": 4}]
FAIR, STATE_AWARE = ({"application.sort.policy": name} for name in ("fair", "stateaware"))
EAGER = {"preemption.delay": "1s", "corral.preemption.timeout": "30s"}
CONFIGS = [
    config(q("a"), q("b", max=8, props=FAIR), q("c", maxapplications=2)),
    config(q("a", guaranteed=4, props=STATE_AWARE), q("b"), q("c", max=6), limits=LIMITS),
    config(
        q("a", props={"application.unschedasks.backoff": "1"}),
        nodesortpolicy={"type": "binpacking"},
        placementrules=[{"name": "provided", "create": True}],
    ),
    config(
        q("a", guaranteed=6, props=EAGER),
        q("b", guaranteed=2, props=EAGER | {"corral.preemption.priority": "enabled"}),
        q("c", max=8, props={"corral.reservation.quota": "enabled"}),
    ),
    config(q("a"), q("b")),
    "partitions: not a list",
]


class History:
    def __init__(self, seed, over_grpc):
        self.random = random.Random(seed)
        self.clock = Clock()
        self.nodes = {}
        self._over_grpc = over_grpc
        self._running = AsyncExitStack()
        self._names = 0

    async def start_core(self):
        await self.stop_core()
        self.core = await self._running.enter_async_context(Core(clock=self.clock))
        if not self._over_grpc:
            return self.core.connect
        address = await self._running.enter_async_context(listen(self.core, "127.0.0.1:0"))
        return grpc_connector(address)

    async def stop_core(self):
        await self._running.aclose()

    def name(self, prefix):
        self._names += 1
        return f"{prefix}{self._names}"

    def amount(self):
        return size((self.random.randint(1, 4), self.random.choice([None, 1, 5])))

    def change_node(self, rm):
        pick = self.random.choice
        capacity = {"vcore": self.random.randint(2, 8) * 1000, "memory": 10}
        if len(self.nodes) < 2 or (len(self.nodes) < 6 and pick([True, False])):
            node = self.name("n")
            rm.add_node(node, capacity)
            self.nodes[node] = (capacity, True)
            return
        node, action = pick(list(self.nodes)), pick(["fail", "resize", "drain", "resume", "resume"])
        if action == "fail":
            rm.fail_node(node)
            del self.nodes[node]
        elif action == "resize":
            rm.update_node(node, capacity)
            self.nodes[node] = (capacity, self.nodes[node][1])
        else:
            (rm.drain_node if action == "drain" else rm.undrain_node)(node)
            self.nodes[node] = (self.nodes[node][0], action == "resume")

    def add_work(self, rm):
        pick, live = self.random.choice, live_states(rm)
        if len(live) < 3 or self.random.random() < 0.25:
            app, queue, user = self.name("app"), f"root.{pick('abc')}", pick(["sue", "bob"])
            self.add_application(rm, app, queue=queue, user=user, min_members=pick([0, 0, 2, 3]))
        else:
            app = pick(list(live))
        node = pick([*self.nodes, "unknown"])
        options = pick([{}, {"count": 2}, {"count": 4}, {"required_node": node}, {"node": node}])
        key = self.name("counted" if "count" in options else "k")
        options |= pick([{}, {}, {"run_limit_s": 30}, {"budgets": [1]}, {"grace_s": 5}])
        role = pick(["", "hand"])
        rm.ask(app, key, self.amount(), priority=pick([0, 0, 1]), task_group=role, **options)

    def add_application(self, rm, app, **options):
        kind = self.random.choice(["plain"] * 3 + ["placeholders", "roles", "declared"])
        if kind == "placeholders":
            options |= {"placeholder_ask": size(4), "hard": self.random.random() < 0.5}
        elif kind == "roles":
            options |= {"role_minimums": {"hand": 1}, "mend_timeout_s": 20}
        elif kind == "declared":
            options |= {"min_resources": size(5)}
        rm.add_application(app, **options)
        for key in ("ph1", "ph2") if kind == "placeholders" else ():
            rm.ask(app, key, size(2), task_group="hand", placeholder=True)

    def answer_evictions(self, rm):
        """Some are confirmed at once, some late or never, and some refused."""
        for (app, key), release in list(rm.leaving.items()):
            chance, evicted = self.random.random(), release.cause == "PREEMPTED_BY_SCHEDULER"
            asked = (app, key) in rm.pending or (app, key) in rm.allocations
            if chance < 0.5:
                rm.confirm(app, key)
            elif chance < 0.6 and evicted and not asked:
                rm.refuse_eviction(app, key)
                continue
            if chance < 0.8 and evicted and not asked and key.startswith("k"):
                rm.ask(app, key, self.amount())
        if self.random.random() < 0.1:
            rm.set_budget(1, self.random.choice([None, 0, 2]))

    def change_work(self, rm):
        pick = self.random.choice
        if not (names := [*rm.allocations, *rm.pending]):
            return
        app, key = pick(names)
        node = pick([*self.nodes, "unknown"])
        actions = [
            *[lambda: rm.release(app, key)] * 4,
            lambda: rm.release(app),
            lambda: rm.remove_application(app),
            lambda: rm.resize(app, key, self.amount()),
            lambda: rm.set_min_members(app, pick([0, 1, 3])),
            lambda: rm.add_foreign(pick(["f1", "f2"]), node, self.amount()),
            lambda: rm.release("", pick(["f1", "f2"])),
        ]
        # Only deltas that are valid: the mock blames a rejection on the key's last change.
        if key.startswith("counted") and (app, key) in rm.pending:
            actions += [lambda: rm.change_count(app, key, pick([-2, -1, 2]))] * 3
        pick(actions)()

    def change(self, rm):
        self.answer_evictions(rm)
        for _ in range(self.random.randint(1, 4)):
            kinds = [self.change_node, self.add_work, self.change_work]
            self.random.choices(kinds, [2, 4, 5])[0](rm)

    async def interrupt(self, rm):
        """Starts a sync and abandons it, so that requests or replies are in flight."""
        syncing = asyncio.create_task(rm.sync())
        for _ in range(self.random.randrange(40 if self._over_grpc else 6)):
            await asyncio.sleep(0)
        syncing.cancel()
        with suppress(asyncio.CancelledError):
            await syncing

    async def step(self, rm):
        self.change(rm)
        kind = self.random.choices(["sync", "wait", "reload", "drop", "restart"], [12, 4, 1, 2, 1])
        match kind[0]:
            case "wait":
                await rm.sync()
                self.clock.now_ns += self.random.choice([1, 3, 31, 301, 3700]) * SECOND
            case "reload":
                await rm.reconfigure(self.random.choice(CONFIGS))
            case "drop":
                await self.interrupt(rm)
                await rm.disconnect()
                check(self.core.engine.scheduler)
                self.change(rm)
                await self.recover(rm, None)
            case "restart":
                await self.interrupt(rm)
                connector = await self.start_core()
                with pytest.raises(ConnectionLostError):
                    await rm.wait_for(lambda: False)
                await self.recover(rm, connector)
        await rm.sync()

    async def recover(self, rm, connector):
        running = {name: a for name, a in rm.allocations.items() if a.node in self.nodes}
        admitted = {app for app, _ in running if app in live_states(rm)}
        await rm.reconnect(connector)
        lost = [name for name in running if rm.allocations.get(name) != running[name]]
        lost = [name for name in lost if name[0] in admitted and name not in rm.leaving]
        assert not lost, f"running work was lost: {lost}"

    def compare(self, rm):
        scheduler = self.core.engine.scheduler
        check(scheduler)
        partition = scheduler.tenants["mock"].partitions["default"]
        apps = partition.apps.values()
        # A placeholder that was leaving before a restart keeps its room for an ask.
        replayed = {
            (app.id, key)
            for app in apps
            for key, a in app.allocations.items()
            if a.traits.placeholder and (app.id, key) in rm.leaving
        }
        assert {name: (a.node, a.resources) for name, a in rm.allocations.items()} == {
            (app.id, key): (a.node_id, dict(a.amounts))
            for app in apps
            for key, a in app.allocations.items()
            if (app.id, key) not in replayed
        }
        assert rm.pending == {
            (app.id, key): ask.remaining
            for app in apps
            for key, ask in app.asks.items()
            if ask.remaining
        }
        assert set(rm.leaving) == replayed | {(app.id, key) for app in apps for key in app.leaving}
        assert live_states(rm) == {app.id: app.state for app in apps}
        nodes = partition.nodes.by_id.values()
        assert self.nodes == {node.id: (node.capacity, node.schedulable) for node in nodes}


def live_states(rm):
    ended = ("Completed", "Failed", "Rejected")
    return {app: state for app, state in rm.states.items() if state not in ended}


async def run_history(seed, over_grpc):
    history = History(seed, over_grpc)
    try:
        connector = await history.start_core()
        async with ResourceManager(
            connector, config=CONFIGS[min(seed % 6, 3)], clock=history.clock
        ) as rm:
            ever_running = set()
            for _ in range(STEPS):
                await history.step(rm)
                history.compare(rm)
                ever_running.update(rm.allocations)
            assert len(ever_running) > 20, "the history is too idle to show anything"
            await finish(history, rm)
    finally:
        await history.stop_core()


async def finish(history, rm):
    """Once the faults stop and there is room, everything that waits gets its turn."""
    await rm.reconfigure(config(q("a"), q("b"), q("c")))
    capacity = {"vcore": 10**9, "memory": 10**9}
    rm.add_node("spare", capacity)
    for node in history.nodes:
        rm.update_node(node, capacity)
    for app in live_states(rm):
        rm.set_min_members(app, 0)
    for _ in range(3):
        rm.confirm()
        await rm.sync()
        history.clock.now_ns += 1000 * SECOND
        await rm.sync()
    apps = history.core.engine.scheduler.tenants["mock"].partitions["default"].apps
    for app, key in rm.pending:
        asks = apps[app].asks.values() if apps[app].gang else [apps[app].asks[key]]
        lost = any(ask.shape.required_node not in ("", *history.nodes) for ask in asks)
        assert lost or (apps[app].gang and not complete(apps[app])), (app, key)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))]
)
async def test_in_process(seed):
    await run_history(seed, over_grpc=False)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 106))
async def test_over_grpc(seed):
    await run_history(seed, over_grpc=True)
