"""Room held for blocked jobs, who may use it all the same, and maintenance windows."""

from itertools import pairwise

import pytest

from corral_proto import rules as wire
from tests.scenarios.cluster import HOUR, START_S, config, leaf, q, rules, size, slots


@pytest.mark.parametrize("limit", [None, 80])
@pytest.mark.parametrize(("amount", "count"), [(8, 1), (1, 8)], ids=["one ask", "a gang"])
async def test_a_large_job_starts_behind_an_endless_stream_of_small_ones(
    start, amount, count, limit
):
    """A small job comes every 10 s and runs for 80, so the node is never empty by itself."""
    c = await start(n1=8)
    started = {}
    for step in range(17):
        for name in [name for name, at in started.items() if at + 8 == step]:
            c.release(name)
        if step == 8:
            c.job("big", amount, count, min_members=count * (count > 1))
        c.job(f"s{step}", limit=limit)
        started |= {each.application: step for each in (await c.after(10)).allocated}
    assert started["big"] == 16  # When the last job that passed it before it held room has ended.


async def blocked(start, kind, text=None):
    """Of 4 cores, 2 are busy until 100 s. At 10 s, all 4 are held for x."""
    c = await start(text, n1=4)
    c.job("r", 2, on="n1", limit=100)
    c.job("x", 4) if kind == "ask" else c.gang("x", 2, 2)
    assert await c.holders(after=10) == {"n1": "x"}
    return c


BACKFILL = {
    "work that ends before the holder's start passes": (50, True),
    "so does work that ends just then": (90, True),
    "work that ends a second later waits": (91, False),
    "work without a limit waits": (None, False),
}


@pytest.mark.parametrize("kind", ["ask", "gang"])
@pytest.mark.parametrize(("limit", "passes"), **rules(BACKFILL))
async def test_backfill(start, kind, limit, passes):
    c = await blocked(start, kind)
    c.job("small", limit=limit)
    assert await c.placed() == ["small"] * passes


async def test_a_short_gang_is_backfilled_too(start):
    c = await blocked(start, "gang")
    c.gang("long", 1, 2, limit=91)
    c.gang("short", 1, 2, limit=90)
    assert await c.placed() == ["short#0", "short#1"]


async def test_a_mixed_gang_that_fits_only_one_way_holds_room_too(start):
    c = await start(n1=8, n2=4)
    c.job("r", 1, on="n1")
    c.app("x", min_members=5)
    for key, amount, count in ("large", 3, 2), ("small", 2, 3):
        c.ask("x", key, size(amount), count=count)
    c.job("s", 6, on="n1")
    assert await c.holders(after=10) == {"n1": "x", "n2": "x"}


async def test_nothing_passes_a_holder_whose_start_is_unknown(start):
    c = await start(n1=4)
    c.job("r", 2, on="n1")
    c.job("x", 4)
    await c.after(10)
    c.job("small", limit=1)
    assert await c.placed() == []


async def test_any_work_may_use_what_the_holder_will_not_need(start):
    c = await start(n1=8)
    c.job("r", 4, on="n1", limit=100)
    c.job("x", 6)
    await c.after(10)
    c.job("small", 1, 4)
    assert await c.placed() == ["small#0", "small#1"]
    c.release("r")
    assert await c.placed() == ["x"]


async def test_a_gang_holds_the_nodes_that_are_busy_until_its_start_anyway(start):
    c = await start(**slots(3))
    c.running("r", "n2 n3", limit=100)
    c.gang("x", 1, 2)
    assert await c.holders(after=10) == {"n2": "x", "n3": "x"}
    c.job("endless")
    assert await c.placements() == {"endless": "n1"}


async def test_a_gang_gives_up_an_idle_node_for_one_that_short_work_has_taken_since(start):
    c = await start(**slots(5))
    c.running("r", "n1 n2", limit=100)
    c.job("soon", on="n3", limit=20)
    c.gang("x", 1, 4)
    await c.after(10)
    c.job("short", limit=50)
    c.job("endless")
    placed = await c.placed(within=10)
    c.release("soon")
    assert placed + await c.placed() == ["short", "endless"]


async def test_a_holder_chooses_the_node_that_is_free_first(start):
    c = await start(n1=4, n2=4)
    c.job("late", 1, on="n1", limit=500)
    c.job("soon", 4, on="n2", limit=100)
    c.job("x", 4)
    assert await c.holders(after=10) == {"n2": "x"}


