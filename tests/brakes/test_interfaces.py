"""Brakes through the command, HTTP, both protocols, previews and recordings."""

import asyncio

import pytest

from corral_core.server import listen
from corral_core.server.http import guard
from corral_core.server.streams import ordered_stream
from corral_proto import brakes, pb
from corral_proto.brake_rules import MAX_BRAKES
from corral_proto.corral.v1.brakes_pb2_grpc import ControlStub
from tests.brakes.switches import brake, release, request
from tests.brakes.test_exceptions import POISONS, poison
from tests.cli.process import ANY_PORT, HOSTILE, corral, is_inert
from tests.http.site import serving
from tests.recording.histories import recorded, replayed
from tests.scenarios.cluster import config, q, size
from tests.server import clients


@pytest.mark.slow
async def test_the_commands():
    async with serving() as site, listen(site.core, ANY_PORT) as address:

        def run(*arguments):
            return corral(*arguments, "--core", address)

        site.rm.add_node("n1", size(1))
        await site.rm.sync()
        done = await run("brake", "Queue", "a", "--note", HOSTILE[:200])
        assert done.out.startswith("The brake is on.\n")
        assert "NOT STORED" in done.err
        assert is_inert(done.out)
        site.rm.job("x")
        assert await site.rm.placed() == []
        assert (await run("brakes", "--json")).json() == await site.get("/api/v1/brakes")
        refused = await run("brake", "rate", "many")
        assert (refused.code, "evictions a minute" in refused.err) == (1, True)
        assert (await run("release", "queue", "root.a")).out == "The brake is off.\n"
        assert await site.rm.placed() == ["x"]


async def test_http_metrics_events_and_the_dashboard(containing, monkeypatch):
    poison(monkeypatch, *POISONS["its turn"][:3])
    async with serving(config(q("a", guaranteed=1), q("b"))) as site:
        rm = site.rm
        rm.add_node("n1", size(1))
        rm.running("low", "n1", queue="b")
        for what in {"kind": "EVICTIONS"}, {"kind": "QUEUE", "name": "b", "note": "repairs"}:
            assert (await site.post("/api/v1/brakes", json={"brake": what}))["changed"]
        await site.post("/api/v1/brakes", 404, json={"brake": {"kind": "QUEUE", "name": "c"}})
        rm.job("x")
        rm.job("vip")
        rm.job("later", queue="b")
        assert await rm.evicted(within=60) == []
        metrics = await site.metrics()
        for name in (
            *(f"corral_brakes{{kind={kind}}}" for kind in ("evictions", "queue", "fault")),
            "corral_planning_faults_total",
            "corral_pending_asks{queue=root.a,reason=eviction_brake}",
            "corral_pending_asks{queue=root.a,reason=set_aside}",
            "corral_pending_asks{queue=root.b,reason=brake}",
        ):
            assert metrics[name] == 1, name
        notes = [e.get("message") for e in await site.events() if e["objectID"] == "x"]
        assert "set aside after an internal error (ZeroDivisionError)" in notes
        assert (await site.get("/ws/v1/partition/default/queue/root.b"))["status"] == "Stopped"
        shown = (await site.get("/api/v1/dashboard/cluster"))["brakes"]
        assert shown[:2] == [
            "a brake has stopped all evictions",
            "a brake has stopped queue root.b: repairs",
        ]


@pytest.mark.slow
async def test_readers_cannot_crowd_out_a_brake(monkeypatch):
    async with serving() as site:
        await site.rm.sync()
        monkeypatch.setattr(guard, "MAX_REQUESTS", 0)
        await site.get("/api/v1/queues", 503)
        assert (await site.post("/api/v1/brakes", json={"brake": {"kind": "EVICTIONS"}}))["changed"]


async def test_a_preview_keeps_to_the_brakes():
    async with serving(config(q("a"), q("b"))) as site:
        site.rm.add_node("n1", size(1))
        site.rm.running("low", "n1", queue="b")
        site.rm.job("vip")
        await site.rm.sync()
        change = {"config": config(q("a", guaranteed=1), q("b"))}
        assert "preempted for" in str(await site.post("/api/v1/preview", json=change))
        await brake(site.rm, "evictions")
        assert "preempted for" not in str(await site.post("/api/v1/preview", json=change))


async def test_a_recording_replays_brakes_and_faults(tmp_path, containing, monkeypatch):
    poison(monkeypatch, *POISONS["its turn"][:3])
    async with recorded(path := tmp_path / "r") as c:
        c.add_node("n1", size(1))
        await brake(c, "queue", "a")
        c.job("x")
        c.job("other")
        assert await c.placed(within=5) == []
        await release(c, "queue", "a")
        assert await c.placed() == ["other"]
        await release(c, "application", "x")
        await c.sync()
    replay = replayed(path)
    assert (replay.difference, replay.decisions["placed"]) == (None, 1)
    assert [fault.endswith("which set x aside") for fault in replay.faults] == [True, True]


async def test_for_an_si_client_they_last_as_long_as_the_core():
    async with clients.serving() as server:
        control = ControlStub(server.channel)
        assert (await clients.failure(control.SetBrake(request("evictions"))))[0] == "NOT_FOUND"
        await server.si()
        assert not (await control.SetBrake(request("queue", "a"))).state.stored
        rm = await server.si()
        await rm.nodes(clients.node("n1", 1))
        await rm.apps(clients.app("x"))
        await rm.send(
            "UpdateAllocation", clients.si.AllocationRequest(allocations=[clients.ask("k")])
        )
        await clients.until(lambda: server.scheduler.tenants["rm"].partition("").apps["x"].waiting)
        assert (await server.application("x")).reason.message == "a brake has stopped queue root.a"
        await server.si("second")
        assert "say which" in (await clients.failure(control.SetBrake(request("evictions"))))[1]


async def test_a_keeper_s_brake_is_confirmed_only_once_it_is_stored(monkeypatch):
    async with clients.serving() as server:
        control, keeper = ControlStub(server.channel), await server.core.connect()
        opening = clients.request(clients.register("rm"))
        opening.changes[0].register.keeps_brakes = True
        await keeper.send(opening)
        await keeper.receive()

        async def asked():
            answer = asyncio.ensure_future(control.SetBrake(request("evictions")))
            (event,) = (await keeper.receive()).events
            assert not answer.done()
            assert not server.scheduler.tenants["rm"].brakes
            return answer, event.store_brake

        def stored(**fields):
            return keeper.send(
                pb.Request(changes=[pb.Change(brakes=brakes.StoredBrakes(**fields))])
            )

        answer, wanted = await asked()
        await stored(id=wanted.id, error="the disk is full")
        assert (await clients.failure(answer))[1].endswith("in force: the disk is full")
        answer, wanted = await asked()
        await stored(id=wanted.id, brakes=[wanted.brake])
        assert (await answer).state.stored
        await stored(brakes=[wanted.brake] * (MAX_BRAKES + 1))
        assert "at most 1,000" in (await keeper.receive()).events[0].change_rejected.reason
        assert len(server.scheduler.tenants["rm"].brakes) == 1

        await stored()
        with monkeypatch.context() as patch:
            patch.setattr(ordered_stream, "STORE_S", 0.05)
            assert (
                "not answered" in (await clients.failure(control.SetBrake(request("evictions"))))[1]
            )
            await keeper.receive()
        answer, _ = await asked()
        await keeper.close()
        assert (await clients.failure(answer))[0] == "ABORTED"
        code, _ = await clients.failure(control.SetBrake(request("evictions")))
        assert code == "FAILED_PRECONDITION"
