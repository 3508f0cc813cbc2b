"""The si.v1 conversation, as a client written for YuniKorn has it."""

import pytest

from corral_proto import si
from tests.scenarios.cluster import SECOND, START_S, config, partition, partitions, q, rules
from tests.server.clients import SiClient, app, ask, failure, node, release, until

STREAMS = {
    "UpdateNode": si.NodeRequest,
    "UpdateApplication": si.ApplicationRequest,
    "UpdateAllocation": si.AllocationRequest,
}
FOREIGN = {"applicationID": "", "allocationTags": {"foreign": "static"}}


def placed(response):
    return [f"{allocation.allocationKey}@{allocation.nodeID}" for allocation in response.new]


def brief(response):
    return [
        *(f"new {entry}" for entry in placed(response)),
        *(f"released {entry.allocationKey}" for entry in response.released),
        *(f"rejected {entry.allocationKey}" for entry in response.rejectedAllocations),
    ]


async def ready(server, rm_id="rm"):
    """Application x runs "running", of 1 core, on n1, of 4. Its ask "waiting" is for 9."""
    rm = await server.si(rm_id)
    await rm.nodes(node("n1", 4))
    await rm.apps(app("x"))
    assert placed(await rm.asks(ask("running"), ask("waiting", 9))) == ["running@n1"]
    return rm


@pytest.mark.parametrize("method", STREAMS)
async def test_an_unknown_rm_id_is_a_call_error(server, method):
    await server.si("known")
    stranger = SiClient(server, "stranger")
    await stranger.send(method, STREAMS[method]())
    code, text = await failure(stranger.calls[method])
    assert (code, "'stranger' is not registered" in text) == ("FAILED_PRECONDITION", True)


@pytest.mark.parametrize("method", STREAMS)
async def test_a_stream_belongs_to_the_rm_id_of_its_first_message(server, method):
    rm, _ = await server.si("one"), await server.si("two")
    await rm.send(method, STREAMS[method]())
    await rm.calls[method].write(STREAMS[method](rmID="two"))
    assert (await failure(rm.calls[method]))[0] == "INVALID_ARGUMENT"


async def test_registration_needs_an_id(server):
    assert (await failure(SiClient(server, "").register()))[0] == "INVALID_ARGUMENT"


async def test_a_bad_config_fails_registration_and_wipes_nothing(server):
    rm = await ready(server)
    code, text = await failure(rm.register("partitions:\n  - colour: red\n"))
    assert (code, ":2:" in text, "colour" in text) == ("INVALID_ARGUMENT", True, True)
    assert placed(await rm.asks(ask("more"))) == ["more@n1"]


async def test_an_empty_config_selects_the_default(server):
    rm = await server.si(text="")
    await rm.apps(app("x", tags={"namespace": "ml"}))
    assert (await server.application("x")).queue == "root.ml"


async def test_registering_again_wipes_the_state_for_a_replay(server):
    rm = await ready(server)
    assert await rm.register(config(q("b"))) == si.RegisterResourceManagerResponse()
    assert await server.nodes() == {}
    assert (await rm.nodes(node("n1", 4, "CREATE_DRAIN"))).accepted
    replies = await rm.apps(app("x", tags={"application.create.force": "true"}))
    assert replies.accepted == [si.AcceptedApplication(applicationID="x")]
    assert placed(await rm.asks(ask("running", nodeID="n1"), ask("more"))) == ["running@n1"]
    await rm.nodes(node("n1", action="DRAIN_TO_SCHEDULABLE"))
    assert placed(await rm.asks()) == ["more@n1"]


async def test_replies_from_before_a_registration_are_dropped(server):
    rm = await ready(server)
    rm.calls.pop("UpdateAllocation").cancel()
    await rm.apps(remove=["x"])
    await rm.register()
    assert brief(await rm.asks()) == []


async def test_resource_managers_are_kept_apart(server):
    one, two = await ready(server, "one"), await ready(server, "two")
    await two.nodes(node("n2", 9))
    assert brief(await one.asks(releases=[release("running", partitionName="[two]default")])) == []
    assert brief(await one.asks(ask("k", partitionName="[two]default"))) == ["rejected k"]
    await one.register()
    assert brief(await two.asks()) == ["new waiting@n2"]
    assert (await server.nodes("two"))["n1"].allocations == 1


