"""What passes through leaves nothing behind. Live objects and entries are counted, not bytes."""

import re
from pathlib import Path

import pytest

from benchmarks.memory import core, flatness
from benchmarks.memory.census import census, growth
from corral_core.objects import fairness, history
from corral_core.objects.chargeback import books
from corral_core.server.codec import decode
from corral_core.server.http.dashboard import history as dashboard_history
from corral_core.server.inspection import inspector
from corral_core.server.observer import observer
from tests.scenarios.cluster import config, q, size
from tests.server.clients import serving

WAVES = 20
# These are trimmed now and then, so they may rise for a while, but not this far.
TRIMMED = dict.fromkeys(
    ("Ranking._heap", "_Shortlist.heap", "DefaultIterator.heap", "NodeCollection._journal"), 2500
) | dict.fromkeys(("Books.periods", "corral_core.server.codec.decode._known_amounts"), 1000)


@pytest.fixture
def small_buffers(monkeypatch):
    monkeypatch.setattr(history, "KEEP_COUNT", 10)
    monkeypatch.setattr(books, "MAX_ACCOUNTS", 5)
    monkeypatch.setattr(books, "MAX_CELLS", 100)
    monkeypatch.setattr(fairness, "MAX_ABSENT", 10)
    monkeypatch.setattr(decode, "_CACHED_SIZES", 10)
    monkeypatch.setattr(observer, "_EVICTIONS", 5)
    monkeypatch.setattr(observer, "_SAMPLES", 2)
    monkeypatch.setattr(dashboard_history, "_POINTS", 1)
    monkeypatch.setattr(inspector, "_TICK_S", 0.001)


def leaks(counts, least):
    """What has grown by so much from each count to the next."""
    first, second = growth(*counts[:2], least), growth(*counts[1:], least)
    whole = counts[2] - counts[0]
    return {
        name: whole[name]
        for name in first.keys() & second.keys()
        if whole[name] > TRIMMED.get(name, 0)
    }


@pytest.mark.slow
async def test_applications_leave_nothing_in_the_core(small_buffers):
    async with core.churning({"event.ringBufferCapacity": "100"}) as (churn, read):
        counts = []
        # Some counts go up and down with real time. Only a leak goes on rising.
        while len(counts) < 3 or (len(counts) < 6 and leaks(counts[-3:], WAVES)):
            for _ in range(WAVES):
                await churn.wave()
            await read()
            counts.append(census())
        core.check(churn)
    assert not leaks(counts[-3:], WAVES)  # Each wave brings one node, class and budget.


async def test_only_the_busiest_of_the_removed_queues_are_remembered(small_buffers):
    teams = q("teams", parent=True, props={"corral.fairness.halflife": "720h"})
    text = config(teams, placementrules=[{"name": "provided", "create": True}])
    async with serving() as server, server.mock(text=text) as rm:
        rm.add_node("n1", size(100))
        for number in range(1, 16):
            rm.add_application("x", queue=f"root.teams.q{number}")
            rm.ask("x", "k", size(20 - number))
            await rm.sync()
            server.clock.now_ns += 100 * 10**9
            rm.remove_application("x")
            await rm.sync()
        server.clock.now_ns += 100 * 10**9
        await rm.sync()
        kept = server.scheduler.tenants["mock"].partitions["default"].fairness.absent
        assert set(kept) == {f"root.teams.q{number}" for number in range(1, 11)}


@pytest.mark.parametrize(("bytes_each", "flat"), [(0, True), (20, False)])
def test_a_slow_leak_is_told_from_buffers_that_fill(bytes_each, flat):
    samples = [
        (n * 10_000, 100 + min(n, 30) * 3 + n % 3 + n * 10_000 * bytes_each / 2**20)
        for n in range(1, 101)
    ]
    (target,) = flatness.targets("", flatness.judge(samples, 0.4))
    assert target.met == flat


def test_nothing_interns_strings_that_python_3_12_would_keep_for_ever():
    root, use = Path(__file__).parents[2], re.compile(r"sys\.intern|from sys import .*intern")
    sources = [
        path for part in ("core", "proto", "shim_k8s") for path in (root / part).rglob("*.py")
    ]
    assert [path.name for path in sources if use.search(path.read_text())] == ["interning.py"]
