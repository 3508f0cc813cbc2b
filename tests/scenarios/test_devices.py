"""Which devices an ask gets, on which node, and what holds and victims make of them.

A node is a picture of its devices, with a space between rings. "." is free, "!" unhealthy, "t"
taken, and a capital letter a tag. The devices with one small letter are one running allocation's,
and a digit is a running slice of so much of the device's 8 "mem".
"""

import pytest

from corral_proto import devices as wire
from tests.scenarios.cluster import config, leaf, q, rules, size
from tests.support.hardware import (
    BALANCED,
    FULLEST_GROUPS,
    ONE_GROUP,
    WHOLE_GROUPS,
    all_of,
    chips,
    pick,
    request,
    seat,
)

MEM = {"mem": 8}
BY_PRIORITY = {"corral.preemption.priority": "enabled", "preemption.delay": "1s"}
CHIP, PAIR, RING = request(pick(1)), request(pick(2, ONE_GROUP)), request(pick(4, ONE_GROUP))


@pytest.fixture
def equip(start):
    """`await equip(n1="aa.. ...3")` runs n1-a and n1-7. `about` has options for each, by name."""

    async def equip(text=None, about=None, **pictures):
        cluster = await start(text)
        for node, picture in pictures.items():
            cluster.add_node(node, size(16), devices=chips(picture, capacity=MEM))
            marks = picture.replace(" ", "")
            seats = {at: seat(at, mem=int(m)) for at, m in enumerate(marks) if m.isdigit()}
            for letter in sorted(set(filter(str.islower, marks)) - {"t"}):
                seats[letter] = seat(*(at for at, mark in enumerate(marks) if mark == letter))
            for name, theirs in seats.items():
                options = (about or {}).get(f"{node}-{name}", {})
                cluster.job(f"{node}-{name}", on=node, seat=theirs, **options)
        assert await cluster.placed() == []
        return cluster

    return equip


async def seats(cluster, within=0):
    """Each new allocation's node and devices, as in "n1:45"."""
    outcome = await cluster.after(within)
    assert outcome.rejected == []
    return [f"{each.node}:{''.join(sorted(each.devices))}" for each in outcome.allocated]


