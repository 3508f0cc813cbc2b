"""Fairness over time: siblings are ordered by what they have used, which fades."""

import pytest

from tests.scenarios.cluster import config, q, rules

REMEMBERS = {"props": {"corral.fairness.halflife": "1m"}}


async def use(c, queue, seconds):
    c.job(f"past-{queue}", queue=queue)
    assert len(await c.placed(within=seconds)) == 1
    c.remove_application(f"past-{queue}")
    await c.sync()


async def winner(c, first="a", second="b", **options):
    """Of two queues that ask for the one slot. With nothing to tell them apart, the first wins."""
    c.job("first", queue=first, **options)
    c.job("second", queue=second)
    return await c.placed()


# The config, who used the slot for how long, and who is next.
HISTORIES = {
    "off by default": (config(q("a"), q("b")), [("a", 60)], "first"),
    "the queue that has used less goes first": (
        config(q("a"), q("b"), root=REMEMBERS),
        [("a", 60), ("b", 10)],
        "second",
    ),
    "old use counts for less than recent use": (
        config(q("a"), q("b"), q("c"), root=REMEMBERS),
        [("a", 60), ("c", 300), ("b", 10)],
        "first",
    ),
    "use is measured against the guarantee": (
        config(q("a", guaranteed=100), q("b", guaranteed=1), root=REMEMBERS),
        [("b", 10), ("a", 60)],
        "first",
    ),
}


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("text", "history", "want"), **rules(HISTORIES))
async def test_who_is_next(start, text, history, want, restart):
    c = await start(text, n1=1)
    for queue, seconds in history:
        await use(c, queue, seconds)
    if restart:
        await c.reconnect()
    assert await winner(c) == [want]


async def test_priority_still_comes_first(start):
    c = await start(config(q("a"), q("b"), root=REMEMBERS), n1=1)
    await use(c, "a", 60)
    assert await winner(c, priority=1) == ["first"]


async def test_it_is_not_inherited(start):
    c = await start(config(q("p", q("a"), q("b")), root=REMEMBERS), n1=1)
    await use(c, "p.a", 60)
    assert await winner(c, "p.a", "p.b") == ["first"]


async def test_a_reload_keeps_the_record(start):
    c = await start(config(q("a"), q("b"), root=REMEMBERS), n1=1)
    await use(c, "a", 60)
    await c.reload(config(q("a"), q("b"), q("c"), root=REMEMBERS))
    assert await winner(c) == ["second"]


@pytest.mark.parametrize("restart", [False, True])
async def test_a_dynamic_queue_keeps_its_record_when_it_is_removed(start, restart):
    placement = [{"name": "provided", "create": True}]
    c = await start(config(q("z"), root=REMEMBERS, placementrules=placement), n1=1)
    await use(c, "a", 60)
    await c.after(30)
    assert "root.a" not in await c.queues()
    if restart:
        await c.reconnect()
    assert await winner(c) == ["second"]


async def test_two_queues_that_always_wait_take_turns_at_one_slot(start):
    c = await start(config(q("a"), q("b"), root=REMEMBERS), n1=1)
    for name in "ab":
        c.job(name, 1, 10, queue=name)
    turns = ""
    for _ in range(6):
        (allocation,) = (await c.after(60)).allocated
        turns += allocation.application
        c.release(allocation.application, allocation.key)
    assert turns.count("a") == turns.count("b")
