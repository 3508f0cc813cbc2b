import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from corral_core.server import Core, listen
from corral_mock import Allocation, ResourceManager, link, record
from corral_mock.simulator import VirtualClock
from corral_proto import rules
from corral_proto.connection import ConnectionLostError, RefusedError, grpc_connector

S = 10**9
ONE, TWO, FOUR = {"vcore": 1000}, {"vcore": 2000}, {"vcore": 4000}


def config(max_vcore=100, acl="*"):
    return f"""
partitions:
  - name: default
    queues:
      - name: root
        queues:
          - name: default
            submitacl: "{acl}"
            resources: {{max: {{vcore: {max_vcore}}}}}
"""


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture(params=["in-process", "grpc"])
def new_core(request, clock):
    @asynccontextmanager
    async def start():
        async with Core(clock=clock) as core:
            if request.param == "grpc":
                async with listen(core, "127.0.0.1:0") as address:
                    yield grpc_connector(address)
            else:
                yield core.connect

    return start


@pytest.fixture
async def rm(new_core, clock):
    """One node of four cores, and one application."""
    async with new_core() as connector, ResourceManager(connector, clock=clock) as manager:
        manager.add_node("n", FOUR)
        manager.add_application("app")
        await manager.sync()
        yield manager


def keys(items):
    return sorted(item.key for item in items)


async def test_an_ask_is_placed_and_released(rm):
    rm.ask("app", "k", {"vcore": "2"})
    assert rm.pending == {("app", "k"): 1}
    assert (await rm.sync()).allocated == [Allocation("app", "k", "n", TWO)]
    assert (rm.pending, rm.states) == ({}, {"app": "Running"})
    rm.release("app", "k")
    assert [(r.key, r.cause) for r in (await rm.sync()).released] == [("k", "STOPPED_BY_RM")]
    assert (rm.allocations, rm.states) == ({}, {"app": "Completing"})


async def test_a_count_can_be_changed(rm):
    rm.ask("app", "w", TWO, 5)
    assert keys((await rm.sync()).allocated) == ["w#0", "w#1"]
    rm.change_count("app", "w", -2)
    assert rm.pending == {("app", "w"): 1}
    rm.update_node("n", {"vcore": "20"})
    assert keys((await rm.sync()).allocated) == ["w#2"]
    await rm.reconnect()
    rm.change_count("app", "w", 1)
    assert keys((await rm.sync()).allocated) == ["w#3"]


async def test_a_gang_starts_once_its_minimum_fits(rm):
    rm.add_application("gang", min_members=5)
    rm.ask("gang", "w", ONE, 5)
    assert (await rm.sync()).allocated == []
    rm.set_min_members("gang", 4)
    assert len((await rm.sync()).allocated) == 4
    assert rm.pending == {("gang", "w"): 1}


BLOCKERS = {
    "a drained node": (lambda rm: rm.drain_node("n"), lambda rm: rm.undrain_node("n")),
    "a small node": (lambda rm: rm.update_node("n", ONE), lambda rm: rm.update_node("n", FOUR)),
    "no node": (lambda rm: rm.remove_node("n"), lambda rm: rm.add_node("n", FOUR)),
    "foreign work": (lambda rm: rm.add_foreign("f", "n", FOUR), lambda rm: rm.release("", "f")),
    "recovered work": (
        lambda rm: rm.ask("app", "old", FOUR, node="n"),
        lambda rm: rm.resize("app", "old", ONE),
    ),
}


@pytest.mark.parametrize(("block", "unblock"), BLOCKERS.values(), ids=list(BLOCKERS))
@pytest.mark.parametrize("offline", [False, True])
async def test_changes_survive_a_lost_connection(rm, block, unblock, offline):
    for change, want in ((block, []), (unblock, ["k"])):
        if offline:
            await rm.disconnect()
        change(rm)
        if change is block:
            rm.ask("app", "k", TWO)
        placed = [] if offline else (await rm.sync()).allocated
        outcome = await rm.reconnect()
        assert (keys(placed + outcome.allocated), outcome.rejected) == (want, [])


async def test_a_failed_node_takes_its_allocations(rm):
    rm.ask("app", "w", TWO, 2)
    await rm.sync()
    assert keys(rm.fail_node("n")) == ["w#0", "w#1"]
    assert keys((await rm.sync()).released) == ["w#0", "w#1"]
    assert rm.allocations == {}


