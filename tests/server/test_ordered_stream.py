"""The corral.v1 conversation."""

import pytest

from corral_proto import pb, query, si
from tests.scenarios.cluster import SECOND, START_S, config, partition, partitions, q, rules
from tests.server.clients import (
    SiClient,
    app,
    ask,
    failure,
    node,
    register,
    release,
    until,
)

SYNCED = pb.Synced()


def kinds(events):
    return [event.WhichOneof("kind") for event in events]


def keys(events):
    return [event.allocated.allocationKey for event in events if event.HasField("allocated")]


async def ready(server, **options):
    stream = await server.stream(register(**options), node("n1", 4), app("x"), SYNCED)
    await stream.settle()
    return stream


async def test_events_come_in_the_order_in_which_they_happened(server):
    stream = await server.stream(register(), SYNCED)
    events = await stream.settle(
        ask("early"),
        app("x"),
        node("n1", 4),
        ask("k", nodeID="n1"),
        node("n1", 4),
        release("k"),
        app("x"),
    )
    assert [kind for kind in kinds(events) if kind != "application_updated"] == [
        "registered",
        "allocation_rejected",
        "application_accepted",
        "node_accepted",
        "allocated",
        "node_rejected",
        "released",
        "application_rejected",
    ]
    assert events[0].registered.core_version
    assert {event.partition for event in events[1:]} == {"default"}


async def test_nothing_is_scheduled_between_the_changes_of_one_request(server):
    stream = await ready(server)
    asks = [ask(f"k{index}", 4) for index in range(1500)]
    assert keys(await stream.settle(*asks, ask("urgent", 4, priority=1))) == ["urgent"]


async def test_nothing_is_decided_before_synced(server):
    stream = await server.stream(register(), node("n1", 4), app("x"), ask("k", 4))
    assert keys(await stream.settle()) == []
    assert (await server.application("x")).reason.kind == query.Reason.RESOURCE_MANAGER
    assert keys(await stream.settle(ask("running", nodeID="n1"), SYNCED)) == ["running"]
    assert keys(await stream.settle(release("running"))) == ["k"]


async def test_nothing_is_decided_for_a_resource_manager_that_has_gone(server):
    text = config(q("a", props={"application.sort.policy": "stateaware"}))
    stream = await ready(server, text=text)
    assert keys(await stream.settle(ask("k"), app("y"), ask("l", applicationID="y"))) == ["k"]
    stream.call.cancel()
    await until(lambda: not server.core.engine.sessions)
    server.clock.now_ns += 600 * SECOND
    await ready(server, rm_id="other")
    y = await server.application("y")
    assert (y.allocations, y.reason.kind) == (0, query.Reason.RESOURCE_MANAGER)


REFUSALS = {
    "the first change must register": (node("n1", 1), "FAILED_PRECONDITION", "register"),
    "an id is needed": (register(""), "INVALID_ARGUMENT", "empty"),
    "a bad config": (register(epoch=9, text="partitions: 3"), "INVALID_ARGUMENT", "partitions"),
    "an older epoch": (register(epoch=4), "FAILED_PRECONDITION", "epoch 4"),
}


@pytest.mark.parametrize(("first", "code", "words"), **rules(REFUSALS))
async def test_a_refused_stream_disturbs_nothing(server, first, code, words):
    leader = await ready(server, epoch=5)
    got, text = await failure((await server.stream(first)).call)
    assert (got, words in text) == (code, True)
    assert keys(await leader.settle(ask("k"))) == ["k"]
    await ready(server, epoch=5)


@pytest.mark.parametrize("epoch", [5, 6])
async def test_registering_again_ends_the_old_stream_and_wipes_its_state(server, epoch):
    old = await ready(server, epoch=5)
    new = await server.stream(register(epoch=epoch), SYNCED)
    assert kinds(await new.settle()) == ["registered"]
    assert (await failure(old.call))[0] == "ABORTED"
    assert await server.nodes() == {}
    assert keys(await new.settle(node("n1", 1), app("x"), ask("k"))) == ["k"]


async def test_an_epoch_outlives_its_stream_and_binds_only_its_id(server):
    (await ready(server, epoch=5)).call.cancel()
    await until(lambda: not server.core.engine.sessions)
    assert (await failure((await server.stream(register(epoch=4))).call))[0] != "OK"
    assert (await failure(SiClient(server, "rm").register()))[0] == "FAILED_PRECONDITION"
    assert keys(await (await ready(server, rm_id="other")).settle(ask("k"))) == ["k"]


async def test_an_id_can_move_between_the_two_protocols(server):
    stream = await ready(server)
    rm = await server.si()
    assert (await failure(stream.call))[0] == "ABORTED"
    await rm.nodes(node("n1", 1))
    await ready(server)
    assert (await failure(rm.calls["UpdateNode"]))[0] == "ABORTED"
    assert list(await server.nodes()) == ["n1"]


