"""A plain si.v1 client. Requests are built beforehand and answers checked afterwards."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from time import perf_counter
from typing import Any, TypeVar

import grpc

from benchmarks.verify import BenchmarkError
from benchmarks.workloads import NODE_CPU_MILLI, NODE_MEMORY, PARTITION, USER, Ask, Workload
from corral_proto import si
from corral_proto.si.v1.si_pb2_grpc import SchedulerStub

T = TypeVar("T")
Stream = grpc.aio.StreamStreamCall[Any, Any]

RM = "bench"
PER_MESSAGE = 1000
PATIENCE_S = 60
CHANNEL_OPTIONS = (("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1))
_MARKER = Ask("no-such-application", "marker")


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + PER_MESSAGE] for start in range(0, len(items), PER_MESSAGE))


def _fill(resource: si.Resource, cpu_milli: int, memory: int) -> None:
    resource.resources["vcore"].value = cpu_milli
    resource.resources["memory"].value = memory


def node_requests(work: Workload) -> Iterator[si.NodeRequest]:
    for batch in _batches(work.nodes):
        request = si.NodeRequest(rmID=RM)
        for name in batch:
            node = request.nodes.add(nodeID=name, action=si.NodeInfo.CREATE)
            node.attributes["si/node-partition"] = PARTITION
            _fill(node.schedulableResource, NODE_CPU_MILLI, NODE_MEMORY)
        yield request


def application_requests(work: Workload) -> Iterator[si.ApplicationRequest]:
    for batch in _batches(list(work.apps.items())):
        request = si.ApplicationRequest(rmID=RM)
        for app, queue in batch:
            new = request.new.add(applicationID=app, queueName=queue, partitionName=PARTITION)
            new.ugi.user = USER
        yield request


def ask_requests(asks: Sequence[Ask]) -> Iterator[si.AllocationRequest]:
    for batch in _batches(asks):
        request = si.AllocationRequest(rmID=RM)
        for ask in batch:
            new = request.allocations.add(
                allocationKey=ask.key, applicationID=ask.app, partitionName=PARTITION
            )
            _fill(new.resourcePerAlloc, ask.cpu_milli, ask.memory)
        yield request


def release_requests(allocations: Sequence[si.Allocation]) -> Iterator[si.AllocationRequest]:
    for batch in _batches(allocations):
        request = si.AllocationRequest(rmID=RM)
        for allocation in batch:
            request.releases.allocationsToRelease.add(
                partitionName=PARTITION,
                applicationID=allocation.applicationID,
                allocationKey=allocation.allocationKey,
                terminationType=si.STOPPED_BY_RM,
            )
        yield request


async def _converse(stream: Stream, requests: Sequence[Any], done: Callable[[Any], bool]) -> float:
    """Reads while it writes, and gives the seconds until `done` is true of a response."""

    async def write() -> None:
        for request in requests:
            await stream.write(request)

    start = perf_counter()
    writing = asyncio.create_task(write())
    try:
        while True:
            async with asyncio.timeout(PATIENCE_S):
                response = await stream.read()
            if response is grpc.aio.EOF:
                raise BenchmarkError("the server ended a stream")
            if done(response):
                seconds = perf_counter() - start
                await writing
                return seconds
    except TimeoutError:
        raise BenchmarkError(f"the server sent nothing for {PATIENCE_S} s") from None
    finally:
        writing.cancel()
        await asyncio.gather(writing, return_exceptions=True)


async def _add(stream: Stream, requests: Sequence[Any], count: int) -> None:
    def all_accepted(response: si.NodeResponse | si.ApplicationResponse) -> bool:
        nonlocal count
        if response.rejected:
            raise BenchmarkError(f"set-up was rejected: {response.rejected[0].reason!r}")
        count -= len(response.accepted)
        return count <= 0

    await _converse(stream, requests, all_accepted)


async def _discard(stream: Stream) -> None:
    while await stream.read() is not grpc.aio.EOF:
        pass


class Client:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.responses: list[si.AllocationResponse] = []
        self.allocations = 0

    async def exchange(self, requests: Sequence[si.AllocationRequest], expected: int) -> float:
        """The seconds from the first request sent to the last expected allocation received."""
        goal = self.allocations + expected

        def all_placed(response: si.AllocationResponse) -> bool:
            self._keep(response)
            return self.allocations >= goal

        return await _converse(self._stream, requests, all_placed)

    async def catch_up(self) -> None:
        """Waits until all that was sent has been taken.

        si.v1 acknowledges no ask, but it answers a bad one, and a stream keeps its order.
        """

        def answered(response: si.AllocationResponse) -> bool:
            self._keep(response)
            return bool(response.rejectedAllocations)

        await _converse(self._stream, list(ask_requests([_MARKER])), answered)

    def _keep(self, response: si.AllocationResponse) -> None:
        for rejected in response.rejectedAllocations:
            if rejected.allocationKey != _MARKER.key:
                raise BenchmarkError(f"an ask was rejected: {rejected.reason!r}")
        self.responses.append(response)
        self.allocations += len(response.new)


@asynccontextmanager
async def connect(address: str, work: Workload) -> AsyncIterator[Client]:
    """A client whose nodes and applications have all been accepted."""
    async with grpc.aio.insecure_channel(address, options=CHANNEL_OPTIONS) as channel:
        stub: Any = SchedulerStub(channel)
        registration = si.RegisterResourceManagerRequest(rmID=RM, config=work.config)
        await stub.RegisterResourceManager(registration, timeout=PATIENCE_S)
        nodes, apps = stub.UpdateNode(), stub.UpdateApplication()
        await _add(nodes, list(node_requests(work)), len(work.nodes))
        await _add(apps, list(application_requests(work)), len(work.apps))
        # State changes keep coming, and a server holds back for a client that doesn't read.
        listening = asyncio.create_task(_discard(apps))
        try:
            yield Client(stub.UpdateAllocation())
        finally:
            listening.cancel()
            await asyncio.gather(listening, return_exceptions=True)
