"""Where the members of a set go, how it is mended, and what it holds and evicts.

A cluster is a picture of its nodes of one core, with a space between racks and "|" between blocks.
Racks are a, b and so on, and "b2" is the node in slot 2 of the second. "." is free, "x" runs
ordinary work, and "X" work that outranks all.
"""

from string import ascii_lowercase

import pytest

from corral_proto import rules as predicates
from corral_proto import topology as wire
from tests.scenarios.cluster import START_S, config, leaf, q, rules, size
from tests.support.hardware import ONE_GROUP, chips, pick, racks, request, seat

BY_PRIORITY = {"corral.preemption.priority": "enabled", "preemption.delay": "1s"}
ONE_RACK, ONE_BLOCK = racks(required="rack"), racks(required="block")
NEVER, AT_ANY_COST = wire.NEVER, wire.AT_ANY_COST


def rows(spanning=wire.BY_THE_RULES):
    return racks(rows={"width": 3, "slot": "slot", "spanning": spanning})


def sharing(shared=1, spanning=wire.BY_THE_RULES):
    return racks(sharing={"width": 3, "shared": shared, "spanning": spanning})


def blocks(chunk, spares=0):
    return racks(blocks={"spares": spares}, chunk=chunk)


@pytest.fixture
def build(start):
    """What runs on a node is an application of the node's name. `limits` has theirs."""

    async def build(picture, text=None, *, cores=1, limits=None, devices=()):
        cluster, names = await start(text), iter(ascii_lowercase)
        for block, part in enumerate(picture.split("|")):
            for marks, rack in zip(part.split(), names, strict=False):
                for slot, mark in enumerate(marks):
                    node = f"{rack}{slot}"
                    where = {"block": str(block), "rack": rack, "slot": str(slot)}
                    cluster.add_node(node, size(cores), attributes=where, devices=devices)
                    if mark != ".":
                        priority, limit = 9 * (mark == "X"), (limits or {}).get(node)
                        cluster.job(node, cores, on=node, priority=priority, limit=limit)
        assert await cluster.placed() == []
        return cluster

    return build


def submit(cluster, name, count, topology, *, least=None, **options):
    """A gang whose member of rank 0 is `name`0, and so on."""
    cluster.app(name, min_members=least or count)
    for rank in range(count):
        cluster.ask(name, f"{name}{rank}", size(1), topology=topology, rank=rank, **options)


async def nodes_of(cluster, name, within=0):
    """In the order of their ranks."""
    assert (await cluster.after(within)).rejected == []
    members = [each for each in cluster.allocations.values() if each.application == name]
    return " ".join(each.node for each in sorted(members, key=lambda each: each.seat.rank))


def free(cluster, nodes):
    for node in nodes.split():
        cluster.remove_application(node)


