"""Replies stay usable at the edges of what may be sent."""

import pytest

from tests.scenarios.cluster import config, size
from tests.server.clients import app, ask, node, serving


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