async def test_a_required_node_is_the_only_one_tried(rm):
    rm.ask("app", "k", ONE, required_node="m")
    assert (await rm.sync()).allocated == []
    rm.add_node("m", ONE)
    assert (await rm.sync()).allocated == [Allocation("app", "k", "m", ONE)]


MISTAKES = {
    "a second node of that name": (lambda rm: rm.add_node("n", ONE), "node"),
    "a node in no partition": (lambda rm: rm.add_node("m", ONE, partition="none"), "node"),
    "a second application": (lambda rm: rm.add_application("app", min_members=9), "application"),
    "a bad user": (lambda rm: rm.add_application("b", user="no spaces"), "application"),
    "a negative capacity": (lambda rm: rm.update_node("n", {"vcore": -1}), "node"),
    "a count for a plain ask": (lambda rm: rm.change_count("app", "big", 1), "ask"),
    "a count for an allocation": (lambda rm: rm.ask("app", "small", ONE, 2), "ask"),
    "too high a count": (lambda rm: rm.change_count("app", "many", 2**31 - 1), "ask"),
    "an ask of no application": (lambda rm: rm.ask("none", "k", ONE), "ask"),
    "an allocation on no node": (lambda rm: rm.ask("app", "k", ONE, node="none"), "ask"),
    "a waiting ask put on no node": (lambda rm: rm.ask("app", "big", ONE, node="none"), "ask"),
    "a negative allocation": (lambda rm: rm.resize("app", "small", {"vcore": -1}), "ask"),
    "a negative ask": (lambda rm: rm.resize("app", "big", {"vcore": -1}), "ask"),
}


@pytest.mark.parametrize(("mistake", "kind"), MISTAKES.values(), ids=list(MISTAKES))
async def test_a_rejected_change_leaves_the_record_as_it_was(rm, mistake, kind):
    rm.ask("app", "small", TWO)
    rm.ask("app", "big", {"vcore": "8"})
    rm.ask("app", "many", {"vcore": "8"}, 3)
    await rm.sync()
    before = (dict(rm.allocations), dict(rm.pending))
    mistake(rm)
    assert [rejection.kind for rejection in (await rm.sync()).rejected] == [kind]
    assert (await rm.reconnect()).rejected == []
    assert (rm.allocations, rm.pending) == before


async def test_a_new_core_is_told_everything(rm, new_core):
    rm.ask("app", "w", TWO, 4)
    await rm.sync()
    rm.release("app", "w#1")
    await rm.sync()
    async with new_core() as connector:
        outcome = await rm.reconnect(connector)
        assert (keys(outcome.recovered), outcome.allocated) == (["w#0", "w#2"], [])
        rm.release("app", "w#2")
        assert keys((await rm.sync()).allocated) == ["w#3"]
        await rm.disconnect()


async def test_a_replay_keeps_the_order_of_waiting_work(rm, clock):
    rm.drain_node("n")
    for name in ("z", "a"):
        rm.add_application(name)
        rm.ask(name, name, FOUR)
        clock.advance(clock() + 5 * S)
    await rm.reconnect()
    rm.undrain_node("n")
    assert keys((await rm.sync()).allocated) == ["z"]


async def test_only_running_work_is_forced_past_the_config(rm):
    rm.ask("app", "k", FOUR)
    rm.add_application("waiter")
    await rm.sync()
    assert (await rm.reconfigure(config(acl="admin"))).rejected == []
    outcome = await rm.reconnect()
    assert (keys(outcome.recovered), [r.name for r in outcome.rejected]) == (["k"], ["waiter"])


async def test_the_last_good_config_is_the_one_replayed(rm):
    await rm.reconfigure(config(max_vcore=1))
    assert [r.kind for r in (await rm.reconfigure("partitions: 3")).rejected] == ["config"]
    await rm.reconnect()
    rm.ask("app", "w", ONE, 4)
    assert keys((await rm.sync()).allocated) == ["w#0"]


async def test_a_bad_config_refuses_registration(new_core):
    async with new_core() as connector:
        with pytest.raises(RefusedError):
            async with ResourceManager(connector, config="partitions: 3"):
                pass


async def test_sync_needs_a_connection(rm):
    await rm.disconnect()
    with pytest.raises(ConnectionLostError):
        await rm.sync()
    assert not rm.connected


async def test_a_cancelled_sync_loses_nothing(rm):
    rm.ask("app", "k", ONE)
    syncing = asyncio.create_task(rm.sync())
    await asyncio.sleep(0)
    syncing.cancel()
    await asyncio.wait([syncing])
    assert keys((await rm.sync()).allocated) == ["k"]