# The node, the alternatives, and the devices that they get.
CHOICES = {
    "any takes the first that are free": ("a.!t ....", [pick(3)], "145"),
    "any gets all or nothing": ("a.!t ....", [pick(6)], None),
    "a whole device has no slice on it": ("1...", [pick(1)], "1"),
    "a tag narrows the choice": (".A.A", [pick(2, tags=["A"])], "13"),
    "so does an excluded tag": ("A.A.", [pick(2, excluded_tags=["A"])], "13"),
    "all is every device with the tag": (".A.A", [pick(0, all=True, tags=["A"])], "13"),
    "all needs every one to be free": ("a...", [pick(0, all=True)], None),
    "all needs at least one": ("....", [pick(0, all=True, tags=["A"])], None),
    "one group is the fullest that will do": (".... a... bbb.", [pick(2, ONE_GROUP)], "56"),
    "one group is never two": ("aa.. ..bb", [pick(3, ONE_GROUP)], None),
    "of equal groups the first": ("a... ...b", [pick(2, ONE_GROUP)], "12"),
    "best_free ranks the groups": ("aa.. b...", [pick(1, ONE_GROUP, best_free=[3, 2])], "5"),
    "groups that it omits come last": ("aaa. ....", [pick(1, ONE_GROUP, best_free=[4])], "4"),
    "levels need not nest": ("a.. .bc", [pick(2, ONE_GROUP, "card")], "23"),
    "a device with no such group is of no use": ("....", [pick(1, ONE_GROUP, "shelf")], None),
    "whole groups skip a broken one": ("a. .. .!  ..", [pick(4, WHOLE_GROUPS)], "2367"),
    "their rest comes from the fullest": (".. .. a.", [pick(3, WHOLE_GROUPS)], "015"),
    "or breaks a whole one": (".. .. aa", [pick(3, WHOLE_GROUPS)], "012"),
    "halves make no whole group": ("a. b. c.", [pick(2, WHOLE_GROUPS)], None),
    "balanced takes as many from each": ("a... ....", [pick(4, BALANCED)], "1245"),
    "balanced needs them in each": ("aaa. ....", [pick(4, BALANCED)], None),
    "an odd count cannot be balanced": (".... ....", [pick(3, BALANCED)], None),
    "fullest groups are used up in turn": ("... a.. bb.", [pick(4, FULLEST_GROUPS)], "0458"),
    "a slice goes on the fullest device with room": (".572", [pick(mem=3)], "1"),
    "or with spread on the emptiest": ("572a", [pick(mem=1, spread=True)], "2"),
    "slices are not pieced together": ("55a", [pick(mem=4)], None),
    "two slices take two devices": ("1a.", [pick(2, mem=1)], "02"),
    "thousandths are of the capacity": ("54", [pick(thousandths=500)], "1"),
    "an amount is added to them": ("43", [pick(thousandths=500, mem=1)], "1"),
    "the first alternative that fits is used": ("A...", [pick(2, tags=["A"]), pick(3)], "012"),
    "even if a later one costs less": ("....", [all_of(pick(2), cost=9), pick(1)], "01"),
    "selections get different devices": ("A.", [all_of(pick(1), pick(tags=["A"]))], "01"),
    "but their slices may share one": (".a", [all_of(pick(mem=4), pick(mem=4))], "00"),
    "as far as it has room": (".a", [all_of(pick(mem=4), pick(mem=5))], None),
    "a match keeps selections in one group": (
        "Aa .A",
        [all_of(pick(tags=["A"]), pick(1), same={"ring": []})],
        "23",
    ),
    "a match binds only those that it names": (
        ".a ..",
        [all_of(pick(1), pick(1), pick(1), same={"ring": [0, 2]})],
        "023",
    ),
    "an earlier grouping makes way for a later selection": (
        "A. ..",
        [all_of(pick(2, WHOLE_GROUPS), pick(tags=["A"]))],
        "023",
    ),
    "so does a balanced one": ("A. ..", [all_of(pick(2, BALANCED), pick(tags=["A"]))], "012"),
    "and one of the fullest groups": (
        "Aa ..",
        [all_of(pick(1, FULLEST_GROUPS), pick(tags=["A"]))],
        "02",
    ),
}


@pytest.mark.parametrize(("picture", "options", "expected"), **rules(CHOICES))
async def test_the_devices_on_a_node(equip, picture, options, expected):
    cluster = await equip(n1=picture)
    cluster.job("x", devices=request(*options))
    assert await seats(cluster) == ([f"n1:{expected}"] if expected else [])


def weighed(grouping=None, **weights):
    return [pick(1, grouping, best_free=[1, 3, 2, 4], weights=weights)]


# Two nodes, and alternatives for which the second is the better. Node sorting prefers the first.
COSTS = {
    "only a node that has the devices will do": ("a... b...", "cdef ....", [pick(4, ONE_GROUP)]),
    "an alternative has a cost": ("....", "aA..", [pick(tags=["A"]), all_of(pick(1), cost=1)]),
    "free devices weigh": ("....", "ab..", weighed(free=1)),
    "a negative weight spreads": ("aaa.", "bc..", weighed(free=-1)),
    "healthy devices weigh": ("....", "a!..", weighed(healthy=1)),
    "what is left in the group weighs": ("aa.. ....", "bbc. ....", weighed(ONE_GROUP, spare=1)),
    "the group's rank weighs": ("aa.. ....", "b... cddd", weighed(ONE_GROUP, rank=1)),
    "breaking a whole group weighs": (".. aa", "b. c.", weighed(WHOLE_GROUPS, rank=1)),
    "for a slice, what is left weighs": ("1.", "44", [pick(mem=1, weights={"free": 1})]),
}


@pytest.mark.parametrize(("first", "second", "options"), **rules(COSTS))
async def test_the_node_where_it_costs_least(equip, first, second, options):
    cluster = await equip(n1=first, n2=second)
    cluster.job("x", devices=request(*options))
    assert await cluster.placements() == {"x": "n2"}


