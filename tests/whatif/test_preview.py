"""What a preview says of a config, and of taking nodes away."""

import pytest

from corral_core.server.engine import StreamError
from corral_core.server.http.queries import call
from corral_proto import whatif
from tests.scenarios.cluster import SECOND, config, partition, partitions, q, rules, size
from tests.support.hardware import chips, racks, seat

pytestmark = pytest.mark.slow


async def previewed(c, text="", **fields):
    await c.sync()
    return await call(c._query.Preview, whatif.PreviewRequest(config=text, **fields))


def keys(work):
    return sorted(key for each in work.applications for key in each.keys)


def changes(found):
    return {
        queue.path: (queue.change, [(s.name, s.before, s.after) for s in queue.settings])
        for queue in found.queues
    }


async def test_a_new_guarantee_evicts_after_its_delay(start):
    c = await start(config(q("a"), q("b"), q("old")), n1=2)
    c.running("b", "n1 n1", queue="b")
    c.job("job")
    text = config(q("a", guaranteed=1, props={"preemption.delay": "10m"}), q("b"), q("new"))
    found = await previewed(c, text)
    assert changes(found) == {
        "root.a": ("changed", [("guaranteed vcore", "", "1"), ("preemption.delay", "", "10m")]),
        "root.b": ("affected", []),
        "root.new": ("added", []),
        "root.old": ("removed", []),
    }
    assert keys(found.starts) == ["job"]
    assert found.evictions.applications[0].after_ns == 600 * SECOND
    assert await c.evicted(5) == []
    await c.reload(text)
    assert await c.evicted(600) == keys(found.evictions) != []


async def test_what_would_happen_anyway_is_kept_apart(start):
    c = await start(config(q("a", guaranteed=1), q("b"), q("c", max=1)), n1=1, n2={"gpu": 1})
    c.running("b", "n1", queue="b")
    c.job("job")
    same = await previewed(c, config(q("a", guaranteed=1), q("b"), q("c", max=2)))
    assert (keys(same.starts), keys(same.evictions)) == ([], [])
    assert (keys(same.starts_anyway), keys(same.evictions_anyway)) == (["job"], ["b1"])
    less = await previewed(c, config(q("a"), q("b"), q("c")))
    assert (keys(less.starts_prevented), keys(less.evictions_prevented)) == (["job"], ["b1"])


async def test_a_lowered_maximum_is_followed_for_as_long_as_its_delay(start):
    c = await start(n1=3)
    c.running("a", "n1 n1 n1")
    lowered = q("a", max=1, props={"quota.preemption.delay": "48h"})
    found = await previewed(c, config(lowered, preemption={"quotapreemptionenabled": True}))
    assert (found.evictions.allocations, found.horizon_ns > 48 * 3600 * SECOND) == (2, True)


async def test_a_removed_partition_loses_its_work(start):
    c = await start(n1=1)
    c.running("a", "n1")
    found = await previewed(c, partitions(partition(name="other")))
    assert found.evictions.applications[0].message == "its partition is removed"
    assert {(queue.partition, queue.change) for queue in found.queues} == {
        ("default", "removed"),
        ("other", "added"),
    }


@pytest.fixture
async def racked(start):
    c = await start()
    for node in "a1", "a2", "b1", "b2", "c1":
        c.add_node(node, size(1), attributes={"block": "0", "rack": node[0]})
    return c


async def test_a_drain_says_what_is_lost_and_what_fits_elsewhere(racked):
    c = racked
    c.running("gang", "a1 b1", min_members=2)
    c.running("solo", "a2")
    c.running("rest", "b2")
    await c.after(100)
    drain = (await previewed(c, drain="rack=a")).drain
    assert (drain.node_ids, drain.allocations, drain.restarted) == (["a1", "a2"], 2, 1)
    assert drain.lost_work == {"vcore": 200_000}
    solo, gang = drain.applications
    assert (gang.work.keys, gang.gang_broken, gang.restarted, gang.reason) == (
        ["gang1"],
        True,
        1,
        "",
    )
    assert (solo.gang_broken, solo.restarted, bool(solo.reason)) == (False, 0, True)
    assert len(await c.nodes()) == 5


async def test_a_gang_that_cannot_mend_in_its_rack_starts_again_in_another(racked):
    c = racked
    c.gang("gang", 1, 2, topology=racks(required="rack"))
    assert set((await c.placements()).values()) == {"a1", "a2"}
    await c.after(10)
    found = await previewed(c, drain="a1")
    assert "released whole" in found.evictions.applications[0].message
    assert (found.drain.restarted, found.drain.lost_work) == (1, {"vcore": 20_000})


async def test_displaced_work_keeps_its_need_for_devices(start):
    c = await start(n2=9)
    c.add_node("n1", size(9), devices=chips(".."))
    c.job("job", on="n1", seat=seat(0, 1))
    assert (await previewed(c, drain="n1")).drain.restarted == 0
    c.add_node("n3", size(9), devices=chips(".."))
    assert (await previewed(c, drain="n1")).drain.restarted == 1


SELECTORS = {
    "a1": "a1",
    " a1 , c1 ": "a1 c1",
    "rack==b": "b1 b2",
    "rack != a, rack!=b": "c1",
    "rack in (a, c)": "a1 a2 c1",
    "block,rack notin (a,b)": "c1",
    "!zone,rack=c": "c1",
    "a1,b1,rack=b": "b1",
}


async def test_selectors(racked):
    for text, want in SELECTORS.items():
        assert (await previewed(racked, drain=text)).drain.node_ids == want.split()


REFUSALS = {
    "nothing": ({}, "give a config, or nodes to drain"),
    "a bad config": ({"config": "partitions: [3]"}, "config:1: "),
    "a config of comments": ({"config": "# soon"}, "it defines no partition"),
    "a mistyped node": ({"drain": "a1,a9"}, "no node has the id or the label 'a9'"),
    "no match": ({"drain": "rack=z"}, "no node matches"),
    "a bad selector": ({"drain": "rack in a"}, "cannot be read from 'rack in a'"),
    "another partition": ({"drain": "a1", "partition": "x"}, "no such resource manager or"),
}


@pytest.mark.parametrize(("fields", "words"), **rules(REFUSALS))
async def test_refusals(racked, fields, words):
    await racked.sync()
    with pytest.raises(StreamError) as refusal:
        await call(racked._query.Preview, whatif.PreviewRequest(**fields))
    assert words in str(refusal.value).replace('"', "'")
