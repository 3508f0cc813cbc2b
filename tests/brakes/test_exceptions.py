"""An exception while one application is planned costs no other anything."""

from collections import Counter

import pytest

from corral_core import messages as m
from corral_core.intake.tenant import Tenant
from corral_core.objects.holds import Holds
from corral_core.objects.partition import Partition
from corral_core.planner import cycle, gangs, packing, singles
from corral_core.planner.preemption.attempt import Attempt
from corral_core.scheduler import BrokenTenantError, Scheduler
from corral_core.server import engine
from corral_core.server.codec import encode
from corral_core.server.queries import views
from corral_core.server.streams.ordered_stream import OrderedStream
from corral_proto import rules as wire
from corral_proto.connection import ConnectionLostError
from tests.brakes.switches import brake, failing_at, release
from tests.brakes.test_histories import owed, placed
from tests.scenarios.cluster import HOUR, config, q, rules, size
from tests.scenarios.test_placeholders import reserve
from tests.support import invariants
from tests.support.hardware import chips, pick, racks, request

pytestmark = pytest.mark.usefixtures("containing")

APART = {"rules": [wire.Rule(kind=wire.Rule.AT_MOST, group=1, scope=wire.Rule.NODE)]}
JOBS = {
    "a plain ask": lambda c: c.job("x"),
    "a run": lambda c: c.job("x", 1, 4),
    "a limit and a rule": lambda c: c.job("x", limit=60, memberships=[1], **APART),
    "a required node": lambda c: c.job("x", needs="n1"),
    "a gang": lambda c: c.gang("x", 1, 3),
    "placeholders": lambda c: reserve(c, name="x"),
    "devices in one rack": lambda c: c.gang(
        "x", 1, 2, devices=request(pick(2)), topology=racks(required="rack")
    ),
}


def settle(core):
    while core.step(core.now_ns, 100):
        pass
    return Counter(each.app_id for each in placed(core.take_effects("mock")))


@pytest.mark.slow
@pytest.mark.parametrize("job", **rules(JOBS))
async def test_at_every_call_of_a_placement(start, job):
    c = await start()
    for name in "n1", "n2":
        c.add_node(name, size(4), attributes={"block": "b", "rack": "r"}, devices=chips("...."))
    await brake(c, "queue", "a")
    job(c)
    c.job("other")
    await c.sync()
    snapshot, outcomes = c.scheduler.snapshot(), Counter()
    for number in range(10_000):
        core = Scheduler.restore(snapshot)
        core.apply(0, "mock", [m.SetBrakes(())])
        partition = core.tenants["mock"].partition("")
        wanted = owed(partition)
        try:
            with failing_at(number) as hit:
                started = settle(core)
        except BrokenTenantError:
            outcomes["replay"] += 1
            continue
        if not hit:
            break
        invariants.check(core)
        (caught,) = core.caught
        assert all(started[id] == wanted[id] for id in wanted if id != caught.app_id), hit
        assert started["x"] in (0, wanted["x"]) or job is JOBS["a run"], hit
        core.apply(0, "mock", [m.RetryApplication("", caught.app_id)])
        assert started + settle(core) == wanted, hit
        invariants.check(core)
        outcomes["mended"] += 1
    assert outcomes["mended"] > max(50, 5 * outcomes["replay"])


def poison(patch, owner, name, whose):
    """The function raises for application x. `whose` finds the application in its arguments."""
    original = getattr(owner, name)

    def faulty(*arguments, **options):
        if whose(*arguments) == "x":
            raise ZeroDivisionError("of somebody's secret")
        return original(*arguments, **options)

    patch.setattr(owner, name, faulty)


POISONS = {
    "its turn": (singles, "take_turn", lambda _, run: run.app.id, {}),
    "its booking": (Partition, "record", lambda _, app, *rest: app.id, {}),
    "its gang's turn": (gangs, "take_turn", lambda _, gang: gang.app.id, {"min_members": 2}),
    "its trial": (packing, "pack", lambda *_: "x", {"min_members": 2}),
}


