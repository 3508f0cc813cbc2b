"""A bad item is rejected with its reason, and the rest of its batch goes through."""

import pytest

from tests.scenarios.cluster import HOUR, leaf, rules, size

INT64_MAX = 2**63 - 1
ONE = size(1)
LONG = "x" * 1025

# n1 runs the allocation x/x, and x also has the waiting asks "plain" and "counted".
BAD = {
    "node: duplicate": (lambda c: c.add_node("n1", size(99)), "already exists"),
    "node: no id": (lambda c: c.add_node("", ONE), "empty"),
    "node: long id": (lambda c: c.add_node(LONG, ONE), "longer than 1024"),
    "node: negative": (lambda c: c.add_node("n2", {"vcore": -1}), "negative"),
    "node: negative update": (lambda c: c.update_node("n1", {"vcore": -1}), "negative"),
    "node: unknown partition": (lambda c: c.add_node("n2", ONE, partition="p"), "'p' is unknown"),
    "application: duplicate": (lambda c: c.app("x", user="eve"), "already exists"),
    "application: no id": (lambda c: c.app(""), "empty"),
    "application: no user": (lambda c: c.app("y", user=""), "user name is empty"),
    "application: invalid user": (lambda c: c.app("y", user="a b"), "not a valid user"),
    "application: unknown queue": (lambda c: c.app("y", "nowhere"), "root.nowhere"),
    "application: invalid queue": (lambda c: c.app("y", "a b"), "a b"),
    "application: unknown partition": (lambda c: c.app("y", partition="p"), "'p' is unknown"),
    "application: huge gang": (lambda c: c.app("y", min_members=2**32 - 1), "above the limit"),
    "ask: unknown application": (lambda c: c.ask("y", "k", ONE), "'y' is unknown"),
    "ask: no key": (lambda c: c.ask("x", "", ONE), "empty"),
    "ask: long key": (lambda c: c.ask("x", LONG, ONE), "longer than 1024"),
    "ask: no resources": (lambda c: c.ask("x", "k", {}), "no resources"),
    "ask: only zeros": (lambda c: c.ask("x", "k", {"vcore": 0}), "no resources"),
    "ask: negative": (lambda c: c.ask("x", "k", {"vcore": 1, "gpu": -1}), "'gpu' is negative"),
    "ask: unnamed resource": (lambda c: c.ask("x", "k", {"": 1}), "empty"),
    "ask: too many types": (
        lambda c: c.ask("x", "k", {f"r{index}": 1 for index in range(257)}),
        "above the limit of 256",
    ),
    "ask: count of zero": (lambda c: c.ask("x", "k", ONE, 0), "count is 0"),
    "ask: huge count": (lambda c: c.ask("x", "k", ONE, 2**32 - 1), "above the limit"),
    "ask: overflowing total": (lambda c: c.ask("x", "k", {"gpu": INT64_MAX}, 2), "overflows"),
    "ask: overflowing node": (
        lambda c: c.ask("x", "k", {"vcore": INT64_MAX}, node="n1"),
        "overflows",
    ),
    "ask: unknown node": (lambda c: c.ask("x", "k", ONE, node="n9"), "'n9' is unknown"),
    "ask: waiting, on an unknown node": (
        lambda c: c.ask("x", "plain", ONE, node="n9"),
        "'n9' is unknown",
    ),
    "ask: negative resize": (lambda c: c.resize("x", "x", {"vcore": -1}), "negative"),
    "ask: resize to nothing": (lambda c: c.resize("x", "plain", {}), "no resources"),
    "ask: count on a plain key": (lambda c: c.ask("x", "plain", ONE, 2), "in use"),
    "ask: count on a running key": (lambda c: c.ask("x", "x", ONE, 2), "in use"),
    "ask: no count on a counted key": (lambda c: c.ask("x", "counted", ONE), "in use"),
    "ask: delta for a plain key": (lambda c: c.change_count("x", "plain", 1), "no ask with a"),
    "ask: delta for an unknown key": (lambda c: c.change_count("x", "k", 1), "no ask with a"),
    "ask: huge delta": (lambda c: c.change_count("x", "counted", 2**31 - 1), "above the limit"),
    "ask: foreign without a node": (lambda c: c.add_foreign("k", "", ONE), "needs a node"),
    "ask: foreign on an unknown node": (lambda c: c.add_foreign("k", "n9", ONE), "'n9' is unknown"),
    "application: a minimum that is no number": (
        lambda c: c.app("y", tags={"corral.io/min-members": "-3"}),
        "'-3' is no number",
    ),
    "application: a huge minimum in a tag": (
        lambda c: c.app("y", tags={"corral.io/min-members": "100001"}),
        "above the limit of 100000",
    ),
    "application: negative min_resources": (
        lambda c: c.app("y", min_resources={"vcore": -1}),
        "negative",
    ),
    "application: negative placeholderAsk": (
        lambda c: c.app("y", placeholder_ask={"vcore": -1}),
        "negative",
    ),
    "application: negative mend timeout": (
        lambda c: c.app("y", min_members=2, mend_timeout_s=-1),
        "negative",
    ),
    "application: unnamed role": (lambda c: c.app("y", role_minimums={"": 1}), "no name"),
    "application: huge roles": (
        lambda c: c.app("y", role_minimums={"p": 60_000, "q": 60_000}),
        "above the limit",
    ),
    "application: too many roles": (
        lambda c: c.app("y", role_minimums={f"r{index}": 1 for index in range(1001)}),
        "above the limit of 1000",
    ),
    **{
        f"ask: a run limit of {text}": (
            lambda c, text=text: c.ask("x", "k", ONE, run_limit_s=text),
            "not a whole number of seconds",
        )
        for text in ("-5", "1.5", "2h")
    },
    "ask: placeholder without a task group": (
        lambda c: c.ask("x", "k", ONE, placeholder=True),
        "needs a taskGroupName",
    ),
    "ask: too many placeholders": (
        lambda c: c.ask("x", "k", ONE, 100_001, placeholder=True, task_group="t"),
        "above the limit of 100000",
    ),
    "change: huge minimum": (lambda c: c.set_min_members("x", 100_001), "above the limit"),
    "change: minimum of an unknown gang": (lambda c: c.set_min_members("y", 2), "'y' is unknown"),
}