# The cluster, the topology, the number of members, and their nodes.
PLACES = {
    "the rack with the least room that is enough": (".... x... xxx.", racks(), 2, "b1 b2"),
    "then the block with the least": (".. .. .. | .. x.", racks(), 3, "d0 d1 e1"),
    "then anywhere": (".. | x.", racks(), 3, "a0 a1 b1"),
    "as few racks as will do": (".xx ... ..x", racks(), 5, "b0 b1 b2 c0 c1"),
    "the rest goes to the tightest rack": ("... ..x .xx", racks(), 4, "a0 a1 a2 c0"),
    "a required rack is never left": (".. ..", ONE_RACK, 3, ""),
    "a required block is never left": (".. | ..", ONE_BLOCK, 3, ""),
    "a required block is the tightest": ("... | .x x.", ONE_BLOCK, 2, "b0 c1"),
    "unless a rack is preferred": (
        "... | .x x.",
        racks(required="block", preferred="rack"),
        2,
        "a0 a1",
    ),
    "a preference gives way": (".. ..", racks(preferred="rack"), 3, "a0 a1 b0"),
    "a chunk stays in one rack": ("... ...", racks(chunk=2), 4, "a0 a1 b0 b1"),
    "odd nodes make no chunk": ("... .xx", racks(chunk=2), 4, ""),
    "the last chunk may be short": (".. .x", racks(chunk=2), 3, "a0 a1 b0"),
    "a chunk may be of an outer level": (
        ". . . | . .",
        racks(chunk=2, chunk_level="block"),
        4,
        "a0 b0 d0 e0",
    ),
    "a block that holds no chunks is passed over": (
        "... . | ... ...",
        racks(required="block", chunk=2),
        4,
        "c0 c1 d0 d1",
    ),
    "rows: a small set takes the tightest rack": ("... x..", rows(), 2, "b1 b2"),
    "rows: a large one takes empty racks": ("x.. ... ...", rows(), 5, "b0 b1 b2 c0 c1"),
    "rows: or else one node from each slot": ("..x xx.", rows(), 3, "a0 a1 b2"),
    "rows: two of one slot make no row": ("..x .xx", rows(), 3, ""),
    "rows: unless it spans at any cost": ("..x .xx", rows(AT_ANY_COST), 3, "a0 a1 b0"),
    "rows: never means one rack": ("... ...", rows(NEVER), 4, ""),
    "sharing: a small set takes the tightest rack": ("... x..", sharing(), 2, "b1 b2"),
    "sharing: a large one the largest first": ("x.. ... xx.", sharing(), 5, "b0 b1 b2 a1 a2"),
    "sharing: never means one rack": ("... ...", sharing(1, NEVER), 4, ""),
    "blocks: each is inside a rack": ("... .xx ..x", blocks(2), 4, "c0 c1 a0 a1"),
    "blocks: the last may be short": ("... .xx", blocks(3), 4, "a0 a1 a2 b0"),
    "blocks: odd nodes make none": ("... .xx", blocks(2), 4, ""),
    "blocks: a rack keeps its spares": ("..x ...", blocks(2, spares=1), 2, "b0 b1"),
    "blocks: unless there is no other way": ("..x .xx", blocks(2, spares=1), 2, "a0 a1"),
}


@pytest.mark.parametrize(("picture", "topology", "count", "expected"), **rules(PLACES))
async def test_a_new_set(build, picture, topology, count, expected):
    cluster = await build(picture)
    submit(cluster, "x", count, topology)
    assert await nodes_of(cluster, "x") == expected


# The cluster, two sets that come one after the other, and the nodes of the second.
NEIGHBOURS = {
    "rows: two spanning sets share no rack": ("... ... .xx", (4, rows()), (3, rows()), ""),
    "rows: not at any cost": ("... ... .xx", (4, rows()), (3, rows(AT_ANY_COST)), ""),
    "rows: a set that stays in it may": ("... ...", (4, rows()), (2, rows()), "b1 b2"),
    "sharing: the last rack is shared": (
        "... ... ..x",
        (4, sharing()),
        (4, sharing()),
        "c0 c1 b1 b2",
    ),
    "sharing: not if the first shares none": ("... ... ..x", (4, sharing(0)), (4, sharing()), ""),
    "sharing: nor if the second does": ("... ... ..x", (4, sharing()), (4, sharing(0)), ""),
    "sharing: a strict set's rack is not degraded": (
        "... ... ..x",
        (4, sharing()),
        (4, sharing(0, AT_ANY_COST)),
        "",
    ),
    "sharing: a lenient one's is": (
        "... ... ..x",
        (4, sharing(1, AT_ANY_COST)),
        (4, sharing(0, AT_ANY_COST)),
        "c0 c1 b1 b2",
    ),
    "sharing: a small set goes where others cannot": (
        "... ... .xx",
        (4, sharing(0)),
        (1, sharing()),
        "b1",
    ),
}


@pytest.mark.parametrize("restart", [False, True], ids=["", "after a restart"])
@pytest.mark.parametrize(("picture", "first", "second", "expected"), **rules(NEIGHBOURS))
async def test_a_set_beside_another(build, picture, first, second, expected, restart):
    cluster = await build(picture)
    submit(cluster, "x", *first)
    assert await nodes_of(cluster, "x") == "a0 a1 a2 b0"
    if restart:
        await cluster.reconnect()
    submit(cluster, "y", *second)
    assert await nodes_of(cluster, "y") == expected