@pytest.mark.parametrize("kind", ["ask", "gang"])
async def test_work_that_overruns_is_not_evicted_and_ends_backfill(start, kind):
    c = await blocked(start, kind)
    assert await c.evicted(within=100) == []
    c.job("small", limit=1)
    assert await c.placed(within=HOUR) == []
    c.release("r")
    assert {each.application for each in (await c.sync()).allocated} == {"x"}


@pytest.mark.parametrize("kind", ["ask", "gang"])
async def test_an_early_end_brings_the_holders_start_forward(start, kind):
    c = await start(n1=4)
    c.job("late", 1, on="n1", limit=500)
    c.job("soon", 1, on="n1", limit=100)
    c.job("x", 4) if kind == "ask" else c.gang("x", 2, 2)
    await c.after(10)
    c.release("late")
    c.job("long", limit=200)
    c.job("short", limit=90)
    assert await c.placed() == ["short"]


async def test_a_limit_counts_from_the_start_across_a_restart(start):
    c = await blocked(start, "gang")
    await c.after(50)
    await c.reconnect()
    c.job("long", limit=41)
    c.job("short", limit=40)
    assert await c.placed() == ["short"]


# Who holds


NEVER = {
    "an ask larger than any node": (config(), lambda c: c.job("x", 3)),
    "a gang larger than the cluster": (config(), lambda c: c.gang("x", 1, 5)),
    "a gang whose members leave only scraps": (config(), lambda c: c.gang("x", {"vcore": 1100}, 3)),
    "a gang larger than its maximum": (config(q("a", max=3)), lambda c: c.gang("x", 1, 4)),
    "a gang whose selector matches nothing": (
        config(),
        lambda c: c.gang("x", 1, 2, selector={"zone": "none"}),
    ),
    "a gang that wants more nodes than there are": (
        config(),
        lambda c: c.gang(
            "x", 1, 3, rules=[wire.Rule(kind="AT_MOST", group=1, scope="NODE")], memberships=[1]
        ),
    ),
    "a gang that lacks asks": (config(), lambda c: c.job("x", 2, min_members=2)),
}


@pytest.mark.parametrize(("text", "job"), **rules(NEVER))
async def test_work_that_can_never_start_holds_nothing_and_blocks_no_one(start, text, job):
    c = await start(text, n1=2, n2=2)
    c.job("r", on="n1")
    job(c)
    assert await c.holders(after=60) == {}
    c.job("small", 1, 2)
    assert len(await c.placed()) == 2


@pytest.mark.parametrize(("jobs", "want"), [(None, "x"), ("0", ""), ("2", "xy"), ("9", "xyz")])
async def test_how_many_blocked_jobs_hold_room(start, jobs, want):
    c = await start(leaf(jobs and {"corral.reservation.jobs": jobs}), **slots(6))
    c.running("r", "n1 n2 n3 n4 n5 n6")
    for name in "xyz":
        c.gang(name, 1, 2)
    assert sorted((await c.holders(after=10)).values()) == sorted(want * 2)


@pytest.mark.parametrize(("priority", "holder"), [(0, "x"), (1, "y")])
async def test_a_holder_gives_way_only_to_a_job_that_comes_before_it(start, priority, holder):
    c = await start(**slots(2))
    c.job("r", on="n1")
    c.gang("x", 1, 2)
    await c.after(10)
    c.gang("y", 1, 2, priority=priority)
    assert await c.holders(after=10) == {"n1": holder, "n2": holder}
    c.release("r")
    assert await c.placed() == [f"{holder}#0", f"{holder}#1"]


QUOTA = {
    "a gang holds quota": ({}, lambda c: c.gang("x", 2, 2), False),
    "an ask does not": ({}, lambda c: c.job("x", 4), True),
    "unless its queue says so": (
        {"corral.reservation.quota": "enabled"},
        lambda c: c.job("x", 4),
        False,
    ),
}


@pytest.mark.parametrize(("props", "job", "passes"), **rules(QUOTA))
async def test_work_that_a_maximum_refuses_holds_no_node(start, props, job, passes):
    c = await start(config(q("a", max=4, props=props), q("b")), n1=8)
    c.job("r", 2, on="n1", limit=100)
    job(c)
    assert await c.holders(after=10) == {}
    c.job("long")
    c.job("short", limit=90)
    c.job("elsewhere", 4, queue="b")
    assert sorted(await c.placed()) == ["elsewhere", *["long"] * passes, "short"]


