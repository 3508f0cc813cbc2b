"""Replies stay usable at the edges of what may be sent."""

import pytest

from corral_proto import pb
from tests.scenarios.cluster import config, size
from tests.server.clients import app, ask, node, register, serving


async def test_a_failed_lookup_is_said_once():
    async with serving() as server:
        rm = await server.si(text=config(usergroupresolver={"type": "test"}))
        (rejection,) = (await rm.apps(app("x", "stranger"))).rejected
        assert rejection.reason.count("cannot find the groups") == 1


async def test_the_rejection_of_a_huge_key_fits_a_client_s_4_mib():
    async with serving() as server:
        rm = await server.si()
        await rm.nodes(node("n1", 1))
        await rm.apps(app("x"))
        replies = await rm.asks(ask("k" * 5 * 2**20), ask("good"))
        assert (len(replies.rejectedAllocations), len(replies.new)) == (1, 1)


@pytest.mark.slow
async def test_a_gang_s_decision_may_be_larger_than_any_request():
    async with serving() as server, server.mock() as rm:
        rm.add_node("n1", size(100_000))
        rm.add_application("x", queue="root.a", min_members=100_000)
        rm.ask("x", "k" * 700, size(1), 100_000)
        assert len((await rm.sync()).allocated) == 100_000


async def test_weights_cannot_overflow_a_score():
    policy = {"resourceweights": {"vcore": 1.5e308, "memory": 1.5e308}}
    text = config(nodesortpolicy=policy, root={"props": {"corral.node.iterator": "roundrobin"}})
    async with serving() as server, server.mock(text=text) as rm:
        for index in range(5):
            rm.add_node(f"n{index}", size((2, 2)))
        rm.add_application("x", queue="root.a")
        rm.ask("x", "k", size((1, 1)), 10)
        assert len((await rm.sync()).allocated) == 10


async def test_a_batch_counts_a_gang_by_its_members():
    async with serving() as server:
        stream = await server.stream(register(), node("n1", 3000))
        for name in "pqrst":
            gang = pb.Application(request=app(name), min_members=600)
            await stream.send(gang, pb.Ask(allocation=ask("k", applicationID=name), count=600))
        await stream.send(pb.Synced())
        sizes = []
        while sum(sizes) < 3000:
            update = await stream.call.read()
            sizes.append(sum(len(event.gang_allocated.members) for event in update.events))
        assert max(sizes) <= 1200
