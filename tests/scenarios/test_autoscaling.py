"""Which asks the `waiting` events mark as lacking a node."""

import asyncio

import pytest

from corral_core.server.streams import reporter
from corral_proto import pb, query, si
from tests.scenarios.cluster import SECOND, config, q, rules, size
from tests.server.clients import PATIENCE_S, app, ask, cores, node, register, serving

MAY_PREEMPT = si.PreemptionPolicy(allowPreemptOther=True)
TWO_NODES = node("n1", 4), node("n2", 4)
FOREIGN = ask("f", 1, nodeID="n1", allocationTags={"foreign": "default"})
VICTIM = app("x", queueName="root.b"), ask("v", 4, nodeID="n1")


def gang(name, count, minimum=None, amount=4, **fields):
    members = [ask(f"{name}{i}", amount, applicationID=name, **fields) for i in range(count)]
    return [pb.Application(request=app(name), min_members=minimum or count), *members]


def placeholders(name, count):
    members = gang(name, count, taskGroupName="t", placeholder=True)[1:]
    return [app(name, placeholderAsk=cores(4 * count)), *members]


async def report(text, changes, seconds, want):
    """Each waiting ask's last event, as "node" if it needs one and otherwise its kind of reason.

    A report from before the core had settled is corrected by a later one, so it waits for `want`.
    """
    async with serving() as server:
        registration = register(text=text)
        registration.report_waiting = True
        stream = await server.stream(registration)
        await stream.settle(*changes)
        server.clock.now_ns += seconds * SECOND
        events, told = await stream.settle(pb.Synced()), {}
        while True:
            for each in (event.waiting for event in events):
                kind = "node" if each.needs_node else query.Reason.Kind.Name(each.reason.kind)
                told |= dict.fromkeys(each.ask_keys, kind)
            if (marks := [told[key] for key in sorted(told)]) == want:
                return marks
            try:
                events = (await asyncio.wait_for(stream.call.read(), PATIENCE_S)).events
            except TimeoutError:
                return marks


def most(amount):
    return config(q("a", max=amount))


# What is known, and what is said of each waiting ask, in the order of their keys.
MARKS = {
    "only the executors that quota admits": (
        most(5),
        [node("n1", 1), app("x"), ask("driver", nodeID="n1"), *(ask(k, 4) for k in "pqrst")],
        ["node"] + ["QUEUE_MAX"] * 4,
    ),
    "all members, though one would fit": (config(), [node("n1", 4), *gang("g", 2)], ["node"] * 2),
    "all placeholders": (config(), [node("n1", 4), *placeholders("g", 2)], ["node"] * 2),
    "all members when there is no node at all": (most(64), gang("g", 16), ["node"] * 16),
    "none of a gang that is over quota": (most(7), gang("g", 2), ["QUEUE_MAX"] * 2),
    "whole gangs or none": (
        most(12),
        gang("g", 2) + gang("h", 2),
        ["node"] * 2 + ["QUEUE_MAX"] * 2,
    ),
    "a smaller gang behind one that quota refuses": (
        most(16),
        gang("g", 2) + gang("h", 3) + gang("i", 2),
        ["node"] * 2 + ["QUEUE_MAX"] * 3 + ["node"] * 2,
    ),
    "extras as far as quota goes": (most(12), gang("g", 4, 2), ["node"] * 3 + ["QUEUE_MAX"]),
    "none of a gang that lacks asks": (config(), gang("g", 2, 3), ["GANG_INCOMPLETE"] * 2),
    "placeholders, and not the asks that will replace them": (
        config(),
        [*placeholders("g", 2), ask("r", 4, applicationID="g", taskGroupName="t")],
        ["node", "node", "PLACEHOLDER"],
    ),
    "both gangs that quota admits, though one holds it": (
        most(16),
        [*TWO_NODES, FOREIGN, *gang("g", 2), *gang("h", 2)],
        ["node"] * 4,
    ),
    "none that waits for victims": (
        config(q("a", guaranteed=8), q("b")),
        [*TWO_NODES, *VICTIM, *gang("g", 2, preemptionPolicy=MAY_PREEMPT)],
        ["VICTIMS_LEAVING"] * 2,
    ),
}


@pytest.mark.parametrize(("text", "changes", "want"), **rules(MARKS))
async def test_marks(monkeypatch, text, changes, want):
    monkeypatch.setattr(reporter, "_PAUSE_S", 0.001)
    assert await report(text, changes, 30, want) == want


async def test_a_gang_is_not_written_off_while_its_nodes_arrive_one_by_one(start):
    c = await start()
    whole = size(4) | {"gpu": 8}
    c.gang("g", whole, 16, selector={"taint": "none"})
    for index in range(16):
        assert await c.placed(within=600) == []
        assert (await c.why("g")).shortfalls[0].free == index
        c.add_node(f"n{index}", size(4), attributes={"taint": "starting"})
        await c.sync()
        c.set_attributes(f"n{index}", {"taint": "none"})
        await c.sync()
        c.update_node(f"n{index}", whole)
    assert len(await c.placed()) == 16