async def test_a_mark_goes_with_its_set(build):
    cluster = await build("... ... .xx")
    submit(cluster, "x", 4, rows())
    submit(cluster, "y", 3, rows())
    assert await nodes_of(cluster, "y") == ""
    assert list(cluster.allocations["x", "x0"].seat.marks) == [wire.SPANS]
    cluster.remove_application("x")
    assert await nodes_of(cluster, "y") == "a0 a1 a2"


@pytest.mark.parametrize(("topology", "expected"), [(racks(), "a0 a0"), (blocks(2), "a0 a1")])
async def test_only_the_default_puts_members_on_one_node(build, topology, expected):
    cluster = await build("..", cores=2)
    submit(cluster, "x", 2, topology)
    assert await nodes_of(cluster, "x") == expected


async def test_racks_of_one_name_in_two_blocks_are_two_and_a_node_needs_every_level(start):
    cluster = await start()
    for node, where in {"n1": {"block": "1"}, "n2": {"block": "2"}, "n3": {}, "n4": {}}.items():
        cluster.add_node(node, size(1), attributes={"rack": "r"} | where)
    submit(cluster, "x", 2, ONE_RACK)
    assert await nodes_of(cluster, "x") == ""
    cluster.set_attributes("n3", {"block": "2", "rack": "r"})
    assert await nodes_of(cluster, "x") == "n2 n3"


async def test_a_counted_ask_gets_the_lowest_ranks(build):
    cluster = await build(".. ..")
    cluster.gang("x", 1, 4, topology=racks(chunk=2))
    assert await nodes_of(cluster, "x") == "a0 a1 b0 b1"
    assert [each.seat.rank for each in cluster.allocations.values()] == [0, 1, 2, 3]


async def test_a_rack_counts_only_if_its_nodes_have_the_devices(build):
    cluster = await build(".. ...", devices=chips(".. .."))
    cluster.add_foreign("theirs", "a0", {"memory": 0}, seat=seat(1, 2))
    submit(cluster, "x", 2, ONE_RACK, devices=request(pick(2, ONE_GROUP)), selector={"block": "0"})
    cluster.set_devices("a1", chips(".! !."))
    assert await nodes_of(cluster, "x") == "b0 b1"


async def test_rules_between_members_hold_inside_the_domain(build):
    cluster = await build(". ..", cores=2)
    apart = predicates.Rule(kind=predicates.Rule.AT_MOST, group=1, key="slot", limit=0)
    submit(cluster, "x", 2, ONE_RACK, rules=[apart], memberships=[1])
    assert await nodes_of(cluster, "x") == "b0 b1"


async def test_a_leader_and_its_workers_share_a_rack(build):
    cluster = await build(".. ...", cores=2)
    cluster.app("x", min_members=3)
    cluster.ask("x", "leader", size(1), topology=ONE_RACK, rank=0)
    cluster.ask("x", "workers", size(2), 2, topology=ONE_RACK)
    assert await nodes_of(cluster, "x") == "b2 b0 b1"


async def test_two_sets_of_one_gang_start_together(build):
    cluster = await build(".. .x")
    cluster.app("x", min_members=4)
    for name in "pq":
        cluster.ask("x", name, size(1), 2, topology=racks(name=name, required="rack"))
    assert await cluster.placed() == []
    free(cluster, "b1")
    assert await cluster.placements() == {"p#0": "a0", "p#1": "a1", "q#0": "b0", "q#1": "b1"}


async def test_a_gang_takes_a_rack_with_room_for_its_extras(build):
    cluster = await build(".. ...")
    submit(cluster, "x", 3, ONE_RACK, least=2)
    assert await nodes_of(cluster, "x") == "b0 b1 b2"


async def test_asks_that_come_alone_start_in_the_roomiest_rack_and_stay_there(build):
    cluster = await build(". ..")
    cluster.job("x", count=3, topology=ONE_RACK)
    assert await cluster.placements() == {"x#0": "b0", "x#1": "b1"}
    assert "are not in the rack where the rest of its set runs" in (await cluster.why("x")).message