async def test_the_seat_says_what_each_device_is_for(equip):
    cluster = await equip(n1="..")
    cluster.job("x", devices=request(pick(3), all_of(pick(1), pick(thousandths=300))))
    (allocation,) = (await cluster.sync()).allocated
    uses = [(use.selection, use.device_id, dict(use.slice)) for use in allocation.seat.devices]
    assert (allocation.seat.alternative, uses) == (1, [(0, "0", {}), (1, "1", {"mem": 2})])


async def test_small_jobs_leave_a_node_for_a_larger_one(equip):
    cluster = await equip(n1="aa..", n2="abc.", n3="abc.")
    cluster.job("small", count=2, devices=request(pick(weights={"free": 1})))
    assert await seats(cluster) == ["n2:3", "n3:3"]
    cluster.job("large", devices=PAIR)
    assert await seats(cluster) == ["n1:23"]


# Changes


async def test_a_device_that_fails_keeps_its_work_and_gets_no_more(equip):
    cluster = await equip(n1="a")
    cluster.set_devices("n1", chips("!"))
    cluster.job("x", devices=CHIP)
    assert await cluster.evicted(60) == []
    cluster.release("n1-a")
    assert await seats(cluster) == []
    cluster.set_devices("n1", chips("."))
    assert await seats(cluster) == ["n1:0"]


async def test_a_device_that_returns_is_still_booked(equip):
    cluster = await equip(n1=".a")
    cluster.set_devices("n1", [])
    cluster.job("x", count=2, devices=CHIP)
    assert await seats(cluster) == []
    cluster.set_devices("n1", chips(".."))
    assert await seats(cluster) == ["n1:0"]


async def test_another_schedulers_devices_count(equip):
    cluster = await equip(n1="..")
    cluster.add_foreign("theirs", "n1", size(1), seat=seat(0))
    cluster.job("x", count=2, devices=CHIP)
    assert await seats(cluster) == ["n1:1"]
    cluster.release("", "theirs")
    assert await seats(cluster) == ["n1:0"]


async def test_seats_outlive_a_restart(equip):
    cluster = await equip(n1="..")
    cluster.job("old", count=3, devices=request(pick(mem=3)))
    assert await seats(cluster) == ["n1:0", "n1:0", "n1:1"]
    await cluster.reconnect()
    cluster.job("new", count=2, devices=request(pick(mem=5)))
    assert await seats(cluster) == ["n1:1"]


async def test_a_listing_says_who_has_each_device(equip):
    cluster = await equip(n1="a3!.")
    listed = (await cluster.nodes())["n1"].devices
    assert [(list(each.allocation_keys), dict(each.available)) for each in listed] == [
        (["n1-a"], {}),
        (["n1-1"], {"mem": 5}),
        ([], {}),
        ([], MEM),
    ]


# Gangs and quotas


async def test_a_gang_gets_all_its_devices_or_none(equip):
    cluster = await equip(n1=".... a...", n2="b... c...")
    cluster.gang("x", 1, 2, devices=RING)
    assert await seats(cluster) == []
    cluster.release("n2-c")
    assert sorted(await seats(cluster)) == ["n1:0123", "n2:4567"]


async def test_a_small_member_does_not_take_the_ring_of_a_large_one(equip):
    cluster = await equip(n1=".... aaa.")
    cluster.app("x", min_members=2)
    cluster.ask("x", "small", size(2), devices=CHIP)
    cluster.ask("x", "large", size(1), devices=RING)
    assert sorted(await seats(cluster)) == ["n1:0123", "n1:7"]


async def test_a_quota_counts_resources_and_what_it_refuses_takes_no_device(equip):
    cluster = await equip(config(q("a", max=2), q("b")), n1="....")
    cluster.job("x", count=4, devices=CHIP)
    assert await seats(cluster) == ["n1:0", "n1:1"]
    assert await cluster.kind("x") == "QUEUE_MAX"
    cluster.job("y", devices=PAIR, queue="b")
    assert await seats(cluster, 60) == ["n1:23"]


