"""Nodes kept for asks that have waited, and applications that back off."""

import pytest

from tests.scenarios.cluster import config, q, rules, size


async def busy(start, text=None, **options):
    """Two nodes of 4, of which others use 3 on n1 and 2 on n2. Root's headroom is all 8."""
    c = await start(text, n1=4, n2=4, **options)
    c.add_foreign("f1", "n1", size(3))
    c.add_foreign("f2", "n2", size(2))
    return c


def delay(text):
    return config(root={"props": {"corral.reservation.delay": text}})


# What is reserved so many seconds after the ask arrives.
RESERVING = {
    "a young ask reserves nothing": (config(), 4, None, 1.999, {}),
    "after 2 s it reserves the node that is least short": (config(), 4, None, 2.001, {"n2": "x"}),
    "a count reserves a node for each": (config(), 4, 2, 3, {"n1": "x", "n2": "x"}),
    "a node that is too small is not reserved": (config(), 5, None, 60, {}),
    "an ask that is over quota reserves nothing": (config(q("a", max=3)), 4, None, 60, {}),
    "the delay can be longer": (delay("1m"), 4, None, 59, {}),
    "the delay can be zero": (delay("0s"), 4, None, 0, {"n2": "x"}),
    "the config can turn them off": (delay("off"), 4, None, 3600, {}),
}


@pytest.mark.parametrize(("text", "amount", "count", "seconds", "want"), **rules(RESERVING))
async def test_reserving(start, text, amount, count, seconds, want):
    c = await busy(start, text)
    c.job("x", amount, count)
    assert await c.reserved(after=seconds) == want


async def test_the_core_can_turn_them_off(start):
    c = await busy(start, reservations=False)
    c.job("x", 4)
    assert await c.reserved(after=60) == {}


async def test_only_the_first_job_that_exceeds_all_that_is_free_holds_one_node(start):
    c = await start(n1=4, n2=4)
    c.running("r", "n1 n2", 4)
    c.job("x", 2, 2)
    c.job("y", 2)
    assert await c.reserved(after=60) == {"n1": "x"}


# x, which asks for 4, has reserved n2. Then: what is placed, and what is still reserved.
ENDINGS = {
    "room on its node": (lambda c: c.release("", "f2"), {"x": "n2"}, {}),
    "room on another node": (lambda c: c.release("", "f1"), {"x": "n1"}, {}),
    "a new node": (lambda c: c.add_node("n3", size(4)), {"x": "n3"}, {}),
    "the ask shrinks": (lambda c: c.resize("x", "x", size(2)), {"x": "n2"}, {}),
    "the ask is withdrawn": (lambda c: c.release("x", "x"), {}, {}),
    "the application is removed": (lambda c: c.remove_application("x"), {}, {}),
    "the node is removed": (lambda c: c.remove_node("n2"), {}, {"n1": "x"}),
    "the node drains": (lambda c: c.drain_node("n2"), {}, {"n1": "x"}),
    "the node becomes too small": (lambda c: c.update_node("n2", size(3)), {}, {"n1": "x"}),
    "another ask requires the node": (
        lambda c: c.job("y", 2, needs="n2"),
        {"y": "n2"},
        {"n1": "x"},
    ),
}


@pytest.mark.parametrize(("change", "placed", "reserved"), **rules(ENDINGS))
async def test_what_ends_a_reservation(start, change, placed, reserved):
    c = await busy(start)
    c.job("x", 4)
    assert await c.reserved(after=3) == {"n2": "x"}
    change(c)
    assert await c.placements() == placed
    assert await c.reserved() == reserved


async def test_a_reserved_node_takes_nothing_else(start):
    c = await busy(start)
    c.job("x", 4)
    await c.after(3)
    c.job("small", 1, 3, priority=9)
    assert await c.placements() == {"small#0": "n1"}
    c.release("x")
    assert await c.placements() == {"small#1": "n2", "small#2": "n2"}


async def test_a_node_has_one_reservation_and_reserved_asks_go_first(start):
    c = await busy(start)
    for name in "xyz":
        c.job(name, 4)
    assert await c.reserved(after=3) == {"n1": "y", "n2": "x"}
    c.job("urgent", 4, priority=9)
    c.add_node("n3", size(4))
    assert await c.placements() == {"x": "n3"}


async def test_reservations_are_tried_by_priority(start):
    c = await busy(start)
    c.job("old", 4)
    await c.after(3)
    c.job("urgent", 4, priority=9)
    await c.after(3)
    c.add_node("n3", size(4))
    assert await c.placements() == {"urgent": "n3"}


async def test_a_lower_count_gives_up_reservations(start):
    c = await busy(start)
    c.job("x", 4, 2)
    await c.after(3)
    c.change_count("x", "x", -1)
    assert len(await c.reserved()) == 1


