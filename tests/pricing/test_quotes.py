"""The price of starting now, who is protected, and what else a quote says."""

import pytest

from corral_proto import rules as wire
from tests.pricing import cases
from tests.pricing.bidding import PROTECTED, fill, gist, market, quote
from tests.scenarios.cluster import SECOND, START_S, config, leaf, q, rules, size
from tests.support.hardware import ONE_GROUP, chips, pick, racks, request, seat

NO_FIT = "job does not fit on any node"
NO_GANG_FIT = "unable to schedule gang since minimum cardinality not met"
OPTS_OUT = {"preemptible": False}
TWO_NODES = "n1: a(4 @1), b(4 @6). n2: c(8 @4)"

# The cluster, the members' cores, and the answer.
PRICES = {
    "free room costs nothing": ("n1: a(8 @2). n2: b(4 @5)", [4], (0, "n2", "")),
    "the price is the highest bid, not the sum": (
        "n1: a(2 @1), b(2 @3), c(4 @7)",
        [4],
        (3, "n1", "a b"),
    ),
    "later members get what is left over": (TWO_NODES, [4] * 3, (4, "n1 n2 n2", "a c")),
    "members do not evict each other": (TWO_NODES, [4] * 4, (6, "n1 n1 n2 n2", "a b c")),
    "a gang that is too large": (TWO_NODES, [4] * 5, NO_GANG_FIT),
    "a member that is too large": (TWO_NODES, [9], NO_FIT),
    "no bid is a bid of 0": ("n1: a(8)", [4], (0, "n1", "a")),
    "nobody is better than a bid of 0": ("n1: a(8). n2: b(4 @5)", [4], (0, "n2", "")),
    "a victim that a dearer one makes needless stays": (
        "n1: a(2 @1), b(6 @3)",
        [4],
        (3, "n1", "b"),
    ),
}


@pytest.mark.parametrize(("picture", "sizes", "want"), **rules(PRICES))
async def test_prices(start, picture, sizes, want):
    cluster = await start()
    fill(cluster, picture)
    assert gist(await quote(cluster, *sizes)) == want


async def test_of_equal_bids_the_youngest_goes(start):
    cluster = await start()
    fill(cluster, "n1: a(4 @2). n2: c(8 @2)")
    await cluster.after(55)
    cluster.job("b", 4, on="n1", bid=2)
    await cluster.after(5)
    assert gist(await quote(cluster, 4)) == (2, "n1", "b")


@pytest.mark.parametrize(
    ("label", "want"),
    [
        ("", (1, "n1 n5", "a")),
        ("rack", (5, "n3 n4", "c d")),
        ("zone", "no nodes with uniformity label"),
        ("row", "uniformity label is not indexed"),
    ],
)
async def test_uniformity(start, label, want):
    cluster = await start(config(root={"props": {"corral.quote.indexed": "rack, zone"}}))
    r1, r2 = {"rack": "r1", "row": "x"}, {"rack": "r2"}
    picture = "n1: a(8 @1). n2: b(8 @9). n3: c(8 @4). n4: d(8 @5). n5:"
    fill(cluster, picture, n1=r1, n2=r1, n3=r2, n4=r2)
    assert gist(await quote(cluster, 8, 8, uniform=label)) == want


async def test_any_attribute_is_indexed_unless_the_config_lists_some(start):
    cluster = await start()
    fill(cluster, "n1: a(8 @3). n2:", n1={"row": "x"})
    assert gist(await quote(cluster, 4, 4, uniform="row")) == (3, "n1 n1", "a")
    assert gist(await quote(cluster, 4, 4, uniform="zone")) == "no nodes with uniformity label"


async def test_only_victims_that_hold_what_is_lacking_go(start):
    cluster = await start(n1={"vcore": "8", "gpu": 1})
    cluster.job("a", 2, on="n1", bid=1)
    cluster.job("b", {"vcore": "2", "gpu": 1}, on="n1", bid=4)
    cluster.job("c", 4, on="n1", **OPTS_OUT)
    assert gist(await quote(cluster, {"vcore": "2", "gpu": 1})) == (4, "n1", "b")
    assert gist(await quote(cluster, 6)) == PROTECTED + "work that opts out"
    assert gist(await quote(cluster, 9)) == NO_FIT


@pytest.mark.parametrize("dear_node", [True, False])
async def test_mixed_members_get_the_price_that_greedy_misses(start, dear_node):
    cluster = await start(n1=8, n2=4)
    cluster.job("a", 4, on="n2", bid=1)
    fill(cluster, "n3: b(8 @9)" * dear_node)
    found = await quote(cluster, 4, 8)
    assert (gist(found), found.nodes) == ((1, "n1 n2", "a"), ["n2", "n1"])


async def test_mixed_members_fit_where_the_largest_first_would_not(start):
    found = await quote(await start(n1=6, n2=4), 4, 3, 3)
    assert (found.price, found.nodes) == (0, ["n2", "n1", "n1"])


