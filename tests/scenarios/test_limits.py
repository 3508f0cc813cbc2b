"""Queue maxima, maxapplications, and the limits of users and groups."""

from collections import Counter

import pytest

from tests.scenarios.cluster import config, q, rules, size


def limit(users="", groups="", most=None, apps=0):
    entry = {"users": users.split(), "groups": groups.split(), "maxapplications": apps}
    return entry | ({"maxresources": size(most)} if most else {})


def limited(*limits):
    return config(q("a", limits=limits))


HEADROOM = {
    "within every limit": ((4, 40), True),
    "exactly the headroom": ((5, 50), True),
    "over the user's limit": ((4, 60), False),
    "over the parent's max": ((6, 10), False),
}


@pytest.mark.parametrize(("ask", "fits"), **rules(HEADROOM))
async def test_headroom_is_the_least_along_the_path(start, ask, fits):
    limits = [limit("sue", most=(None, 150))]
    parent = q("p", q("l", max=(None, 320)), q("m"), max=50, limits=limits)
    c = await start(config(parent, q("a")), n1=(100, 1000))
    c.job("outside", (25, 100), on="n1")
    c.job("sibling", (25, 100), on="n1", queue="p.m")
    c.job("others", (10, 100), on="n1", queue="p.l")
    c.job("hers", (10, 100), on="n1", queue="p.l", user="sue")
    c.ask("hers", "more", size(ask))
    assert await c.placed() == ["more"] * fits


MAXIMA = {
    "a max caps the queue": ({"vcore": 3}, 1, 3),
    "a type that the max leaves out is unlimited": ({"memory": 1}, 1, 9),
    "an explicit zero forbids the type": ({"vcore": 9, "gpu": 0}, {"gpu": 1}, 0),
    "a max of only zeros is unset": ({"vcore": 0}, 1, 9),
    "a type that no node has does not fit": ({"vcore": 9}, {"vcore": 1, "fpga": 1}, 0),
    "an ask above the max waits": ({"vcore": 3}, 4, 0),
    "the tightest type decides": ({"vcore": 8, "memory": 5}, (1, 2), 2),
}


@pytest.mark.parametrize(("most", "ask", "want"), **rules(MAXIMA))
async def test_queue_max(start, most, ask, want):
    c = await start(config(q("a", max=most)), n1={"vcore": "99", "memory": 99, "gpu": 99})
    c.job("x", ask, 9)
    assert len(await c.placed()) == want


TWO_LEAVES = q("a"), q("b")

# Each application is "queue user groups...", and asks for 5 allocations of one core.
SHARING = {
    "a guarantee is no cap": (config(q("a", guaranteed=1)), ["a sue"], [5]),
    "a user's limit spans their applications": (
        limited(limit("sue", most=7)),
        ["a sue", "a sue", "a bob"],
        [5, 2, 5],
    ),
    "each listed user has their own allowance": (
        limited(limit("sue bob", most=2)),
        ["a sue", "a bob"],
        [2, 2],
    ),
    "user * gives one to each user who is not named": (
        limited(limit("sue", most=4), limit("*", most=1)),
        ["a sue", "a bob", "a eve"],
        [4, 1, 1],
    ),
    "a group's members share its allowance": (
        limited(limit(groups="dev", most=7)),
        ["a sue dev", "a bob dev", "a eve ops"],
        [5, 2, 5],
    ),
    "each listed group has its own allowance": (
        limited(limit(groups="dev ops", most=2)),
        ["a sue dev", "a bob ops"],
        [2, 2],
    ),
    "group * is one shared pool": (
        limited(limit(groups="dev", most=2), limit(groups="*", most=6)),
        ["a sue dev", "a bob ops", "a eve art"],
        [2, 5, 1],
    ),
    "only the first group in config order is charged": (
        limited(limit(groups="ops", most=4), limit(groups="dev", most=1)),
        ["a sue dev ops", "a bob dev"],
        [4, 1],
    ),
    "the group is chosen at the leaf before the root": (
        config(
            q("a", limits=[limit(groups="ops", most=4)]),
            root={"limits": [limit(groups="dev", most=1)]},
        ),
        ["a sue dev ops"],
        [4],
    ),
    "both the user's and the group's limit apply": (
        limited(limit("sue", most=2), limit(groups="dev", most=3)),
        ["a sue dev", "a bob dev"],
        [2, 1],
    ),
    "without groups a user is in one of their own name": (
        limited(limit(groups="sue", most=2)),
        ["a sue"],
        [2],
    ),
    "a limit on a parent spans its leaves": (
        config(q("p", *TWO_LEAVES, limits=[limit("sue", most=7)])),
        ["p.a sue", "p.b sue"],
        [5, 2],
    ),
    "every level's limit applies": (
        config(q("a", limits=[limit("sue", most=2)]), q("b"), limits=[limit("sue", most=6)]),
        ["a sue", "b sue"],
        [2, 4],
    ),
    "a parent's max spans its leaves": (
        config(q("p", *TWO_LEAVES, max=7)),
        ["p.a sue", "p.b bob"],
        [5, 2],
    ),
    "maxapplications holds back later applications": (
        config(q("a", maxapplications=2)),
        ["a sue", "a bob", "a eve"],
        [5, 5, 0],
    ),
    "a parent's maxapplications spans its leaves": (
        config(q("p", q("a", maxapplications=1), q("b", maxapplications=1), maxapplications=1)),
        ["p.a sue", "p.b bob"],
        [5, 0],
    ),
    "a user's maxapplications": (
        limited(limit("*", apps=1)),
        ["a sue", "a sue", "a bob"],
        [5, 0, 5],
    ),
    "a group's maxapplications": (
        limited(limit(groups="dev", apps=1)),
        ["a sue dev", "a bob dev", "a eve ops"],
        [5, 0, 5],
    ),
}


