"""Shorthand for scenarios with bids and quotes."""

import re

from corral_mock.quantities import wire_units
from corral_proto import pricing
from tests.scenarios.cluster import config, size

MARKET = {"corral.market": "enabled", "preemption.delay": "1s"}
PROTECTED = "only protected work is in the way: "


def market(*queues, props=None, **keys):
    return config(*queues, root={"props": MARKET | (props or {})}, **keys)


def fill(cluster, picture, **about):
    """A picture such as "n1: a(4 @2), b(4 @3). n2:" is two nodes of 8 cores, and what runs there.

    `about` has more options for jobs, and attributes for nodes.
    """
    for node, jobs in re.findall(r"(\w+):([^.]*)", picture):
        cluster.add_node(node, size(8), attributes=about.get(node))
        for name, cores, bid in re.findall(r"(\w+)\((\d+)(?: @(\d+))?\)", jobs):
            cluster.job(name, int(cores), on=node, bid=bid or None, **about.get(name, {}))


def members(*sizes, **fields):
    return [
        pricing.QuotedMembers(count=1, resources=wire_units(size(each)), **fields) for each in sizes
    ]


async def quote(cluster, *sizes, constraints=None, **fields):
    await cluster.sync()
    request = pricing.QuoteRequest(members=members(*sizes, constraints=constraints), **fields)
    return await cluster._query.Quote(request, None)


def gist(found):
    """The price, the nodes and the victims, or else the reason."""
    assert found.proven
    if not found.schedulable:
        assert (found.price, found.nodes, len(found.victims)) == (0, [], 0)
        return found.reason
    victims = sorted(victim.allocation_key for victim in found.victims)
    return found.price, " ".join(sorted(found.nodes)), " ".join(victims)


async def report(cluster):
    await cluster.sync()
    (info,) = (await cluster._query.Market(pricing.MarketRequest(), None)).markets
    return info
