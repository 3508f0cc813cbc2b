"""What is at a limit is taken, and what is past it is refused with the cause.

One real server gets all of it, under caps on its memory and CPU time, and schedules after each.
"""

import asyncio
import gzip
import json
from itertools import count

import aiohttp
import grpc
import psutil
import pytest
import pytest_asyncio
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from corral_proto import devices, pb, pricing, query, rules, si, whatif
from corral_proto.corral.v1.corral_pb2_grpc import CoreStub
from corral_proto.corral.v1.query_pb2_grpc import QueryStub
from tests.cli.process import ANY_PORT, started
from tests.scenarios.cluster import config, q
from tests.scenarios.cluster import rules as table
from tests.server.clients import Stream, app, ask, failure, node, register

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]

MIB = 2**20
MEMORY_BYTES, CPU_S = 768 * MIB, 30  # Beyond what it has when it starts.
CREATING = [{"name": "provided", "create": True}]
CONFIG = config(placementrules=CREATING)


class Capped:
    def __init__(self, channel, http):
        self.channel, self.http, self.query = channel, http, QueryStub(channel)
        self._numbers = count()

    async def open(self, rm_id="rm", text=CONFIG):
        stream = Stream(self.channel)
        await stream.settle(register(rm_id, text=text), node("n1", 1000), pb.Synced(), app("x"))
        return stream

    async def goes_on(self):
        """For a resource manager that was there before, and for a reader."""
        events = await self.bystander.settle(ask(f"k{next(self._numbers)}"))
        assert any(event.HasField("allocated") for event in events)
        assert (await self.query.ListNodes(query.ListRequest(rm_id="bystander"))).nodes


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def capped():
    async with started("serve", "--listen", ANY_PORT, "--http", ANY_PORT) as command:
        http = (await command.expect(r"serving HTTP at (http://[^/\s]+)"))[1]
        address = (await command.expect(r"listening on (\S+)"))[1]
        process = psutil.Process(command._process.pid)
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + MEMORY_BYTES,) * 2)
        process.rlimit(psutil.RLIMIT_CPU, (int(sum(process.cpu_times()[:2])) + CPU_S,) * 2)
        async with (
            grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel,
            aiohttp.ClientSession(http, connector=aiohttp.TCPConnector(limit=0)) as client,
        ):
            server = Capped(channel, client)
            server.bystander = await server.open("bystander")
            yield server


def names(number):
    return [f"n{n}" for n in range(number)]


def typed(number):
    amounts = {name: si.Quantity(value=1) for name in names(number)}
    return si.Allocation(
        allocationKey="k", applicationID="x", resourcePerAlloc={"resources": amounts}
    )


def constrained(**constraints):
    return pb.Ask(allocation=ask("k", 2000), constraints=constraints)


def gang(members=1, roles=0):
    terms = pb.GangTerms(role_minimums=dict.fromkeys(names(roles), 1))
    return pb.Application(request=app("y"), min_members=members, terms=terms)


def with_devices(*cards):
    return devices.NodeDevices(node_id="n1", devices=cards)


CHANGES = {
    "an id": (1024, lambda n: app("y" * n)),
    "a user's name": (1024, lambda n: app("y", "u" * n)),
    "a group's name": (1024, lambda n: app("y", groups=["g" * n])),
    "a user's groups": (10_000, lambda n: app("y", groups=names(n))),
    "tags": (10_000, lambda n: app("y", tags=dict.fromkeys(names(n), ""))),
    "attributes": (10_000, lambda n: node("n2", 1, attributes=dict.fromkeys(names(n), ""))),
    "resource types": (256, typed),
    "an ask's count": (10_000_000, lambda n: pb.Ask(allocation=ask("k", 2000), count=n)),
    "a gang's size": (100_000, gang),
    "a gang's roles": (1000, lambda n: gang(roles=n)),
    "placeholders": (
        100_000,
        lambda n: pb.Ask(allocation=ask("k", 2000, placeholder=True, taskGroupName="g"), count=n),
    ),
    "a created queue's depth": (64, lambda n: app("y", queueName="root" + ".q" * (n - 1))),
    "rules": (10_000, lambda n: constrained(rules=[{"kind": rules.Rule.AT_MOST}] * n)),
    "selectors": (64, lambda n: constrained(selectors=[{"key": "a", "values": ["b"]}] * n)),
    "a selector's values": (
        10_000,
        lambda n: constrained(selectors=[{"key": "a", "values": names(n)}]),
    ),
    "levels": (16, lambda n: constrained(topology={"levels": names(n)})),
    "devices": (1024, lambda n: with_devices(*({"id": name} for name in names(n)))),
    "a device's tags": (4096, lambda n: with_devices({"id": "d", "tags": names(n)})),
}


def objections(events):
    kinds = [(event, event.WhichOneof("kind")) for event in events]
    found = [getattr(event, kind).reason for event, kind in kinds if kind.endswith("rejected")]
    return " ".join([*found, *(event.config_result.error for event in events)]).strip()


@pytest.mark.parametrize(("limit", "make"), **table(CHANGES))
async def test_a_change(capped, limit, make):
    stream = await capped.open()
    assert str(limit) in objections(await stream.settle(make(limit + 1)))
    assert not objections(await stream.settle(make(limit)))
    await capped.goes_on()


def nested(depth):
    queue = q("leaf")
    for _ in range(depth - 2):
        queue = q("q", queue)
    return config(queue)


def filtered(*patterns):
    found = [{"name": "user", "filter": {"groups": [each]}} for each in patterns]
    return config(placementrules=[*found, *CREATING])


def laughs(levels):
    rows = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, levels)]
    return "\n".join(["a0: &a0 [x]", *rows])