@pytest.mark.parametrize("name", ["gpu", "[rm]gpu"])
async def test_a_partition_may_be_bracketed_and_is_so_in_releases(server, name):
    rm = await server.si(text=partitions(partition(), partition(name="gpu")))
    await rm.nodes(node("n1", 4), node("g1", 1, attributes={"si/node-partition": name}))
    await rm.apps(app("x", partitionName=name))
    assert placed(await rm.asks(ask("k", partitionName=name))) == ["k@g1"]
    await rm.nodes(node("g1", action="DECOMISSION"))
    assert "g1" in await server.nodes(), "every action names the partition"
    (echo,) = (await rm.asks(releases=[release("k", partitionName=name)])).released
    assert echo.partitionName == "[rm]gpu"


@pytest.mark.parametrize("name", ["", "default", "[rm]default"])
async def test_the_default_partition_s_names(server, name):
    rm = await ready(server)
    assert placed(await rm.asks(ask("k", partitionName=name))) == ["k@n1"]


async def test_within_a_request_adds_come_before_removals(server):
    rm = await ready(server)
    assert brief(await rm.asks(ask("k"), releases=[release("k")])) == []
    assert (await rm.apps(app("y"), remove=["y"])).accepted
    assert (await failure(server.application("y")))[0] == "NOT_FOUND"


async def test_each_application_is_accepted_or_rejected(server):
    rm = await server.si(text=config(q("a"), q("p", q("b"))))
    bad = [
        app("x"),
        app("partition", partitionName="nowhere"),
        app("no user", user=""),
        app("bad user", user="1 2"),
        app("no queue", queueName="root.nowhere"),
        app("parent", queueName="root.p"),
    ]
    replies = await rm.apps(app("x"), *bad, app("y"), remove=["unknown"])
    assert [entry.applicationID for entry in replies.accepted] == ["x", "y"]
    assert [entry.applicationID for entry in replies.rejected] == [a.applicationID for a in bad]
    assert all(entry.reason for entry in replies.rejected)
    assert replies.updated == []


async def test_state_changes_are_pushed_with_their_time_and_event(server):
    rm = await ready(server)
    server.clock.now_ns += SECOND
    await rm.asks(releases=[release("")])
    server.clock.now_ns += 30 * SECOND
    updates = (await rm.apps()).updated
    assert {update.applicationID for update in updates} == {"x"}
    assert [(u.state, u.stateTransitionTimestamp, u.message) for u in updates] == [
        ("Accepted", START_S * SECOND, "runApplication"),
        ("Running", START_S * SECOND, "runApplication"),
        ("Completing", (START_S + 1) * SECOND, "completeApplication"),
        ("Completed", (START_S + 31) * SECOND, "completeApplication"),
    ]


# The replies, and then the cores that are allocated and occupied on n1 and pending for x.
INCOMING = {
    "a new key is an ask": ([ask("k", 2)], ["new k@n1"], (3, 0, 9)),
    "too large is no rejection": ([ask("k", 99)], [], (1, 0, 108)),
    "a new key with a node is booked unchecked": (
        [ask("k", 7, nodeID="n1")],
        ["new k@n1"],
        (8, 0, 9),
    ),
    "so is a pending key": ([ask("waiting", 9, nodeID="n1")], ["new waiting@n1"], (10, 0, 0)),
    "a pending key is resized": ([ask("waiting", 8)], [], (1, 0, 8)),
    "a running key is resized unchecked": ([ask("running", 6, nodeID="n1")], [], (6, 0, 9)),
    "a resize needs no node": ([ask("running", 2)], [], (2, 0, 9)),
    "a change of node is ignored": ([ask("running", 2, nodeID="n2")], [], (2, 0, 9)),
    "foreign work occupies": ([ask("f", 2, nodeID="n1", **FOREIGN)], [], (1, 2, 9)),
    "foreign work is resized": (
        [ask("f", size, nodeID="n1", **FOREIGN) for size in (2, 3)],
        [],
        (1, 3, 9),
    ),
    "foreign work needs a node": ([ask("f", **FOREIGN)], ["rejected f"], (1, 0, 9)),
    "an unknown partition": ([ask("k", partitionName="p")], ["rejected k"], (1, 0, 9)),
    "an unknown application": ([ask("k", applicationID="y")], ["rejected k"], (1, 0, 9)),
    "an unknown node": ([ask("k", nodeID="n9")], ["rejected k"], (1, 0, 9)),
    "zero or negative": ([ask("k", 0), ask("l", -1)], ["rejected k", "rejected l"], (1, 0, 9)),
    "a placeholder": ([ask("k", placeholder=True, taskGroupName="g")], ["new k@n1"], (2, 0, 9)),
    "a placeholder needs a task group": ([ask("k", placeholder=True)], ["rejected k"], (1, 0, 9)),
}