HARMLESS = {
    "releasing an unknown key": lambda c: c.release("x", "k"),
    "releasing an unknown application": lambda c: c.release("y"),
    "releasing unknown foreign work": lambda c: c.release("", "x"),
    "releasing nothing at all": lambda c: c.release(""),
    "removing an unknown application": lambda c: c.remove_application("y"),
    "removing an unknown node": lambda c: c.remove_node("n9"),
    "updating an unknown node": lambda c: c.update_node("n9", ONE),
    "draining an unknown node": lambda c: c.drain_node("n9"),
    "repeating an ask": lambda c: c.ask("x", "plain", size(50)),
    "repeating an allocation": lambda c: c.ask("x", "x", ONE, node="n1"),
}


async def run_batch(start, item):
    """The outcome of the item between two good ones, and all that the core then shows."""
    c = await start(n1=4)
    c.job("x")
    c.ask("x", "plain", size(50))
    c.ask("x", "counted", size(50), 2)
    await c.sync()
    c.job("before")
    item(c)
    c.job("after")
    outcome = await c.sync()
    assert [allocation.key for allocation in outcome.allocated] == ["before", "after"]
    return outcome, (await c.nodes(), await c.queues(), await c.applications(), c.pending)


@pytest.mark.parametrize("name", BAD)
async def test_a_bad_item_is_rejected_and_changes_nothing(start, name):
    item, words = BAD[name]
    outcome, state = await run_batch(start, item)
    (rejection,) = outcome.rejected
    assert rejection.kind == name.partition(":")[0]
    assert words in rejection.reason
    assert state == (await run_batch(start, lambda c: None))[1]


@pytest.mark.parametrize("item", **rules(HARMLESS))
async def test_what_may_be_a_repeat_is_ignored(start, item):
    assert await run_batch(start, item) == await run_batch(start, lambda c: None)


