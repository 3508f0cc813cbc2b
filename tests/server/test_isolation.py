"""One client's trouble stays its own."""

import asyncio

import grpc
import pytest

from corral_core.intake.tenant import Tenant
from corral_core.planner import cycle
from corral_core.server import Core, engine
from corral_core.server.codec import decode
from corral_core.server.streams.groups import GroupResolver
from corral_mock import ResourceManager
from corral_proto import si
from corral_proto.connection import CHANNEL_OPTIONS, ConnectionLostError
from corral_proto.si.v1.si_pb2_grpc import SchedulerStub
from tests.scenarios.cluster import config, size
from tests.server.clients import CONFIG, app, ask, failure, node, register, request, serving


async def test_a_new_si_client_ends_its_predecessor_s_streams():
    async with serving() as server:
        old = await server.si()
        await old.nodes(node("n1", 1))
        async with grpc.aio.insecure_channel(server.address, CHANNEL_OPTIONS) as channel:
            registration = si.RegisterResourceManagerRequest(rmID="rm", config=CONFIG)
            await SchedulerStub(channel).RegisterResourceManager(registration)
            assert (await failure(old.calls["UpdateNode"]))[0] == "ABORTED"


@pytest.mark.parametrize("leaves", [True, False], ids=["closed", "overtaken"])
async def test_a_slow_registration_cannot_evict_a_later_one(monkeypatch, leaves):
    reading, finish, read = asyncio.Event(), asyncio.Event(), engine.read_sent_config

    async def slowly(text):
        if not reading.is_set():
            reading.set()
            await finish.wait()
        return await read(text)

    monkeypatch.setattr(engine, "read_sent_config", slowly)
    async with serving() as server:
        early = await server.core.connect()
        sending = asyncio.create_task(early.send(request(register("mock"))))
        await reading.wait()
        if leaves:
            await early.close()
        async with server.mock() as rm:
            finish.set()
            with pytest.raises(ConnectionLostError):
                await sending
            rm.add_node("n1", size(1))
            await rm.sync()
            assert list(await server.nodes()) == ["n1"]


async def test_a_slow_directory_holds_up_no_placement(monkeypatch):
    asked = asyncio.Event()

    async def never(self, kind, user):
        asked.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(GroupResolver, "groups", never)
    async with serving() as server:
        rm = await server.si(text=config(usergroupresolver={"type": "os"}))
        await rm.nodes(node("n1", 1))
        await rm.apps(app("x", groups=["known"]))
        await rm.send("UpdateApplication", si.ApplicationRequest(new=[app("y")]))
        await asked.wait()
        assert len((await rm.asks(ask("k"))).new) == 1


async def test_a_fault_in_planning_costs_only_its_own_resource_manager(monkeypatch):
    take_turns = cycle.take_turns

    def faulty(partition, budget):
        if "poison" in partition.apps:
            raise ZeroDivisionError
        return take_turns(partition, budget)

    monkeypatch.setattr(cycle, "take_turns", faulty)
    async with serving() as server, server.mock("sick") as sick, server.mock("well") as well:
        for rm, name in ((sick, "poison"), (well, "x")):
            rm.add_node("n1", size(1))
            rm.add_application(name, queue="root.a")
            rm.ask(name, "k", size(1))
        with pytest.raises(ConnectionLostError, match="internal error"):
            await sick.sync()
        assert len((await well.sync()).allocated) == 1
        sick.remove_application("poison")
        assert (await sick.reconnect()).rejected == []


@pytest.mark.parametrize(("owner", "name"), [(Tenant, "apply"), (decode, "change")])
async def test_a_fault_in_taking_input_ends_a_stream_in_the_process(monkeypatch, owner, name):
    def faulty(*_):
        raise ZeroDivisionError

    async with Core() as core, ResourceManager(core.connect, config=config()) as rm:
        rm.add_node("n1", size(1))
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, faulty)
            with pytest.raises(ConnectionLostError, match="internal error"):
                await asyncio.wait_for(rm.sync(), 60)
        # Only a half-applied input leaves the state in doubt.
        assert core.engine.observer.tally.errors == (owner is Tenant)
        rm.add_application("x", queue="root.a")
        rm.ask("x", "k", size(1))
        assert len((await rm.reconnect()).allocated) == 1
