"""Which remedies a waiting job gets, and that each is the smallest of its kind."""

import pytest

from corral_core.server import copies
from corral_core.server.queries import remedies
from corral_proto import query
from corral_proto import rules as predicates
from tests.scenarios.cluster import config, leaf, q, rules, size, slots
from tests.support.hardware import chips, pick, racks, request, seat

BY_PRIORITY = {"corral.preemption.priority": "enabled"}


async def explained(c, name="job"):
    answer = await c._query.Why(query.WhyRequest(name=name, remedies=True), None)
    return answer.explanations[0]


async def sentences(c, name="job"):
    await c.sync()
    found = await explained(c, name)
    return [each.message for each in found.remedies] or found.remedies_note


def limited(**limit):
    return leaf({}, limits=[limit])


def with_one_running(c):
    c.job("first", 2, on="n1", user="ann", groups=["dev"])
    c.job("job", 2, user="ann", groups=["dev"])


LIMITS = {
    "a queue's maximum": (
        leaf({}, max=3),
        ["starts now if root.a's max were 1 vcore higher (4)", "starts now with 1 vcore"],
    ),
    "every limit that is in the way": (
        leaf({}, max=2, limits=[{"users": ["*"], "maxresources": size(2)}]),
        [
            "starts now if user ann's max in root.a were 2 vcore higher (4)"
            " and root.a's max were 2 vcore higher (4)"
        ],
    ),
    "a group's maximum": (
        limited(groups=["dev"], maxresources=size(2)),
        ["starts now if group dev's max in root.a were 2 vcore higher (4)"],
    ),
    "a queue's applications": (
        leaf({}, maxapplications=1),
        ["starts now if root.a's maxapplications were 2 instead of 1"],
    ),
    "a user's applications": (
        limited(users=["ann"], maxapplications=1),
        ["starts now if user ann's maxapplications in root.a were 2 instead of 1"],
    ),
    "stateaware order ends by itself": (
        leaf({"application.sort.policy": "stateaware"}),
        ["starts in 300 s without any change"],
    ),
}


@pytest.mark.parametrize(("text", "want"), **rules(LIMITS))
async def test_limits(start, text, want):
    c = await start(text, n1=9)
    with_one_running(c)
    assert await sentences(c) == want


async def test_a_limit_must_also_cover_those_that_are_ahead(start):
    c = await start(leaf({}, max=1), n1=99)
    c.job("ahead", 1, 8)
    c.job("job", 1)
    assert await sentences(c) == ["starts now if root.a's max were 8 vcore higher (9)"]
    await c.reload(leaf({}, max=8))
    assert c.states["job"] == "Accepted"
    assert [each.key for each in (await c.reload(leaf({}, max=9))).allocated] == ["job"]


async def test_nodes_must_also_cover_those_that_are_ahead(start):
    c = await start(n1=2)
    c.job("ahead", 1, 7)
    c.job("job", 1)
    assert await sentences(c) == ["starts now with 3 more nodes like n1"]


async def test_a_limit_and_the_nodes_may_both_be_in_the_way(start):
    c = await start(leaf({}, max=2), n1=2)
    with_one_running(c)
    assert await sentences(c) == [
        "starts now with 1 more node like n1, and if root.a's max were 2 vcore higher (4)"
    ]


async def test_a_gang(start):
    c = await start(**slots(3, (4, "8Gi")), tiny=(1, "1Gi"))
    c.gang("job", (2, "3Gi"), 8)
    assert await sentences(c) == [
        "starts now with 6 of 8 members",
        "starts now with at most 2688Mi memory and 1300m vcore for each member",
        "starts now with 1 more node like n1",
    ]
    c.set_min_members("job", 6)
    assert len(await c.placed()) == 6


async def test_only_what_is_short_is_cut_and_is_spelt_exactly(start):
    c = await start(n1=(4, "3300Mi"))
    c.job("job", (2, "8Gi"))
    assert await sentences(c) == ["starts now with 3Gi memory"]


async def test_a_gang_that_has_not_asked_for_enough(start):
    c = await start(n1=9)
    c.gang("job", 1, 3, min_members=5)
    assert await sentences(c) == ["starts now with 3 of 5 members"]