async def test_an_ask_with_rules_holds_its_node_whole(start):
    c = await start(n1=8)
    c.job("r", 6, on="n1", memberships=[1])
    c.job("x", 4, rules=[wire.Rule(kind="AT_MOST", group=2, scope="NODE")], memberships=[2])
    await c.after(10)
    c.job("rival", memberships=[2])
    c.release("r")
    assert (await c.placed())[0] == "x"


async def test_an_ask_leaves_a_node_that_stops_suiting_it(start):
    c = await start()
    for name, used in {"n1": 1, "n2": 2}.items():
        c.add_node(name, size(4), attributes={"disk": "ssd"})
        c.add_foreign(name, name, size(used))
    c.job("x", 4, selector={"disk": "ssd"})
    assert await c.holders(after=10) == {"n1": "x"}
    c.set_attributes("n1", {})
    assert await c.holders() == {"n2": "x"}


async def test_a_gang_with_a_known_start_holds_beyond_the_timeout(start):
    c = await start(leaf({"corral.reservation.timeout": "10m"}), **slots(2))
    c.job("r", on="n1", limit=HOUR)
    c.gang("x", 1, 2)
    await c.after(10)
    c.job("small")
    assert await c.holders(after=HOUR - 11) == {"n1": "x", "n2": "x"}


async def test_a_gang_finds_other_nodes_when_one_of_its_own_goes(start):
    c = await start(**slots(3))
    c.running("r", "n2 n3")
    c.gang("x", 1, 2)
    assert await c.holders(after=10) == {"n1": "x", "n2": "x"}
    c.drain_node("n1")
    assert await c.holders() == {"n2": "x", "n3": "x"}


async def test_a_gang_with_no_known_start_holds_and_rests_by_turns(start):
    c = await start(leaf({"corral.reservation.timeout": "10m"}), **slots(2))
    c.job("service", on="n1")
    c.gang("x", 1, 2)
    await c.after(2)
    c.job("small")
    assert await c.placed(within=599) == []
    assert await c.placed(within=1) == ["small"]
    assert await c.holders(after=599) == {}
    assert await c.holders(after=1) == {"n1": "x", "n2": "x"}


async def test_short_jobs_go_first_by_the_run_limit_weight_but_not_for_ever(start):
    c = await start(leaf({"corral.runlimit.weight": "0.5"}), reservations=False, n1=1)
    c.job("r", on="n1")
    c.job("long", limit=1000)
    await c.after(400)
    c.job("early", limit=100)
    await c.after(100)
    c.job("late", limit=100)
    for ending, following in pairwise(["r", "early", "long", "late"]):
        c.release(ending)
        assert await c.placed() == [following]


# A long job comes, one with a limit of 100 s follows after 150 s, and another after 250 s.
CAPS = {
    "without a cap both pass it": ("off", 1000, ["early", "late", "long"]),
    "only one that comes soon enough passes it": ("400s", 1000, ["early", "long", "late"]),
    "the cap holds for a job with no limit": ("400s", None, ["early", "long", "late"]),
    "jobs that all reach the cap go by their age": ("200s", 1000, ["long", "early", "late"]),
}


@pytest.mark.parametrize("reservations", [False, True])
@pytest.mark.parametrize(("cap", "limit", "order"), **rules(CAPS))
async def test_the_cap_bounds_how_long_a_job_is_overtaken(start, cap, limit, order, reservations):
    properties = {"corral.runlimit.weight": "2", "corral.runlimit.cap": cap}
    c = await start(leaf(properties), reservations=reservations, n1=1)
    c.job("r", on="n1")
    c.job("long", limit=limit)
    await c.after(150)
    c.job("early", limit=100)
    await c.after(100)
    c.job("late", limit=100)
    await c.after(10)
    for ending, following in pairwise(["r", *order]):
        c.release(ending)
        assert await c.placed() == [following]


# Maintenance. The window is from 100 s to 200 s.

MAINTENANCE = {
    "work that ends by its start is placed": ({"limit": 100}, 0),
    "longer work waits for its end": ({"limit": 101}, 200),
    "so does work without a limit": ({}, 200),
    "work that requires the node is placed": ({"needs": "n1"}, 0),
    "a short gang is placed": ({"limit": 100, "count": 2, "min_members": 2}, 0),
    "a long gang waits": ({"limit": 101, "count": 2, "min_members": 2}, 200),
}