# What is taken, unless that would be slow, and what is refused.
CONFIGS = {
    "size": (lambda: CONFIG.ljust(16 * MIB), lambda: CONFIG.ljust(16 * MIB + 1), "16 MiB"),
    "aliases": (None, lambda: laughs(30), "3,000,000 values"),
    "nesting": (None, lambda: "[" * MIB, "160 deep"),
    "queue depth": (lambda: nested(64), lambda: nested(65), "64"),
    "properties": (
        lambda: config(q("a", props=dict.fromkeys(names(256), "1"))),
        lambda: config(q("a", props=dict.fromkeys(names(257), "1"))),
        "256",
    ),
    "rules": (None, lambda: config(placementrules=CREATING * 10_001), "10,000 placement rules"),
    "patterns": (lambda: filtered("^.{999}"), lambda: filtered(*["^.{999}"] * 200), "1,000,000"),
}


@pytest.mark.parametrize(("taken", "refused", "words"), **table(CONFIGS))
async def test_a_config(capped, taken, refused, words):
    stream = await capped.open()
    assert words in objections(await stream.settle(si.UpdateConfigurationRequest(config=refused())))
    if taken:
        assert not objections(await stream.settle(si.UpdateConfigurationRequest(config=taken())))
    await capped.goes_on()


async def test_the_cost_of_matching(capped):
    stream = await capped.open(text=filtered(*[f"^team-{n}-[a-z]+$" for n in range(100)]))
    usual = [f"department-of-something-{n}" for n in range(200)]
    assert not objections(await stream.settle(app("y", groups=usual)))
    stream = await capped.open(text=filtered("(a|aa)*[ab]{900}c"))
    assert not objections(await stream.settle(app("y", groups=["a" * 1024])))
    costly = app("z", groups=["a" * 1024] * 1000)
    assert "100,000,000 steps" in objections(await stream.settle(costly))
    costly.tags["application.create.force"] = "true"
    assert not objections(await stream.settle(costly))
    await capped.goes_on()


def padded(size):
    """A request of exactly so many bytes."""
    request = pb.Request(changes=[{"withheld": {"key": "k" * (size - 15)}}])
    assert request.ByteSize() == size
    return request


REQUESTS = {
    "a message": (lambda: padded(64 * MIB + 1), None, str(64 * MIB)),
    "a packed message": (lambda: padded(65 * MIB), grpc.Compression.Gzip, "larger than max"),
    "changes": (lambda: pb.Request.FromString(b"\x0a\0" * 2_000_001), None, "limit of 2000000"),
}


@pytest.mark.parametrize(("make", "compression", "words"), **table(REQUESTS))
async def test_a_request(capped, make, compression, words):
    code, text = await failure(CoreStub(capped.channel).Connect([make()], compression=compression))
    assert (code, words in text) == ("RESOURCE_EXHAUSTED", True), text
    await capped.goes_on()


async def test_the_largest_request(capped):
    stream = await capped.open()
    await stream.call.write(padded(64 * MIB))
    assert not objections(await stream.settle())


def quote(members):
    size = {"count": members, "resources": {"vcore": 2_000_000}}
    return pricing.QuoteRequest(rm_id="bystander", members=[size])


QUERIES = {
    "a query": ("Why", lambda n: query.WhyRequest(name="x" * (n - 5)), 4 * MIB),
    "a preview": ("Preview", lambda n: whatif.PreviewRequest(rm_id="x" * (n - 5)), 20 * MIB),
    "a quote's members": ("Quote", quote, 10_000),
}


@pytest.mark.parametrize(("method", "make", "limit"), **table(QUERIES))
async def test_a_query(capped, method, make, limit):
    call = getattr(capped.query, method)
    assert "above the limit" not in (await failure(call(make(limit))))[1]
    assert f"above the limit of {limit}" in (await failure(call(make(limit + 1))))[1]
    await capped.goes_on()


async def test_open_streams(capped):
    watch, calls = HealthStub(capped.channel).Watch, []
    for _ in range(4):  # gRPC itself turns calls away when a thousand arrive at once.
        calls += (batch := [watch(HealthCheckRequest()) for _ in range(500)])
        await asyncio.gather(*(call.read() for call in batch))
    assert "is 2001, above the limit of 2000" in (await failure(watch(HealthCheckRequest())))[1]
    await capped.open()
    await capped.goes_on()
    for call in calls:
        call.cancel()


def values(number):
    return json.dumps({"rm_id": "bystander", "protect": [""] * (number - 3)})


BODIES = {
    "the largest body": ("/ws/v1/validate-conf", lambda: CONFIG.ljust(8 * MIB), {}, 200),
    "a larger one": ("/ws/v1/validate-conf", lambda: CONFIG.ljust(8 * MIB + 1), {}, 413),
    "a packed one": (
        "/api/v1/quote",
        lambda: gzip.compress(b"{}"),
        {"Content-Encoding": "gzip"},
        415,
    ),
    "the most values": ("/api/v1/quote", lambda: values(20_000), {}, 400),  # It names no member.
    "more values": ("/api/v1/quote", lambda: values(20_001), {}, 413),
    "deep values": ("/api/v1/quote", lambda: '{"a":' + "[" * 100_000, {}, 400),
    "a header": ("/api/v1/quote", lambda: "", {"Long": "x" * 8191}, 400),
}


@pytest.mark.filterwarnings("ignore:Sending a large body")
@pytest.mark.parametrize(("path", "body", "headers", "status"), **table(BODIES))
async def test_a_body(capped, path, body, headers, status):
    async with capped.http.post(path, data=body(), headers=headers) as response:
        assert response.status == status, await response.text()
    await capped.goes_on()
