"""A gang gets its minimum together, or nothing."""

from itertools import permutations

import pytest

from tests.scenarios.cluster import HOUR, config, leaf, q, rules, size, slots

USER_MAX = config(limits=[{"users": ["*"], "maxresources": size(3)}])

# Config, node sizes, min_members, (size, count) of each ask, and how many are placed.
GANGS = {
    "a gang that fits starts whole": (config(), [2, 2], 4, [(1, 4)], 4),
    "one short of room takes nothing": (config(), [2, 1], 4, [(1, 4)], 0),
    "scraps that add up are not room": (config(), [3, 3], 3, [(2, 3)], 0),
    "one short of asks takes nothing": (config(), [9], 4, [(1, 3)], 0),
    "members above the minimum come singly": (config(), [3], 2, [(1, 5)], 3),
    "the queue's max must hold all of it": (config(q("a", max=3)), [9], 4, [(1, 4)], 0),
    "so must the user's limit": (USER_MAX, [9], 4, [(1, 4)], 0),
    "a gang may fill its quota": (USER_MAX, [9], 3, [(1, 4)], 3),
    "members may differ": (config(), [4, 1, 1], 3, [(4, 1), (1, 2)], 3),
    "a small first member leaves the large node to the large one": (
        config(),
        [4, 1],
        2,
        [(1, 1), (4, 1)],
        2,
    ),
    "one member that fits nowhere stops all": (config(), [4, 4], 3, [(1, 2), (5, 1)], 0),
    "other asks stand in for first ones that do not fit": (config(), [4], 2, [(5, 1), (1, 2)], 2),
    "the search finds a fit that largest-first misses": (
        config(nodesortpolicy={"type": "binpacking"}),
        [7, 7],
        6,
        [(3, 2), (2, 4)],
        6,
    ),
    "a later ask that fits nowhere stops nothing": (config(), [4], 2, [(1, 2), (5, 1)], 2),
}


@pytest.mark.parametrize(("text", "nodes", "minimum", "asks", "want"), **rules(GANGS))
async def test_all_or_nothing(start, text, nodes, minimum, asks, want):
    c = await start(text, **{f"n{index}": amount for index, amount in enumerate(nodes)})
    c.app("g", min_members=minimum)
    for index, (amount, count) in enumerate(asks):
        c.ask("g", f"k{index}", size(amount), count)
    assert len(await c.placed(within=60)) == want
    assert c.states["g"] == ("Running" if want else "Accepted")


@pytest.mark.parametrize("policy", ["fifo", "fair", "stateaware"])
async def test_two_interleaved_gangs_of_four_on_four_slots_take_turns(start, policy):
    c = await start(config(q("a", props={"application.sort.policy": policy})), a=1, b=1, c=1, d=1)
    c.app("x", min_members=4)
    c.app("y", min_members=4)
    placed = {}
    for key in ["x0", "y0", "x1", "y1", "x2", "y2", "x3", "y3"]:
        c.ask(key[0], key, size(1))
        if keys := await c.placed(within=5):
            placed[key] = sorted(keys)
    assert placed == {"x3": ["x0", "x1", "x2", "x3"]}
    for key in ["x0", "x1", "x2"]:
        c.release("x", key)
        assert await c.placed(within=5) == []
    c.release("x", "x3")
    assert sorted(await c.placed()) == ["y0", "y1", "y2", "y3"]


async def test_a_gang_too_young_to_hold_room_takes_neither_room_nor_a_slot(start):
    c = await start(config(q("a", maxapplications=1)), n1=2, n2=2)
    c.add_foreign("theirs", "n1", size(1))
    c.gang("g", 2, 2)
    assert await c.holders(after=1) == {}
    c.job("small", 1, 3)
    assert len(await c.placed()) == 3


# A gang of 3 waits, with room for 2.
WAKING = {
    "a new node": (lambda c: c.add_node("n3", size(1)), 3),
    "a larger node": (lambda c: c.update_node("n1", size(4)), 3),
    "a node that resumes": (lambda c: c.undrain_node("n2"), 3),
    "a release": (lambda c: c.release("other"), 3),
    "smaller members": (lambda c: c.resize("g", "g", {"vcore": 500}), 3),
    "a lower minimum": (lambda c: c.set_min_members("g", 2), 2),
    "no minimum": (lambda c: c.set_min_members("g", 0), 2),
}


@pytest.mark.parametrize(("change", "want"), **rules(WAKING))
async def test_what_starts_a_waiting_gang(start, change, want):
    c = await start(n1=3)
    c.add_node("n2", size(1), draining=True)
    c.job("other", on="n1")
    c.job("g", 1, 3, min_members=3)
    assert await c.placed() == []
    change(c)
    assert len(await c.placed()) == want


async def test_lost_members_are_replaced_together(start):
    c = await start(n1=2, n2=2)
    c.job("g", 1, 4, min_members=4)
    await c.sync()
    c.fail_node("n1")
    c.change_count("g", "g", 2)
    c.add_node("n3", size(1))
    assert await c.placed() == []
    c.add_node("n4", size(1))
    assert await c.placed() == ["g#4", "g#5"]


