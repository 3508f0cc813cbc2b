"""Who may evict whom: the laws, fences and delays, and the choice of victims."""

import pytest

from corral_proto import rules as wire
from tests.scenarios.cluster import HOUR, START_S, config, leaf, q, rules, size, slots

BY_PRIORITY = {"corral.preemption.priority": "enabled"}
FENCE = {"preemption.policy": "fence"}
DISABLED = {"preemption.policy": "disabled"}


def offset(number, policy="default"):
    return {"priority.offset": str(number), "priority.policy": policy}


def two(a=None, b=None, **keys):
    """Queue a is guaranteed 4, and b nothing, unless these say otherwise."""
    return config(q("a", **{"guaranteed": 4} | (a or {})), q("b", **(b or {})), **keys)


def nested(p=None, a=None):
    """Queue p.a is guaranteed 4, and b is outside p."""
    return config(q("p", q("a", **{"guaranteed": 4} | (a or {})), **(p or {})), q("b"))


IN_P = {"queue": "p.a"}

# b fills a node of 10 with five allocations of 2. The config, x's ask in a, and how many go.
LAWS = {
    "a queue below its guarantee takes from one above": (
        two(b={"guaranteed": 6}),
        {"amount": 4},
        2,
    ),
    "an ask that exceeds the guarantee takes nothing": (two(b={"guaranteed": 6}), {"amount": 5}, 0),
    "no queue is taken below its guarantee": (two(b={"guaranteed": 7}), {"amount": 4}, 0),
    "not even by a victim larger than its excess": (two(b={"guaranteed": 9}), {}, 0),
    "a queue at its guarantee gives nothing": (two(b={"guaranteed": 10}), {}, 0),
    "no more go than are needed": (two(), {"amount": 3}, 2),
    "a count takes only up to the guarantee": (two(), {"amount": 2, "count": 5}, 2),
    "a gang that exceeds the guarantee takes nothing": (two(), {"count": 5, "min_members": 5}, 0),
    "a queue without a guarantee takes nothing": (two({"guaranteed": None}), {}, 0),
    "nor one that is guaranteed another type": (two({"guaranteed": (None, 4)}), {}, 0),
    "the ask must allow it": (two(), {"may_preempt": False}, 0),
    "so must the partition": (two(preemption={"enabled": False}), {}, 0),
    "work of a higher priority is safe": (two(), {"priority": -1}, 0),
    "a disabled leaf gives no victims": (two(b={"props": DISABLED}), {}, 0),
    "a disabled leaf may still preempt": (two({"props": DISABLED}), {}, 1),
    "a fence stops reaching out": (two({"props": FENCE}), {}, 0),
    "a fence does not stop reaching in": (two(b={"props": FENCE}), {}, 1),
    "a parent's fence stops it too": (nested({"props": FENCE}), IN_P, 0),
    "a parent's guarantee serves a leaf with none": (
        nested({"guaranteed": 4}, {"guaranteed": None}),
        IN_P,
        1,
    ),
    "the nearest guarantee is the one to fit in": (
        nested({"guaranteed": 4}, {"guaranteed": 1}),
        IN_P | {"amount": 2},
        0,
    ),
    "an offset raises the ask": (two({"props": offset(5)}), {"priority": -5}, 1),
    "an offset lowers the ask": (two({"props": offset(-1)}), {}, 0),
    "an offset raises the victims": (two(b={"props": offset(5)}), {"priority": 4}, 0),
    "offsets add up": (
        nested({"props": offset(2)}, {"props": offset(3)}),
        IN_P | {"priority": -5},
        1,
    ),
    "the offset of a shared ancestor counts for neither": (
        two(root={"props": offset(5)}),
        {"priority": -1},
        0,
    ),
    "a priority fence hides the ask's priority": (
        two({"props": offset(-1, "fence")}),
        {"priority": 9},
        0,
    ),
    "a priority fence with a higher offset protects": (two(b={"props": offset(1, "fence")}), {}, 0),
    "a user's limit is no ground for evicting others": (
        two({"limits": [{"users": ["*"], "maxresources": size(1)}]}),
        {"amount": 2},
        0,
    ),
    "an ask that no node suits takes nothing": (two(), {"selector": {"zone": "none"}}, 0),
}