async def test_one_member_of_a_gang_costs_the_whole_gang(start):
    cluster = await start(n1=8, n2=8)
    cluster.running("g", "n1 n2", 8, min_members=2, bid=1)
    cluster.set_bid("g", "g2", 6)
    assert gist(await quote(cluster, 8, node_id="n1")) == (6, "n1", "g1 g2")
    assert gist(await quote(cluster, 8, protect=["g2"])).startswith(PROTECTED)
    fill(cluster, "n3: c(8 @4)")
    assert gist(await quote(cluster, 8)) == (4, "n3", "c")


async def test_a_gang_that_goes_anyway_may_free_a_better_rack(start):
    cluster = await start()
    fill(cluster, "n1: a(4 @1). n2:", n1={"rack": "r1"}, n2={"rack": "r2"})
    cluster.running("g", "n1 n2", 4, min_members=2, bid=5)
    assert gist(await quote(cluster, 8, uniform="rack")) == (5, "n2", "g1 g2")


async def test_a_member_beyond_the_minimum_goes_alone(start):
    cluster = await start(n1=8, n2=8)
    cluster.running("g", "n1 n2", 8, min_members=1, bid=1)
    assert gist(await quote(cluster, 8, node_id="n1")) == (1, "n1", "g1")


def b_with(**keys):
    return config(q("a"), q("b", **keys))


# Job x of queue b bids 1 and fills n1. The config, x's options, the request, and what protects x.
PROTECTIONS = {
    "an id": (b_with(), {}, {"protect": ["x"]}, "the ids given"),
    "opting out": (b_with(), OPTS_OUT, {}, "work that opts out"),
    "a required node": (b_with(), {"needs": "n1"}, {}, "work that requires its node"),
    "a guarantee": (b_with(guaranteed=4), {}, {}, "guarantees"),
    "a budget": (b_with(), {"budgets": [1]}, {}, "disruption budgets"),
    "a minimum run time": (
        b_with(props={"corral.preemption.minruntime": "1m"}),
        {},
        {},
        "minimum run times",
    ),
    "a queue's policy": (
        b_with(props={"preemption.policy": "disabled"}),
        {},
        {},
        "queues that disable preemption",
    ),
    "a fence": (
        config(q("a", props={"preemption.policy": "fence"}), q("b")),
        {},
        {"queue": "root.a"},
        "preemption fences",
    ),
}


@pytest.mark.parametrize(("text", "options", "fields", "cause"), **rules(PROTECTIONS))
async def test_protections(start, text, options, fields, cause):
    cluster = await start(text)
    fill(cluster, "n1: x(8 @1)", x={"queue": "b", **options})
    assert gist(await quote(cluster, 8, **fields)) == PROTECTED + cause
    fill(cluster, "n2: y(8 @7)")
    assert gist(await quote(cluster, 8, **fields)) == (7, "n2", "y")


async def test_foreign_work_is_protected(start):
    cluster = await start(n1=8)
    cluster.add_foreign("f", "n1", size(6))
    assert gist(await quote(cluster, 4)) == PROTECTED + "foreign allocations"


async def test_a_minimum_run_time_ends_while_the_core_is_idle(start):
    cluster = await start(leaf({"corral.preemption.minruntime": "1m"}))
    fill(cluster, "n1: x(8 @1)")
    await cluster.after(60)
    assert gist(await quote(cluster, 8)) == (1, "n1", "x")


async def test_a_guarantee_does_not_protect_from_its_own_queue(start):
    cluster = await start(b_with(guaranteed=8))
    fill(cluster, "n1: x(8 @1)", x={"queue": "b"})
    assert gist(await quote(cluster, 8, queue="root.b")) == (1, "n1", "x")


NODES = {
    "the cheapest that is not tainted": ({}, (2, "n2", "b")),
    "a selector": ({"selector": {"zone": "z"}}, (3, "n3", "c")),
    "a selector that nothing matches": ({"selector": {"zone": "y"}}, NO_FIT),
    "one node": ({"node_id": "n3"}, (3, "n3", "c")),
    "a toleration": ({"tolerations": ["gpu=yes:NoSchedule"]}, (1, "n1", "a")),
    "one for any value": ({"tolerations": ["gpu"]}, (1, "n1", "a")),
    "one for anything": ({"tolerations": ["*"]}, (1, "n1", "a")),
    "one for another value": ({"tolerations": ["gpu=no"]}, (2, "n2", "b")),
    "one for another effect": ({"tolerations": ["gpu:NoExecute"]}, (2, "n2", "b")),
}


