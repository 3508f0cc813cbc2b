"""Bids order the work and decide preemption. Also the spot price and the charges."""

from pathlib import Path

import pytest

from corral_core.config import parse_config
from corral_core.scheduler import Scheduler
from tests.pricing.bidding import fill, gist, market, quote, report
from tests.scenarios.cluster import config, q, rules, size
from tests.support.hardware import ONE_GROUP, chips, pick, racks, request, seat

EXAMPLE = Path(__file__).parents[2] / "examples" / "market.yaml"
TWO = market(q("a"), q("b"))
SAFE = {"preemptible": False}


async def confirm(cluster):
    for name in list(cluster.leaving):
        cluster.confirm(*name)
    return await cluster.placements()


async def test_bids_come_before_queues_priorities_and_age(start):
    cluster = await start(market(q("a"), q("p", q("b", props={"priority.offset": "9"}))), n1=8)
    cluster.job("none", priority=100, queue="p.b")
    cluster.job("low", bid=0.5, priority=100, queue="p.b")
    cluster.job("top", bid=7)
    cluster.job("high", bid=2, queue="p.b")
    cluster.job("late", bid=1)
    cluster.job("urgent", bid=1, priority=1)
    assert await cluster.placed() == ["top", "high", "urgent", "late", "low", "none"]


async def test_queues_with_equal_bids_share(start):
    cluster = await start(TWO, n1=4)
    cluster.job("x", 1, 4, bid=2)
    cluster.job("y", 1, 4, bid=2, queue="b")
    assert sorted(await cluster.placed()) == ["x#0", "x#1", "y#0", "y#1"]


async def test_with_market_mode_off_a_bid_does_nothing_until_it_is_switched_on(start):
    cluster = await start(n1=1)
    cluster.job("first")
    cluster.job("rich", bid=9)
    assert await cluster.placed() == ["first"]
    assert await cluster.evicted(within=100) == []
    assert [each.key for each in (await cluster.reload(market())).released] == ["first"]


@pytest.mark.parametrize(("bid", "starts"), [(4.001, True), (4, False), (None, False)])
async def test_only_a_bid_above_the_quote_starts_a_gang_as_quoted(start, bid, starts):
    cluster = await start(TWO)
    fill(cluster, "n1: a(4 @1), b(4 @6). n2: c(8 @4)", c={"priority": 50})
    assert gist(await quote(cluster, 4, 4, 4, queue="b")) == (4, "n1 n2 n2", "a c")
    cluster.gang("g", 4, 3, bid=bid, queue="b")
    assert await cluster.evicted(within=60) == ["a", "c"] * starts
    assert sorted((await confirm(cluster)).values()) == ["n1", "n2", "n2"] * starts


async def test_a_gang_bids_its_lowest(start):
    cluster = await start(market())
    fill(cluster, "n1: a(8 @3)")
    cluster.app("g", min_members=2)
    cluster.ask("g", "boss", size(4), bid=9)
    cluster.ask("g", "hand", size(4), bid=2)
    assert await cluster.evicted(within=20) == []
    assert "its bid of 2 is not above the price" in (await cluster.why("g")).message
    cluster.set_bid("g", "hand", 4)
    assert await cluster.evicted() == ["a"]


async def test_placeholders_bid_for_their_gang(start):
    cluster = await start(market())
    fill(cluster, "n1: a(8 @3)")
    cluster.job("g", 4, 2, placeholder_ask=size(8), task_group="t", placeholder=True, bid=4)
    assert await cluster.evicted(within=1) == ["a"]
    assert list(await confirm(cluster)) == ["g#0", "g#1"]


async def test_a_running_bid_can_rise_and_fall(start):
    cluster = await start(market())
    fill(cluster, "n1: a(8 @1)")
    cluster.set_bid("a", "a", 5)
    cluster.job("x", 8, bid=3)
    assert await cluster.evicted(within=60) == []
    cluster.set_bid("a", "a", 2)
    assert await cluster.evicted(within=15) == ["a"]


