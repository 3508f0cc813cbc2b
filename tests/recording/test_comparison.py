"""The same history under another config."""

import pytest

from corral_core.config import parse_config
from corral_core.server.recording.comparison import compare
from corral_core.server.recording.history import History
from corral_core.server.recording.reader import open_recording
from tests.recording import histories
from tests.recording.histories import files_of, recorded
from tests.scenarios.cluster import config, q, size
from tests.support.batch_histories import batch_history

ROOMY, NARROW = config(), config(q("a", max=1))
EVICTING = config(q("a", props={"corral.preemption.priority": "enabled", "preemption.delay": "5s"}))


def compared(path, text):
    with open_recording(path) as recording:
        past = History(recording)
        past.run()
        assert past.difference is None
        return compare(recording, past, parse_config(text))


async def two_at_once(cluster):
    """Each runs for 100 s from when it starts, and is then removed."""
    cluster.add_node("n1", size(2))
    cluster.job("one")
    cluster.job("two")
    for _ in range(3):
        await cluster.after(100)
        for app, key in list(cluster.allocations):
            cluster.release(app, key)
            cluster.remove_application(app)


async def counted(cluster):
    cluster.add_node("n1", size(2))
    cluster.job("many", count=2)
    for _ in range(3):
        await cluster.after(100)
        for name in list(cluster.allocations):
            cluster.release(*name)


async def one_name_twice(cluster):
    cluster.add_node("n1", size(2))
    cluster.running("hog", "n1")
    for _ in range(2):
        cluster.job("nightly")
        await cluster.after(100)
        cluster.remove_application("nightly")
    cluster.remove_application("hog")
    await cluster.after(300)


async def given_up(cluster):
    cluster.add_node("n1", size(2))
    cluster.job("one")
    cluster.job("two")
    await cluster.after(40)
    cluster.release("two", "two")
    await cluster.after(60)


async def reconnecting(cluster):
    cluster.add_node("n1", size(2))
    cluster.job("one")
    cluster.job("two")
    await cluster.after(50)
    await cluster.reconnect()
    await cluster.after(50)
    await cluster.disconnect()
    cluster.remove_application("one")
    await cluster.reconnect()
    await cluster.after(100)


async def outranked(cluster):
    """Both need 100 s. A victim takes 10 s to leave, and comes back under another key."""
    cluster.add_node("n1", size(1))
    cluster.job("low", may_preempt=True)
    await cluster.after(20)
    cluster.job("high", priority=9, may_preempt=True)
    started = {"low": 0}
    for _ in range(60):
        await cluster.after(5)
        for app, key in list(cluster.leaving):
            await cluster.after(10)
            cluster.confirm(app, key)
            cluster.ask(app, "again", size(1), may_preempt=True)
            await cluster.sync()
        for app, key in list(cluster.allocations):
            if cluster.elapsed - started.setdefault(key, cluster.elapsed) >= 100:
                cluster.release(app, key)
                await cluster.sync()
                started |= {key: cluster.elapsed for _, key in cluster.allocations}


# The story, its config, another, and under each: finished, longest wait, evictions, seconds lost.
CASES = {
    "later work runs as long": (two_at_once, ROOMY, NARROW, (2, 0, 0, 0), (2, 100, 0, 0)),
    "earlier work ends earlier": (two_at_once, NARROW, ROOMY, (2, 100, 0, 0), (2, 0, 0, 0)),
    "each of a count is a task": (counted, ROOMY, NARROW, (2, 0, 0, 0), (2, 100, 0, 0)),
    "a name may be used again": (one_name_twice, ROOMY, NARROW, (3, 0, 0, 0), (3, 200, 0, 0)),
    "what was given up goes then": (given_up, NARROW, ROOMY, (0, 40, 0, 0), (0, 0, 0, 0)),
    "a resync is no new work": (reconnecting, NARROW, ROOMY, (1, 100, 0, 0), (1, 0, 0, 0)),
    "an eviction is not repeated": (outranked, EVICTING, ROOMY, (2, 100, 1, 25), (2, 80, 0, 0)),
    "a new victim starts afresh": (outranked, ROOMY, EVICTING, (2, 80, 0, 0), (2, 100, 1, 25)),
}


@pytest.mark.parametrize(("story", "old", "new", "then", "now"), CASES.values(), ids=list(CASES))
async def test_a_rerun(path, story, old, new, then, now):
    async with recorded(path, old) as cluster:
        await story(cluster)
        await cluster.sync()
    found = compared(path, new)
    totals = found.recorded.total, found.same_config.total, found.new_config.total
    assert [(t.finished, t.max_wait_s, t.evictions, t.lost_s) for t in totals] == [then, then, now]


async def test_it_says_who_is_affected(path):
    async with recorded(path, ROOMY) as cluster:
        await two_at_once(cluster)
    found = compared(path, NARROW)
    assert [(m.application_id, m.same_config_s, m.new_config_s) for m in found.moved] == [
        ("two", 0, 100)
    ]
    assert found.new_config.queues["root.a"].mean_wait_s == 50
    assert compared(path, config(q("other"))).new_config.total.rejected == 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", [histories.flow, histories.devices], ids=["flow", "devices"])
async def test_any_history_can_be_run_again_from_any_file(kind, path, monkeypatch):
    histories.without_real_time(monkeypatch)
    await kind(3, path, rounds=20)
    for file in files_of(path):
        found = compared(file, batch_history(4).config().text)
        runs = found.recorded, found.same_config, found.new_config
        assert len({run.total.tasks for run in runs}) == 1