@pytest.mark.parametrize(("text", "ask", "want"), **rules(LAWS))
async def test_laws(start, text, ask, want):
    c = await start(text, n1=10)
    c.running("b", "n1 " * 5, 2, queue="b")
    c.job("x", **ask)
    assert await c.evicted(within=100) == [f"b{index}" for index in range(6 - want, 6)]
    c.confirm()
    assert bool(await c.placed()) == bool(want)
    assert await c.evicted(within=HOUR) == []


async def test_all_behind_a_priority_fence_count_as_its_offset(start):
    c = await start(two(b={"props": offset(0, "fence")}), n1=1)
    c.job("b", on="n1", queue="b", priority=99)
    c.job("x")
    assert await c.evicted(within=30) == ["b"]


async def test_a_guarantee_takes_nothing_from_its_own_leaf(start):
    c = await start(two(), n1=2)
    c.running("r", "n1 n1")
    c.job("x", priority=9)
    assert await c.evicted(within=HOUR) == []


async def test_a_parents_guarantee_protects_its_children_from_outsiders(start):
    c = await start(config(q("a", guaranteed=2), q("p", q("b"), guaranteed=3)), n1=4)
    c.running("b", "n1 " * 4, queue="p.b")
    c.job("x", 1, 2)
    assert await c.evicted(within=100) == ["b4"]


async def test_a_victim_is_not_taken_if_another_type_would_fall_below_its_guarantee(start):
    c = await start(two(b={"guaranteed": (1, 4)}), n1=(4, 4))
    c.running("b", "n1 n1", (2, 2), queue="b")
    c.job("x")
    assert await c.evicted(within=100) == []


async def test_at_a_parents_maximum_victims_come_from_inside_it(start):
    text = config(q("p", q("a", guaranteed=1), q("c"), max=2), q("b"))
    c = await start(text, n1=2, n2=9)
    c.running("c", "n1 n1", queue="p.c")
    c.running("b", "n2", queue="b")
    c.job("x", queue="p.a")
    assert await c.evicted(within=30) == ["c2"]
    c.job("rival", queue="p.c", priority=9)
    c.confirm()
    assert await c.placed(within=100) == ["x"]


@pytest.mark.parametrize(("props", "seconds"), [({}, 30), ({"preemption.delay": "2m"}, 120)])
@pytest.mark.parametrize("queue", ["a", "b"], ids=["by priority", "for a guarantee"])
async def test_an_ask_waits_for_the_delay_before_it_evicts(start, props, seconds, queue):
    c = await start(two({"props": props | BY_PRIORITY}), n1=1)
    c.job("r", on="n1", queue=queue)
    c.job("x", priority=1)
    assert await c.evicted(within=seconds - 1) == []
    assert await c.evicted(within=1) == ["r"]
    assert "for application x" in c.leaving["r", "r"].message


# r runs at priority 0 in x's own leaf.
PRIORITY = {
    "off by default": (config(), {"priority": 9}, False),
    "a higher priority evicts": (leaf(BY_PRIORITY), {"priority": 1}, True),
    "an equal one does not": (leaf(BY_PRIORITY), {}, False),
    "it is inherited": (config(root={"props": BY_PRIORITY}), {"priority": 1}, True),
    "it does not cross leaves": (
        config(q("a"), q("b"), root={"props": BY_PRIORITY}),
        {"priority": 1, "queue": "b"},
        False,
    ),
    "the ask must allow it": (leaf(BY_PRIORITY), {"priority": 1, "may_preempt": False}, False),
    "a disabled leaf gives no victims": (leaf(BY_PRIORITY | DISABLED), {"priority": 1}, False),
}


