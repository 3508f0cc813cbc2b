"""A gang gets its minimum together, or nothing."""

import pytest

from tests.scenarios.cluster import config, q, rules, size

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
    "a gang is made of its first asks": (config(), [4], 2, [(5, 1), (1, 2)], 0),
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


async def test_a_waiting_gang_holds_nothing(start):
    c = await start(config(q("a", maxapplications=1)), n1=2, n2=2)
    c.add_foreign("theirs", "n1", size(1))
    c.job("g", 2, 2, min_members=2)
    assert await c.reserved(after=60) == {}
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
