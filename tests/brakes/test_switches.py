"""What each brake stops, and what it leaves alone."""

import pytest
from grpc import StatusCode

from corral_core.server.engine import StreamError
from corral_proto import pricing, query
from tests.brakes.switches import brake, release
from tests.scenarios.cluster import HOUR, config, leaf, partition, partitions, q, rules, size, slots
from tests.scenarios.test_placeholders import real, reserve
from tests.scenarios.test_preemption import capped

TREE = config(q("p", q("x"), q("y")), q("a"))
VIP = config(q("a", guaranteed=20), q("b"))

# A brake, the jobs that still start, and what the others are told.
STOPS = {
    "a leaf": (("queue", "root.p.x"), {}, "a y", "has stopped queue root.p.x"),
    "a parent, as people type it": (("queue", " P "), {}, "a", "has stopped queue root.p"),
    "root": (("queue", "root"), {}, "", "has stopped queue root"),
    "a partition": (("partition",), {"partition": "Default"}, "", "has stopped partition default"),
    "an application": (("application", "x"), {"note": "ask\nAnn"}, "a y", "x: ask Ann"),
}


@pytest.mark.parametrize(("what", "more", "starting", "words"), **rules(STOPS))
async def test_nothing_starts_under_a_brake(start, what, more, starting, words):
    c = await start(TREE, n1=9)
    c.running("old", "n1", queue="p.x")
    await brake(c, *what, force=True, **more)
    c.job("x", queue="p.x")
    c.gang("y", 1, 1, queue="p.y")
    c.job("a")
    outcome = await c.after(HOUR)
    assert " ".join(sorted(each.application for each in outcome.allocated)) == starting
    assert outcome.released == []
    assert (await c.queues())["root.p.x"].state == (
        "Active" if what[0] == "application" else "Stopped"
    )
    assert (await c.kind("x"), (await c.why("x")).message.endswith(words)) == ("BRAKE", True)
    assert (await release(c, *what, **more)).changed
    assert len(await c.placed()) == 3 - len(starting.split())
    assert not (await release(c, *what, **more)).changed


async def test_a_brake_outlasts_a_reload_and_a_new_registration_and_keeps_to_its_partition(start):
    c = await start(partitions(partition(), partition(name="gpu")), n1=1)
    c.add_node("g1", size(1), partition="gpu")
    await brake(c, "queue", "a", partition="gpu")
    await c.reload(partitions(partition(q("a"), q("b")), partition(q("a"), q("b"), name="gpu")))
    c.job("here")
    c.job("there", partition="gpu")
    assert [each.key for each in (await c.reconnect()).allocated] == ["here"]
    await release(c, "queue", "a")
    assert await c.placed() == ["there"]


async def test_held_work_is_in_nobody_s_way(start):
    c = await start(leaf({"application.sort.policy": "stateaware"}), n1=2)
    c.job("old", on="n1", tags={"application.stateaware.disable": "true"})
    c.job("large", 2, priority=9)
    assert await c.reserved(after=60) == {"n1": "large"}
    c.job("small")
    assert await c.placed() == []
    await brake(c, "application", "large")
    assert await c.placed() == ["small"]


async def test_held_work_evicts_nothing_and_can_be_evicted(start):
    c = await start(VIP, n1=1)
    c.running("low", "n1", queue="b")
    c.job("vip")
    await brake(c, "application", "vip")
    await brake(c, "application", "low")
    assert await c.evicted(within=HOUR) == []
    await release(c, "application", "vip")
    assert await c.evicted() == ["low1"]


async def test_a_held_gang_loses_neither_its_members_nor_its_placeholders(start):
    c = await start(n1=4)
    c.running("short", "n1 n1", min_members=2, mend_timeout_s=60)
    reserve(c, placeholder_timeout_s=60, hard=True)
    await brake(c, "queue", "a")
    c.release("short", "short1")
    real(c, "r")
    assert await c.evicted(within=HOUR) == []
    await release(c, "queue", "a")
    assert await c.evicted(within=59) == ["p1"]  # For the real ask.
    assert await c.evicted(within=1) == ["p2", "short2"]


async def for_a_guarantee(start):
    c = await start(VIP, n1=1)
    c.running("v", "n1", queue="b")
    c.job("x")
    return c


async def for_priority(start):
    c = await start(leaf({"corral.preemption.priority": "enabled"}), n1=1)
    c.running("v", "n1")
    c.gang("x", 1, 1, priority=1)
    return c


async def for_a_required_node(start):
    c = await start(n1=1)
    c.running("v", "n1")
    await brake(c, "evictions")
    c.job("x", needs="n1")
    return c


async def for_a_bid(start):
    c = await start(config(root={"props": {"corral.market": "enabled"}}), n1=1)
    c.running("v", "n1")
    c.ask("v", "v1", size(1), node="n1", tags={"corral.io/bid": "1"})
    await brake(c, "evictions")
    c.app("x")
    c.ask("x", "x", size(1), tags={"corral.io/bid": "2"})
    return c


async def for_a_maximum(start):
    c = await start(capped(2), n1=2)
    c.running("w", "n1")
    c.running("v", "n1")
    await c.reload(capped(1))
    return c


async def of_a_short_gang(start):
    c = await start(n1=2)
    c.running("v", "n1 n1", min_members=2)
    await c.sync()
    c.release("v", "v2")
    return c


@pytest.mark.parametrize(
    "scene",
    [for_a_guarantee, for_priority, for_a_required_node, for_a_bid, for_a_maximum, of_a_short_gang],
)
async def test_every_kind_of_eviction_waits_for_the_brake(start, scene):
    c = await scene(start)
    await brake(c, "evictions")
    assert await c.evicted(within=3 * HOUR) == []
    if "x" in await c.applications():
        assert await c.kind("x") == "EVICTION_BRAKE"
        assert (await c.why("x")).message.endswith("a brake has stopped all evictions")
    await release(c, "evictions")
    assert await c.evicted() == ["v1"]