async def test_a_reservation_holds_no_quota_and_is_dropped_after_an_hour_without(start):
    c = await busy(start, config(q("a", max=4)))
    c.job("x", 4)
    await c.after(2)
    c.job("small")
    assert await c.placements(within=1) == {"small": "n1"}
    c.release("", "f2")
    assert await c.reserved(after=3590) == {"n2": "x"}
    assert await c.reserved(after=20) == {}


async def test_a_reservation_with_headroom_is_kept_and_reviewed_every_ten_minutes(start):
    c = await busy(start, config(q("a", max=4)))
    c.job("x", 4)
    assert await c.reserved(after=3 * 3600 + 60) == {"n2": "x"}
    c.job("small", on="n1")
    assert await c.reserved(after=600) == {}


async def test_a_reservation_takes_a_slot_of_maxapplications(start):
    c = await busy(start, config(q("a", maxapplications=1)))
    c.job("x", 4)
    await c.after(3)
    c.job("y")
    assert await c.placed() == []
    c.release("", "f2")
    assert await c.placed() == ["x"]


async def test_required_node_asks_reserve_at_once_and_share_the_node(start):
    c = await busy(start)
    c.job("ordinary", 4)
    await c.after(3)
    c.job("x", 3, needs="n2")
    c.job("y", 3, needs="n2")
    assert await c.reserved() == {"n1": "ordinary", "n2": "x y"}
    c.drain_node("n2")
    c.add_foreign("f2", "n2", size(1))
    assert await c.placements() == {"x": "n2"}


async def test_a_required_node_reservation_goes_nowhere_else(start):
    c = await busy(start)
    c.job("x", 3, needs="n2")
    await c.sync()
    c.add_node("n3", size(9))
    assert await c.reserved(after=2 * 3600) == {"n2": "x"}


def backoff(asks, wait=None, **keys):
    props = {"application.unschedasks.backoff": str(asks)}
    props |= {"application.unschedasks.backoff.delay": wait} if wait else {}
    return config(q("a", **keys), root={"props": props})


# Two asks find no node, and a third would fit. Is it placed at once?
BACKOFF = {
    "off by default": (config(), True),
    "as many failures as the setting stop the pass": (backoff(2), False),
    "fewer do not": (backoff(3), True),
    "asks that are over quota are no failures": (backoff(1, max=4), True),
}


@pytest.mark.parametrize(("text", "placed"), **rules(BACKOFF))
async def test_backoff(start, text, placed):
    c = await busy(start, text)
    c.app("x")
    for key, amount in {"five": 5, "six": 6, "small": 1}.items():
        c.ask("x", key, size(amount))
    c.job("other")
    assert await c.placed() == ["small"] * placed + ["other"]


@pytest.mark.parametrize(("wait", "seconds"), [(None, 30), ("1m30s", 90)])
async def test_an_application_sits_out_the_backoff_delay(start, wait, seconds):
    c = await busy(start, backoff(1, wait))
    c.job("x", 5)
    c.ask("x", "small", size(1))
    await c.sync()
    c.add_node("n3", size(9))
    assert await c.placed(within=seconds - 1) == []
    assert await c.placed(within=1) == ["x", "small"]


async def test_there_is_no_backoff_if_no_ask_remains(start):
    c = await busy(start, backoff(1))
    c.job("x", 5)
    await c.sync()
    c.add_node("n3", size(9))
    assert await c.placed() == ["x"]


async def test_an_ask_with_a_node_reserved_says_why_it_waits(start):
    c = await start(n1=4)
    c.add_foreign("f", "n1", size(1))
    c.job("x", 4)
    assert await c.reserved(after=3) == {"n1": "x"}
    reason = await c.why("x")
    assert [(s.needed, s.free) for s in reason.shortfalls] == [(4000, 3000)], reason.message


async def test_an_application_that_may_not_start_gives_up_its_empty_node(start):
    c = await start(config(q("a", limits=[{"users": ["ann"], "maxapplications": 1}])), n1=4, n2=4)
    for node in ("n1", "n2"):
        c.add_foreign(node, node, size(2))
    c.job("first", 3, user="ann")
    c.job("second", 3, user="ann")
    assert await c.reserved(after=3) == {"n1": "first", "n2": "second"}
    c.release("", "n1")
    c.release("", "n2")
    c.ask("first", "executor", size(3))
    assert await c.placements() == {"first": "n1", "executor": "n2"}


async def test_no_node_is_reserved_for_what_its_own_agents_leave_no_room_for(start):
    c = await start(n1=4, n2=4)
    c.job("agent1", 1, needs="n1")
    await c.sync()
    c.job("agent2", 1, needs="n2")
    c.job("whole", 4, 2, priority=-1)
    await c.sync()
    assert await c.reserved(after=3) == {}
    assert "the largest has 3" in (await c.why("whole")).message
    c.job("small")
    assert await c.placed() == ["small"]
