"""Who goes first: queues, applications and asks."""

from typing import NamedTuple

import pytest

from tests.scenarios.cluster import START_S, config, q, rules, size

FAIR = {"application.sort.policy": "fair"}
STATE_AWARE = {"application.sort.policy": "stateaware"}
NO_PRIORITY = {"application.sort.priority": "disabled"}


class App(NamedTuple):
    name: str
    queue: str = "a"
    has: object = None
    wants: object = (1, 1)
    count: int = 1
    priority: int = 0


def offset(number, policy="default"):
    return {"priority.offset": str(number), "priority.policy": policy}


SHARES = [q("a", guaranteed=(20, 200)), q("b", guaranteed=40, max=(None, 500)), q("c")]
A, B, C = App("a", "a", (10, 150)), App("b", "b", (10, 300)), App("c", "c", (30, 100))

# The cluster has (100, 1000). Applications arrive a second apart, in the order given.
ORDER = {
    "the queue with the lowest share goes first": (config(*SHARES), [A, B, C], "cba"),
    "priority comes before share": (config(*SHARES), [A._replace(priority=5), B, C], "acb"),
    "with priority disabled, share comes first": (
        config(*SHARES, root={"props": NO_PRIORITY}),
        [A._replace(priority=5), B, C],
        "cba",
    ),
    "with priority disabled, it still breaks a tie of shares": (
        config(q("a"), q("b"), root={"props": NO_PRIORITY}),
        [App("a"), App("b", "b", priority=1)],
        "ba",
    ),
    "shares are taken again after each allocation": (
        config(q("a", guaranteed=10), q("b", guaranteed=31)),
        [App("a", "a", 1, 1, count=2), App("b", "b", 1, 1, count=6)],
        "bbbabbba",
    ),
    "without a guarantee, the share is of the nearest max": (
        config(q("a", max=10), q("b")),
        [App("a", "a", 2), App("b", "b", 10)],
        "ba",
    ),
    "a parent's max serves for a child without one": (
        config(q("p", q("a"), q("b", guaranteed=10), max=20)),
        [App("a", "p.a", 8), App("b", "p.b", 3)],
        "ba",
    ),
    "using what is guaranteed at zero is a full share": (
        config(q("a", guaranteed=(50, 0)), q("b")),
        [App("a", "a", (1, 1)), App("b", "b", 80)],
        "ba",
    ),
    "at equal shares, more pending goes first": (
        config(q("a"), q("b")),
        [App("a"), App("b", "b", wants=(2, 1))],
        "ba",
    ),
    "parents are compared before their leaves": (
        config(q("p", q("a"), q("b")), q("c")),
        [App("a", "p.a"), App("b", "p.b", 30), App("c", "c", 10)],
        "cab",
    ),
    "an offset is added to the queue's priority": (
        config(q("a"), q("b", props=offset(10))),
        [App("a", priority=9), App("b", "b")],
        "ba",
    ),
    "an ask can outbid an offset": (
        config(q("a", props=offset(10)), q("b")),
        [App("a"), App("b", "b", priority=11)],
        "ba",
    ),
    "offsets add up along the path": (
        config(q("a"), q("p", q("b", props=offset(3)), props=offset(3))),
        [App("a", priority=5), App("b", "p.b")],
        "ba",
    ),
    "an offset is not inherited": (
        config(q("p", q("a"), props=offset(3)), q("b")),
        [App("a", "p.a"), App("b", "b", priority=4)],
        "ba",
    ),
    "a fence shows only its offset": (
        config(q("a", props=offset(1, "fence")), q("b")),
        [App("a", priority=100), App("b", "b", priority=2)],
        "ba",
    ),
    "a fence hides low priorities too": (
        config(q("a"), q("b", props=offset(1, "fence"))),
        [App("a"), App("b", "b", priority=-100)],
        "ba",
    ),
    "priorities still count inside a fence": (
        config(q("p", q("a"), q("b"), props=offset(0, "fence")), q("c")),
        [App("a", "p.a", priority=5), App("b", "p.b", priority=9), App("c", "c", priority=1)],
        "cba",
    ),
    "a queue's priority stops at the top of int32": (
        config(q("a", props=offset(2**31 - 1)), q("b")),
        [App("a", has=10, priority=9), App("b", "b", priority=2**31 - 1)],
        "ba",
    ),
    "a queue's priority falls once its urgent ask is served": (
        config(q("a"), q("b")),
        [App("x", priority=9), App("y", priority=1), App("b", "b", priority=5)],
        "xby",
    ),
    "fifo serves the oldest application to the end": (
        config(),
        [App("y", has=50, count=2), App("x", count=2)],
        "yyxx",
    ),
    "fifo puts priority before age": (config(), [App("x"), App("y", priority=1)], "yx"),
    "fifo without priority goes by age": (
        config(q("a", props=NO_PRIORITY)),
        [App("x"), App("y", priority=1)],
        "xy",
    ),
    "a blocked application holds up no later one": (config(), [App("x", wants=101), App("y")], "y"),
    "fair serves the application that has least": (
        config(q("a", props=FAIR)),
        [App("x", has=5, wants=2, count=2), App("y", has=2, wants=2, count=3)],
        "yyxyx",
    ),
    "fair puts priority before share": (
        config(q("a", props=FAIR)),
        [App("x"), App("y", has=5, priority=1)],
        "yx",
    ),
    "fair without priority goes by share": (
        config(q("a", props=FAIR | NO_PRIORITY)),
        [App("x", has=5, priority=1), App("y")],
        "yx",
    ),
    "fair measures against the leaf's guarantee": (
        config(q("a", guaranteed=(50, 10), props=FAIR)),
        [App("x", has=(1, 5)), App("y", has=(20, 1))],
        "yx",
    ),
    "fair looks at the second share when the first is equal": (
        config(q("a", guaranteed=(10, 10), props=FAIR)),
        [App("x", has=(5, 3)), App("y", has=(2, 5))],
        "yx",
    ),
    "the sort policy is inherited": (
        config(root={"props": FAIR}),
        [App("x", has=5), App("y")],
        "yx",
    ),
    "a leaf's own sort policy wins": (
        config(q("a", props={"application.sort.policy": "fifo"}), root={"props": FAIR}),
        [App("x", has=5), App("y")],
        "xy",
    ),
    "stateaware starts one application at a time": (
        config(q("a", props=STATE_AWARE)),
        [App("x"), App("y")],
        "x",
    ),
    "stateaware moves on at the second allocation": (
        config(q("a", props=STATE_AWARE)),
        [App("x", count=2), App("y"), App("z")],
        "xxy",
    ),
    "stateaware lets only the oldest start, even if it is blocked": (
        config(q("a", props=STATE_AWARE)),
        [App("x", wants=101), App("y")],
        "",
    ),
    "stateaware leaves do not wait for each other": (
        config(q("a"), q("b"), root={"props": STATE_AWARE}),
        [App("a"), App("b", "b")],
        "ab",
    ),
}