async def test_recovered_members_count_towards_the_minimum(start):
    c = await start(n1=3)
    c.job("g", on="n1", min_members=3)
    c.ask("g", "rest", size(1), 2)
    assert await c.placed() == ["rest#0", "rest#1"]


async def test_members_may_require_nodes(start):
    c = await start(n1=1, n2=1)
    c.app("g", min_members=2)
    c.ask("g", "free", size(1))
    c.ask("g", "bound", size(1), required_node="n1")
    assert await c.placements() == {"free": "n2", "bound": "n1"}


async def test_a_gang_leaves_a_reserved_node_alone(start):
    c = await start(n1=4, n2=1)
    c.add_foreign("theirs", "n1", size(2))
    c.job("big", 4)
    assert await c.reserved(after=3) == {"n1": "big"}
    c.job("g", 1, 2, min_members=2)
    assert await c.placed() == []
    c.release("big")
    assert await c.placed() == ["g#0", "g#1"]


@pytest.mark.parametrize("order", list(permutations([(3, 1), (1, 3), (2, 2)])))
async def test_a_gang_is_found_whatever_order_its_members_come_in(start, order):
    c = await start(n1=(4, 4), n2=(2, 2))
    c.app("g", min_members=3)
    for amount in order:
        c.ask("g", str(amount), size(amount))
    assert await c.placements() == {"(3, 1)": "n1", "(1, 3)": "n1", "(2, 2)": "n2"}


async def test_the_minimum_can_be_a_tag(start):
    c = await start(n1=2)
    c.job("g", 1, 3, tags={"corral.io/min-members": "3"})
    assert await c.placed() == []
    c.update_node("n1", size(3))
    assert len(await c.placed()) == 3


async def test_each_role_needs_its_own_minimum(start):
    c = await start(n1=4)
    c.job("g", 1, 4, min_members=3, role_minimums={"head": 1}, task_group="worker")
    assert await c.placed() == []
    assert "1 members in task group head" in (await c.why("g")).message
    c.ask("g", "head", size(2), task_group="head")
    assert sorted(await c.placed()) == ["g#0", "g#1", "head"]


# A declared minimum


async def test_two_drivers_that_ask_for_executors_later_finish_in_turn(start):
    c = await start(n1=3)
    for name in "xy":
        c.job(name, min_resources=size(3))
    for name in "xy":
        assert await c.placed(within=10) == [name]
        c.ask(name, "executor", size(2))
        assert await c.placed(within=10) == ["executor"]
        c.release(name)


async def test_a_declared_minimum_is_held_in_quota_too(start):
    c = await start(config(q("a", max=3)), n1=9)
    c.job("driver", min_resources=size(3))
    c.job("other")
    assert await c.placed(within=10) == ["driver"]
    c.ask("driver", "executor", size(1), 2)
    assert await c.placed() == ["executor#0", "executor#1"]


async def test_a_declared_minimum_is_held_in_pieces_if_no_node_has_room_for_it_whole(start):
    c = await start(**slots(3))
    c.job("driver", min_resources=size(3))
    c.job("other")
    assert await c.placed() == ["driver"]
    c.ask("driver", "executor", size(1), 2)
    assert await c.placed() == ["executor#0", "executor#1"]


async def test_a_declared_minimum_is_held_on_nodes_that_suit_the_first_member(start):
    c = await start(n1=9)
    c.add_node("n2", size(3), attributes={"pool": "spark"})
    c.job("driver", min_resources=size(3), selector={"pool": "spark"})
    await c.sync()
    assert await c.holders() == {"n2": "driver"}


async def test_a_declared_minimum_is_still_held_after_a_restart(start):
    c = await start(n1=3)
    c.job("other", 1, priority=-1)
    c.job("driver", min_resources=size(3))
    assert await c.placed(within=600) == ["driver"]
    assert (await c.reconnect()).allocated == []
    assert await c.placed(within=299) == []
    assert await c.placed(within=2) == ["other"]


@pytest.mark.parametrize(("how", "seconds"), [("it ends", 0), ("it never asks", 900)])
async def test_what_ends_the_hold_for_a_declared_minimum(start, how, seconds):
    c = await start(n1=3)
    c.job("driver", min_resources=size(3))
    c.job("other", 2)
    assert await c.placed(within=max(0, seconds - 1)) == ["driver"]
    if how == "it ends":
        c.release("driver")
    assert await c.placed(within=1) == ["other"]


async def test_nothing_is_held_once_it_has_had_its_declared_minimum(start):
    c = await start(n1=3)
    c.job("driver", min_resources=size(3))
    await c.sync()
    c.ask("driver", "executor", size(2))
    c.job("other", 2)
    assert await c.placed() == ["executor"]
    c.release("driver", "executor")
    assert await c.placed() == ["other"]


# Mending