async def usage(server):
    n1, x = (await server.nodes())["n1"], await server.application("x")
    return tuple(part.get("vcore", 0) // 1000 for part in (n1.allocated, n1.occupied, x.pending))


@pytest.mark.parametrize(("asks", "replies", "want"), **rules(INCOMING))
async def test_incoming_allocations(server, asks, replies, want):
    rm = await ready(server)
    await rm.nodes(node("n2", 4, "CREATE_DRAIN"))
    assert brief(await rm.asks(*asks)) == replies
    assert await usage(server) == want


async def test_a_resize_ignores_the_other_fields(server):
    rm = await ready(server)
    tags = {"yunikorn.apache.org/requiredNode": "n9"}
    resized = ask("waiting", 1, allocationTags=tags, originator=True)
    assert (await rm.asks(resized)).new == [ask("waiting", 1, nodeID="n1")]


async def test_new_carries_only_some_fields(server):
    rm = await ready(server)
    policy = si.PreemptionPolicy(allowPreemptOther=True)
    kept = {"taskGroupName": "g", "originator": True, "preemptionPolicy": policy}
    sent = ask("k", priority=3, allocationTags={"a": "b"}, partitionName="default", **kept)
    assert (await rm.asks(sent)).new == [ask("k", nodeID="n1", **kept)]


ECHO = ["released running"]
RELEASES = {
    "STOPPED_BY_RM is echoed": (release("running"), ECHO, (0, 2, 9)),
    "so is no type": (release("running", "UNKNOWN_TERMINATION_TYPE"), ECHO, (0, 2, 9)),
    "a pending ask has no echo": (release("waiting"), [], (1, 2, 0)),
    "no key means all of the application": (release(""), ECHO, (0, 2, 0)),
    "TIMEOUT confirms": (release("running", "TIMEOUT"), [], (0, 2, 9)),
    "PREEMPTED confirms": (release("running", "PREEMPTED_BY_SCHEDULER"), [], (0, 2, 9)),
    "no application means foreign work": (release("f", applicationID=""), [], (1, 0, 9)),
    "an unknown key": (release("k"), [], (1, 2, 9)),
    "an unknown application": (release("running", applicationID="y"), [], (1, 2, 9)),
    "an unknown partition": (release("running", partitionName="p"), [], (1, 2, 9)),
}


@pytest.mark.parametrize(("item", "replies", "want"), **rules(RELEASES))
async def test_releases(server, item, replies, want):
    rm = await ready(server)
    await rm.asks(ask("f", 2, nodeID="n1", **FOREIGN))
    response = await rm.asks(releases=[item, item])
    assert brief(response) == replies
    assert all(echo.terminationType == si.STOPPED_BY_RM for echo in response.released)
    assert await usage(server) == want


@pytest.mark.parametrize("what", ["node", "application"])
async def test_a_removal_is_answered_only_by_releases(server, what):
    rm = await ready(server)
    if what == "node":
        assert await rm.nodes(node("n1", action="DECOMISSION")) == si.NodeResponse()
    else:
        replies = await rm.apps(remove=["x"])
        assert replies.accepted == replies.rejected == []
    (entry,) = (await rm.asks()).released
    assert entry == release("running", partitionName="[rm]default", message=entry.message)


# The replies, and then the cores and schedulability of n1.
NODE_ACTIONS = {
    "CREATE": ([node("n2", 1)], (["n2"], []), (4, True)),
    "CREATE of a known id": ([node("n1", 9), node("n2", 1)], (["n2"], ["n1"]), (4, True)),
    "CREATE_DRAIN of a known id": ([node("n1", 9, "CREATE_DRAIN")], ([], ["n1"]), (4, True)),
    "CREATE in an unknown partition": (
        [node("n2", 1, attributes={"si/node-partition": "p"})],
        ([], ["n2"]),
        (4, True),
    ),
    "CREATE_DRAIN after DECOMISSION": (
        [node("n1", action="DECOMISSION"), node("n1", 2, "CREATE_DRAIN")],
        (["n1"], []),
        (2, False),
    ),
    "UPDATE": ([node("n1", 6, "UPDATE")], ([], []), (6, True)),
    "UPDATE without a capacity": ([node("n1", action="UPDATE")], ([], []), (4, True)),
    "DRAIN_NODE, twice": ([node("n1", 9, "DRAIN_NODE")] * 2, ([], []), (4, False)),
    "DRAIN_TO_SCHEDULABLE, twice": (
        [node("n1", action="DRAIN_NODE"), *[node("n1", action="DRAIN_TO_SCHEDULABLE")] * 2],
        ([], []),
        (4, True),
    ),
    "other actions on an unknown node": (
        [node("n9", 1, action) for action in (2, 3, 4, 5)],
        ([], []),
        (4, True),
    ),
}


@pytest.mark.parametrize(("items", "replies", "want"), **rules(NODE_ACTIONS))
async def test_node_actions(server, items, replies, want):
    rm = await ready(server)
    response = await rm.nodes(*items)
    assert ([n.nodeID for n in response.accepted], [n.nodeID for n in response.rejected]) == replies
    n1 = (await server.nodes())["n1"]
    assert (n1.capacity["vcore"] // 1000, n1.schedulable) == want


async def test_an_update_merges_attributes(server):
    rm = await server.si()
    await rm.nodes(node("n1", 1, attributes={"a": "1", "b": "1"}))
    await rm.nodes(node("n1", action="UPDATE", attributes={"b": "2"}))
    assert (await server.nodes())["n1"].attributes == {"a": "1", "b": "2"}


async def close(server, rm, method, kind):
    """Drops a stream, and waits until the core has noticed."""
    rm.calls.pop(method).cancel()
    await until(lambda: not server.core.engine.sessions[rm.rm_id].channels[kind].streams)


async def test_replies_wait_for_a_stream_that_is_not_open(server):
    rm = await ready(server)
    await close(server, rm, "UpdateAllocation", "allocation")
    await rm.apps()
    await close(server, rm, "UpdateApplication", "application")
    await rm.nodes(node("n2", 9))
    await rm.nodes(node("n1", action="DECOMISSION"), node("n2", action="DECOMISSION"))
    assert brief(await rm.asks()) == ["new waiting@n2", "released running", "released waiting"]
    assert [update.state for update in (await rm.apps()).updated] == ["Completing"]


async def test_replies_go_to_the_newest_stream_and_then_back(server):
    rm = await ready(server)
    old = rm.calls.pop("UpdateAllocation")
    await rm.asks()
    await old.write(si.AllocationRequest(rmID="rm", allocations=[ask("k")]))
    assert placed(await rm.calls["UpdateAllocation"].read()) == ["k@n1"]
    rm.calls.pop("UpdateAllocation").cancel()
    await until(lambda: len(server.core.engine.sessions["rm"].channels["allocation"].streams) == 1)
    await rm.nodes(node("n2", 9))
    assert placed(await old.read()) == ["waiting@n2"]


async def test_a_client_that_has_finished_writing_still_gets_decisions(server):
    rm = await ready(server)
    await rm.calls["UpdateAllocation"].done_writing()
    await rm.nodes(node("n2", 9))
    assert placed(await rm.calls["UpdateAllocation"].read()) == ["waiting@n2"]


async def test_an_allocation_is_announced_before_its_release_and_after_an_earlier_one(server):
    rm = await ready(server)
    call = rm.calls["UpdateAllocation"]
    releases = si.AllocationReleasesRequest(allocationsToRelease=[release("k")])
    for _ in range(20):
        await call.write(si.AllocationRequest(allocations=[ask("k", nodeID="n1")], rmID="rm"))
        await call.write(si.AllocationRequest(releases=releases, rmID="rm"))
    replies = []
    while len(replies) < 40:
        replies += brief(await call.read())
    assert replies == ["new k@n1", "released k"] * 20


@pytest.mark.slow
async def test_replies_stay_under_the_4_mib_that_clients_accept(server):
    rm = await server.si()
    await rm.nodes(node("n1", 9999))
    await rm.apps(app("x"))
    asks = [ask(str(index), taskGroupName="g" * 10_000) for index in range(1500)]
    assert len((await rm.asks(*asks)).new) == 1500