async def test_a_repeated_release_frees_once(start):
    c = await start(n1=2)
    c.job("x", 1, 9)
    await c.sync()
    c.release("x", "x#0")
    c.release("x", "x#0")
    outcome = await c.sync()
    assert ([r.key for r in outcome.released], len(outcome.allocated)) == (["x#0"], 1)
    c.release("x", "x#0")
    outcome = await c.sync()
    assert outcome.released == outcome.allocated == outcome.rejected == []


async def test_totals_saturate_at_64_bits(start):
    huge = {"memory": INT64_MAX}
    c = await start(n1=huge, n2=huge)
    for name in "wxyz":
        c.job(name, huge)
    assert await c.placed() == ["w", "x"]
    root = (await c.queues())["root"]
    assert root.max == root.allocated == root.pending == huge


@pytest.mark.parametrize("seconds", ["", "soon", "-5", "1e9", "9" * 30, str(2**62)])
async def test_a_senseless_creation_time_means_now(start, seconds):
    c = await start(n1=2)
    c.job("x")
    c.app("y", tags={"yunikorn.apache.org/creationTime": seconds})
    c.ask("y", "y", ONE, tags={"creationTime": seconds})
    assert await c.placed() == ["x", "y"]


async def test_a_rejection_does_not_bring_back_work_that_the_mock_has_released(start):
    c = await start()
    c.job("x")
    await c.sync()
    c.change_count("x", "x", 1)
    c.release("x")
    await c.sync()
    assert c.pending == {}


async def test_a_rejected_delta_does_not_undo_the_mock_s_later_resize(start):
    c = await start(n1=4)
    c.job("x")
    await c.sync()
    c.change_count("x", "x", 1)
    c.resize("x", "x", size(2))
    await c.sync()
    assert c.allocations["x", "x"].resources == (await c.nodes())["n1"].allocated


@pytest.mark.parametrize("window", ["soon", "-5", "20-10", "1.5", "1-2-3", "9" * 30])
async def test_a_maintenance_window_that_makes_no_sense_is_reported_and_ignored(start, window):
    c = await start()
    c.add_node("n1", ONE, attributes={"corral.io/maintenance": window})
    c.job("x")
    outcome = await c.sync()
    assert [each.node for each in outcome.allocated] == ["n1"]
    (rejection,) = outcome.rejected
    assert (rejection.kind, "expected START or" in rejection.reason) == ("change", True)


async def test_running_work_is_booked_whatever_its_tags_say(start):
    c = await start(n1=1)
    c.app("x")
    tags = dict.fromkeys(["corral.io/run-limit", "corral.io/started"], "never")
    c.ask("x", "x", ONE, node="n1", tags=tags)
    c.job("y")
    assert await c.placed(within=HOUR) == []
    assert list(c.allocations) == [("x", "x")]


@pytest.mark.parametrize("checkpoint", ["never", "-1", "9" * 19, "9" * 5000], ids=len)
async def test_a_checkpoint_that_makes_no_sense_does_not_stop_preemption(start, checkpoint):
    c = await start(leaf({"corral.preemption.priority": "enabled"}), n1=1)
    c.app("x")
    c.ask("x", "x", ONE, node="n1", tags={"corral.io/checkpoint": checkpoint})
    c.job("urgent", priority=1)
    assert await c.evicted(within=30) == ["x"]


@pytest.mark.parametrize("grace_s", [-100, 9 * 10**9])
async def test_a_grace_period_that_makes_no_sense_does_not_stop_preemption(start, grace_s):
    c = await start(leaf({"corral.preemption.priority": "enabled"}), n1=2)
    c.running("x", "n1 n1", grace_s=grace_s)
    c.job("urgent", priority=1)
    assert len(await c.evicted(within=40)) == 1
    assert await c.kind("urgent") == "VICTIMS_LEAVING"
    c.confirm()
    assert await c.placed() == ["urgent"]


async def test_the_longest_limits_and_windows_fit_on_the_wire(start):
    c = await start(n1=1, n2=1)
    c.announce_maintenance("n2", 10**10 - 2, 10**10 - 1)
    for name in "uvwxyz":
        c.job(name, limit=10**19 - 1)
    assert len(await c.placed(within=10)) == 2
    assert len(await c.estimates()) == 4