async def test_with_packing_small_jobs_leave_a_rack_for_a_larger_one(build):
    cluster = await build(".. x. x.", config(root={"props": {"corral.packing.domain": "rack"}}))
    cluster.job("small", count=2)
    assert sorted((await cluster.placements()).values()) == ["b1", "c1"]
    submit(cluster, "x", 2, ONE_RACK)
    assert await nodes_of(cluster, "x") == "a0 a1"


async def test_a_quota_stops_the_whole_set(build):
    cluster = await build("...", config(q("a", max=2)))
    submit(cluster, "x", 3, ONE_RACK)
    assert (await nodes_of(cluster, "x"), await cluster.kind("x")) == ("", "QUEUE_MAX")


# After a fault

# The cluster, the set and its nodes; the work that then ends and the nodes that fail; its nodes.
MENDS = {
    "in the required rack": ("..x xx", ONE_RACK, "a0 a1", "a2 b0", "a0", "a2 a1"),
    "and nowhere else": (".. xx", ONE_RACK, "a0 a1", "b0 b1", "a0", "a1"),
    "near the rest": ("xx | .. x", racks(), "b0 b1", "a0 c0", "b0", "c0 b1"),
    "in its chunk's rack": ("..x ..x", racks(chunk=2), "a0 a1 b0 b1", "a2 b2", "b0", "a0 a1 b2 b1"),
    "rows: in the same slot": ("... xxx", rows(), "a0 a1 a2", "b0 b1", "a1", "a0 b1 a2"),
    "rows: and in no other": ("... xxx", rows(), "a0 a1 a2", "b0 b2", "a1", "a0 a2"),
    "rows: never outside": ("..x xxx", rows(NEVER), "a0 a1", "b0 b1", "a0", "a1"),
    "sharing: in its own racks": (
        "... .xx x",
        sharing(),
        "a0 a1 a2 b0",
        "b1 c0",
        "a0",
        "b1 a1 a2 b0",
    ),
    "sharing: or in a new one": ("... .xx x", sharing(), "a0 a1 a2 b0", "c0", "a0", "c0 a1 a2 b0"),
    "sharing: not if it was in one": ("..x xx", sharing(), "a0 a1", "b0 b1", "a0", "a1"),
    "blocks: on a spare": ("... xx", blocks(2, 1), "a0 a1", "b0 b1", "a0", "a2 a1"),
    "blocks: not in another rack": (".. xx", blocks(2), "a0 a1", "b0 b1", "a0", "a1"),
    "blocks: a lost one moves": (
        ".. .. xx",
        blocks(2),
        "a0 a1 b0 b1",
        "c0 c1",
        "a0 a1",
        "c0 c1 b0 b1",
    ),
}


@pytest.mark.parametrize(
    ("picture", "topology", "before", "ends", "fails", "after"), **rules(MENDS)
)
async def test_a_lost_rank_is_replaced(build, picture, topology, before, ends, fails, after):
    cluster = await build(picture)
    submit(cluster, "x", len(before.split()), topology)
    assert await nodes_of(cluster, "x") == before
    free(cluster, ends)
    for lost in [each for node in fails.split() for each in cluster.fail_node(node)]:
        cluster.ask("x", lost.key, size(1), topology=topology, rank=lost.seat.rank)
    assert await nodes_of(cluster, "x") == after


# The cluster, the topology, the nodes that its ranks had, and those that they get.
HOMES = {
    "ranks return to their nodes": (".. ...", ONE_RACK, "b2 b0", "b2 b0"),
    "a rank whose node is busy joins them": (".. x..", ONE_RACK, "b2 b0", "b2 b1"),
    "if it cannot, all move": (".. xx.", ONE_RACK, "b2 b0", "a0 a1"),
    "homes that break the rule are not used": (".. x.", ONE_RACK, "a1 b1", "a0 a1"),
    "an intact block stays when another moves": (
        ".. .. x.",
        blocks(2),
        "b1 b0 c0 c1",
        "b1 b0 a0 a1",
    ),
    "a node that has gone is no home": ("..", ONE_RACK, "z9 a0", "a1 a0"),
}