@pytest.mark.parametrize(("fields", "want"), **rules(NODES))
async def test_nodes(start, fields, want):
    cluster = await start()
    hard, soft = ({"corral.io/taints": f"gpu=yes:{p}NoSchedule"} for p in ("", "Prefer"))
    fill(cluster, "n1: a(8 @1). n2: b(8 @2). n3: c(8 @3). n4:", n1=hard, n2=soft, n3={"zone": "z"})
    cluster.drain_node("n4")
    assert gist(await quote(cluster, 8, **fields)) == want


async def test_devices_must_come_free_in_one_ring(start):
    cluster = await start()
    cluster.add_node("n1", size(8), devices=chips(".. .."))
    for chip, bid in enumerate([1, 5, 2, 3]):
        cluster.job(f"on{chip}", on="n1", seat=seat(chip), bid=bid)
    pair = wire.Constraints(devices=request(pick(2, ONE_GROUP)))
    assert gist(await quote(cluster, 1, constraints=pair)) == (3, "n1", "on2 on3")


async def test_a_waiting_gang_keeps_its_topology(start):
    cluster = await start()
    r1, r2 = ({"block": "b", "rack": name} for name in ("r1", "r2"))
    picture = "n1: a(8 @1). n2: b(8 @9). n3: c(8 @4). n4: d(8 @5)"
    fill(cluster, picture, n1=r1, n2=r1, n3=r2, n4=r2)
    cluster.gang("g", 8, 2, topology=racks(required="rack"))
    assert gist(await quote(cluster, application="g")) == (5, "n3 n4", "c d")


async def test_a_waiting_gang_keeps_its_rules(start):
    cluster = await start()
    fill(cluster, "n1: a(8 @1). n2: b(4 @2), c(1 @6). n3: d(8 @7)", c={"memberships": [1]})
    apart = wire.Rule(kind="AT_MOST", group=1, scope="NODE")
    cluster.gang("g", 4, 2, rules=[apart], memberships=[1])
    assert gist(await quote(cluster, application="g")) == (6, "n1 n2", "a c")


async def test_an_application_is_not_priced_at_its_own_expense(start):
    cluster = await start()
    fill(cluster, "n1: x(8 @1). n2: y(8 @3)")
    cluster.ask("x", "more", size(8))
    assert gist(await quote(cluster, application="more")) == (3, "n2", "y")


async def test_quota_is_judged_once_the_victims_have_left(start):
    cluster = await start(config(q("a", max=8), q("b")))
    fill(cluster, "n1: x(8 @2). n2: y(8 @1)", y={"queue": "b"})
    found = await quote(cluster, 8, queue="root.a")
    assert (gist(found), found.admitted) == ((1, "n2", "y"), False)
    assert "root.a" in found.quota_reason
    assert (await quote(cluster, 8, queue="a", node_id="n1")).admitted
    assert (await quote(cluster, 8, queue="root.b")).admitted


async def test_the_start_without_evictions(start):
    async def wait_s(*sizes, **fields):
        start_ns = (await quote(cluster, *sizes, **fields)).estimated_start_ns
        return start_ns // SECOND - START_S if start_ns else None

    cluster = await start(market())
    fill(cluster, "n1: a(4 @1). n2: b(8 @1). n3: c(8 @1)", a={"limit": 60}, b={"limit": 600})
    assert [await wait_s(*sizes) for sizes in ([4], [8], [8, 8], [8] * 3)] == [0, 60, 600, None]
    cluster.gang("g", 8, 2)
    await cluster.after(5)
    assert await wait_s(application="g") == 600


async def test_room_that_is_held_is_free_to_a_bid_but_is_no_start_now(start):
    cluster = await start(market())
    fill(cluster, "n1: a(4 @1)")
    cluster.job("big", 8)
    assert await cluster.holders(after=5) == {"n1": "big"}
    found = await quote(cluster, 4)
    assert (gist(found), found.estimated_start_ns) == ((0, "n1", ""), 0)


async def test_prices_follow_the_cluster(start):
    cluster = await start()
    fill(cluster, "n1: a(8 @2). n2: b(8 @3)")
    assert gist(await quote(cluster, 8)) == (2, "n1", "a")
    cluster.set_bid("a", "a", 4)
    assert gist(await quote(cluster, 8)) == (3, "n2", "b")
    cluster.remove_node("n2")
    fill(cluster, "n0: c(8 @5)")
    assert gist(await quote(cluster, 8)) == (4, "n1", "a")
    await cluster.reload(leaf({"corral.market.maxbid": "1.5"}))
    assert (await quote(cluster, 8)).price == 1.5
    cluster.release("c", "c")
    assert gist(await quote(cluster, 8)) == (0, "n0", "")


def test_the_price_is_that_of_brute_force():
    assert cases.compare(range(40))["with victims"] > 10


@pytest.mark.slow
def test_the_price_is_that_of_brute_force_in_many_cases():
    seen = cases.compare(range(100, 400))
    assert min(seen[kind] for kind in ("with victims", "refused", "greedy too high")) > 0