async def test_a_placeholder_hands_over_its_devices(equip):
    cluster = await equip(n1="aa ..")
    cluster.app("x", placeholder_ask=size(1))
    cluster.ask("x", "held", size(1), task_group="g", placeholder=True, devices=PAIR)
    assert await seats(cluster) == ["n1:23"]
    cluster.release("n1-a")
    cluster.ask("x", "real", size(1), task_group="g", devices=PAIR)
    assert await cluster.evicted() == ["held"]
    cluster.job("other", count=2, devices=PAIR)
    assert await seats(cluster) == ["n1:01"]
    cluster.confirm()
    assert await seats(cluster) == ["n1:23"]


async def test_placeholders_that_share_a_device_each_hand_over_their_slice(equip):
    cluster, half = await equip(n1="."), request(pick(mem=4))
    cluster.app("x", placeholder_ask=size(2))
    cluster.ask("x", "held", size(1), count=2, task_group="g", placeholder=True, devices=half)
    assert await seats(cluster) == ["n1:0", "n1:0"]
    cluster.ask("x", "real", size(1), count=2, task_group="g", devices=half)
    released = (await cluster.sync()).released
    assert [each.message for each in released] == ["replaced by real"] * 2
    cluster.confirm()
    assert await seats(cluster) == ["n1:0", "n1:0"]


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda cluster: cluster.set_devices("n1", chips("!.")),
        lambda cluster: cluster.set_devices("n1", chips("t.")),
        lambda cluster: cluster.add_foreign("other", "n1", size(1), seat=seat(0)),
        lambda cluster: cluster.add_foreign("other", "n1", size(1), seat=seat(0, mem=1)),
    ],
    ids=["failed", "reported as taken", "foreign work has it", "foreign work has a slice"],
)
async def test_an_ask_does_not_inherit_a_device_that_is_lost_during_the_swap(equip, meanwhile):
    cluster = await equip(n1="..")
    cluster.app("x", placeholder_ask=size(1))
    cluster.ask("x", "held", size(1), task_group="g", placeholder=True, devices=CHIP)
    cluster.ask("x", "real", size(1), task_group="g", devices=CHIP)
    assert await seats(cluster) == ["n1:0"]
    meanwhile(cluster)
    cluster.confirm()
    assert await seats(cluster) == ["n1:1"]


# Holds


async def test_a_hold_keeps_the_ring_that_is_nearest_to_free_and_no_other(equip):
    cluster = await equip(n1="ab.. c...")
    cluster.job("large", devices=RING)
    assert await cluster.holders(5) == {"n1": "large"}
    cluster.job("small", count=5, devices=CHIP)
    assert await seats(cluster) == ["n1:2", "n1:3"]
    cluster.release("n1-c")
    assert await seats(cluster) == ["n1:4567"]


async def test_a_stream_of_small_jobs_cannot_starve_one_that_needs_every_device(equip):
    cluster = await equip(n1="abcd efgh")
    cluster.job("large", devices=request(pick(8)))
    await cluster.after(5)
    cluster.job("small", count=100, devices=CHIP)
    for letter in "abcdefg":
        cluster.release(f"n1-{letter}")
        assert await cluster.placed(10) == []
    cluster.release("n1-h")
    assert await cluster.placed() == ["large"]


@pytest.mark.parametrize(("limit", "expected"), [(50, ["n1:2"]), (200, []), (None, [])])
async def test_held_devices_are_lent_to_work_that_ends_in_time(equip, limit, expected):
    limits = {"n1-a": {"limit": 100}, "n1-b": {"limit": 90}, "n1-c": {"limit": 500}}
    cluster = await equip(about=limits, n1="ab.. cccc")
    cluster.job("large", devices=RING)
    await cluster.after(5)
    assert await cluster.estimates() == {"large": 100}
    cluster.job("small", devices=CHIP, limit=limit)
    assert await seats(cluster) == expected