async def test_barriers_are_answered_in_order_once_nothing_more_can_be_placed(server):
    stream = await ready(server)
    many = pb.Ask(allocation=ask("k"), count=600)
    events = await stream.settle(node("n2", 999), many, pb.Barrier(id=7), pb.Barrier(id=3))
    assert len(keys(events[:-2])) == 600
    assert [event.settled.id for event in events[-2:]] == [7, 3]


async def test_a_barrier_tells_the_next_timer(server):
    stream = await ready(server)
    assert not stream.settled.HasField("next_timer_ns")
    await stream.settle(ask("k", nodeID="n1"), release("k"))
    assert stream.settled.next_timer_ns == (START_S + 30) * SECOND


ODD_CHANGES = {
    "an empty change": pb.Change(),
    "a change from a later release": pb.Change.FromString(b"\xa2\x06\x00"),
    "a second registration": register("other"),
}


@pytest.mark.parametrize("odd", **rules(ODD_CHANGES))
async def test_an_unknown_change_is_rejected_and_the_stream_goes_on(server, odd):
    stream = await ready(server)
    events = await stream.settle(odd, ask("k"))
    assert events[0].change_rejected.reason
    assert keys(events) == ["k"]


@pytest.mark.parametrize("action", [0, 99])
async def test_an_unknown_node_action_is_rejected(server, action):
    stream = await ready(server)
    assert kinds(await stream.settle(node("n1", 1, action))) == ["node_rejected"]


async def test_a_count_starts_at_its_first_index(server):
    stream = await ready(server)
    events = await stream.settle(pb.Ask(allocation=ask("k"), count=2, first_index=7))
    assert keys(events) == ["k#7", "k#8"]


async def test_a_gang_s_decision_is_one_event(server):
    stream = await ready(server)
    gang = pb.GangChange(application_id="x", min_members=3)
    events = await stream.settle(gang, pb.Ask(allocation=ask("k"), count=4))
    (decision,) = (e.gang_allocated for e in events if e.HasField("gang_allocated"))
    assert decision.members == [ask(f"k#{index}", nodeID="n1") for index in range(3)]
    assert keys(events) == ["k#3"]


async def test_a_config_applies_in_its_place_in_the_stream(server):
    stream = await ready(server)
    good = si.UpdateConfigurationRequest(config=partitions(partition(), partition(name="gpu")))
    bad = si.UpdateConfigurationRequest(config="partitions: 3")
    gpu = app("y", partitionName="[rm]gpu")
    events = await stream.settle(gpu, good, bad, gpu)
    assert kinds(events) == ["application_rejected", *["config_result"] * 2, "application_accepted"]
    assert [bool(event.config_result.error) for event in events[1:3]] == [False, True]
    assert events[3].partition == "gpu"


async def test_the_warnings_about_a_config_that_is_sent_are_logged(server, caplog):
    stream = await ready(server)
    text = config(q("a", resources={"max": {"cpu": 4}}))
    await stream.settle(si.UpdateConfigurationRequest(config=text))
    assert "CPUs are called 'vcore'" in caplog.text


TEST_RESOLVER = config(
    q("a", submitacl=" group1002"),
    q("b", submitacl="*"),
    root={"submitacl": ""},
    usergroupresolver={"type": "test"},
)
GROUPS = {
    "the resolver supplies groups": (app("y", "testuser3"), "group1002"),
    "an ACL refuses by them": (app("y", "testuser1"), None),
    "groups that are sent are trusted": (app("y", "stranger", ["group1002"]), "group1002"),
    "and nothing is added to them": (app("y", "testuser3", ["dev"]), None),
    "a user that cannot be resolved": (app("y", "stranger", queueName="root.b"), None),
}


@pytest.mark.parametrize(("add", "group"), **rules(GROUPS))
async def test_an_ask_stays_behind_the_lookup_of_its_owner_s_groups(server, add, group):
    stream = await ready(server, text=TEST_RESOLVER)
    await stream.send(add)
    events = await stream.settle(ask("k", applicationID="y"))
    if group:
        assert keys(events) == ["k"]
        assert group in (await server.application("y")).groups
    else:
        assert kinds(events) == ["application_rejected", "allocation_rejected"]


async def test_groups_are_looked_up_on_si_v1_too(server):
    rm = await server.si(text=TEST_RESOLVER)
    replies = await rm.apps(app("x", "testuser3"), app("y", "stranger", queueName="root.b"))
    assert [entry.applicationID for entry in replies.accepted] == ["x"]
    assert "stranger" in replies.rejected[0].reason