@pytest.mark.parametrize(("text", "apps", "want"), **rules(SHARING))
async def test_sharing(start, text, apps, want):
    c = await start(text, n1=99)
    for index, (queue, user, *groups) in enumerate(map(str.split, apps)):
        c.job(f"x{index}", 1, 5, queue=queue, user=user, groups=groups)
        await c.sync()
    got = Counter(app for app, _ in c.allocations)
    assert [got[f"x{index}"] for index in range(len(apps))] == want


ONE_AT_A_TIME = {
    "queue max": config(q("a", max=1)),
    "queue maxapplications": config(q("a", maxapplications=1)),
    "user resources": limited(limit("mock", most=1)),
    "user applications": limited(limit("mock", apps=1)),
    "group resources": limited(limit(groups="mock", most=1)),
    "group applications": limited(limit(groups="mock", apps=1)),
}


@pytest.mark.parametrize("text", **rules(ONE_AT_A_TIME))
async def test_whatever_makes_room_under_a_limit_admits_the_next(start, text):
    c = await start(text, n1=9)
    for name in "vwxyz":
        c.job(name)
    assert await c.placed() == ["v"]
    c.release("v", "v")
    assert await c.placed() == ["w"]
    c.remove_application("w")
    assert await c.placed() == ["x"]
    c.fail_node("n1")
    c.add_node("n2", size(9))
    assert await c.placed() == ["y"]
    assert [allocation.key for allocation in (await c.reload(config())).allocated] == ["z"]


@pytest.mark.parametrize("text", **rules(ONE_AT_A_TIME))
async def test_a_new_limit_evicts_nothing_and_counts_what_runs(start, text):
    c = await start(n1=9)
    c.job("x")
    c.job("y")
    await c.sync()
    assert (await c.reload(text)).released == []
    c.job("z")
    c.release("x")
    assert await c.placed() == []
    c.release("y")
    assert await c.placed() == ["z"]


@pytest.mark.parametrize("text", [config(q("a", maxapplications=1)), limited(limit("*", apps=1))])
async def test_an_application_keeps_its_slot_while_it_has_something_pending(start, text):
    c = await start(text, n1=9)
    c.job("x")
    c.ask("x", "huge", size(10))
    c.job("y")
    assert await c.placed() == ["x"]
    c.release("x", "x")
    assert await c.placed() == []
    c.release("x", "huge")
    assert await c.placed() == ["y"]


async def test_an_application_that_never_started_takes_no_slot(start):
    c = await start(config(q("a", maxapplications=1)), n1=9)
    c.app("idle")
    c.job("huge", 10)
    c.job("y")
    assert await c.placed() == ["y"]


async def test_usage_rolls_up_to_root_whose_max_is_all_the_nodes(start):
    c = await start(config(q("p", q("a", max=2), q("b", max=3))), n1=8)
    c.add_node("n2", size(4), draining=True)
    c.add_foreign("theirs", "n1", size(1))
    c.job("x", 1, 5, queue="p.a")
    c.job("y", 1, 4, queue="p.b")
    await c.sync()
    queues = await c.queues()
    assert {path: (i.allocated["vcore"], i.pending["vcore"]) for path, i in queues.items()} == {
        "root": (5000, 4000),
        "root.p": (5000, 4000),
        "root.p.a": (2000, 3000),
        "root.p.b": (3000, 1000),
    }
    assert queues["root"].max == {"vcore": 12000}