@pytest.mark.parametrize(("text", "ask", "evicts"), **rules(PRIORITY))
async def test_priority_inside_a_leaf(start, text, ask, evicts):
    c = await start(text, n1=1)
    c.job("r", on="n1")
    c.job("x", **ask)
    assert await c.evicted(within=100) == ["r"] * evicts


async def test_priority_frees_quota_where_nodes_are_plenty(start):
    c = await start(leaf(BY_PRIORITY, max=2), n1=9)
    c.running("r", "n1 n1")
    c.job("x", priority=1)
    assert await c.evicted(within=30) == ["r2"]
    c.confirm()
    assert await c.placed() == ["x"]


# x requires n1, which b fills.
REQUIRED = {
    "it evicts at once": (two(), {}, True),
    "guarantees do not matter": (two({"guaranteed": None}, {"guaranteed": 9}), {}, True),
    "nor do fences and disabled leaves": (two({"props": FENCE}, {"props": DISABLED}), {}, True),
    "nor does the partition's switch": (two(preemption={"enabled": False}), {}, True),
    "work of a higher priority is safe": (two(), {"priority": 1}, False),
    "work that requires the node is safe": (two(), {"needs": "n1"}, False),
}


@pytest.mark.parametrize(("text", "victim", "evicts"), **rules(REQUIRED))
async def test_a_required_node(start, text, victim, evicts):
    c = await start(text, n1=3, n2=3)
    c.job("b", 2, on="n1", queue="b", **victim)
    c.job("x", 3, needs="n1", may_preempt=False)
    assert await c.evicted() == ["b"] * evicts
    c.confirm()
    assert await c.placed(within=100) == ["x"] * evicts


# A lowered maximum


def capped(most, *children, delay="1m", enabled=True, **keys):
    props = delay and {"quota.preemption.delay": delay}
    queue = q("a", *children, max=most, props=props, **keys)
    return config(queue, preemption={"quotapreemptionenabled": enabled})


# The leaf runs five allocations of 2 when this config comes. How many go a minute later?
LOWERED = {
    "never more than the excess": (capped(5), 2),
    "all of the excess if that works out": (capped(4), 3),
    "none if each is larger than the excess": (capped(9), 0),
    "the partition must allow it": (capped(4, enabled=False), 0),
    "the queue must have a delay": (capped(4, delay=None), 0),
}


@pytest.mark.parametrize(("text", "want"), **rules(LOWERED))
async def test_a_lowered_maximum(start, text, want):
    c = await start(capped(10), n1=10)
    c.running("r", "n1 " * 5, 2)
    await c.reload(text)
    assert await c.evicted(within=59) == []
    assert len(await c.evicted(within=1)) == want
    assert await c.evicted(within=HOUR) == []


SECOND_THOUGHTS = {
    "raising it again cancels": (capped(4), None),
    "a longer delay shifts it": (capped(2, delay="90s"), 90),
    "the same config does not": (capped(2), 60),
}


@pytest.mark.parametrize(("text", "seconds"), **rules(SECOND_THOUGHTS))
async def test_a_reload_during_the_quota_delay(start, text, seconds):
    c = await start(capped(2), n1=4)
    c.running("r", "n1 n1", 2)
    await c.after(30)
    await c.reload(text)
    assert await c.evicted(within=(seconds or HOUR) - 31) == []
    assert await c.evicted(within=1) == ["r2"] * bool(seconds)


async def test_getting_within_the_maximum_starts_the_delay_anew(start):
    c = await start(capped(2), n1=4)
    c.running("r", "n1 n1", 2)
    await c.after(20)
    c.release("r", "r2")
    await c.after(20)
    c.ask("r", "r3", size(2), node="n1")
    assert await c.evicted(within=59) == []
    assert await c.evicted(within=1) == ["r3"]


