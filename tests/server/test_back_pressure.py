"""A resource manager that stops reading is paused, harms no other, and loses nothing."""

import asyncio

import pytest

from corral_core.server.streams import outbox
from corral_core.server.streams.outbox import PAUSE_AT
from corral_proto import pb, query, si
from tests.scenarios.cluster import size
from tests.server.clients import app, ask, node, register, request, serving, until

pytestmark = pytest.mark.slow

# Replies of 1 KB, so that gRPC's own buffers hold far fewer than the margin.
BULKY = {"taskGroupName": "g" * 1000}
MARGIN = 30_000
TOTAL = PAUSE_AT + MARGIN


@pytest.fixture
async def server():
    """Its client's window is fixed. gRPC would widen it, by how long its pings take."""
    async with serving(options=[("grpc.http2.bdp_probe", 0)]) as server:
        yield server


async def stays_paused_while_another_is_served(server):
    await until(lambda: server.core.engine.sessions["rm"].congested())
    async with server.mock("other") as other:
        other.add_node("n1", size(2000))
        other.add_application("y", queue="root.a")
        other.ask("y", "k", size(1), 2000)
        assert len((await other.sync()).allocated) == 2000
    await until(lambda: server.core.engine.sessions["rm"].congested())
    x = await server.application("x")
    assert PAUSE_AT <= x.allocations < TOTAL
    assert x.reason.kind == query.Reason.RESOURCE_MANAGER


async def test_corral_v1(server):
    stream = await server.stream(register(), node("n1", TOTAL), app("x"), pb.Synced())
    await stream.settle()
    await stream.send(pb.Ask(allocation=ask("k", **BULKY), count=TOTAL))
    await stays_paused_while_another_is_served(server)
    keys = [e.allocated.allocationKey for e in await stream.settle() if e.HasField("allocated")]
    assert keys == [f"k#{index}" for index in range(TOTAL)]


async def test_si_v1(server):
    rm = await server.si()
    await rm.apps(app("x"))
    for first in range(0, TOTAL, 10_000):
        asks = [ask(str(index), **BULKY) for index in range(first, first + 10_000)]
        await rm.send("UpdateAllocation", si.AllocationRequest(allocations=asks))
    await rm.send("UpdateNode", si.NodeRequest(nodes=[node("n1", TOTAL)]))
    await stays_paused_while_another_is_served(server)
    keys = []
    while len(keys) < TOTAL:
        keys += [entry.allocationKey for entry in (await rm.calls["UpdateAllocation"].read()).new]
    assert keys == [str(index) for index in range(TOTAL)]


async def test_requests_are_left_unread_once_their_replies_pile_up(server, monkeypatch):
    monkeypatch.setattr(outbox, "STOP_READING_AT", PAUSE_AT)
    connection = await server.core.connect()
    await connection.send(request(register(), *[pb.Change()] * PAUSE_AT))
    sending = asyncio.create_task(connection.send(request(node("n1", 1))))
    assert await server.nodes() == {}
    assert not sending.done()
    events = []
    while not (events and events[-1].HasField("node_accepted")):
        events += (await connection.receive()).events
    await sending
    assert len(events) == PAUSE_AT + 2
