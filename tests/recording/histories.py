"""Seeded histories, played on a real core that records, with queries all along."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from itertools import count
from math import inf
from random import Random
from types import SimpleNamespace

from corral_core.server import Core
from corral_core.server.engine import Engine
from corral_core.server.queries.views import View
from corral_core.server.recording.format import Destination
from corral_core.server.recording.reader import open_recording
from corral_core.server.recording.replay import Replay
from corral_core.server.solver_worker import solve
from corral_core.server.streams import reporter
from corral_core.server.streams.reporter import Reporter
from corral_mock import ResourceManager
from tests.flow.test_histories import with_flow
from tests.pricing.test_histories import Crowded, Mixed, ask_prices
from tests.scenarios.cluster import Clock, Cluster, config
from tests.server import test_histories as faults
from tests.support import hardware_histories
from tests.support.batch_histories import batch_history

LARGE = 2**30


def without_real_time(monkeypatch):
    """So that a seed gives one history, however busy the machine is."""

    async def in_a_moment(function, *arguments):
        for _ in range(3):
            await asyncio.sleep(0)
        return function(*arguments)

    def ring_if_due(engine, due_ns):
        if due_ns is not None and due_ns <= engine.clock():
            asyncio.get_running_loop().call_soon(engine.poke)

    monkeypatch.setattr(asyncio, "to_thread", in_a_moment)
    monkeypatch.setattr(Engine, "_set_alarm", ring_if_due)
    monkeypatch.setattr(reporter, "_SLICE_S", inf)


@asynccontextmanager
async def recorded(path, text=None, size_bytes=LARGE):
    clock = Clock()
    async with (
        Core(clock=clock, record=Destination(path, size_bytes)) as core,
        Cluster(core, clock, text or config()) as cluster,
    ):
        cluster.core = core
        yield cluster


def files_of(path):
    """Oldest first."""
    return sorted(path.parent.glob(f"{path.name}*"), key=lambda p: (len(p.name), p.name))[::-1]


def replayed(path, kind=Replay):
    with open_recording(path) as recording:
        replay = kind(recording)
        replay.run()
    return replay


def check(path):
    """Replays each file alone, and counts what was decided."""
    seen = Counter()
    for file in files_of(path):
        replay = replayed(file)
        assert (replay.difference, replay.faults) == (None, []), (file, replay.difference)
        seen += replay.decisions + Counter(files=1)
    return seen


def rotate_at_random(core, rng, chance):
    """And for certain once, early on."""
    calls = count()
    core.recorder.files.wants_next_file = lambda: next(calls) == 20 or rng.random() < chance


async def ask_questions(scheduler, rng):
    for rm_id, tenant in list(scheduler.tenants.items()):
        partition = tenant.partition("")
        view = View(rm_id, partition, True)
        for app in partition.apps.values():
            view.explanation(app)
        await Reporter(None, rm_id, lambda event: None)._report(partition, {})
        if partition.nodes.by_id:
            ask_prices(scheduler, rng, rm_id)


class Session:
    """A resource manager that is now and then too slow to be served."""

    ended = None

    def __init__(self, rm_id, rng):
        self.rm_id, self.rng = rm_id, rng

    def congested(self):
        return self.rng.random() < 0.1

    def deliver(self, effects):
        pass

    def stepped(self):
        pass

    def end(self, error):
        pass


class Unreliable:
    """A solver whose answers come at any time, or never."""

    def __init__(self, rng):
        self.rng = rng

    async def solve(self, network, deadline_s):
        for _ in range(self.rng.randrange(6)):
            await asyncio.sleep(0)
        if self.rng.random() < 0.1:
            return self.rng.choice(["late", "failed", network.costs * 0])
        return solve(*network[:5])

    async def close(self):
        pass


async def batch(seed, path, rounds=40, *, flow=False, market=False):
    """Two resource managers, whose inputs arrive in the middle of whatever the core is doing."""
    rng = Random(seed)
    history = (Crowded if seed % 2 else Mixed)(seed) if market else batch_history(seed)

    def any_config():
        return with_flow(history.config(), rng) if flow else history.config()

    async def connect(rm_id):
        sessions[rm_id] = Session(rm_id, rng)
        await engine.register(sessions[rm_id], any_config().text if rm_id == "own" else "", 0)
        await engine.feed(sessions[rm_id], history.opening())
        engine.scheduler.set_synced(rm_id, True)

    options = {"clock": lambda: history.now_ns, "seed": seed, "solver": Unreliable(rng)}
    async with Core(any_config(), record=Destination(path, LARGE), **options) as core:
        engine, sessions = core.engine, {}
        rotate_at_random(core, rng, 0.02)
        await connect("own")
        await connect("shared")
        for _ in range(rounds):
            history.tick()
            rm_id = rng.choice(list(sessions))
            if rng.random() < 0.03:
                engine.disconnect(sessions[rm_id])
                await connect(rm_id)
            if rng.random() < 0.03:
                core.set_config(any_config())
            inputs = history.inputs_for(engine.scheduler.tenants[rm_id].partition(""))
            with engine.receiving(sessions[rm_id]):
                await engine.feed(sessions[rm_id], inputs)
            for _ in range(rng.choice([0, 1, 3, 20])):
                await asyncio.sleep(0)
                if rng.random() < 0.1:
                    await ask_questions(engine.scheduler, rng)
                if rng.random() < 0.1:
                    engine.scheduler.settled(rm_id)


async def flow(seed, path, rounds=40):
    await batch(seed, path, rounds, flow=True)


async def market(seed, path, rounds=40):
    await batch(seed, path, rounds, market=True)


async def devices(seed, path, rounds=25):
    clock, rng = Clock(), Random(seed)
    async with (
        Core(clock=clock, record=Destination(path, LARGE)) as core,
        Cluster(core, clock, hardware_histories._config(Random(~seed))) as cluster,
    ):
        rotate_at_random(core, rng, 0.01)
        cluster.checked = False
        story = hardware_histories.Story(seed, core, cluster)
        story.engine = SimpleNamespace(scheduler=None)  # Its twins would stand in for the recorder.
        await story.play(rounds)


async def reconnects(seed, path, rounds=60):
    """Over gRPC, with connections that drop and cores that restart."""

    class History(faults.History):
        async def start_core(self):
            await self.stop_core()
            core = Core(clock=self.clock, record=Destination(path, LARGE))
            self.core = await self._running.enter_async_context(core)
            rotate_at_random(core, Random(seed), 0.01)
            address = await self._running.enter_async_context(faults.listen(core, "127.0.0.1:0"))
            return faults.grpc_connector(address)

    history = History(seed, over_grpc=True)
    try:
        connector, text = await history.start_core(), faults.CONFIGS[seed % 4]
        async with ResourceManager(connector, config=text, clock=history.clock) as rm:
            for _ in range(rounds):
                await history.step(rm)
                await ask_questions(history.core.engine.scheduler, Random(seed))
    finally:
        await history.stop_core()


KINDS = [batch, flow, market, devices, reconnects]