async def test_wait_for_follows_the_cores_own_timers():
    quick = config().replace("root", "root\n        properties: {corral.completing.timeout: 20ms}")
    async with Core() as core, ResourceManager(core.connect, config=quick) as rm:
        rm.add_application("app")
        rm.ask("app", "k", ONE)
        rm.release("app", "k")
        outcome = await rm.wait_for(lambda: rm.states["app"] == "Completed")
        assert outcome.states[-1].state == "Completed"
        with pytest.raises(TimeoutError):
            await rm.wait_for(lambda: rm.allocations, timeout_s=0.01)


async def test_an_id_can_be_used_again_before_its_completion_is_read(clock):
    async with Core(clock=clock) as core, ResourceManager(core.connect, clock=clock) as rm:
        rm.add_node("n", ONE)
        rm.add_application("app")
        rm.ask("app", "k", ONE)
        rm.release("app", "k")
        await rm.sync()
        clock.advance(clock() + 31 * S)
        async with ResourceManager(core.connect, "makes the core read its clock"):
            pass
        rm.add_application("app")
        rm.ask("app", "again", ONE)
        assert (await rm.sync()).states[0].state == "Completed"
        assert keys((await rm.reconnect()).recovered) == ["again"]


async def test_finished_work_is_forgotten(rm, clock, monkeypatch):
    monkeypatch.setattr(record, "FINISHED_STATES_KEPT", 3)
    rm.remove_application("app")
    rm.set_attributes("n", {"model": "A"})
    for number in range(10):
        rm.add_application(f"a{number}")
        rm.ask(f"a{number}", f"w{number}", ONE, 2)
        rm.ask(f"a{number}", f"s{number}", ONE, selector={"model": ["A", f"B{number}"]})
        for allocation in (await rm.sync()).allocated:
            rm.release(allocation.application, allocation.key)
        await rm.sync()
        clock.advance(clock() + 31 * S)
    await rm.sync()
    parts = vars(rm._record) | vars(rm._record.classes)
    kept = {
        name: len(part)
        for name, part in parts.items()
        if part and name not in ("classes", "charges", "_clock")
    }
    assert kept == {"nodes": 1, "states": 3, "_finished": 3, "_caches": 1}


@pytest.mark.slow
async def test_a_large_batch_does_not_deadlock(rm):
    rm.update_node("n", {"vcore": 30_000})
    for number in range(30_000):
        rm.ask("app", f"k{number}", {"vcore": 1})
    assert len((await rm.sync()).allocated) == 30_000


async def test_requests_are_bounded_in_bytes(rm, monkeypatch):
    monkeypatch.setattr(link, "MAX_REQUEST_BYTES", 1000)
    connection, sizes = rm._link._connection, []
    send = connection.send
    monkeypatch.setattr(connection, "send", lambda r: sizes.append(r.ByteSize()) or send(r))
    for number in range(20):
        rm.ask("app", f"k{number}", {"vcore": 1}, tags={"note": "x" * 200})
    assert len((await rm.sync()).allocated) == 20
    assert max(sizes) <= 1000


def places(rm):
    return {key: allocation.node for (_, key), allocation in rm.allocations.items()}


async def catch_up(rm):
    outcome = await (rm.sync() if rm.connected else rm.reconnect())
    assert outcome.rejected == []


@pytest.mark.parametrize("offline", [False, True])
async def test_a_selector_follows_the_nodes_attributes(rm, offline):
    rm.add_node("a", ONE, attributes={"model": "A", "zone": "x"})
    rm.add_node("b", ONE, attributes={"model": "B", "zone": "y"})
    rm.ask("app", "k", ONE, 4, selector={"model": ["A", "B"], "zone": "x"})
    await catch_up(rm)
    assert places(rm) == {"k#0": "a"}
    if offline:
        await rm.disconnect()
    rm.set_attributes("b", {"model": "B", "zone": "x"})
    rm.set_attributes("a", {"model": "A"})
    rm.update_node("a", FOUR)
    await catch_up(rm)
    assert places(rm) == {"k#0": "a", "k#1": "b"}
    if offline:
        await rm.disconnect()
    rm.add_node("c", ONE, attributes={"model": "A", "zone": "x"})
    rm.add_node("d", ONE, attributes={"model": "C", "zone": "x"})
    await catch_up(rm)
    assert places(rm) == {"k#0": "a", "k#1": "b", "k#2": "c"}


