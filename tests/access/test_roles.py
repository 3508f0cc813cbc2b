"""Who may do what, on real sockets."""

import aiohttp
import pytest
import trustme
from google.protobuf import descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc

from corral_core.server import listener
from corral_core.server.access import rpcs, rules
from corral_core.server.http import api, yunikorn
from corral_proto import pb, query, si
from tests.access.keys import EAST, OPERATOR, READER, WEST, client_pair
from tests.access.site import guarded
from tests.server.clients import CONFIG, SiClient, failure, node, register, serving

DENIED, UNKNOWN = "PERMISSION_DENIED", "UNAUTHENTICATED"
SI_STREAMS = {
    "UpdateNode": si.NodeRequest,
    "UpdateApplication": si.ApplicationRequest,
    "UpdateAllocation": si.AllocationRequest,
}


def methods():
    find = descriptor_pool.Default().FindServiceByName
    return [f"/{name}/{each.name}" for name in listener._SERVICES for each in find(name).methods]


async def outcome(client, method, message=None):
    """Of one message, by default an empty one. On the wire every kind of call is a stream."""
    call = client.channel.unary_stream(method)(message.SerializeToString() if message else b"")
    return (await failure(call))[0]


@pytest.fixture(params=["token", "certificate"])
async def site(request, pki):
    """`site.caller` gives a client that proves who it is in one of the two ways."""
    mutual = request.param == "certificate"
    tokens = {"reader": READER, "operator": OPERATOR, "east": EAST, "west": WEST}

    def caller(name):
        if not mutual:
            return site.client(token=tokens[name])
        role = "manager" if name in ("east", "west") else name
        return site.client(**client_pair(pki.ca, name, role))

    async with guarded(pki, tokens=not mutual, mutual=mutual) as site:
        site.caller = caller
        yield site


async def test_a_reader_can_call_the_queries_and_nothing_else(site):
    reader = await site.caller("reader")
    for method in methods():
        reads = rules.of_rpc(method) is rules.Need.READ
        assert (await outcome(reader, method) == DENIED) is not reads, method
        assert reads is method.startswith("/corral.v1.Query/"), method
    assert not site.core.engine.scheduler.tenants


async def test_only_an_operator_may_call_what_is_not_classed(site, monkeypatch):
    monkeypatch.delitem(rules._RPCS, method := "/corral.v1.Query/ListNodes")
    got = [await outcome(await site.caller(who), method) for who in ("reader", "east", "operator")]
    assert got == [DENIED, DENIED, "OK"]


async def test_nobody_can_wipe_or_impersonate_a_resource_manager(site):
    east = await (await site.caller("east")).si("east")
    await east.nodes(node("n1", 4))
    for name in ("west", "operator"):
        other = await site.caller(name)
        assert (await failure(SiClient(other, "east").register()))[0] == DENIED
        posing = {f"/si.v1.Scheduler/{rpc}": kind(rmID="east") for rpc, kind in SI_STREAMS.items()}
        posing["/corral.v1.Core/Connect"] = pb.Request(changes=[{"register": register("east")}])
        assert {await outcome(other, *each) for each in posing.items()} == {DENIED}
    await east.nodes(node("n2", 4))  # Its streams were not taken over.
    assert list(await other.nodes("east")) == ["n1", "n2"]


async def test_every_message_is_checked_and_not_only_the_first(site):
    await (await site.caller("east")).si("east")
    server = await site.caller("west")
    west = await server.si("west")
    await west.nodes(node("own", 4))
    await west.calls["UpdateNode"].write(si.NodeRequest(rmID="east", nodes=[node("forged", 4)]))
    want = DENIED, "resource manager 'west' may not speak for 'east'"
    assert await failure(west.calls["UpdateNode"]) == want
    for forged in (register("east"), si.UpdateConfigurationRequest(rmID="east", config=CONFIG)):
        stream = await server.stream(register("west"))
        await stream.settle(pb.Synced())
        await stream.send(forged)
        assert await failure(stream.call) == want
    assert not await server.nodes("east")


@pytest.mark.parametrize("tls", [True, False])
async def test_strangers_get_only_the_health_check(pki, tls):
    async with guarded(pki, tls=tls) as site:
        for files in ({}, {"token": READER[:-1]}):
            stranger = await site.client(**files)
            assert {await outcome(stranger, method) for method in methods()} == {UNKNOWN}
        health = health_pb2_grpc.HealthStub(stranger.channel)
        assert (await health.Check(health_pb2.HealthCheckRequest())).status == 1


async def test_a_certificate_of_another_authority_is_nobody(pki):
    forged = client_pair(trustme.CA(), "east", "manager")
    async with guarded(pki, mutual=True) as site:
        for files in (forged, {}):
            asking = (await site.client(**files)).query.ListNodes(query.ListRequest())
            assert (await failure(asking))[0] == "UNAVAILABLE"
        with pytest.raises(aiohttp.ClientError):
            await site.status("/metrics", context=pki.context(forged))


async def test_a_name_cannot_pass_for_a_role(pki):
    async with guarded(pki, mutual=True) as site:
        for name in ("east", "east,O=corral:manager", "corral:manager"):
            client = SiClient(await site.client(**client_pair(pki.ca, name)), name)
            assert (await failure(client.register()))[0] == DENIED


async def test_http_takes_a_token_or_a_certificate(pki):
    certified = pki.context(client_pair(pki.ca, "prometheus"))
    async with guarded(pki, mutual=True) as site:
        for path in ("/healthz", "/readyz", "/", "/static/main.js"):
            assert await site.status(path) == 200
        assert await site.status("/metrics", READER) == 200
        assert await site.status("/metrics", context=certified) == 200
        assert await site.status("/metrics", "wrong", context=certified) == 401
        refusal = await site.request(f"/metrics?access_token={READER}")
        assert (refusal.status, refusal.headers["WWW-Authenticate"][:6]) == (401, "Bearer")
        assert await site.status("/ws/v1/validate-conf", READER, "POST") == 200
        for path, admitted in (("/api/v1/brakes", 400), ("/new", 404)):
            statuses = [await site.status(path, each, "POST") for each in (READER, EAST, OPERATOR)]
            assert statuses == [403, 403, admitted]


async def test_no_route_with_data_is_open(pki):
    async with guarded(pki, tls=False) as site:
        routes = [*api.routes(site.core.engine), *yunikorn.routes(site.core.engine)]
        paths = [(each.method, each.path.replace("{", "").replace("}", "")) for each in routes]
        paths += [("GET", "/api/v1/dashboard/config"), ("GET", "/static/%2e%2e/metrics")]
        context = pki.context()
        for method, path in paths:
            assert await site.status(path, "", method, context) == 401, path


async def test_without_authentication_nothing_is_in_the_way(monkeypatch):
    monkeypatch.delattr(rpcs, "Interceptor")
    async with serving() as server:
        await (await server.si()).nodes(node("n1", 4))
        assert list(await server.nodes()) == ["n1"]
