"""The site of the steady-state benchmark, played small under the invariant checker."""

import pytest

from benchmarks import site
from corral_core.server import Core
from corral_mock import ResourceManager
from corral_mock.simulator import VirtualClock
from tests.support import invariants

NODES = 100


async def play(seconds, stride_s):
    clock, placed, evicted = VirtualClock(), 0, 0
    async with (
        Core(clock=clock) as core,
        ResourceManager(core.connect, config=site.config(NODES), clock=clock) as rm,
    ):
        jobs, start_ns = site.Site(rm, NODES), clock()
        while jobs.submit(0) > 1:
            jobs.take(await rm.sync(), 0)
        for now_s in range(stride_s, seconds + 1, stride_s):
            clock.advance(start_ns + now_s * 10**9)
            jobs.finish(now_s)
            jobs.submit(now_s)
            outcome = await rm.sync()
            assert not outcome.rejected
            invariants.check(core.engine.scheduler)
            placed, evicted = placed + len(outcome.allocated), evicted + len(rm.leaving)
            jobs.take(outcome, now_s)
        return placed, evicted, jobs.used()


@pytest.mark.slow
async def test_a_full_site_keeps_the_invariants_and_stays_full():
    placed, evicted, used = await play(100, 20)
    assert placed > 100
    assert evicted > 0
    assert min(used.values()) > 0.85
