"""YuniKorn's task groups: placeholders start together, and real asks take their places."""

import pytest

from corral_proto import si
from tests.scenarios.cluster import HOUR, SECOND, START_S, config, leaf, q, rules, size, slots
from tests.server.clients import app, ask, cores, node, release, serving


def reserve(c, count=2, amount=1, name="g", **options):
    """An application with so many placeholders of task group t."""
    total = {kind: f"{int(n) * count}" for kind, n in size(amount).items()}
    c.app(name, placeholder_ask=total, **options)
    for index in range(1, count + 1):
        c.ask(name, f"p{index}", size(amount), task_group="t", placeholder=True)


def real(c, key, amount=1, **options):
    c.ask("g", key, size(amount), **{"task_group": "t"} | options)


def leaving(c):
    return {key: each.cause for (_, key), each in c.leaving.items()}


async def test_placeholders_wait_until_they_add_up(start):
    c = await start(n1=9)
    c.job("g", 1, 2, placeholder_ask=size(3), task_group="t", placeholder=True)
    assert await c.placed(within=10) == []
    assert "must add up to 3 vcore, and add up to 2" in (await c.why("g")).message
    c.ask("g", "head", size(1), task_group="head", placeholder=True)
    assert len(await c.placed()) == 3
    assert c.states["g"] == "Running"


async def test_placeholders_may_add_up_to_more_than_was_declared(start):
    c = await start(n1=9)
    c.job("g", 2, 2, placeholder_ask=size(3), task_group="t", placeholder=True)
    assert (len(await c.placed()), c.states["g"]) == (2, "Running")


@pytest.mark.parametrize("policy", ["fifo", "fair", "stateaware"])
async def test_placeholders_are_placed_together_or_not_at_all(start, policy):
    c = await start(leaf({"application.sort.policy": policy}), **slots(3))
    reserve(c)
    reserve(c, name="h")
    assert [each.application for each in (await c.after(10)).allocated] == ["g", "g"]
    c.remove_application("g")
    assert [each.application for each in (await c.sync()).allocated] == ["h", "h"]


@pytest.mark.parametrize(("count", "state"), [(3, "Accepted"), (4, "Rejected")])
async def test_placeholders_must_fit_a_configured_maximum_but_not_the_cluster(start, count, state):
    c = await start(config(q("a", q("b"), max=3)), n1=1)
    reserve(c, count, queue="a.b")
    await c.sync()
    assert c.states["g"] == state


async def test_a_real_ask_gets_its_placeholders_node_once_that_has_gone(start):
    c = await start(config(q("a", max=2)), **slots(2))
    reserve(c)
    c.job("other")
    real(c, "r")
    assert await c.placements() == {"p1": "n1", "p2": "n2"}
    assert leaving(c) == {"p1": "PLACEHOLDER_REPLACED"}
    assert await c.kind("r") == "PLACEHOLDER"
    c.confirm()
    assert await c.placements(within=10) == {"r": "n1"}


async def test_a_real_ask_waits_while_its_placeholders_do(start):
    c = await start(n1=1)
    reserve(c)
    real(c, "r")
    assert await c.placed(within=60) == []


@pytest.mark.parametrize("group", ["", "unknown"])
async def test_an_ask_outside_the_task_groups_is_scheduled_as_usual(start, group):
    c = await start(n1=3)
    reserve(c)
    await c.sync()
    real(c, "r", task_group=group)
    assert (await c.placed(), leaving(c)) == (["r"], {})


async def test_asks_beyond_the_placeholders_are_scheduled_as_usual(start):
    c = await start(n1=3)
    reserve(c)
    await c.sync()
    real(c, "r", count=4)
    assert len(await c.placed()) == 1
    c.confirm()
    assert len(await c.placed()) == 2


async def test_a_smaller_ask_returns_the_difference(start):
    c = await start(n1=3)
    reserve(c, 1, 3)
    real(c, "r")
    c.job("other", 2)
    assert await c.placed() == ["p1"]
    c.confirm()
    assert await c.placed() == ["r", "other"]


async def test_a_larger_ask_frees_one_placeholder_and_is_placed_as_usual(start):
    c = await start(n1={"memory": "20Gi"})
    reserve(c, 2, {"memory": str(5 * 2**30)})
    await c.sync()
    real(c, "r", {"memory": "7Gi"})
    assert await c.placed() == ["r"]
    assert leaving(c) == {"p1": "TIMEOUT"}
    message = c.leaving["g", "p1"].message
    assert ("7Gi" in message, "5Gi" in message) == (True, True)


async def test_an_ask_that_no_node_suits_frees_one_placeholder(start):
    c = await start(**slots(2))
    reserve(c)
    real(c, "r", selector={"disk": "ssd"})
    assert await c.placed() == ["p1", "p2"]
    assert leaving(c) == {"p1": "TIMEOUT"}