@pytest.mark.parametrize(("text", "apps", "want"), **rules(ORDER))
async def test_order(start, text, apps, want):
    c = await start(text, reservations=False)
    c.add_node("n1", size((100, 1000)), draining=True)
    for app in apps:
        c.job(app.name, app.wants, app.count, priority=app.priority, queue=app.queue)
        if app.has:
            c.ask(app.name, "running", size(app.has), node="n1")
        assert await c.placed(within=1) == []
    c.undrain_node("n1")
    assert "".join(key[0] for key in await c.placed()) == want


def created(seconds_ago, tag="creationTime"):
    return {tag: str(START_S - seconds_ago)}


async def test_asks_go_by_priority_and_then_by_age(start):
    c = await start(n1=9)
    c.app("x")
    c.ask("x", "new", size(1))
    c.ask("x", "low", size(1), priority=-1, tags=created(99))
    c.ask("x", "old", size(2), tags=created(5))
    c.ask("x", "huge", size(10), priority=9)
    c.ask("x", "high", size(1), priority=1)
    assert await c.placed() == ["high", "old", "new", "low"]


async def test_creation_times_restore_the_order_of_applications(start):
    c = await start(n1=9)
    c.job("new")
    c.job("tagged", tags=created(10, "yunikorn.apache.org/creationTime"))
    c.app("old-ask")
    c.ask("old-ask", "old-ask", size(1), tags=created(20))
    assert await c.placed() == ["old-ask", "tagged", "new"]


async def test_a_queue_reports_its_priority(start):
    c = await start(config(q("a", props=offset(3)), q("b", props=offset(7, "fence")), q("idle")))
    c.job("a", priority=10)
    c.job("b", priority=99, queue="b")
    await c.sync()
    priorities = {path: queue.priority for path, queue in (await c.queues()).items()}
    assert priorities == {"root": 13, "root.a": 13, "root.b": 7, "root.idle": -(2**31)}


async def test_stateaware_moves_on_after_five_minutes(start):
    c = await start(config(q("a", props=STATE_AWARE)), n1=9)
    c.job("x")
    c.job("y")
    assert await c.placed(within=299) == ["x"]
    assert c.states == {"x": "Starting", "y": "Accepted"}
    assert await c.placed(within=1) == ["y"]
    assert c.states == {"x": "Running", "y": "Starting"}


async def test_stateaware_moves_on_when_the_starter_ends(start):
    c = await start(config(q("a", props=STATE_AWARE)), n1=9)
    for name in "xyz":
        c.job(name)
    assert await c.placed() == ["x"]
    c.release("x")
    assert await c.placed() == ["y"]
    c.remove_application("y")
    assert await c.placed() == ["z"]


async def test_stateaware_serves_running_applications_while_another_starts(start):
    c = await start(config(q("a", props=STATE_AWARE)), n1=9)
    c.job("x", count=2)
    c.job("y")
    await c.sync()
    c.ask("x", "more", size(1))
    assert await c.placed() == ["more"]
    assert c.states == {"x": "Running", "y": "Starting"}


async def test_a_tag_skips_the_starting_wait(start):
    c = await start(config(q("a", props=STATE_AWARE)), n1=9)
    c.job("x", tags={"Application.StateAware.Disable": "anything"})
    c.job("y")
    assert await c.placed() == ["x", "y"]
