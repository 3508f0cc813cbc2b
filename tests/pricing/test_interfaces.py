"""Quotes and bids over gRPC, and through the installed command."""

import asyncio
import os

import psutil
import pytest
from grpc import StatusCode

from corral import client as cli
from corral_core.scheduler import Scheduler
from corral_core.server import copies, long_questions
from corral_core.server.engine import StreamError
from corral_proto import pricing
from tests.cli.process import HOSTILE, corral, is_inert
from tests.pricing.bidding import gist, market, members
from tests.scenarios.cluster import SECOND, rules, size
from tests.server.clients import app, ask, failure, node, release, until

ONE = {"members": members(1)}


def bid(amount):
    return {"corral.io/bid": str(amount)}


async def test_si_bids_with_no_preemption_policy(server):
    client = await server.si(text=market())
    await client.nodes(node("n1", 8))
    await client.apps(app("x"), app("y"))
    await client.asks(ask("old", 8, allocationTags=bid(2)))
    request = pricing.QuoteRequest(members=members(8))
    assert gist(await server.query.Quote(request)) == (2, "n1", "old")

    refused = await client.asks(ask("new", 8, applicationID="y", allocationTags=bid(-3)))
    assert "'-3' is refused: it is negative" in refused.rejectedAllocations[0].reason
    await client.asks(ask("new", 8, applicationID="y", allocationTags=bid(2)))
    server.clock.now_ns += SECOND
    server.core.engine.poke()
    await until(lambda: server.scheduler.now_ns == server.clock.now_ns)
    assert not (await client.asks()).released
    (victim,) = (
        await client.asks(ask("new", 8, applicationID="y", allocationTags=bid(3)))
    ).released
    assert victim.allocationKey == "old"
    (placed,) = (await client.asks(releases=[release("old", "PREEMPTED_BY_SCHEDULER")])).new
    assert (placed.allocationKey, placed.priority) == ("new", 0)


def counted(count, **resources):
    return {"members": [pricing.QuotedMembers(count=count, resources=resources)]}


BAD_REQUESTS = {
    "nothing": ({}, "INVALID_ARGUMENT", "either members or an application"),
    "both": (ONE | {"application": "x"}, "INVALID_ARGUMENT", "either members"),
    "no members": (counted(0, vcore=1), "INVALID_ARGUMENT", "count of members is 0"),
    "too many": (counted(10_001, vcore=1), "INVALID_ARGUMENT", "number of members"),
    "no resources": (counted(1), "INVALID_ARGUMENT", "resources"),
    "a negative amount": (counted(1, vcore=-1), "INVALID_ARGUMENT", "negative"),
    "an overflow": (counted(9, vcore=2**62), "INVALID_ARGUMENT", "vcore"),
    "a toleration": (ONE | {"tolerations": ["a:Never"]}, "INVALID_ARGUMENT", "not an effect"),
    "a node": (ONE | {"node_id": "n9"}, "NOT_FOUND", "no node 'n9'"),
    "a queue": (ONE | {"queue": "root.z"}, "NOT_FOUND", "no queue 'root.z'"),
    "a partition": (ONE | {"partition": "z"}, "NOT_FOUND", "no such resource manager or partition"),
    "an application": ({"application": "z"}, "NOT_FOUND", "is named 'z'"),
    "one that is not waiting": ({"application": "x"}, "INVALID_ARGUMENT", "is not waiting"),
}


@pytest.mark.parametrize(("fields", "code", "words"), **rules(BAD_REQUESTS))
async def test_a_bad_request(server, fields, code, words):
    client = await server.si()
    await client.apps(app("x"))
    got = await failure(server.query.Quote(pricing.QuoteRequest(**fields)))
    assert (got[0], words in got[1]) == (code, True), got


async def test_it_asks_which_resource_manager_is_meant(server):
    assert (await failure(server.query.Quote(pricing.QuoteRequest(**ONE))))[0] == "NOT_FOUND"
    await server.si("one")
    await server.si("two")
    assert "say which" in (await failure(server.query.Quote(pricing.QuoteRequest(**ONE))))[1]
    assert (await server.query.Quote(pricing.QuoteRequest(**ONE, rm_id="two"))).rm_id == "two"