@pytest.mark.parametrize("count", [None, 2])
async def test_a_bid_that_changes_while_victims_leave_evicts_no_more(start, count):
    cluster = await start(market())
    fill(cluster, "n1: a(8 @1). n2: b(8 @2)")
    cluster.job("x", 4, count, min_members=count or 0, bid=3)
    assert await cluster.evicted(within=1) == ["a"]
    cluster.job("other", 8, bid=0.5)
    cluster.set_bid("x", "x", 4)
    assert await cluster.evicted(within=5) == []
    assert list((await confirm(cluster)).values()) == ["n1"] * (count or 1)


async def test_a_victim_that_asks_again_does_not_fight_back(start):
    cluster = await start(market())
    fill(cluster, "n1: a(8 @1)")
    cluster.job("x", 8, bid=2)
    assert await cluster.evicted(within=1) == ["a"]
    cluster.ask("a", "again", size(8), bid=1)
    assert await confirm(cluster) == {"x": "n1"}
    assert await cluster.evicted(within=600) == []


# Job a of queue a bids 3 and fills n1. Queues a and b, a's options, and those of x in b.
NO_EVICTION = {
    "a cap lowers a bid": ({}, {"props": {"corral.market.maxbid": "3"}}, {}, {}),
    "a bid lifts no maximum": ({}, {"max": 4}, {}, {}),
    "a guarantee protects": ({"guaranteed": 8}, {}, {}, {}),
    "a guarantee gives no right to evict": ({}, {"guaranteed": 8}, {}, {"bid": 1}),
    "work that opts out stays": ({}, {}, SAFE, {}),
    "a budget protects": ({}, {}, {"budgets": [1]}, {}),
    "a bidder may decline to preempt": ({}, {}, {}, {"may_preempt": False}),
}


@pytest.mark.parametrize(("a", "b", "running", "bidder"), **rules(NO_EVICTION))
async def test_no_eviction(start, a, b, running, bidder):
    cluster = await start(market(q("a", **a), q("b", **b)))
    fill(cluster, "n1: a(8 @3)", a=running)
    cluster.job("x", 8, queue="b", **{"bid": 100} | bidder)
    assert await cluster.evicted(within=100) == []


async def test_a_cap_lowers_a_running_bid_too(start):
    cluster = await start(market(q("a", props={"corral.market.maxbid": "2"}), q("b")))
    fill(cluster, "n1: a(8 @100)")
    cluster.job("x", 8, queue="b", bid=3)
    assert await cluster.evicted(within=1) == ["a"]


async def test_a_cap_holds_below_it_even_in_queues_that_rules_create(start):
    def capped(most):
        loose = q("a", props={"corral.market.maxbid": "50"})
        rule = {"name": "provided", "create": True}
        return market(loose, props={"corral.market.maxbid": most}, placementrules=[rule])

    cluster = await start(capped("2"))
    fill(cluster, "n1: a(4 @100), b(4 @100)", b={"queue": "new.leaf"})
    assert [victim.bid for victim in (await quote(cluster, 8)).victims] == [2, 2]
    await cluster.reload(capped("70"))
    assert [victim.bid for victim in (await quote(cluster, 8)).victims] == [50, 70]


async def test_a_bid_wins_once_the_minimum_run_time_is_over(start):
    cluster = await start(market(props={"corral.preemption.minruntime": "100s"}))
    fill(cluster, "n1: a(8 @1)")
    cluster.job("x", 8, bid=2)
    assert await cluster.evicted(within=99) == []
    assert await cluster.evicted(within=1) == ["a"]


async def test_a_bid_buys_room_on_nodes_and_not_quota(start):
    cluster = await start(market(q("a", max=8), q("b")))
    fill(cluster, "n1: a(4 @1), b(4 @2). n2:")
    found = await quote(cluster, 4, queue="a")
    assert (gist(found), found.admitted) == ((0, "n2", ""), False)
    cluster.job("x", 4, bid=3)
    assert await cluster.evicted(within=60) == []