async def test_an_ask_takes_the_placeholder_whose_node_suits_it(start):
    c = await start(n1=1)
    c.add_node("n2", size(1), attributes={"disk": "ssd"})
    reserve(c)
    real(c, "r", selector={"disk": "ssd"})
    await c.sync()
    assert leaving(c) == {"p2": "PLACEHOLDER_REPLACED"}


# The placeholder is on n1, and only n2 suits r. What is placed on the change, and on confirmation?
MOVES = {
    "nothing happens": (lambda c: None, {}, {"r": "n2", "other": "n1"}),
    "the placeholder's node is lost": (lambda c: c.fail_node("n1"), {"r": "n2"}, {}),
    "the ask's node is lost": (lambda c: c.fail_node("n2"), {}, {"other": "n1"}),
    "the ask is withdrawn": (lambda c: c.release("g", "r"), {"other": "n2"}, {}),
}


@pytest.mark.parametrize(("change", "at_once", "later"), **rules(MOVES))
async def test_during_a_swap_to_another_node(start, change, at_once, later):
    c = await start(n1=1)
    reserve(c, 1)
    await c.sync()
    c.add_node("n2", size(1), attributes={"disk": "ssd"})
    real(c, "r", selector={"disk": "ssd"})
    c.job("other")
    assert await c.placed() == []
    assert leaving(c) == {"p1": "PLACEHOLDER_REPLACED"}
    change(c)
    assert await c.placements() == at_once
    c.confirm()
    assert await c.placements() == later


async def test_an_ask_waits_again_if_the_node_of_its_swap_is_lost(start):
    c = await start(n1=1)
    reserve(c, 1)
    real(c, "r")
    await c.sync()
    c.fail_node("n1")
    assert await c.placed() == []
    c.add_node("n2", size(1))
    assert await c.placements() == {"r": "n2"}


async def test_the_only_members_swap_does_not_pass_through_completing(start):
    c = await start(n1=1)
    reserve(c, 1)
    real(c, "r")
    await c.sync()
    c.confirm()
    assert (await c.sync()).states == []


@pytest.mark.parametrize(("minimum", "placed", "evicted"), [(0, ["other"], []), (2, [], ["r#1"])])
async def test_once_started_it_is_a_gang_only_if_it_has_a_minimum(start, minimum, placed, evicted):
    c = await start(n1=2)
    reserve(c, min_members=minimum)
    real(c, "r", count=2)
    await c.sync()
    c.confirm()
    c.job("other")
    assert await c.placed() == ["r#0", "r#1"]
    c.release("g", "r#0")
    assert await c.placed() == placed
    assert await c.evicted(within=HOUR) == evicted


# Timeouts

TIMEOUTS = {
    "15 minutes by default": ({}, 900),
    "its own": ({"placeholder_timeout_s": 60}, 60),
    "less its age": ({"tags": {"yunikorn.apache.org/creationTime": str(START_S - 800)}}, 100),
}


@pytest.mark.parametrize(("options", "seconds"), **rules(TIMEOUTS))
async def test_a_running_application_loses_only_its_unused_placeholders(start, options, seconds):
    c = await start(n1=2)
    reserve(c, hard=True, **options)
    real(c, "r")
    await c.sync()
    c.confirm()
    assert await c.evicted(within=seconds - 1) == []
    assert await c.evicted(within=1) == ["p2"]
    assert leaving(c) == {"p2": "TIMEOUT"}
    c.confirm()
    await c.sync()
    assert (c.states["g"], list(c.allocations)) == ("Running", [("g", "r")])


STYLES = {
    "Hard fails": (True, ["Failing", "Failed"], []),
    "Soft goes on one by one": (False, ["Resuming", "Accepted", "Running"], ["r#0"]),
}


@pytest.mark.parametrize(("hard", "states", "placed"), **rules(STYLES))
async def test_a_gang_that_has_not_fitted_by_its_timeout(start, hard, states, placed):
    c = await start(n1=1)
    reserve(c, hard=hard, placeholder_timeout_s=60)
    real(c, "r", count=2)
    assert await c.evicted(within=59) == []
    first = await c.after(1)
    c.confirm()
    second = await c.sync()
    assert {each.key for each in first.released if each.cause == "TIMEOUT"} == (
        {"p1", "p2", "r"} if hard else {"p1", "p2"}
    )
    assert [each.state for each in first.states + second.states] == states
    assert [each.key for each in first.allocated + second.allocated] == placed


@pytest.mark.parametrize("text", [config(), config(q("a", max=2))], ids=["room", "quota"])
async def test_the_timeout_runs_from_when_one_placeholder_could_have_been_placed(start, text):
    c = await start(text, n1=2 if text == config() else 9)
    c.running("busy", "n1 n1")
    reserve(c, hard=True, placeholder_timeout_s=60)
    assert await c.evicted(within=HOUR) == []
    c.release("busy", "busy1")
    assert await c.evicted(within=59) == []
    assert await c.evicted(within=1) == ["p1", "p2"]