@pytest.mark.slow
async def test_the_commands(server):
    async def run(line, *more):
        return await corral(*line.split(), *more, "--core", server.address)

    props = {"corral.market.shape.big": "resources=vcore=8"}
    async with server.mock(text=market(props=props)) as rm:
        for name, amount in [("n1", 2.5), ("n2", 7)]:
            rm.add_node(name, size((8, "32Gi")), attributes={"rack": name})
            rm.add_application(name + HOSTILE, queue="root.a")
            rm.ask(name + HOSTILE, f"on-{name}", size(8), node=name, bid=amount)
        rm.add_application("waits", queue="root.a", min_members=2)
        rm.ask("waits", "w", size(8), 2)
        await rm.sync()

        shape = "quote --members 2 --resources vcore=4,memory=8Gi --queue root.a --uniform rack"
        found = (await run(shape, "--json")).json()
        assert (found["schedulable"], found["price"], found["reason"]) == (True, 2.5, "")
        assert found["nodes"] == ["n1", "n1"]
        assert [(v["allocation_key"], v["bid"]) for v in found["victims"]] == [("on-n1", 2.5)]

        found = (await run("quote waits --protect on-n2 --json")).json()
        assert (found["schedulable"], found["price"], found["victims"]) == (False, 0, [])
        assert found["reason"] == "only protected work is in the way: the ids given"

        text = (await run("quote waits")).out
        assert text.startswith("Price 7, evicting 2 allocations")
        assert is_inert(text)

        report = await run("market")
        assert "spot price 2.5" in report.out
        assert ["big", "2.5"] in report.rows()

        refused = await run("quote --resources vcore=lots")
        assert (refused.code, refused.out, "--resources" in refused.err) == (1, "", True)


async def test_a_long_question_gets_the_same_answer_from_a_copy(server, monkeypatch):
    forks = []

    def fork(work, plain=copies.Fork, **options):
        forks.append(work)
        return plain(work, **options)

    monkeypatch.setattr(copies, "Fork", fork)
    client = await server.si(text=market(props={"corral.market.shape.big": "resources=vcore=8"}))
    await client.nodes(node("n1", 8))
    await client.apps(app("x"))
    await client.asks(ask("old", 8, allocationTags=bid(2)))

    async def answers():
        quote = await server.query.Quote(pricing.QuoteRequest(members=members(8)))
        return gist(quote), await server.query.Market(pricing.MarketRequest())

    at_once = await answers()
    assert not forks
    monkeypatch.setattr(long_questions, "PATIENCE_S", 0)
    assert await asyncio.gather(answers(), answers()) == [at_once] * 2
    assert len(forks) == 4


async def test_the_command_waits_longer_for_a_price_than_for_a_page(server, monkeypatch):
    monkeypatch.setattr(cli, "DEADLINE_S", 0)
    await server.si(text=market())
    async with cli.connect(server.address) as core:
        assert not (await core.quote(pricing.QuoteRequest(**ONE))).schedulable
        assert len(await core.markets()) == 1


async def test_what_goes_wrong_on_a_copy_is_a_status():
    def gone():
        raise StreamError(StatusCode.NOT_FOUND, "it has gone")

    ours = copies.Copies(Scheduler(), lambda: 0)
    for work, code in (gone, "NOT_FOUND"), (lambda: os._exit(1), "RESOURCE_EXHAUSTED"):
        with pytest.raises(StreamError) as caught:
            await long_questions.ask(ours, work, pricing.QuoteResponse, long=True)
        assert caught.value.code.name == code


async def test_grpc_starts_no_thread_in_a_copy(server):
    def threads():
        return pricing.QuoteResponse(price=psutil.Process().num_threads())

    await server.si(text=market())
    for _ in range(5):
        found = await long_questions.ask(
            server.core.engine.copies, threads, pricing.QuoteResponse, long=True
        )
        assert found.price == 1