async def test_the_largest_task_group_gives_up_placeholders(start):
    def submit(total, workers):
        c.app("job", placeholder_ask=size(total))
        c.ask("job", "worker", size(1), workers, task_group="workers", placeholder=True)
        c.ask("job", "driver", size(1), task_group="driver", placeholder=True)

    c = await start(**slots(4))
    submit(7, 6)
    assert (await sentences(c))[0] == "starts now with 4 of 7 placeholders"
    remedy = (await explained(c)).remedies[0]
    assert (remedy.task_groups, remedy.declared) == ({"driver": 1, "workers": 3}, {"vcore": 4000})
    c.remove_application("job")
    submit(4, 3)
    assert len(await c.placed()) == 4


async def test_a_topology(start):
    c = await start()
    for node in "a1", "b1", "b2", "c1":
        c.add_node(node, size(1), attributes={"block": "0", "rack": node[0]})
    c.gang("job", 1, 3, topology=racks(required="rack"))
    assert await sentences(c) == [
        "starts now with 2 of 3 members",
        "starts now with at most 500m vcore for each member",
        "starts now without the rack rule",
        "starts now with 1 more node like b1",
    ]
    c.add_node("b3", size(1), attributes={"block": "0", "rack": "b"})
    assert len(await c.placed()) == 3


async def test_only_the_constraint_that_is_in_the_way_is_dropped(start):
    c = await start()
    c.add_node("n1", size(9), attributes={"zone": "a"})
    c.job("other", on="n1", memberships=[7])
    alone = predicates.Rule(
        kind="AT_MOST", group=7, scope="NODE", limit=0, refusal="have the port in use"
    )
    c.job("job", selector={"zone": ["a"]}, rules=[alone])
    assert await sentences(c) == [
        "starts now without its rule against nodes that have the port in use",
        "starts now with 1 more node like n1",
    ]


async def test_a_required_node(start):
    c = await start(n1=1)
    c.job("job", needs="gone")
    assert await sentences(c) == ["starts now without requiring node gone"]


async def test_devices(start):
    c = await start()
    c.add_node("n1", size(9), devices=chips("...."))
    c.job("other", on="n1", seat=seat(0, 1))
    c.job("job", devices=request(pick(4)))
    assert await sentences(c) == [
        "starts now with 2 devices",
        "starts now with 1 more node like n1",
    ]


async def test_priority_is_tried_past_the_preemption_delay(start):
    c = await start(leaf(BY_PRIORITY), n1=1)
    c.job("other", on="n1", priority=1000)
    c.job("job", priority=5)
    assert await sentences(c) == [
        "starts now with 1 more node like n1",
        "starts in 30 s with priority 1001 instead of 5, evicting 1 allocation",
    ]


async def test_what_will_happen_anyway_is_said_first(start):
    c = await start(config(q("a", guaranteed=1), q("b")), n1=1)
    c.job("other", on="n1", queue="b")
    c.job("job")
    await c.after(10)
    assert (await sentences(c))[0] == "starts in 20 s without any change, evicting 1 allocation"
    assert await c.evicted(20) == ["other"]
    assert await sentences(c) == ["starts once evicted work has left without any change"]


async def test_an_ask_can_be_named(start):
    c = await start(n1=2)
    c.job("job", {"gpu": 1})
    c.ask("job", "large", size(3))
    assert await sentences(c) == "no small change starts it"
    assert await sentences(c, "large") == ["large starts now with 2 vcore"]


FAILURES = {
    "out of time": (remedies, "LIMIT_S", 0, "it took more than 0 s"),
    "too busy": (copies, "MAX_WAITING", -copies.AT_ONCE, "too many such questions are waiting"),
    "a fault": (remedies, "job_of", None, "not callable"),
}


@pytest.mark.parametrize(("module", "name", "value", "words"), **rules(FAILURES))
async def test_the_reason_is_given_whatever_happens(start, monkeypatch, module, name, value, words):
    c = await start(n1=1)
    c.job("job", 2)
    await c.sync()
    monkeypatch.setattr(module, name, value)
    found = await explained(c)
    assert "short of vcore" in found.waiting[0].reason.message
    assert (list(found.remedies), words in found.remedies_note) == ([], True)
