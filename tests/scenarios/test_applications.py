"""States and timers, counts, resizes, and work that the core did not place."""

import pytest

from tests.scenarios.cluster import SECOND, START_S, config, q, rules, size

HOUR = 3600


def ask(amount=1):
    return lambda c: c.ask("x", "k", size(amount))


def release(c):
    c.release("x", "k")


# A number lets that many seconds pass. Each state is given with the second at which it began.
STATES = {
    "an application that never asks stays New": ([100 * HOUR], ""),
    "an ask that waits makes it Accepted": ([ask(9), HOUR], "Accepted 0"),
    "an allocation makes it Running": ([5, ask(), HOUR], "Accepted 5, Running 5"),
    "so does a recovered one": (
        [lambda c: c.ask("x", "k", size(1), node="n1")],
        "Accepted 0, Running 0",
    ),
    "it completes 30 s after its last allocation": (
        [ask(), 5, release, 60],
        "Accepted 0, Running 0, Completing 5, Completed 35",
    ),
    "or after its only ask is withdrawn": (
        [ask(9), 5, release, 60],
        "Accepted 0, Completing 5, Completed 35",
    ),
    "or after its node is removed": (
        [ask(), 5, lambda c: c.fail_node("n1"), 60],
        "Accepted 0, Running 0, Completing 5, Completed 35",
    ),
    "a pending ask keeps it Running": (
        [ask(), lambda c: c.ask("x", "huge", size(9)), release, HOUR],
        "Accepted 0, Running 0",
    ),
    "a new ask revives it and cancels the timer": (
        [ask(), release, 29, ask(9), HOUR],
        "Accepted 0, Running 0, Completing 0, Running 29",
    ),
    "the timer then starts afresh": (
        [ask(), release, 20, ask(), release, 60],
        "Accepted 0, Running 0, Completing 0, Running 20, Completing 20, Completed 50",
    ),
}


@pytest.mark.parametrize(("steps", "want"), **rules(STATES))
async def test_states(start, steps, want):
    c = await start(n1=4)
    c.app("x")
    changes = []
    for step in steps:
        if callable(step):
            step(c)
        changes += (await c.after(0 if callable(step) else step)).states
    assert ", ".join(f"{s.state} {s.time_ns // SECOND - START_S}" for s in changes) == want


async def test_a_completed_application_is_remembered_for_72_hours(start):
    c = await start(n1=4)
    c.job("x", 1, 3)
    await c.sync()
    c.release("x")
    await c.after(30 + 72 * HOUR - 1)
    app = (await c.applications("Completed"))["x"]
    assert (app.peak_allocated, app.finished_ns) == ({"vcore": 3000}, (START_S + 30) * SECOND)
    assert [entry.state for entry in app.state_log][-3:] == ["Running", "Completing", "Completed"]
    assert (await c.queues())["root.a"].applications == 0
    await c.after(1)
    assert await c.applications("Completed") == {}


async def test_completing_frees_the_id_after_a_time_that_can_be_set(start):
    c = await start(config(root={"props": {"corral.completing.timeout": "5s"}}), n1=4)
    c.job("x")
    await c.sync()
    c.release("x")
    await c.after(5)
    assert c.states == {"x": "Completed"}
    c.job("x")
    assert await c.placed() == ["x"]


async def test_a_removed_application_is_released_and_not_kept(start):
    c = await start(n1=1)
    c.job("x", 1, 2)
    await c.sync()
    c.remove_application("x")
    outcome = await c.after(60)
    assert [(r.key, r.cause) for r in outcome.released] == [("x#0", "STOPPED_BY_RM")]
    assert outcome.allocated == []
    assert await c.applications() == await c.applications("Completed") == {}


# x asks for 5 and has x#0 and x#1. After the change there is room for everything.
COUNTS = {
    "each allocation takes one off": (lambda c: None, "x#2 x#3 x#4"),
    "a delta adds": (lambda c: c.change_count("x", "x", 1), "x#2 x#3 x#4 x#5"),
    "a delta subtracts": (lambda c: c.change_count("x", "x", -2), "x#2"),
    "a delta stops at zero": (lambda c: [c.change_count("x", "x", n) for n in (-9, 1)], "x#2"),
    "sending the key again replaces the count": (lambda c: c.ask("x", "x", size(1), 1), "x#2"),
    "releasing the ask leaves its allocations": (lambda c: c.release("x", "x"), ""),
    "a released allocation is not asked for again": (
        lambda c: c.release("x", "x#0"),
        "x#2 x#3 x#4",
    ),
    "a new ask skips the keys that still run": (
        lambda c: [c.release("x", "x"), c.ask("x", "x", size(1), 1)],
        "x#2",
    ),
}