async def test_placeholders_left_over_go_before_the_application_completes(start):
    c = await start(n1=2)
    reserve(c)
    real(c, "r")
    await c.sync()
    c.confirm()
    await c.sync()
    c.release("g", "r")
    assert await c.evicted(within=30) == ["p2"]
    assert c.states["g"] == "Completing"
    c.confirm()
    await c.sync()
    assert c.states["g"] == "Completed"


# Recovery


async def test_placeholders_are_swapped_after_a_restart(start):
    c = await start(**slots(2))
    reserve(c)
    await c.sync()
    await c.reconnect()
    real(c, "r", count=2)
    await c.sync()
    c.confirm()
    assert await c.placements() == {"r#0": "n1", "r#1": "n2"}


async def test_a_restart_in_the_middle_of_a_swap_gives_the_room_to_no_one_else(start):
    c = await start(**slots(2))
    c.app("other")
    reserve(c)
    real(c, "r", count=2)
    await c.sync()
    c.ask("other", "other", size(1), priority=9)
    await c.reconnect()
    c.confirm()
    assert await c.placed() == ["r#0", "r#1"]


async def test_a_restart_does_not_extend_the_timeout(start):
    c = await start(n1=2)
    reserve(c, placeholder_timeout_s=100)
    await c.after(60)
    await c.reconnect()
    assert await c.evicted(within=39) == []
    assert await c.evicted(within=1) == ["p1", "p2"]


async def test_recovered_placeholders_count_towards_the_sum(start):
    c = await start(n1=3)
    c.job("g", on="n1", placeholder_ask=size(3), task_group="t", placeholder=True)
    c.ask("g", "rest", size(1), 2, task_group="t", placeholder=True)
    assert await c.placed() == ["rest#0", "rest#1"]


# Over si.v1 and gRPC


def placeholder(key, **fields):
    return ask(key, taskGroupName="t", placeholder=True, **fields)


def brief(response):
    new = [f"{each.allocationKey}@{each.nodeID}" for each in response.new]
    kinds = si.TerminationType.Name
    return new + [
        f"{each.allocationKey} {kinds(each.terminationType)}" for each in response.released
    ]


async def test_a_swap_over_si_before_and_after_recovery():
    async with serving() as server:
        rm = await server.si()
        await rm.nodes(node("n1", 1), node("n2", 1))
        await rm.apps(app("x", placeholderAsk=cores(2)))
        assert brief(await rm.asks(placeholder("p1"))) == []
        response = await rm.asks(placeholder("p2"))
        assert brief(response) == ["p1@n1", "p2@n2"]
        assert all(each.placeholder and each.taskGroupName == "t" for each in response.new)
        assert brief(await rm.asks(ask("r1", taskGroupName="t"))) == ["p1 PLACEHOLDER_REPLACED"]
        assert brief(await rm.asks(releases=[release("p1", "PLACEHOLDER_REPLACED")])) == ["r1@n1"]

        await rm.register()
        await rm.nodes(node("n1", 1), node("n2", 1))
        await rm.apps(app("x", placeholderAsk=cores(2)))
        await rm.asks(ask("r1", taskGroupName="t", nodeID="n1"), placeholder("p2", nodeID="n2"))
        assert brief(await rm.asks(ask("r2", taskGroupName="t"))) == ["p2 PLACEHOLDER_REPLACED"]
        assert brief(await rm.asks(releases=[release("p2", "PLACEHOLDER_REPLACED")])) == ["r2@n2"]


async def test_a_hard_timeout_over_si():
    async with serving() as server:
        rm = await server.si()
        await rm.nodes(node("n1", 1))
        terms = {"gangSchedulingStyle": "Hard", "executionTimeoutMilliSeconds": 5000}
        await rm.apps(app("x", placeholderAsk=cores(2), **terms))
        assert brief(await rm.asks(placeholder("p1"), placeholder("p2"))) == []
        server.clock.now_ns += 5 * SECOND
        assert brief(await rm.asks()) == ["p1 TIMEOUT", "p2 TIMEOUT"]
        await rm.asks(releases=[release(key, "TIMEOUT") for key in ("p1", "p2")])
        failing, failed = (await rm.apps()).updated[-2:]
        assert (failing.state, failed.state) == ("Failing", "Failed")
        assert "ResourceReservationTimeout" in failing.message


async def test_preemption_over_si():
    async with serving() as server:
        rm = await server.si(text=config(q("a", guaranteed=1), q("b")))
        await rm.nodes(node("n1", 1))
        await rm.apps(app("x", queueName="root.b"), app("y"))
        policy = si.PreemptionPolicy(allowPreemptOther=True)
        await rm.asks(ask("v", nodeID="n1"), ask("k", applicationID="y", preemptionPolicy=policy))
        server.clock.now_ns += 30 * SECOND
        assert brief(await rm.asks()) == ["v PREEMPTED_BY_SCHEDULER"]
        assert brief(await rm.asks(releases=[release("v", "PREEMPTED_BY_SCHEDULER")])) == ["k@n1"]
