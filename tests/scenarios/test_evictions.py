"""From the evictions to the preemptor's start: preemption helps, and it ends."""

import pytest

from tests.scenarios.cluster import HOUR, config, q, rules, size, slots

TEXT = config(q("a", guaranteed=4), q("b"))


def resubmit(c):
    """Victims leave, and ask again at once."""
    victims = list(c.leaving)
    c.confirm()
    for app, key in victims:
        c.ask(app, f"{key}+", size(1))


async def test_one_eviction_restores_a_guarantee_and_then_nothing_changes(start):
    c = await start(config(q("a", guaranteed=3), q("b", guaranteed=3), q("c")), n1=6)
    c.running("a", "n1 " * 5)
    c.running("c", "n1", queue="c")
    c.ask("a", "more", size(1))
    assert await c.evicted(within=100) == []
    c.job("b", queue="b")
    assert len(await c.evicted(within=100)) == 1
    resubmit(c)
    assert await c.placed() == ["b"]
    outcome = await c.after(2 * HOUR)
    assert (outcome.allocated, outcome.released) == ([], [])


@pytest.mark.parametrize("restart", [False, True])
async def test_room_that_slow_victims_free_stays_held_until_the_gang_starts(start, restart):
    c = await start(TEXT, **slots(4))
    c.running("b", "n1 n2 n3 n4", queue="b")
    c.gang("x", 1, 4)
    assert await c.evicted(within=30) == ["b1", "b2", "b3", "b4"]
    assert sorted(c.nominated["x", "x"]) == ["n1", "n2", "n3", "n4"]
    c.job("rival", queue="b", priority=9, limit=1)
    for key in ("b1", "b2", "b3"):
        c.confirm("b", key)
        outcomes = [await c.after(100), await c.reconnect() if restart else await c.sync()]
        assert [each.allocated + each.released for each in outcomes] == [[], []]
        assert await c.kind("x") == "VICTIMS_LEAVING"
    c.confirm()
    assert await c.placed() == ["x#0", "x#1", "x#2", "x#3"]
    assert c.nominated == {}


async def evicting(start, text=TEXT, **options):
    """b1 and b2 fill two nodes, and b2 has just been evicted for x."""
    c = await start(text, **slots(2))
    c.running("b", "n1", queue="b", **options)
    await c.after(10)
    c.ask("b", "b2", size(1), node="n2", **options)
    c.job("x")
    assert await c.evicted(within=30) == ["b2"]
    return c


@pytest.mark.parametrize("when", ["before", "during", "after"])
async def test_a_victim_leaves_before_during_or_after_a_restart(start, when):
    c = await evicting(start)
    c.job("rival", queue="b", priority=9)
    placed = []
    if when == "before":
        c.confirm()
        placed += await c.placed()
    await c.disconnect()
    if when == "during":
        c.confirm()
    outcome = await c.reconnect()
    assert outcome.released + (await c.after(60)).released == []
    c.confirm()
    assert placed + [each.key for each in outcome.allocated] + await c.placed() == ["x"]


async def test_freed_quota_is_held_across_a_restart(start):
    c = await start(config(q("p", q("a", guaranteed=2), q("b"), max=2)), n1=9)
    c.running("b", "n1 n1", queue="p.b")
    c.job("x", 2, queue="p.a")
    assert await c.evicted(within=30) == ["b1", "b2"]
    c.confirm("b", "b1")
    c.job("rival", queue="p.b", priority=9)
    assert await c.placed() + (await c.reconnect()).allocated == []
    c.confirm()
    assert await c.placed() == ["x"]


PATIENCE = {
    "ten minutes without a grace period": (TEXT, None, 600),
    "the grace period and a minute": (TEXT, 30, 90),
    "the queue's timeout": (
        config(q("a", guaranteed=4), q("b"), root={"props": {"corral.preemption.timeout": "2m"}}),
        None,
        120,
    ),
}