async def test_a_hold_leaves_a_ring_that_breaks(equip):
    cluster = await equip(n1="ab.. c...")
    cluster.job("large", devices=RING)
    await cluster.after(5)
    cluster.set_devices("n1", chips(".... ...!"))
    await cluster.after(5)
    cluster.job("small", count=5, devices=CHIP)
    assert await seats(cluster) == ["n1:5", "n1:6"]


async def test_nothing_is_held_for_devices_that_no_node_has(equip):
    cluster = await equip(n1="a..! b.!.")
    cluster.job("x", devices=RING)
    assert await cluster.holders(60) == {}


# Victims

# The node, the options of running work, what is asked for, and the victims. It outranks all but 9.
SAFE = {"priority": 9}
VICTIMS = {
    "the ring with the fewest is cleared": ("ab.. c...", {}, RING, "c"),
    "work on other rings stays": ("abcd ef..", {}, RING, "ef"),
    "one large victim is better than two small": ("ab.. cccc", {}, RING, "c"),
    "a ring with work that must stay is of no use": ("ab.. c...", {"c": SAFE}, RING, "ab"),
    "nor is one with a broken device": ("ab.. c..!", {}, RING, "ab"),
    "enough chips in two rings are worth nothing": ("abbb cddd", {"a": SAFE, "c": SAFE}, RING, ""),
    "of equal rings, the lower priority": ("a... b...", {"b": {"priority": 1}}, RING, "a"),
    "a slice clears only what it needs": ("65", {0: SAFE}, request(pick(mem=4)), "1"),
    "no slice goes for one that no device holds": ("65", {}, request(pick(mem=9)), ""),
    "a device without the tag frees nothing": ("ab", {}, request(pick(tags=["A"])), ""),
    "balanced takes from the ring that lacks": ("abb. ....", {}, request(pick(6, BALANCED)), "b"),
}


@pytest.mark.parametrize(("picture", "about", "wanted", "victims"), **rules(VICTIMS))
async def test_a_victim_has_to_free_what_is_usable(equip, picture, about, wanted, victims):
    about = {f"n1-{name}": options for name, options in about.items()}
    cluster = await equip(leaf(BY_PRIORITY), about, n1=picture)
    cluster.job("x", devices=wanted, priority=5)
    assert await cluster.evicted(10) == [f"n1-{name}" for name in victims]
    cluster.confirm()
    assert await cluster.placed() == ["x"] * bool(victims)


async def test_a_gang_evicts_only_if_every_member_gets_its_ring(equip):
    cluster = await equip(leaf(BY_PRIORITY), {"n2-a": SAFE}, n1="a...", n2="ab..")
    cluster.gang("x", 1, 2, devices=RING, priority=5)
    assert await cluster.evicted(60) == []
    cluster.release("n2-a")
    assert await cluster.evicted(60) == ["n1-a", "n2-b"]


async def test_freed_devices_wait_for_their_preemptor_while_they_are_reported_taken(equip):
    cluster = await equip(leaf(BY_PRIORITY), n1="aa.. bcde")
    cluster.job("x", devices=RING, priority=5)
    assert await cluster.evicted(10) == ["n1-a"]
    cluster.set_devices("n1", chips("tt.. ...."))
    cluster.confirm()
    cluster.job("small", devices=CHIP)
    assert (await cluster.evicted(20), await cluster.holders()) == ([], {"n1": "x"})
    cluster.set_devices("n1", chips(".... ...."))
    assert await seats(cluster) == ["n1:0123"]


# Why

LACKS = {
    "lack 4 free devices in one ring": RING,
    "lack 7 free devices": request(pick(7)),
    "lack 1 device with room for its slice": request(pick(mem=9)),
    "lack 8 free devices, as many from each ring": request(pick(8, BALANCED)),
    "lack 4 free devices that make up whole ring groups": request(pick(4, WHOLE_GROUPS)),
    "lack the devices that it asks for": request(pick(8), pick(7)),
    "have no ring to spare": request(pick(4, ONE_GROUP), refusal="have no ring to spare"),
}