async def test_a_parent_takes_from_its_children_by_their_use_above_their_guarantees(start):
    children = q("u", guaranteed=4), q("v", guaranteed=2), q("w", guaranteed=2)
    c = await start(capped(14, *children), n1=14)
    for name, count in {"u": 6, "v": 6, "w": 2}.items():
        c.running(name, "n1 " * count, queue=f"a.{name}")
    await c.reload(capped(11, *children))
    assert await c.evicted(within=60) == ["u6", "v5", "v6"]


# Victims

# "old" has run for 10 minutes longer than "new", so new would go if nothing else differed.
CHOICE = {
    "the one that loses less work": ({}, {}, "new"),
    "one that opted out goes last": ({}, {"preemptible": False}, "old"),
    "opting out only lowers the odds": ({"preemptible": False}, {"preemptible": False}, "new"),
    "an originator goes late": ({}, {"originator": True}, "old"),
    "but before one that opted out": ({"originator": True}, {"preemptible": False}, "old"),
    "another queue's before the preemptor's own": ({}, {"queue": "a"}, "old"),
    "the lower priority": ({"priority": -1}, {}, "old"),
    "never one with a required node": ({"preemptible": False}, {"needs": "n2"}, "old"),
    "never one whose budget is spent": ({"preemptible": False}, {"budgets": [1]}, "old"),
    "never one whose budget is unknown": ({"preemptible": False}, {"budgets": [2]}, "old"),
}


@pytest.mark.parametrize("nodes", [{"n2": 2}, slots(2)], ids=["one node", "two nodes"])
@pytest.mark.parametrize(("old", "new", "want"), **rules(CHOICE))
async def test_which_of_two_goes(start, nodes, old, new, want):
    c = await start(two({"props": BY_PRIORITY}), **nodes)
    c.set_budget(1, 0)
    c.job("old", on=min(nodes), **{"queue": "b"} | old)
    await c.after(600)
    c.job("new", on="n2", **{"queue": "b"} | new)
    c.job("x", priority=1)
    assert await c.evicted(within=30) == [want]


@pytest.mark.parametrize("restart", [False, True])
async def test_a_checkpoint_makes_old_work_cheap_to_evict(start, restart):
    c = await start(two(), **slots(2))
    c.job("old", on="n1", queue="b")
    await c.after(600)
    c.job("new", on="n2", queue="b")
    await c.after(600)
    c.checkpoint("old", "old")
    if restart:
        await c.reconnect()
    c.job("x")
    assert await c.evicted(within=30) == ["old"]


async def test_work_is_safe_for_its_queues_minimum_run_time(start):
    c = await start(two(b={"props": {"corral.preemption.minruntime": "10m"}}), n1=1)
    c.job("b", on="n1", queue="b")
    c.job("x")
    assert await c.evicted(within=599) == []
    assert "minimum run times" in (await c.why("x")).preemption
    assert await c.evicted(within=1) == ["b"]


async def test_a_budget_must_cover_the_whole_plan(start):
    c = await start(two(), n1=2)
    c.set_budget(1, 1)
    c.running("b", "n1 n1", queue="b", budgets=[1])
    c.job("x", 2)
    assert await c.evicted(within=100) == []
    assert "disruption budgets" in (await c.why("x")).message
    c.set_budget(1, 2)
    assert await c.evicted(within=15) == ["b1", "b2"]


async def test_foreign_work_is_never_evicted(start):
    c = await start(two(), n1=2)
    c.add_foreign("theirs", "n1", size(1))
    c.job("b", on="n1", queue="b")
    c.job("x", 2)
    assert await c.evicted(within=100) == []


async def test_free_room_counts(start):
    c = await start(two(), n1=4)
    c.job("b", on="n1", queue="b")
    c.job("x", 4)
    assert await c.evicted(within=30) == ["b"]


async def test_room_held_for_a_job_that_the_preemptor_outranks_counts(start):
    c = await start(two(), n1=4)
    c.job("b", 2, on="n1", queue="b")
    c.job("blocked", 4, queue="b")
    assert await c.holders(after=10) == {"n1": "blocked"}
    c.job("x", 2)
    outcome = await c.after(30)
    assert ([each.key for each in outcome.allocated], outcome.released) == (["x"], [])