async def broken(start, text=None, **options):
    """A gang of 2 has lost g2 to a drain of n2, while an older job waits."""
    c = await start(text, **slots(2))
    c.app("other")
    c.running("g", "n1 n2", min_members=2, **options)
    c.ask("other", "other", size(1))
    await c.after(10)
    c.drain_node("n2")
    c.release("g", "g2")
    return c


async def test_mending_comes_before_a_job_that_has_waited_longer(start):
    c = await broken(start)
    c.ask("g", "g3", size(1))
    assert await c.placed(within=60) == []
    c.undrain_node("n2")
    assert await c.placed() == ["g3"]
    assert await c.evicted(within=HOUR) == []


async def test_room_is_kept_until_the_replacement_is_asked_for(start):
    c = await broken(start)
    c.undrain_node("n2")
    assert await c.placed(within=60) == []
    c.ask("g", "g3", size(1))
    assert await c.placed() == ["g3"]


async def test_mending_takes_room_that_is_held_for_a_blocked_job(start):
    c = await start(**slots(3))
    c.running("g", "n1 n2", min_members=2)
    c.gang("blocked", 1, 2, priority=9)
    assert (await c.holders(after=10))["n3"] == "blocked"
    c.fail_node("n2")
    c.ask("g", "g3", size(1))
    assert await c.placements() == {"g3": "n3"}


MEND_TIMEOUTS = {
    "five minutes by default": (config(), 0, 300),
    "the queue's": (leaf({"corral.gang.mend.timeout": "1m"}), 0, 60),
    "the gang's own": (leaf({"corral.gang.mend.timeout": "1m"}), 20, 20),
}


@pytest.mark.parametrize(("text", "own", "seconds"), **rules(MEND_TIMEOUTS))
async def test_a_gang_that_stays_short_is_released_and_waits_again(start, text, own, seconds):
    c = await broken(start, text, mend_timeout_s=own, budgets=[1])
    c.set_budget(1, 0)
    c.ask("g", "g3", size(1))
    assert await c.evicted(within=seconds - 1) == []
    assert await c.evicted(within=1) == ["g1"]
    assert c.leaving["g", "g1"].cause == "PREEMPTED_BY_SCHEDULER"
    c.confirm()
    c.ask("g", "g4", size(1))
    assert await c.placed(within=10) == ["other"]
    c.undrain_node("n2")
    assert await c.placed(within=10) == []
    c.release("other")
    assert sorted(await c.placed()) == ["g3", "g4"]


async def test_a_restart_does_not_extend_the_time_for_mending(start):
    c = await broken(start)
    await c.after(200)
    assert (await c.reconnect()).released == []
    assert await c.evicted(within=99) == []
    assert await c.evicted(within=1) == ["g1"]


@pytest.mark.parametrize("restart", [False, True])
async def test_members_that_succeeded_still_count(start, restart):
    c = await start(n1=4)
    c.gang("g", 1, 4)
    await c.sync()
    c.release("g", "g#0", succeeded=True)
    await c.sync()
    if restart:
        await c.reconnect()
    c.job("other")
    assert await c.placed() == ["other"]
    assert await c.evicted(within=HOUR) == []


async def test_losing_an_extra_needs_no_mending(start):
    c = await start(n1=3)
    c.running("g", "n1 n1 n1", min_members=2)
    c.job("other")
    await c.sync()
    c.release("g", "g1")
    assert await c.placed() == ["other"]
    assert await c.evicted(within=HOUR) == []


async def test_a_late_release_frees_only_the_old_attempt(start):
    c = await start(leaf({"corral.preemption.priority": "enabled"}), **slots(3))
    c.running("g", "n1 n2 n3", min_members=3)
    c.job("urgent", priority=9)
    assert await c.evicted(within=30) == ["g1", "g2", "g3"]
    late = next(
        key for key in ("g1", "g2", "g3") if f"n{key[1]}" not in c.nominated["urgent", "urgent"]
    )
    for key in ("g1", "g2", "g3"):
        if key != late:
            c.confirm("g", key)
        c.ask("g", key, size(1))
    assert await c.placed() == ["urgent"]
    c.release("urgent")
    c.add_node("n4", size(1))
    assert sorted(await c.placed()) == ["g1", "g2", "g3"]
    c.confirm("g", late)
    c.job("next", 1, 2)
    assert await c.placements() == {"next#0": f"n{late[1]}"}
    assert (await c.applications())["g"].allocations == 3


async def test_a_declared_minimum_that_cannot_be_held_is_named(start):
    c = await start(n1=1)
    c.app("spark", min_members=1, min_resources=size(5))
    c.ask("spark", "driver", size(1))
    assert await c.placed() == []
    assert (await c.why("spark")).message.startswith("the rest of its declared minimum cannot")


async def test_a_gang_that_has_lost_a_member_says_when_the_rest_go(start):
    c = await start(**slots(2))
    c.gang("x", 1, 2)
    await c.sync()
    c.release("x", "x#0")
    await c.sync()
    assert (await c.applications())["x"].reason.message == (
        "the gang needs 2 members, and 1 have been asked for;"
        " the rest go at 2023-11-14 22:18:20 UTC"
    )