async def test_asking_again_replaces_the_selector(rm):
    rm.ask("app", "k", ONE, selector={"model": "A"})
    await rm.sync()
    rm.resize("app", "k", TWO)
    assert (await rm.sync()).allocated == []
    rm.ask("app", "k", TWO)
    assert keys((await rm.sync()).allocated) == ["k"]


async def test_a_rejected_change_keeps_the_old_selector(rm):
    rm.ask("app", "k", ONE, selector={"model": "A"})
    await rm.sync()
    rm.ask("app", "k", {"vcore": -1}, selector={"model": "B"})
    assert len((await rm.sync()).rejected) == 1
    rm.set_attributes("n", {"model": "B"})
    assert (await rm.sync()).allocated == []
    rm.set_attributes("n", {"model": "A"})
    assert keys((await rm.sync()).allocated) == ["k"]


async def test_a_class_is_dropped_after_its_last_work(rm, monkeypatch):
    sent, post = [], link.Link.post
    monkeypatch.setattr(link.Link, "post", lambda *call: (sent.extend(call[1]), post(*call)))
    for key in "kl":
        rm.ask("app", key, ONE, selector={"model": "A"})
    for key in "kl":
        await rm.sync()
        rm.release("app", key)
    await rm.sync()
    await rm.sync()
    classes = [change.predicate_class for change in sent if change.HasField("predicate_class")]
    assert [(each.id, each.drop) for each in classes] == [(1, False), (1, True)]


@pytest.mark.parametrize("offline", [False, True])
async def test_rules_count_our_work_and_foreign_work(rm, offline):
    if offline:
        await rm.disconnect()
    alone = rules.Rule(kind=rules.Rule.AT_MOST, group=7, scope=rules.Rule.NODE, limit=0)
    rm.add_node("m", FOUR)
    rm.add_foreign("f", "n", ONE, memberships=[7])
    rm.ask("app", "k", ONE, 2, rules=[alone], memberships=[7])
    await catch_up(rm)
    await rm.reconnect()
    assert places(rm) == {"k#0": "m"}
    rm.release("", "f")
    await rm.sync()
    assert places(rm) == {"k#0": "m", "k#1": "n"}


async def test_a_membership_brings_items(rm):
    rm.set_attributes("n", {"disks": "2"})
    disks = rules.Rule(kind=rules.Rule.DISTINCT_ITEMS, group=1, key="disks")
    for key, items in {"a": ["x", "y"], "b": ["z"], "c": ["x"]}.items():
        rm.ask("app", key, ONE, rules=[disks], memberships={1: items})
    assert keys((await rm.sync()).allocated) == ["a", "c"]


@pytest.mark.parametrize(("eligible_class", "placed"), [(0, 1), (1, 4)])
async def test_a_rule_can_keep_to_the_selected_nodes(rm, eligible_class, placed):
    rm.add_node("m", FOUR, attributes={"model": "A"})
    spread = rules.Rule(
        kind=rules.Rule.SKEW, group=1, scope=rules.Rule.NODE, limit=1, eligible_class=eligible_class
    )
    rm.ask("app", "k", ONE, 4, selector={"model": "A"}, rules=[spread], memberships=[1])
    assert len((await rm.sync()).allocated) == placed


def random_change(rm, rng, serial, nodes):
    application = rng.choice("abc")
    running, waiting = list(rm.allocations), list(rm.pending)
    match rng.randrange(8):
        case 0 | 1:
            rm.ask(application, f"k{serial}", ONE, rng.choice([None, 1, 3]))
        case 2 | 3 if running:
            rm.release(*rng.choice(running))
        case 4 if waiting:
            rm.release(*rng.choice(waiting))
        case 5:
            rm.remove_application(application)
            rm.add_application(application)
        case 6:
            node = rng.choice(nodes)
            rm.fail_node(node)
            rm.add_node(node, FOUR)


@pytest.mark.parametrize("seed", range(5))
async def test_the_record_and_the_core_agree(rm, seed):
    rng, nodes = random.Random(seed), ["n", "m"]
    rm.add_node("m", FOUR)
    for application in "abc":
        rm.add_application(application)
    for step in range(40):
        if rng.random() < 0.15:
            await rm.disconnect()
        for serial in range(rng.randint(1, 5)):
            random_change(rm, rng, f"{step}.{serial}", nodes)
        outcome = await (rm.sync() if rm.connected else rm.reconnect())
        assert outcome.rejected == []
        # Were the record wrong, a node would seem overfull, or work would wait beside free room.
        used = Counter(allocation.node for allocation in rm.allocations.values())
        assert max(used.values(), default=0) <= 4
        assert not rm.pending or used.total() == 8