@pytest.mark.parametrize("count", [None, 2])
@pytest.mark.parametrize("queue", ["a", "b"])
async def test_room_that_was_held_for_a_lower_bid_goes_to_a_higher_one(start, queue, count):
    cluster = await start(TWO)
    fill(cluster, "n1: a(8)", a=SAFE)
    cluster.job("low", 8 // (count or 1), count, min_members=count or 0, bid=1)
    assert await cluster.holders(after=10) == {"n1": "low"}
    cluster.job("high", 8, bid=2, queue=queue)
    await cluster.after(10)
    cluster.release("a", "a")
    assert await cluster.placed() == ["high"]


async def test_a_higher_bid_that_cannot_start_keeps_nobody_waiting(start):
    cluster = await start(TWO)
    fill(cluster, "n1: a(8)", a=SAFE)
    cluster.job("low", 8, bid=1)
    cluster.job("huge", 9, bid=2, queue="b")
    await cluster.after(10)
    cluster.release("a", "a")
    assert await cluster.placed() == ["low"]


async def test_estimates_go_by_bids(start):
    cluster = await start(
        market(q("a", props={"priority.offset": "9"}), q("b")), reservations=False
    )
    fill(cluster, "n1: a(8)", a=SAFE | {"limit": 100})
    cluster.job("low", 8, bid=1, limit=10)
    cluster.job("high", 8, bid=2, limit=50, queue="b")
    await cluster.sync()
    assert await cluster.estimates() == {"high": 100, "low": 150}


async def test_devices_and_domains_hold(start):
    cluster = await start(market())
    for node, rack, bids in [("n1", "r1", "1515"), ("n2", "r1", "5522"), ("n3", "r2", "1111")]:
        where = {"block": "b", "rack": rack}
        cluster.add_node(node, size(8), attributes=where, devices=chips(".. .."))
        for chip, bid in enumerate(bids):
            cluster.job(f"{node}-{chip}", on=node, seat=seat(chip), bid=bid)
    pair = request(pick(2, ONE_GROUP))
    cluster.gang("g", 1, 3, bid=5, devices=pair, topology=racks(required="rack"))
    assert await cluster.evicted(within=30) == []
    price, nodes, victims = gist(await quote(cluster, application="g"))
    assert (price, len(victims.split())) == (5, 6)
    cluster.set_bid("g", "g", 6)
    assert await cluster.evicted() == victims.split()
    assert sorted((await confirm(cluster)).values()) == nodes.split()


BAD_BIDS = {
    "-1": "it is negative",
    "NaN": "it is NaN",
    "inf": "it is infinite",
    "-Infinity": "it is infinite",
    "1e999": "it is above the limit",
    "1,5": "it is not a number",
    "1_0": "it is not a number",
    "": "it is not a number",
}


@pytest.mark.parametrize(("bid", "cause"), BAD_BIDS.items())
async def test_a_bad_bid_is_refused_and_changes_nothing(start, bid, cause):
    cluster = await start(market())
    fill(cluster, "n1: a(8 @3)")
    await cluster.sync()
    cluster.job("x", bid=bid)
    cluster.set_bid("a", "a", bid)
    rejected = (await cluster.sync()).rejected
    assert [cause in each.reason for each in rejected] == [True, True]
    assert gist(await quote(cluster, 8)) == (3, "n1", "a")


@pytest.mark.parametrize("bid", [" 2.5\r\n", "\ufeff2.50", "+25E-1"])
async def test_a_bid_as_people_type_it(start, bid):
    cluster = await start(n1=1)
    cluster.job("a", bid=bid)
    assert (await quote(cluster, 1)).price == 2.5


async def test_running_work_with_a_bad_bid_is_booked_at_0(start):
    cluster = await start(n1=1)
    cluster.job("a", on="n1", bid="lots")
    assert gist(await quote(cluster, 1)) == (0, "n1", "a")


@pytest.mark.parametrize("way", ["snapshot", "replay"])
async def test_bids_survive(start, way):
    cluster = await start(market(), reservations=False)
    fill(cluster, "n1: a(4 @1), b(4 @9)")
    cluster.job("low", 4, bid=0.25, priority=7)
    cluster.job("high", 4, bid=0.125)
    await cluster.sync()
    cluster.set_bid("a", "a", 2.5)
    cluster.set_bid("high", "high", 0.5)
    await cluster.sync()
    if way == "replay":
        await cluster.reconnect()
    else:
        restored = Scheduler.restore(cluster.scheduler.snapshot())
        cluster.scheduler = cluster._query._engine.scheduler = restored
    assert gist(await quote(cluster, 4)) == (2.5, "n1", "a")
    cluster.release("a", "a")
    assert await cluster.placed() == ["high"]


def charges(info):
    return {
        each.queue[5:]: (each.units, each.price, each.charge, each.value) for each in info.charges
    }


async def test_the_spot_price_and_the_charges(start):
    cluster = await start(market(q("a"), q("b"), q("c"), props={"corral.market.cutoff": "0.5"}))
    fill(cluster, "n1: x(4 @9)")
    info = await report(cluster)
    assert (info.spot_price, info.price_setter, charges(info)) == (0, "", {"a": (4, 0, 0, 36)})

    cluster.job("y", 2, bid=5, queue="b")
    cluster.job("z", 2, bid=3, queue="c")
    info = await report(cluster)
    assert (info.spot_price, info.price_setter) == (5, "root.b")
    # The setter pays the next bid of another queue, and what comes after it is not billed.
    assert charges(info) == {"a": (4, 5, 20, 36), "b": (2, 3, 6, 10), "c": (0, 5, 0, 6)}

    cluster.job("waits", 8, bid=4, queue="c")
    assert charges(await report(cluster))["b"] == (2, 4, 8, 10)


async def test_a_gang_sets_the_spot_price_with_its_lowest_bid(start):
    cluster = await start(market(), n1=8)
    cluster.running("g", "n1 n1", 4, min_members=2, bid=6)
    cluster.set_bid("g", "g1", 2)
    info = await report(cluster)
    assert (info.spot_price, charges(info)) == (2, {"a": (8, 0, 0, 16)})


async def test_indicative_shapes_are_priced_each_on_its_own(start):
    shapes = {
        "one": "resources=vcore=8 uniform=zone",
        "pair": "members=2 resources=vcore=8",
        "huge": "members=3 resources=vcore=8",
        "lost": "resources=vcore=1 queue=nowhere",
    }
    props = {f"corral.market.shape.{name}": text for name, text in shapes.items()}
    cluster = await start(config(root={"props": props}))
    fill(cluster, "n1: a(8 @2). n2: b(8 @3)")
    info = await report(cluster)
    assert {s.name: (s.evaluated, s.price if s.schedulable else s.reason) for s in info.shapes} == {
        "one": (True, 2),
        "pair": (True, 3),
        "huge": (True, "unable to schedule gang since minimum cardinality not met"),
        "lost": (False, "there is no queue 'root.nowhere'"),
    }
    assert (info.enabled, len(info.charges)) == (False, 0)


BAD_PROPERTIES = {
    "corral.market.maxbid": ("-1", "it is negative"),
    "corral.market.cutoff": ("90%", "expected a number from 0 to 1"),
    "corral.market.unit": ("vcore", "is not like memory=8Gi"),
    "corral.market.shape.x": ("member=2 resources=vcore=1", "unknown key 'member'"),
}


@pytest.mark.parametrize(("key", "case"), BAD_PROPERTIES.items())
def test_a_bad_property_is_warned_of(key, case):
    (warning,) = parse_config(market(props={key: case[0]})).warnings
    assert case[1] in str(warning)


@pytest.mark.parametrize("queue", ["default", "new"])
async def test_the_example(start, queue):
    assert not parse_config(EXAMPLE.read_text()).warnings
    cluster = await start(EXAMPLE.read_text(), n1={"vcore": "8", "memory": "32Gi"})
    cluster.job("old", 8, bid=2, queue="default")
    assert await cluster.placed() == ["old"]
    info = await report(cluster)
    assert (info.spot_price, info.shapes[0].price) == (2, 2)
    cluster.job("x", 8, bid=3, queue=queue)
    assert await cluster.evicted(within=1) == ["old"]
