"""Pods that have come and gone leave nothing behind in the shim."""

import pytest

from benchmarks.memory.census import census, growth
from benchmarks.memory.pods import CYCLE, jobs_on
from corral_k8s.gangs import placeholder_maker

pytestmark = pytest.mark.slow

ALIVE = ("PodRecord", "AppRecord", "Application", "EndedPod", "_Event")
BOUNDED = ("Finished", "History.records", "Books.", "Meter._pending", "NodeCollection._journal")
CACHES = ("_known_amounts", "Heads")


async def test_pods_leave_nothing_behind(batch, volcano, monkeypatch):
    monkeypatch.setattr(placeholder_maker, "_SEEN_WITHIN_S", 1)  # A timer holds the gang so long.
    await batch.start()
    counts = [census()]

    def at_rest():
        batch.skip(60)
        now = census()
        return all(now[name] <= counts[0][name] for name in ALIVE) and now

    async with jobs_on(batch.kube) as jobs:
        for cycles in 1, 3, 5:
            await jobs.run(lambda cycles=cycles: jobs.started >= cycles * CYCLE)
            counts.append(await batch.kube.wait_until(at_rest, 60))
    assert jobs.counts["gangs"] == 10
    first, second = growth(*counts[1:3], 1), growth(*counts[2:], 1)
    grown = first.keys() & second.keys()
    assert not {n for n in grown if not (n.startswith(BOUNDED) or n.endswith(CACHES))}