@pytest.mark.parametrize(("change", "want"), **rules(COUNTS))
async def test_counts(start, change, want):
    c = await start(n1=2)
    c.job("x", 1, 5)
    assert await c.placed() == ["x#0", "x#1"]
    assert (await c.applications())["x"].pending == {"vcore": 3000}
    change(c)
    c.add_node("n2", size(9))
    assert await c.placed() == want.split()
    assert ("x", "x#1") in c.allocations


async def test_a_waiting_ask_that_shrinks_is_placed(start):
    c = await start(n1=4)
    c.job("x", 5)
    assert await c.placed() == []
    c.resize("x", "x", size(4))
    assert [a.resources for a in (await c.sync()).allocated] == [{"vcore": 4000}]


async def test_a_resized_ask_keeps_its_place_in_line(start):
    c = await start()
    c.job("x", 5)
    await c.after(1)
    c.ask("x", "later", size(1))
    await c.after(1)
    c.resize("x", "x", size(1))
    c.add_node("n1", size(1))
    assert await c.placed() == ["x"]


async def test_an_allocation_grows_unchecked_and_gives_room_as_it_shrinks(start):
    c = await start(config(q("a", max=4)), n1=4)
    c.job("x", 2)
    await c.sync()
    c.resize("x", "x", size(6))
    c.job("y")
    assert await c.placed() == []
    assert (await c.nodes())["n1"].available == {"vcore": -2000}
    assert (await c.queues())["root.a"].allocated == {"vcore": 6000}
    c.resize("x", "x", size(3))
    assert await c.placed() == ["y"]


async def test_resizing_one_of_a_count_leaves_the_others(start):
    c = await start(n1=9)
    c.job("x", 1, 3)
    await c.sync()
    c.resize("x", "x#1", size(4))
    c.release("x", "x#0")
    await c.sync()
    assert (await c.nodes())["n1"].allocated == {"vcore": 5000}


async def test_recovered_work_is_booked_past_every_limit(start):
    c = await start(config(q("a", max=1, maxapplications=1)))
    c.add_node("n1", size(2), draining=True)
    c.job("x", 3, on="n1")
    c.job("y", 3, on="n1")
    assert [allocation.key for allocation in (await c.sync()).recovered] == ["x", "y"]
    queue = (await c.queues())["root.a"]
    assert (queue.allocated, queue.running_applications) == ({"vcore": 6000}, 2)


async def test_the_resource_manager_may_place_a_waiting_ask_itself(start):
    c = await start(n1=1)
    c.job("x", 2)
    await c.sync()
    c.ask("x", "x", size(2), node="n1")
    c.add_node("n2", size(9))
    outcome = await c.sync()
    assert (outcome.allocated, [a.node for a in outcome.recovered]) == ([], ["n1"])
    assert (await c.applications())["x"].waiting == 0


async def test_foreign_work_occupies_the_node_and_no_queue(start):
    c = await start(n1=4)
    c.add_foreign("theirs", "n1", size(3))
    c.job("x", 1, 4)
    assert await c.placed() == ["x#0"]
    node, root = (await c.nodes())["n1"], (await c.queues())["root"]
    assert (node.occupied, node.allocated) == ({"vcore": 3000}, {"vcore": 1000})
    assert (root.max, root.allocated) == ({"vcore": 4000}, {"vcore": 1000})
    c.add_foreign("theirs", "n1", size(2))
    assert await c.placed() == ["x#1"]
    c.release("", "theirs")
    outcome = await c.sync()
    assert (len(outcome.allocated), outcome.released) == (2, [])


async def test_a_replay_restores_work_and_its_order(start):
    c = await start(n1=1)
    for name in "zyx":
        c.job(name)
        await c.after(1)
    outcome = await c.reconnect()
    assert ([a.key for a in outcome.recovered], outcome.allocated) == (["z"], [])
    c.release("z")
    assert await c.placed() == ["y"]


async def test_expired_is_pushed_like_any_other_state(start):
    c = await start(n1=1)
    c.job("x")
    await c.sync()
    c.release("x")
    states = [change.state for change in (await c.after(73 * HOUR)).states]
    assert states == ["Completing", "Completed", "Expired"]


async def test_a_counted_key_does_not_collide_with_a_plain_one(start):
    c = await start(n1=9)
    c.app("x")
    c.ask("x", "k#1", size(50))
    c.ask("x", "k", size(1), 2)
    assert await c.placed() == ["k#0", "k#2"]
