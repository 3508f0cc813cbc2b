"""corral.v1.Query, health and reflection."""

import pytest
from google.protobuf import descriptor_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from corral_proto import query
from tests.scenarios.cluster import SECOND, partition, partitions, q, rules, size
from tests.server.clients import failure

SERVICES = ["si.v1.Scheduler", "corral.v1.Core", "corral.v1.Query"]
TEXT = partitions(partition(name="gpu"), partition(q("ab"), q("a", q("y"), q("x"))))


@pytest.fixture
async def busy(server):
    """Two resource managers with the same names in them, added out of order."""
    async with server.mock("two", TEXT) as two, server.mock("one", TEXT) as one:
        for rm in (two, one):
            rm.add_node("g", size(1), partition="gpu")
            rm.add_node("n2", size(1))
            rm.add_node("n1", size(1))
            rm.add_application("idle", queue="root.a", partition="gpu")
            apps = {"waits": "a.y", "runs": "a.x", "done": "ab", "new": "ab", "refused": "no"}
            for name, queue in apps.items():
                rm.add_application(name, queue=f"root.{queue}")
            rm.ask("waits", "big", size(9), 3)
            rm.ask("runs", "small", size(1))
            rm.ask("done", "k", size(1), node="n2")
            rm.release("done")
            await rm.sync()
        server.clock.now_ns += 30 * SECOND
        await one.sync()
        await two.sync()
        yield server


async def listed(server, what, queue="", state="", **fields):
    """Every row of every page."""
    request, rows = query.ListRequest(**fields), []
    while True:
        sent = request
        if what == "Applications":
            sent = query.ListApplicationsRequest(list=request, queue=queue, state=state)
        page = await getattr(server.query, f"List{what}")(sent)
        entries = getattr(page, what.lower())
        assert len(entries) <= min(request.page_size or 1000, 1000)
        rows += entries
        if not page.next_page_token:
            return rows
        request.page_token = page.next_page_token


LISTS = {
    "Nodes": ("node_id", {"default": "n1 n2", "gpu": "g"}),
    "Queues": ("path", {"default": "root root.a root.a.x root.a.y root.ab", "gpu": "root root.a"}),
    "Applications": ("application_id", {"default": "new runs waits", "gpu": "idle"}),
}
FILTERS = [{}, {"rm_id": "two"}, {"partition": "gpu"}, {"rm_id": "no"}, {"partition": "no"}]


@pytest.mark.parametrize("what", LISTS)
async def test_lists_are_ordered_filtered_and_the_same_at_any_page_size(busy, what):
    field, names = LISTS[what]
    for filters in FILTERS:
        want = [
            (rm_id, part, name)
            for rm_id in ("one", "two")
            for part in names
            for name in names[part].split()
            if filters.get("rm_id", rm_id) == rm_id and filters.get("partition", part) == part
        ]
        for page_size in (0, 1, 2, 3):
            rows = await listed(busy, what, page_size=page_size, **filters)
            assert [(row.rm_id, row.partition, getattr(row, field)) for row in rows] == want


APPLICATIONS = {
    "a queue matches its subtree, and no namesake": ({"queue": "root.a"}, "runs waits idle"),
    "a leaf, in any case": ({"queue": "ROOT.A.X"}, "runs"),
    "a state, in any case": ({"state": "accepted"}, "waits"),
    "a queue and a state": ({"queue": "root.ab", "state": "New"}, "new"),
    "completed ones are listed on request": ({"state": "Completed"}, "done"),
    "so are rejected ones": ({"state": "Rejected"}, "refused"),
}


@pytest.mark.parametrize(("filters", "want"), **rules(APPLICATIONS))
async def test_application_filters(busy, filters, want):
    rows = await listed(busy, "Applications", rm_id="one", page_size=1, **filters)
    assert [row.application_id for row in rows] == want.split()


async def test_a_page_has_at_most_1000_rows(server):
    async with server.mock() as rm:
        for index in range(1001):
            rm.add_node(f"n{index}", size(1))
        await rm.sync()
        assert len(await listed(server, "Nodes", page_size=5000)) == 1001


async def test_large_rows_make_short_pages(server):
    async with server.mock() as rm:
        for index in range(100):
            rm.add_node(f"n{index}", size(1), attributes={"images": "x" * 50_000})
        await rm.sync()
        assert len(await listed(server, "Nodes")) == 100


async def test_paging_goes_on_after_its_last_row_is_removed(server):
    async with server.mock() as rm:
        for name in "abc":
            rm.add_node(name, size(1))
        await rm.sync()
        first = await server.query.ListNodes(query.ListRequest(page_size=1))
        rm.remove_node("a")
        await rm.sync()
        rest = await listed(server, "Nodes", page_token=first.next_page_token)
        assert [node.node_id for node in rest] == ["b", "c"]


@pytest.mark.parametrize("fields", [{"page_token": "junk"}, {"page_token": "[1]"}, {"state": "x"}])
async def test_a_bad_request_is_an_invalid_argument(server, fields):
    assert (await failure(listed(server, "Applications", **fields)))[0] == "INVALID_ARGUMENT"


async def why(server, name, **fields):
    return (await server.query.Why(query.WhyRequest(name=name, **fields))).explanations


async def test_why_takes_an_application_an_ask_or_an_allocation(busy):
    assert [e.application.rm_id for e in await why(busy, "waits")] == ["one", "two"]
    assert await why(busy, "big") == await why(busy, "waits")
    ((group,),) = (e.waiting for e in await why(busy, "big", rm_id="one"))
    assert (group.ask_keys, group.count, group.resources) == (["big"], 3, {"vcore": 9000})
    assert [e.node_id for e in await why(busy, "small", rm_id="one")] == ["n1"]
    assert "root.no" in (await why(busy, "refused"))[0].application.rejection
    assert (await failure(why(busy, "waits", partition="gpu")))[0] == "NOT_FOUND"


async def test_why_lists_100_kinds_of_ask_in_serving_order_and_counts_the_rest(server):
    async with server.mock() as rm:
        rm.add_application("x", queue="root.a")
        for priority in range(103):
            rm.ask("x", f"k{priority}", size(1), 2, priority=priority)
        await rm.sync()
        (answer,) = await why(server, "x")
        assert [group.priority for group in answer.waiting] == list(range(102, 2, -1))
        assert answer.omitted == 6
        assert (await why(server, "k0"))[0].waiting[0].ask_keys == ["k0"]


async def test_health(server):
    stub = health_pb2_grpc.HealthStub(server.channel)
    for service in ["", *SERVICES]:
        answer = await stub.Check(health_pb2.HealthCheckRequest(service=service))
        assert answer.status == answer.SERVING
    unknown = stub.Check(health_pb2.HealthCheckRequest(service="other"))
    assert (await failure(unknown))[0] == "NOT_FOUND"


async def test_reflection_lists_and_describes_every_service(server):
    call = reflection_pb2_grpc.ServerReflectionStub(server.channel).ServerReflectionInfo()
    await call.write(reflection_pb2.ServerReflectionRequest(list_services=""))
    names = [service.name for service in (await call.read()).list_services_response.service]
    assert {*SERVICES, "grpc.health.v1.Health"} <= set(names)
    for name in names:
        await call.write(reflection_pb2.ServerReflectionRequest(file_containing_symbol=name))
        data = (await call.read()).file_descriptor_response.file_descriptor_proto[0]
        file = descriptor_pb2.FileDescriptorProto.FromString(data)
        assert name in [f"{file.package}.{service.name}" for service in file.service]
