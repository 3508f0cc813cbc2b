"""A restart of the core changes nothing that users can see."""

from itertools import permutations

import pytest

from corral_proto import pb
from tests.scenarios.cluster import config, q
from tests.server.clients import app, ask, node, register, serving


async def test_nothing_finished_returns_and_nothing_running_is_dropped(start):
    c = await start(config(q("a", max=4)), n1=9)
    for name in ("succeeded", "failed", "running"):
        c.job(name)
    c.job("waiting", 4)
    await c.sync()
    c.release("succeeded", succeeded=True)
    c.release("failed")
    await c.after(60)
    before = await c.nodes(), await c.queues(), await c.why("waiting")
    outcome = await c.reconnect()
    assert ([each.key for each in outcome.recovered], outcome.allocated) == (["running"], [])
    assert (await c.nodes(), await c.queues(), await c.why("waiting")) == before


@pytest.mark.parametrize("order", list(permutations(range(3))))
async def test_nothing_is_decided_before_the_replay_ends_whatever_its_order(order):
    parts = [
        [node("n2", 1)],
        [node("n1", 1), app("x"), ask("running", nodeID="n1")],
        [app("y"), ask("new", applicationID="y")],
    ]
    async with serving() as server:
        stream = await server.stream(register())
        for index in order:
            events = await stream.settle(*parts[index])
            assert "new" not in [event.allocated.allocationKey for event in events]
        events = await stream.settle(pb.Synced())
        assert [e.allocated.nodeID for e in events if e.HasField("allocated")] == ["n2"]