@pytest.mark.parametrize(("picture", "topology", "homes", "expected"), **rules(HOMES))
async def test_a_set_that_starts_again(build, picture, topology, homes, expected):
    cluster = await build(picture)
    cluster.app("x", min_members=len(homes.split()))
    for index, home in enumerate(homes.split()):
        cluster.ask(
            "x", f"x{index}", size(1), topology=topology, rank=wire.Rank(index=index, home=home)
        )
    assert await nodes_of(cluster, "x") == expected


@pytest.mark.parametrize("returns", [True, False])
async def test_kept_nodes_wait_for_their_gang_until_their_time(build, returns):
    cluster = await build("..")
    submit(cluster, "x", 2, ONE_RACK)
    await cluster.sync()
    cluster.keep_nodes("x", ["a0", "a1"], START_S + 100)
    cluster.release("x")
    cluster.job("other", priority=5, limit=1)
    assert await cluster.holders(99) == {"a0": "x", "a1": "x"}
    if returns:
        cluster.ask("x", "again", size(1), 2, topology=ONE_RACK)
    assert await cluster.placed(1) == (["again#0", "again#1"] if returns else ["other"])


# Holds

# The cluster, the topology, the number of members, the run-time limits, and the held nodes.
HOLDS = {
    "the rack with the least to wait for": ("xx. x..", ONE_RACK, 3, {}, "b0 b1 b2"),
    "never one that is too small": (".. xxx", ONE_RACK, 3, {}, "b0 b1 b2"),
    "or the first that limits free": ("xx x.", ONE_RACK, 2, {"a0": 9, "a1": 9, "b0": 99}, "a0 a1"),
    "whole chunks": ("x. . ..", racks(chunk=2), 4, {}, "a0 a1 c0 c1"),
    "nothing if no rack could do": ("x. ..", ONE_RACK, 3, {}, ""),
}


@pytest.mark.parametrize(("picture", "topology", "count", "limits", "held"), **rules(HOLDS))
async def test_a_blocked_set_holds(build, picture, topology, count, limits, held):
    cluster = await build(picture, limits=limits)
    submit(cluster, "x", count, topology)
    assert " ".join(await cluster.holders(5)) == held


async def test_only_short_work_enters_a_held_rack(build):
    cluster = await build("x.. x.", limits={"a0": 100})
    submit(cluster, "x", 3, ONE_RACK)
    await cluster.after(5)
    assert await cluster.estimates() == {"x": 100}
    cluster.job("long", count=2, limit=200)
    assert await cluster.placements() == {"long#0": "b1"}
    cluster.job("short", limit=50)
    assert await cluster.placements() == {"short": "a1"}
    free(cluster, "short a0")
    assert await nodes_of(cluster, "x") == "a0 a1 a2"


async def test_a_set_starts_in_another_rack_than_it_holds(build):
    cluster = await build("x. xx")
    submit(cluster, "x", 2, ONE_RACK)
    assert list(await cluster.holders(5)) == ["a0", "a1"]
    free(cluster, "b0 b1")
    assert await nodes_of(cluster, "x") == "b0 b1"
    assert await cluster.holders() == {}


# Victims

VICTIMS = {
    "the rack with the fewest is cleared": ("xx. x..", ONE_RACK, 3, "b0"),
    "only as far as is needed": ("xxx", ONE_RACK, 2, "a0 a1"),
    "a rack with work that must stay is of no use": ("xxx X..", ONE_RACK, 3, "a0 a1 a2"),
    "enough nodes in two racks are worth nothing": ("Xxx Xx.", ONE_RACK, 3, ""),
    "nothing goes for a preference": ("x. x.", racks(preferred="rack"), 2, ""),
    "victims make up chunks": ("Xx .. x. X.", racks(chunk=2), 4, "c0"),
    "or blocks": ("Xx .. x. X.", blocks(2), 4, "c0"),
    "or a row": ("..X xXX XXx", rows(), 3, "c2"),
}


@pytest.mark.parametrize(("picture", "topology", "count", "victims"), **rules(VICTIMS))
async def test_a_victim_has_to_free_what_is_usable(build, picture, topology, count, victims):
    cluster = await build(picture, leaf(BY_PRIORITY))
    submit(cluster, "x", count, topology, priority=5)
    assert " ".join(await cluster.evicted(10)) == victims
    cluster.confirm()
    assert await cluster.evicted(10) == []
    assert not (victims and cluster.pending)