@pytest.mark.parametrize(("text", "grace_s", "seconds"), **rules(PATIENCE))
async def test_a_victim_that_never_leaves_is_planned_around(start, text, grace_s, seconds):
    c = await evicting(start, text, grace_s=grace_s)
    assert (await c.why("x")).until_ns == c.clock() + seconds * 10**9
    assert await c.evicted(within=seconds - 1) == []
    assert await c.evicted(within=1) == ["b1"]
    c.job("other", queue="b")
    c.confirm("b", "b1")
    assert await c.placements(within=HOUR) == {"x": "n1"}


async def test_without_another_plan_what_was_freed_is_kept_for_an_hour(start):
    c = await start(TEXT, n1=2)
    c.running("b", "n1 n1", queue="b")
    c.job("x", 2)
    await c.after(30)
    c.confirm("b", "b1")
    c.job("other", queue="b")
    assert await c.placed(within=600 + HOUR - 1) == []
    assert c.nominated == {("x", "x"): ["n1"]}
    assert await c.evicted(within=2) == []
    assert c.nominated == {}


async def test_a_refused_eviction_is_planned_around(start):
    c = await evicting(start)
    c.refuse_eviction("b", "b2")
    assert await c.evicted(within=2) == ["b1"]
    c.confirm()
    assert await c.placements() == {"x": "n1"}


async def test_work_whose_eviction_was_refused_is_spared_for_five_minutes(start):
    c = await start(TEXT, n1=1)
    c.job("b", on="n1", queue="b")
    c.job("x")
    await c.after(30)
    c.refuse_eviction("b", "b")
    assert await c.evicted(within=299) == []
    assert "refused evictions" in (await c.why("x")).message
    assert await c.evicted(within=1) == ["b"]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("minimum", [0, 1], ids=["an ask", "a gang"])
async def test_evictions_are_capped_when_others_keep_taking_the_room(start, restart, minimum):
    c = await start(TEXT, **slots(6))
    c.running("b", " ".join(slots(6)), queue="b")
    c.job("x", min_members=minimum)
    for _ in range(6):
        assert await c.placed(within=60) == []
        if restart:
            await c.reconnect()
        for _, key in c.leaving:
            c.add_foreign(key, f"n{key[1]}", size(1))
        c.confirm()
    assert await c.evicted(within=3 * HOUR) == []
    assert len([app for app, _ in c.allocations if app == "b"]) == 3
    assert "3 times, which is the limit" in (await c.why("x")).message


async def test_a_preemptor_takes_other_room_that_comes_first_and_gives_up_its_own(start):
    c = await evicting(start)
    c.add_node("n3", size(1))
    assert await c.placements() == {"x": "n3"}
    c.job("other", queue="b")
    c.confirm()
    assert await c.placements() == {"other": "n2"}


async def test_a_withdrawn_preemptor_leaves_its_room_to_the_next(start):
    c = await evicting(start)
    c.release("x")
    c.job("y")
    assert await c.evicted(within=100) == []
    c.confirm()
    assert await c.placements() == {"y": "n2"}


async def test_two_preemptors_do_not_count_on_the_same_victim(start):
    c = await evicting(start)
    c.job("y")
    assert await c.evicted(within=30) == ["b1"]
    c.confirm()
    assert await c.placements() == {"x": "n2", "y": "n1"}


@pytest.mark.parametrize("loss", ["fail_node", "drain_node"])
async def test_a_preemptor_plans_again_when_its_node_is_lost(start, loss):
    c = await evicting(start)
    getattr(c, loss)("n2")
    assert await c.evicted(within=15) == ["b1"]


@pytest.mark.slow
async def test_hopeless_work_neither_holds_up_an_ask_that_fits_nor_is_tried_again(start):
    c = await start(config(q("a", guaranteed=10_000), q("b")), **slots(1000, 2), spare=1)
    c.checked = False
    c.running("b", " ".join(slots(999)), 2, queue="b")
    c.job("important", 2, on="n1000", queue="b", priority=9)
    c.gang("g", 2, 1000)
    c.app("large")
    for index in range(5000):
        c.ask("large", f"k{index}", size(3))
    assert await c.evicted(within=60) == []
    c.job("fits")
    assert await c.placed() == ["fits"]
    await c.after(60)
    nodes = c.scheduler.tenants["mock"].partition("").nodes
    scans = nodes.scans
    await c.after(HOUR / 2)
    assert nodes.scans == scans
