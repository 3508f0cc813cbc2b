"""gRPC takes in one signal for each turn of the event loop, so slices of work must leave many."""

import asyncio

from corral_core.server import Core
from corral_core.server.pace import Pace


async def turns_during(work):
    task, turns = asyncio.ensure_future(work), 0
    while not task.done():
        await asyncio.sleep(0)
        turns += 1
    task.result()
    return turns


async def test_the_loop_turns_several_times_for_each_step(monkeypatch):
    core, left, done = Core(), iter(range(20, -1, -1)), asyncio.Event()
    monkeypatch.setattr(core.engine.scheduler, "step", lambda *_: next(left, 0) or done.set())
    async with core:
        assert await turns_during(done.wait()) >= 20 * 5


async def test_and_for_each_slice_of_a_long_read():
    assert await turns_during(Pace(Core().engine).give_way()) >= 5