@pytest.mark.parametrize(("words", "wanted"), LACKS.items(), ids=list(LACKS))
async def test_why_tells_devices_from_resources(equip, words, wanted):
    cluster = await equip(leaf({"corral.reservation.delay": "off"}), n1="a... b...")
    cluster.add_node("n2", size(1))
    cluster.job("x", 2, devices=wanted)
    await cluster.sync()
    assert (await cluster.why("x")).message == (
        f"0 of 2 nodes fit: 1 short of vcore (needs 2, at most 14 free), 1 {words}"
    )


async def test_why_for_a_gang_and_for_a_required_node(equip):
    cluster = await equip(n1=".... a...")
    cluster.gang("gang", 1, 2, devices=RING)
    cluster.job("tied", needs="n1", devices=request(pick(9)))
    await cluster.sync()
    assert (await cluster.why("gang")).message == (
        "room for 1 of the gang's 2 members; for the next, 0 of 1 nodes fit:"
        " 1 lack 4 free devices in one ring"
    )
    assert "n1 is among those that lack 9 free devices" in (await cluster.why("tied")).message


# Bad input

BAD_REQUESTS = {
    "no alternatives": request(refusal="none"),
    "no selections": request(all_of()),
    "either a count or `all`": request(pick(0)),
    "a count or `all`": request(pick(1, all=True)),
    "count of a selection": request(pick(1025)),
    "number of alternatives": request(*[pick(1)] * 65),
    "number of selections": request(all_of(*[pick(1)] * 65)),
    "beyond the 1 that there are": request(all_of(pick(1), same={"ring": [1]})),
    "level of a match": request(all_of(pick(1), same={"": []})),
    "level of a selection": request(pick(1, ONE_GROUP, "")),
    "grouping is unknown": request(pick(1, 99)),
    "negative": request(pick(mem=-1)),
    "thousandths": request(pick(thousandths=1001)),
    "one part twice": request(pick(slice=[wire.Part(name="mem", amount=1)] * 2)),
}


@pytest.mark.parametrize(("words", "wanted"), BAD_REQUESTS.items(), ids=list(BAD_REQUESTS))
async def test_a_bad_request_is_rejected_and_stops_no_other(equip, words, wanted):
    cluster = await equip(n1=".")
    cluster.job("bad", devices=wanted)
    cluster.job("good", devices=CHIP)
    outcome = await cluster.sync()
    assert [(each.name, words in each.reason) for each in outcome.rejected] == [("bad", True)]
    assert [each.key for each in outcome.allocated] == ["good"]


BAD_DEVICES = {
    "two have the id": chips(".") * 2,
    "id of a device": [wire.Device()],
    "NUL": [wire.Device(id="a\0b")],
    "negative": chips(".", capacity={"mem": -1}),
    "a device's 'mem'": chips(".", capacity={"mem": 2**50 + 1}),
    "number of parts": chips(".", capacity={f"p{i}": 1 for i in range(65)}),
    "their number": chips("." * 1025),
}


@pytest.mark.parametrize(("words", "listed"), BAD_DEVICES.items(), ids=list(BAD_DEVICES))
async def test_a_bad_list_leaves_the_node_its_devices(equip, words, listed):
    cluster = await equip(n1="a.")
    cluster.set_devices("n1", listed)
    cluster.job("x", devices=CHIP)
    outcome = await cluster.sync()
    assert [words in each.reason for each in outcome.rejected] == [True]
    assert [each.devices for each in outcome.allocated] == [("1",)]


async def test_a_resource_cannot_pass_for_a_device(equip):
    cluster = await equip(n1=".")
    cluster.job("x", {"\x000\x00": 1})
    assert [each.name for each in (await cluster.sync()).rejected] == ["x"]


@pytest.mark.slow
async def test_a_hopeless_search_on_the_largest_node_ends(equip):
    cluster = await equip()
    cluster.checked = False
    cluster.add_node("n1", size(2), devices=chips(" ".join(["." * 16] * 64)))
    cluster.job("hopeless", devices=request(all_of(*[pick(17)] * 61)))
    cluster.job("all", devices=request(pick(1024)), priority=-1)
    placed = {each.key: len(set(each.devices)) for each in (await cluster.sync()).allocated}
    assert placed == {"all": 1024}