@pytest.mark.parametrize(("owner", "name", "whose", "options"), **rules(POISONS))
async def test_it_is_set_aside_until_it_is_released(start, caplog, owner, name, whose, options):
    c = await start(n1=3)
    with pytest.MonkeyPatch.context() as patch:
        poison(patch, owner, name, whose)
        c.job("x", 1, 2, **options)
        c.job("other")
        assert await c.placed() == ["other"]
        assert await c.kind("x") == "SET_ASIDE"
        assert "(ZeroDivisionError), and tries again at" in (await c.why("x")).message
        assert "application 'x' is set aside" in caplog.text
        assert "somebody's secret" in caplog.text
        assert (await c.reconnect()).allocated == []
        assert caplog.text.count("Traceback") == 1
    assert (await release(c, "application", "x")).changed
    assert len(await c.placed()) == 2


async def test_it_tries_again_by_itself_and_ever_less_often(start):
    c = await start(n1=1)
    with pytest.MonkeyPatch.context() as patch:
        poison(patch, *POISONS["its turn"][:3])
        c.job("x")
        assert await c.placed(within=HOUR) == []
        assert c._query._engine.faults == 3  # At 0, 10 and 30 minutes.
    assert await c.placed(within=599) == []
    assert await c.placed(within=1) == ["x"]


async def test_a_search_for_victims_that_fails_evicts_nothing_for_it(start, monkeypatch):
    poison(monkeypatch, Attempt, "_search", lambda attempt, _: attempt._app.id)
    c = await start(config(q("a", guaranteed=2), q("b")), n1=2)
    c.running("low", "n1 n1", queue="b")
    c.job("x")
    c.job("other")
    assert len(await c.evicted(within=30)) == 1
    c.confirm()
    assert await c.placed() == ["other"]


async def test_what_cannot_be_mended_is_replayed_once(start, monkeypatch):
    c = await start(n1=2)
    c.job("old", on="n1")
    c.job("x", 2)
    monkeypatch.setattr(Holds, "_join", lambda *_: 1 / 0)
    with pytest.raises(ConnectionLostError, match="internal error"):
        await c.after(60)
    c.job("other")
    assert [each.key for each in (await c.reconnect()).allocated] == ["other"]
    assert await c.kind("x") == "SET_ASIDE"


AROUND_PLANNING = {
    "whether it has settled": (cycle, "has_work"),
    "the next timer": (Scheduler, "next_timer_ns"),
    "the bills": (engine, "log_bills"),
    "handing effects over": (OrderedStream, "deliver"),
    "writing a reply": (encode, "update"),
}


@pytest.mark.parametrize(("owner", "name"), **rules(AROUND_PLANNING))
async def test_one_around_planning_costs_a_replay_and_not_the_process(start, owner, name):
    c = await start(n1=2)
    await brake(c, "evictions")
    c.job("x")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, lambda *_: 1 / 0)
        with pytest.raises(ConnectionLostError, match="internal error"):
            await c.sync()
    assert [each.key for each in (await c.reconnect()).allocated] == ["x"]
    assert c.scheduler.tenants["mock"].brakes


async def test_books_that_cannot_be_read_keep_no_broken_state_alive(start):
    c = await start(n1=2)
    await brake(c, "evictions")
    c.job("x")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cycle, "has_work", lambda *_: 1 / 0)
        patch.setattr(Tenant, "take_over_books", lambda *_: 1 / 0)
        with pytest.raises(ConnectionLostError, match="internal error"):
            await c.sync()
    assert [each.key for each in (await c.reconnect()).allocated] == ["x"]
    assert c.scheduler.tenants["mock"].brakes


async def test_a_reason_that_cannot_be_worked_out_ends_no_listing(start, monkeypatch):
    poison(monkeypatch, views, "explain", lambda _, app, *rest: app.id)
    c = await start()
    c.job("x")
    c.job("other")
    await c.sync()
    reasons = {name: app.reason.message for name, app in (await c.applications()).items()}
    assert reasons == {
        "other": "the partition has no nodes",
        "x": "an internal error keeps its reason from being worked out",
    }