@pytest.mark.parametrize(("job", "seconds"), **rules(MAINTENANCE))
async def test_maintenance(start, job, seconds):
    c = await start(n1=2)
    c.announce_maintenance("n1", START_S + 100, START_S + 200)
    c.job("x", **job)
    if seconds:
        assert await c.holders(after=seconds - 1) == {}
        assert "due for maintenance" in (await c.why("x")).message
    assert len(await c.placed(within=1)) == job.get("count", 1)


async def test_a_window_without_an_end_evicts_nothing_and_lasts_until_it_is_withdrawn(start):
    c = await start(n1=2)
    c.job("r", on="n1")
    c.announce_maintenance("n1", START_S + 100)
    assert await c.evicted(within=100) == []
    c.job("x", limit=1)
    assert await c.placed(within=48 * HOUR) == []
    c.set_attributes("n1", {})
    assert await c.placed() == ["x"]


async def test_a_holder_leaves_a_node_that_announces_a_window(start):
    c = await start(n1=4, n2=4)
    c.add_foreign("f1", "n1", size(1))
    c.add_foreign("f2", "n2", size(2))
    c.job("x", 4)
    assert await c.holders(after=10) == {"n1": "x"}
    c.announce_maintenance("n1", START_S + 100)
    assert await c.holders() == {"n2": "x"}


async def test_a_node_that_grows_is_still_due_for_maintenance_whole(start):
    c = await start(n1=1)
    c.announce_maintenance("n1", START_S + 100)
    c.update_node("n1", size(4))
    c.job("x")
    assert await c.placed() == []


async def test_nothing_is_evicted_from_a_node_that_could_not_take_the_preemptor(start):
    c = await start(leaf({"corral.preemption.priority": "enabled"}), n1=1)
    c.job("r", on="n1")
    c.announce_maintenance("n1", START_S + 100)
    c.job("x", priority=9)
    assert await c.evicted(within=600) == []


async def test_other_queues_holds_do_not_keep_a_gang_from_holding(start):
    """Two leaves always have a job blocked, each of which would hold one of the gang's nodes."""
    c = await start(config(q("a"), q("b"), q("big")), **slots(4))
    started = {}
    for step in range(40):
        for name in [name for name, at in started.items() if at + 6 == step]:
            c.release(name)
        if step == 10:
            c.gang("x", 1, 4, queue="big")
        c.job(f"s{step}", queue="ab"[step % 2])
        started |= {each.application: step for each in (await c.after(10)).allocated}
    assert started["x"] <= 24


@pytest.mark.parametrize("gang", [False, True])
@pytest.mark.parametrize(("window_s", "held"), [(1000, True), (150, False)])
async def test_a_node_due_for_maintenance_is_held_for_work_that_ends_in_time(
    start, gang, window_s, held
):
    c = await start(n1=4)
    c.running("r", "n1", 2, limit=100)
    c.announce_maintenance("n1", START_S + window_s)
    c.job("x", 2 if gang else 4, 2 if gang else None, min_members=2 * gang, limit=100)
    await c.after(10)
    c.job("small", limit=120)
    assert await c.placed() == ([] if held else ["small"])


async def test_an_ask_does_not_take_a_placeholder_on_a_node_due_for_maintenance(start):
    c = await start(**slots(2))
    c.app("x", placeholder_ask=size(1))
    c.ask("x", "ph", size(1), task_group="w", placeholder=True)
    assert await c.placements() == {"ph": "n1"}
    c.announce_maintenance("n1", START_S + 60)
    c.ask("x", "real", size(1), task_group="w", run_limit_s=HOUR)
    await c.sync()
    c.confirm()
    assert await c.placements() == {"real": "n2"}


async def test_a_placeholder_is_not_backfilled(start):
    c = await start(n1=4)
    c.running("r", "n1", 2, limit=100)
    c.gang("x", 2, 2)
    await c.after(10)
    c.app("late", placeholder_ask=size(1))
    c.ask("late", "ph", size(1), task_group="w", placeholder=True, run_limit_s=50)
    assert await c.placed() == []


async def test_a_gang_takes_over_the_reservations_of_lesser_asks(start):
    """Every node has a scrap free, so the small asks are within their limits and reserve all."""
    c = await start(n1=3, n2=3, n3=3)
    c.job("small", 2, 9)
    await c.after(5)
    c.gang("x", 3, 2, priority=1)
    await c.after(5)
    for index in range(3):
        c.release("small", f"small#{index}")
    assert {"x#0", "x#1"} <= set(await c.placed())
