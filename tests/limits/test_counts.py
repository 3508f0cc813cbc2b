"""The limits that take long to reach, made small."""

import asyncio
import gzip
import json
import tracemalloc
from types import SimpleNamespace

import pytest

from corral_core.intake import applications, asks, nodes
from corral_core.objects import placement
from corral_core.scheduler import Scheduler
from corral_core.server import rate, throttle
from corral_core.server.config_file import ConfigError, parse_replacement
from corral_core.server.engine import StreamError
from corral_k8s.objects import ConfigMap, Meta
from corral_k8s.settings import BadConfigError, overlay
from corral_k8s.usage import UsageStore
from corral_proto import pb, query, si
from tests.http.site import serving as serving_http
from tests.limits.test_refusals import CONFIG, MIB, objections
from tests.scenarios.cluster import rules
from tests.server.clients import app, ask, failure, node, register, release, serving, until


def removal(name):
    return si.RemoveApplicationRequest(applicationID=name)


# The limit, which leaves room for two; how to add one; how to take the first away.
PARTITION = {
    "nodes": (nodes, "MAX_NODES", 2, lambda name: node(name, 1), node("p", action="DECOMISSION")),
    "applications": (applications, "MAX_APPLICATIONS", 3, app, removal("p")),
    "asks that are cancelled": (asks, "MAX_ASKS", 2, ask, release("p")),
    "asks that are placed": (asks, "MAX_ASKS", 2, ask, node("n1", 1)),
    "created queues": (
        placement,
        "MAX_QUEUES",
        6,
        lambda name: app(name, queueName=f"root.{name}.leaf"),
        removal("p"),
    ),
}


@pytest.mark.parametrize(("module", "name", "limit", "add", "remove"), **rules(PARTITION))
async def test_a_full_partition_takes_more_once_there_is_room(
    module, name, limit, add, remove, monkeypatch
):
    monkeypatch.setattr(module, name, limit)
    async with serving() as server:
        stream = await server.stream(register(text=CONFIG), pb.Synced(), app("x"))
        assert not objections(await stream.settle(add("p"), add("q")))
        assert str(limit) in objections(await stream.settle(add("r")))
        await stream.settle(remove)
        server.clock.now_ns += 20 * 10**9
        await stream.settle()
        assert not objections(await stream.settle(add("r")))
        for scheduler in server.scheduler, Scheduler.restore(server.scheduler.snapshot()):
            partition = scheduler.tenants["rm"].partitions["default"]
            assert partition.queues.root.asks == sum(len(a.asks) for a in partition.apps.values())


async def test_what_runs_is_booked_though_no_queue_can_be_created(monkeypatch):
    monkeypatch.setattr(placement, "MAX_QUEUES", 2)
    async with serving() as server:
        forced = app("x", queueName="root.new", tags={"application.create.force": "true"})
        await (await server.stream(register(text=CONFIG))).settle(forced)
        assert (await server.application("x")).queue == "root.@recovery@"


@pytest.fixture
def slow_rate(monkeypatch):
    """With a clock that stands still: a burst of five, and then three may wait."""
    for name, value in {"PER_SECOND": 1024, "BURST": 5, "MAX_WAITING": 3}.items():
        monkeypatch.setattr(rate, name, value)
    monkeypatch.setattr(rate, "monotonic", lambda: 1.0)


async def test_the_query_rate_on_grpc(slow_rate):
    async with serving() as server:
        ends = [await failure(server.query.ListNodes(query.ListRequest())) for _ in range(9)]
        assert ends == [("OK", "")] * 8 + [
            ("RESOURCE_EXHAUSTED", "more than 1024 queries a second come from this address")
        ]
        rm = await server.si()
        assert (await rm.nodes(node("n1", 1))).accepted


async def test_the_query_rate_on_http(slow_rate):
    async with serving_http() as site:
        for _ in range(8):
            await site.get("/api/v1/nodes")
        async with site.client.get("/ws/v1/partitions") as response:
            assert (response.status, response.headers["Retry-After"]) == (429, "1")
        await site.get("/healthz")


async def test_one_address_does_not_use_up_another_s_rate(slow_rate, monkeypatch):
    limiter = rate.QueryRate()
    ends = await asyncio.gather(*map(limiter.admit, "a" * 9 + "b"), return_exceptions=True)
    assert [isinstance(end, StreamError) for end in ends] == [False] * 8 + [True, False]
    monkeypatch.setattr(rate, "monotonic", lambda: 2.0)
    await limiter.admit("a")
    assert list(limiter._turns) == ["a"]


async def test_scripts_that_never_pause_are_slowed_and_not_refused(monkeypatch):
    monkeypatch.setattr(rate, "BURST", 1)
    limiter, began = rate.QueryRate(), rate.monotonic()

    async def script():
        for _ in range(3):
            await limiter.admit("a")

    await asyncio.gather(*(script() for _ in range(20)))
    assert rate.monotonic() - began > 50 / rate.PER_SECOND


async def test_queries_at_once(monkeypatch):
    monkeypatch.setattr(throttle, "MAX_QUERIES", 2)
    async with serving() as server:
        async with server.core.engine.turnstile:  # Each waits here for its turn.
            calls = [server.query.ListNodes(query.ListRequest()) for _ in range(3)]
            await until(lambda: any(call.done() for call in calls))
        codes = sorted([(await failure(call))[0] for call in calls])
        assert codes == ["OK", "OK", "RESOURCE_EXHAUSTED"]
        assert await server.nodes() == {}


def in_config_map(packed):
    return overlay([ConfigMap(Meta("yunikorn-configs"), binary_data={"queues.yaml.gz": packed})])


@pytest.mark.parametrize("read", [in_config_map, lambda packed: parse_replacement(packed, "file")])
def test_a_packed_config_is_not_unpacked_past_the_limit(read):
    gigabyte = gzip.compress(b" " * MIB) * 1024
    tracemalloc.start()
    try:
        with pytest.raises((BadConfigError, ConfigError), match="16 MiB"):
            read(gigabyte)
        assert tracemalloc.get_traced_memory()[1] < 64 * MIB
    finally:
        tracemalloc.stop()


async def test_the_usage_of_very_many_queues_still_fits_a_config_map():
    class Api:
        async def request(self, method, path, body, **_):
            self.text = body["data"]["usage.json"]

    used = [{"path": f"root.teams.{n:040}", "resources": {"vcore": n / 3}} for n in range(20_000)]
    cluster = SimpleNamespace(usage={"default": pb.Usage(queues=used)})
    await UsageStore(api := Api(), cluster, "default")._write()
    kept = json.loads(api.text)["partitions"]["default"]["queues"]
    assert MIB * 0.8 < len(api.text) < MIB
    assert set(kept) == {each["path"] for each in used[-len(kept) :]}