async def test_one_victim_is_preferred_to_two_that_lose_as_much(start):
    c = await start(two(), **slots(2, 2))
    c.running("small", "n1 n1", queue="b")
    c.job("large", 2, on="n2", queue="b")
    c.job("x", 2)
    assert await c.evicted(within=30) == ["large"]


async def test_a_search_that_failed_waits_15_seconds_even_after_a_change(start):
    c = await start(two(), n1=1)
    c.job("b", on="n1", queue="b", budgets=[1])
    c.job("x")
    assert await c.evicted(within=30) == []
    c.set_budget(1, 1)
    assert await c.evicted(within=14) == []
    assert await c.evicted(within=1) == ["b"]


async def test_a_victim_that_a_larger_one_makes_needless_is_spared(start):
    c = await start(two(), n1=4)
    c.job("small", 1, on="n1", queue="b", priority=-1)
    c.job("large", 3, on="n1", queue="b")
    c.job("x", 3)
    assert await c.evicted(within=30) == ["large"]


async def test_work_that_breaks_a_rule_is_evicted_though_there_is_room(start):
    c = await start(two(), n1=9)
    c.job("port", on="n1", queue="b", memberships=[1])
    c.job("bystander", on="n1", queue="b")
    c.job("x", rules=[wire.Rule(kind="AT_MOST", group=1, scope="NODE")], memberships=[1])
    assert await c.evicted(within=30) == ["port"]
    c.confirm()
    assert await c.placed() == ["x"]


# Gangs

# g fills a node of 11. Its minimum, what x asks for, and how many go.
ELASTIC = {
    "one extra is enough": (1, 1, 1),
    "all extras may go": (8, 3, 3),
    "one more takes the whole gang": (8, 4, 11),
    "a gang without extras goes whole": (11, 1, 11),
}


@pytest.mark.parametrize(("minimum", "amount", "want"), **rules(ELASTIC))
async def test_a_gang_as_victim(start, minimum, amount, want):
    c = await start(two(), n1=11)
    c.running("g", "n1 " * 11, queue="b", min_members=minimum)
    c.job("x", amount)
    assert len(await c.evicted(within=100)) == want


async def test_a_single_goes_before_a_whole_gang(start):
    c = await start(two(), **slots(3))
    c.job("single", on="n1", queue="b")
    await c.after(HOUR)
    c.running("g", "n2 n3", queue="b", min_members=2)
    c.job("x")
    assert await c.evicted(within=30) == ["single"]


async def test_a_gang_stays_if_losing_all_of_it_would_break_its_guarantee(start):
    c = await start(two(b={"guaranteed": 1}), n1=3)
    c.running("g", "n1 n1 n1", queue="b", min_members=3)
    c.job("x")
    assert await c.evicted(within=100) == []
    assert "given guarantees" in (await c.why("x")).message


async def test_a_gang_stays_if_one_of_its_members_is_safe(start):
    c = await start(two(), n1=2)
    c.running("g", "n1", queue="b", min_members=2)
    c.ask("g", "safe", size(1), node="n1", priority=9)
    c.job("x")
    assert await c.evicted(within=100) == []
    assert "gangs that cannot be evicted whole" in (await c.why("x")).message


async def test_nothing_is_evicted_for_a_gang_that_would_still_not_fit(start):
    c = await start(two(), n4=1)
    for name in slots(3):
        c.add_node(name, size(1), attributes={"pool": "mine"})
    c.running("b", "n1 n2 n3 n4", queue="b")
    c.gang("x", 1, 4, selector={"pool": "mine"})
    assert await c.evicted(within=HOUR) == []


