"""Pods that have come and gone leave nothing behind in the shim."""

import pytest

from benchmarks.memory.census import census, growth
from benchmarks.memory.pods import CYCLE, jobs_on
from corral_k8s.gangs import placeholder_maker

pytestmark = pytest.mark.slow

ALIVE = ("PodRecord", "AppRecord", "Application", "EndedPod", "_Event")
BOUNDED = ("Finished", "History.records", "Books.", "Meter._pending", "NodeCollection._journal")
CACHES = ("_known_amounts", "Heads")
ROUNDS = 10


async def test_pods_leave_nothing_behind(batch, volcano, monkeypatch):
    monkeypatch.setattr(placeholder_maker, "_SEEN_WITHIN_S", 1)  # A timer holds the gang so long.
    await batch.start()
    empty = census()

    def at_rest():
        batch.skip(60)
        now = census()
        return all(now[name] <= empty[name] for name in ALIVE) and now

    async with jobs_on(batch.kube) as jobs:

        async def after(count):
            enough = jobs.started + count
            await jobs.run(lambda: jobs.started >= enough)
            return await batch.kube.wait_until(at_rest, 60)

        before = await after(CYCLE)
        now = await after(2 * CYCLE)
        assert jobs.counts["gangs"] == 6
        growing = {
            name
            for name in growth(before, now, 1)
            if not (name.startswith(BOUNDED) or name.endswith(CACHES))
        }
        # A leak grows in every round. What only comes and goes may rise in a few of them.
        for _ in range(ROUNDS):
            if growing:
                before, now = now, await after(2 * CYCLE)
                growing &= growth(before, now, 1).keys()
    assert not growing
