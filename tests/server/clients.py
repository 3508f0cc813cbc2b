"""A core on a loopback port, and bare gRPC clients with gRPC's default limits."""

import asyncio
from contextlib import asynccontextmanager

import grpc

from corral_core.server import Core, listen
from corral_mock import ResourceManager
from corral_proto import pb, query, si
from corral_proto.connection import grpc_connector
from corral_proto.corral.v1.corral_pb2_grpc import CoreStub
from corral_proto.corral.v1.query_pb2_grpc import QueryStub
from corral_proto.si.v1.si_pb2_grpc import SchedulerStub
from tests.scenarios.cluster import Clock, config
from tests.support.invariants import check

PATIENCE_S = 60
FENCE = "fence"
CONFIG = config()


@asynccontextmanager
async def serving(clock=None, options=()):
    clock = clock or Clock()
    async with (
        Core(clock=clock) as core,
        listen(core, "127.0.0.1:0") as address,
        grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0), *options]) as channel,
    ):
        yield Server(core, clock, address, channel)


class Server:
    def __init__(self, core, clock, address, channel):
        self.core, self.clock, self.address, self.channel = core, clock, address, channel
        self.scheduler = core.engine.scheduler
        self.query = QueryStub(channel)

    def mock(self, rm_id="mock", text=CONFIG):
        return ResourceManager(grpc_connector(self.address), rm_id, text, clock=self.clock)

    async def si(self, rm_id="rm", text=CONFIG):
        client = SiClient(self, rm_id)
        await client.register(text)
        return client

    async def stream(self, *changes):
        stream = Stream(self.channel)
        await stream.send(*changes)
        return stream

    async def nodes(self, rm_id=""):
        answer = await self.query.ListNodes(query.ListRequest(rm_id=rm_id))
        return {node.node_id: node for node in answer.nodes}

    async def application(self, name):
        return (await self.query.Why(query.WhyRequest(name=name))).explanations[0].application


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():
            await asyncio.sleep(0.001)


async def failure(call):
    """The status code and text with which a call ends."""
    try:
        async with asyncio.timeout(PATIENCE_S):
            if hasattr(call, "read"):
                while await call.read() is not grpc.aio.EOF:
                    pass
            else:
                await call
    except grpc.aio.AioRpcError as error:
        return error.code().name, error.details()
    return "OK", ""


def cores(number):
    return si.Resource(resources={"vcore": si.Quantity(value=number * 1000)})


def node(name, size=None, action="CREATE", attributes=None):
    capacity = None if size is None else cores(size)
    return si.NodeInfo(
        nodeID=name, action=action, schedulableResource=capacity, attributes=attributes
    )


def app(name, user="sue", groups=(), **fields):
    ugi = si.UserGroupInformation(user=user, groups=groups)
    return si.AddApplicationRequest(applicationID=name, ugi=ugi, **{"queueName": "root.a"} | fields)


def ask(key, size=1, **fields):
    fields = {"applicationID": "x"} | fields
    return si.Allocation(allocationKey=key, resourcePerAlloc=cores(size), **fields)


def release(key, kind="STOPPED_BY_RM", **fields):
    fields = {"applicationID": "x"} | fields
    return si.AllocationRelease(allocationKey=key, terminationType=kind, **fields)


class SiClient:
    """Each method sends a request, and returns all that its stream has said since, merged.

    si.v1 has no barrier, so an item that is sure to be rejected stands in for one.
    """

    def __init__(self, server, rm_id):
        self.rm_id = rm_id
        self.stub = SchedulerStub(server.channel)
        self.calls = {}
        self._scheduler = server.scheduler

    async def register(self, text=CONFIG):
        request = si.RegisterResourceManagerRequest(rmID=self.rm_id, config=text)
        return await self.stub.RegisterResourceManager(request)

    async def nodes(self, *nodes):
        fence = si.NodeRequest(nodes=[node(FENCE, attributes={"si/node-partition": FENCE})])
        request = si.NodeRequest(nodes=nodes)
        return await self._exchange("UpdateNode", request, fence, si.NodeResponse())

    async def apps(self, *new, remove=()):
        fence = si.ApplicationRequest(new=[app(FENCE, partitionName=FENCE)])
        removals = [si.RemoveApplicationRequest(applicationID=name) for name in remove]
        request = si.ApplicationRequest(new=new, remove=removals)
        return await self._exchange("UpdateApplication", request, fence, si.ApplicationResponse())

    async def asks(self, *asks, releases=()):
        fence = si.AllocationRequest(allocations=[ask(FENCE, partitionName=FENCE)])
        request = si.AllocationRequest(
            allocations=asks, releases=si.AllocationReleasesRequest(allocationsToRelease=releases)
        )
        return await self._exchange("UpdateAllocation", request, fence, si.AllocationResponse())

    async def send(self, method, request):
        if method not in self.calls:
            self.calls[method] = getattr(self.stub, method)()
        request.rmID = self.rm_id
        await self.calls[method].write(request)

    async def _exchange(self, method, request, fence, merged):
        await self.send(method, request)
        await self._read_to(method, fence, merged)
        await until(lambda: self._scheduler.settled(self.rm_id))
        await self._read_to(method, fence, merged)
        check(self._scheduler)
        return merged

    async def _read_to(self, method, fence, merged):
        await self.send(method, fence)
        rejected = merged.rejectedAllocations if method == "UpdateAllocation" else merged.rejected
        async with asyncio.timeout(PATIENCE_S):
            while not (rejected and FENCE in rejected[-1].reason):
                merged.MergeFrom(await self.calls[method].read())
        del rejected[-1]


def register(rm_id="rm", epoch=0, text=CONFIG):
    request = si.RegisterResourceManagerRequest(rmID=rm_id, config=text)
    return pb.Register(request=request, epoch=epoch)


def change(message):
    """Wraps a message in the field of corral.v1.Change that has its type."""
    if isinstance(message, pb.Change):
        return message
    if isinstance(message, si.Allocation):
        message = pb.Ask(allocation=message)
    if isinstance(message, si.AddApplicationRequest):
        message = pb.Application(request=message)
    (field,) = (f for f in pb.Change.DESCRIPTOR.fields if f.message_type is message.DESCRIPTOR)
    return pb.Change(**{field.name: message})


def request(*messages):
    return pb.Request(changes=map(change, messages))


class Stream:
    """One corral.v1 stream."""

    def __init__(self, channel, metadata=()):
        self.call = CoreStub(channel).Connect(metadata=metadata)

    async def send(self, *messages):
        await self.call.write(request(*messages))

    async def settle(self, *messages):
        """Sends these and a barrier. Returns the events that came up to its answer, or with it."""
        await self.send(*messages, pb.Barrier(id=2**64 - 1))
        events = []
        async with asyncio.timeout(PATIENCE_S):
            while 2**64 - 1 not in (ids := [event.settled.id for event in events]):
                events += (await self.call.read()).events
        self.settled = events.pop(ids.index(2**64 - 1)).settled
        return events