async def test_a_gang_evicts_44_in_one_plan(start):
    c = await start(leaf(BY_PRIORITY), **slots(11, 4))
    c.running("r", " ".join(list(slots(11)) * 4))
    c.gang("x", 4, 11, priority=9)
    assert len(await c.evicted(within=30)) == 44
    c.confirm()
    assert len(await c.placed()) == 11


async def test_a_gang_of_placeholders_preempts_as_one(start):
    c = await start(two(), **slots(3))
    c.running("b", "n1 n2", queue="b")
    c.job("x", 1, 3, placeholder_ask=size(3), placeholder=True, task_group="t")
    assert await c.evicted(within=30) == ["b1", "b2"]
    c.confirm()
    assert len(await c.placed()) == 3


async def test_a_parent_is_trimmed_though_no_childs_share_is_a_whole_allocation(start):
    children = [q(name) for name in "uvwx"]
    c = await start(capped(8, *children), n1=8)
    for name in "uvwx":
        c.running(name, "n1", 2, queue=f"a.{name}")
    await c.reload(capped(2, *children))
    assert len(await c.evicted(within=60)) == 3


async def test_a_trim_goes_on_after_a_refusal_and_once_a_budget_allows(start):
    c = await start(capped(3), n1=3)
    c.set_budget(1, 0)
    c.running("r", "n1 n1 n1", budgets=[1])
    await c.reload(capped(2))
    assert await c.evicted(within=100) == []
    c.set_budget(1, 2)
    assert await c.evicted(within=15) == ["r3"]
    c.refuse_eviction("r", "r3")
    assert await c.evicted(within=60) == ["r2"]


async def test_a_victim_must_hold_a_type_in_which_its_queue_is_above_its_guarantee(start):
    """Otherwise two queues, each above in another type, could evict each other for ever."""
    c = await start(two({"guaranteed": (8, 8)}, {"guaranteed": (8, 1)}), n1=(4, 1), n2=(None, 2))
    c.running("memory", "n2", (None, 2), queue="b")
    c.running("cpu", "n1", 4, queue="b")
    c.job("x", (4, 1))
    assert await c.evicted(within=HOUR) == []


async def test_priority_preemption_passes_another_queues_lesser_reservation(start):
    c = await start(config(q("a", props=BY_PRIORITY), q("b")), n1=4)
    c.running("r", "n1 n1 n1 n1")
    c.job("blocked", 4, queue="b")
    c.job("x", priority=100)
    assert await c.evicted(within=30) == ["r4"]


async def test_a_guarantee_is_not_claimed_from_room_held_for_the_same_queue(start):
    c = await start(two(), n1=8)
    c.running("r", "n1", 2, queue="b", budgets=[1])
    c.job("big", 8)
    await c.after(10)
    c.job("small")
    assert await c.placed(within=100) == []


async def test_short_work_preempts_on_a_node_that_is_due_for_maintenance(start):
    c = await start(two(), n1=4)
    c.running("r", "n1", 4, queue="b")
    c.announce_maintenance("n1", START_S + 24 * HOUR)
    c.job("x", 4, limit=600)
    assert await c.evicted(within=30) == ["r1"]
    c.confirm()
    assert await c.placed() == ["x"]


async def test_placeholders_do_not_time_out_while_their_victims_leave(start):
    c = await start(two(), **slots(2))
    c.running("r", "n1", queue="b")
    c.app("x", placeholder_ask=size(2), placeholder_timeout_s=40, hard=True)
    c.ask("x", "ph", size(1), 2, task_group="w", placeholder=True)
    assert await c.evicted(within=90) == ["r1"]
    c.confirm()
    assert await c.placed() == ["ph#0", "ph#1"]


async def test_the_latest_job_does_not_hide_cheaper_victims(start):
    c = await start(two(), **slots(100))
    c.running("single", " ".join(f"n{i}" for i in range(1, 11)), queue="b")
    await c.after(5)
    c.gang("gang", 1, 90, queue="b")
    await c.sync()
    c.job("x")
    assert [key[:6] for key in await c.evicted(within=30)] == ["single"]