async def test_a_set_is_evicted_for_its_marks(build):
    cluster = await build("... ... .XX", leaf(BY_PRIORITY))
    submit(cluster, "old", 4, rows())
    await cluster.sync()
    submit(cluster, "x", 3, rows(), priority=5)
    assert await cluster.evicted(10) == ["old0", "old1", "old2", "old3"]
    cluster.confirm()
    assert await nodes_of(cluster, "x") == "a0 a1 a2"


async def test_a_whole_domain_of_small_work_goes_in_one_plan(build):
    cluster = await build("." * 11, leaf(BY_PRIORITY), cores=4, devices=chips("...."))
    cluster.job("small", count=44, devices=request(pick(1)))
    assert len(await cluster.placed()) == 44
    cluster.gang("x", 4, 11, topology=ONE_RACK, devices=request(pick(4)), priority=5)
    assert len(await cluster.evicted(1)) == 44
    cluster.confirm()
    assert len(await cluster.placed()) == 11


# Why

RULES = {
    "in one rack": ONE_RACK,
    "with each 3 ranks in one rack": racks(chunk=3),
    "in blocks of 3 nodes that are each in one rack": blocks(3),
    "in rows of 3 nodes whose rack carries no other spanning job": rows(),
    "on a node each in one rack": sharing(1, NEVER),
}


@pytest.mark.parametrize(("words", "topology"), RULES.items(), ids=list(RULES))
async def test_why_names_the_rule_and_the_most_that_a_domain_holds(build, words, topology):
    cluster = await build("..x .xx")
    submit(cluster, "x", 3, topology)
    await cluster.sync()
    reason = await cluster.why("x")
    assert (await cluster.kind("x"), reason.subject) == ("GANG_NO_DOMAIN", "rack")
    assert reason.message == (
        f"there is room for the gang's 3 members, but not {words}; one rack has room for 2 at most"
    )


async def test_why_blames_no_domain_when_there_is_no_room_at_all(build):
    cluster = await build(".x .x")
    submit(cluster, "x", 3, ONE_RACK)
    await cluster.sync()
    assert await cluster.kind("x") == "GANG_NO_ROOM"


# Bad input

BAD = {
    "no levels": racks(levels=[]),
    "number of levels": racks(levels=list(ascii_lowercase[:17])),
    "name of a level": racks(levels=[""]),
    "a level twice": racks(levels=["rack", "rack"]),
    "'Rack' is not one of its topology's: 'block', 'rack'": racks(required="Rack"),
    "'row' is not one": racks(preferred="row"),
    "'host' is not one": racks(chunk=2, chunk_level="host"),
    "size of a chunk": racks(chunk=2**32 - 1),
    "needs a width": racks(rows={}),
    "spanning is unknown": sharing(1, 99),
}


@pytest.mark.parametrize(("words", "topology"), BAD.items(), ids=list(BAD))
async def test_a_bad_topology_is_rejected_and_stops_no_other(build, words, topology):
    cluster = await build(".")
    cluster.job("bad", topology=topology)
    cluster.job("good", topology=ONE_RACK)
    outcome = await cluster.sync()
    assert [(each.name, words in each.reason) for each in outcome.rejected] == [("bad", True)]
    assert [each.key for each in outcome.allocated] == ["good"]


ODD = {
    "one rank twice": [(ONE_RACK, 7), (ONE_RACK, 7)],
    "the highest rank": [(racks(chunk=2), 2**32 - 1), (racks(chunk=2), None)],
    "one name for two topologies": [(ONE_RACK, 0), (racks(levels=["slot"]), 1)],
    "or for two strategies": [(rows(), 0), (blocks(1), 1)],
}


@pytest.mark.parametrize("members", **rules(ODD))
async def test_a_set_that_disagrees_with_itself_still_starts(build, members):
    cluster = await build("...")
    cluster.app("x", min_members=2)
    for index, (topology, rank) in enumerate(members):
        cluster.ask("x", f"x{index}", size(1), topology=topology, rank=rank)
    assert len(set((await cluster.placements()).values())) == 2