async def test_unplanned_work_over_a_maximum_stays_while_evictions_are_stopped(start):
    c = await start(config(q("a", max=1)), n1=9)
    await brake(c, "evictions")
    c.running("late", "n1 n1")
    c.ask("late", "stays", size(1), node="n1", tags={"corral.io/unplanned": "true"})
    assert await c.evicted() == []
    await release(c, "evictions")
    c.ask("late", "goes", size(1), node="n1", tags={"corral.io/unplanned": "true"})
    assert await c.evicted() == ["goes"]


async def test_placeholders_are_replaced_and_time_out_while_evictions_are_stopped(start):
    c = await start(n1=2)
    await brake(c, "evictions")
    reserve(c, placeholder_timeout_s=60)
    real(c, "r")
    assert await c.evicted(within=60) == ["p1", "p2"]


async def times_of_evictions(c, seconds, each=None):
    """Victims leave at once. Returns how many were told to at each time."""
    times = {}
    for _ in range(seconds // 10):
        if victims := await c.evicted(within=10):
            times[c.elapsed] = len(victims)
            c.confirm()
        if each:
            each()
    return times


async def test_the_cap_spaces_plans_by_their_size_and_never_splits_one(start):
    c = await start(VIP, **slots(6))
    c.running("pair", "n1 n2", queue="b", min_members=2)
    c.running("low", "n3 n4 n5 n6", queue="b")
    await brake(c, "rate", per_minute=2)
    c.gang("large", 1, 3)
    c.job("one")
    c.gang("two", 1, 2)
    assert await times_of_evictions(c, 60) == {30: 3}
    assert "under the cap" in (await c.why("one")).message
    assert await times_of_evictions(c, 200) == {120: 1, 150: 2}


async def test_a_stream_of_urgent_small_plans_cannot_starve_a_large_one(start):
    c = await start(VIP, **slots(20))
    c.running("low", " ".join(slots(20)), queue="b")
    await brake(c, "rate", per_minute=6)
    c.job("stream", 1, 10, priority=9)
    c.gang("large", 1, 10)
    assert await times_of_evictions(c, 150) == {30: 1, 40: 1, 50: 10, 150: 1}


async def test_a_plan_that_has_begun_is_seen_through_under_the_cap(start):
    c = await start(VIP, **slots(3))
    c.running("low", "n1 n2 n3", queue="b")
    await brake(c, "rate", per_minute=1)
    c.gang("g", 1, 2)
    stays, goes = await c.evicted(within=30)
    c.confirm("low", goes)
    c.refuse_eviction("low", stays)
    assert len(await c.evicted(within=1)) == 1
    c.confirm()
    assert len(await c.placed()) == 2


async def test_a_queue_is_trimmed_a_minute_s_worth_at_a_time_until_the_cap_is_raised(start):
    c = await start(capped(10), n1=10)
    c.running("r", "n1 " * 10)
    await brake(c, "rate", per_minute=2)
    await c.reload(capped(1))
    assert await times_of_evictions(c, 150) == {60: 2, 120: 2}
    await brake(c, "rate", per_minute=6)
    assert await times_of_evictions(c, 60) == {160: 5}


async def test_quotes_estimates_and_remedies_tell_of_a_brake(start):
    c = await start(n1=1)
    c.job("old", on="n1", limit=60)
    c.job("x", limit=60)
    assert await c.placed() == []
    assert await c.estimates() == {"x": 60}
    await brake(c, "evictions")
    quote = await c._query.Quote(pricing.QuoteRequest(application="x"), None)
    assert (quote.admitted, quote.quota_reason) == (False, "a brake has stopped all evictions")
    await brake(c, "application", "x")
    assert await c.estimates() == {"x": None}
    answer = await c._query.Why(query.WhyRequest(name="x", remedies=True), None)
    (found,) = answer.explanations
    assert not found.remedies
    assert found.remedies_note == "no change starts it while a brake holds application x"


BAD, MISSING = StatusCode.INVALID_ARGUMENT, StatusCode.NOT_FOUND
REFUSED = {
    "no kind": (("kind_unspecified",), {}, BAD, "must be one of"),
    "the core's own kind": (("fault", "x"), {}, BAD, "must be one of"),
    "a queue with no name": (("queue",), {}, BAD, "needs a name"),
    "evictions with one": (("evictions", "a"), {}, BAD, "takes no name"),
    "no partition": (("partition",), {}, BAD, "needs a partition"),
    "a rate of 0": (("rate",), {}, BAD, "from 1 to"),
    "a long note": (("evictions",), {"note": "x" * 257}, BAD, "longer than 256"),
    "a mistyped queue": (("queue", "b"), {}, MISSING, "no queue is named 'root.b'"),
    "a mistyped partition": (("evictions",), {"partition": "x"}, MISSING, "no partition"),
    "a mistyped application": (("application", "x"), {}, MISSING, "no unfinished application"),
    "another resource manager": (("evictions",), {"rm_id": "x"}, MISSING, "no resource manager"),
}


@pytest.mark.parametrize(("what", "more", "code", "words"), **rules(REFUSED))
async def test_a_bad_request_changes_nothing(start, what, more, code, words):
    c = await start()
    with pytest.raises(StreamError, match=words) as refusal:
        await brake(c, *what, **more)
    assert (refusal.value.code, c.scheduler.tenants["mock"].brakes) == (code, ())
