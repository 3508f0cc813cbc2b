"""A plain si.v1 client. Requests are built beforehand and answers checked afterwards."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache
from time import perf_counter
from typing import Any, TypeVar

import grpc

from benchmarks.verify import BenchmarkError
from benchmarks.workloads import GPU, PARTITION, USER, Ask, Workload
from corral_proto import si
from corral_proto.si.v1.si_pb2_grpc import SchedulerStub

T = TypeVar("T")
Stream = grpc.aio.StreamStreamCall[Any, Any]

RM = "bench"
PER_MESSAGE = 1000
PATIENCE_S = 60
CHANNEL_OPTIONS = (("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1))
_MARKER = Ask("no-such-application", "marker")


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + PER_MESSAGE] for start in range(0, len(items), PER_MESSAGE))


def fill(resource: si.Resource, cpu_milli: int, memory: int, gpus: int) -> None:
    resource.resources["vcore"].value = cpu_milli
    resource.resources["memory"].value = memory
    if gpus:
        resource.resources[GPU].value = gpus


def node_requests(work: Workload) -> Iterator[si.NodeRequest]:
    for batch in batches(work.nodes):
        request = si.NodeRequest(rmID=RM)
        for name in batch:
            node = request.nodes.add(nodeID=name, action=si.NodeInfo.CREATE)
            node.attributes["si/node-partition"] = PARTITION
            fill(node.schedulableResource, *work.capacity(name))
        yield request


def application_requests(work: Workload) -> Iterator[si.ApplicationRequest]:
    members = Counter(ask.app for ask in work.preemptors)
    held: defaultdict[str, list[tuple[int, int, int]]] = defaultdict(list)
    for ask in work.placeholders:
        held[ask.app].append((ask.cpu_milli, ask.memory, ask.gpus))
    for batch in batches(list(work.apps.items())):
        request = si.ApplicationRequest(rmID=RM)
        for app, queue in batch:
            new = request.new.add(applicationID=app, queueName=queue, partitionName=PARTITION)
            new.ugi.user = USER
            if app in members:
                new.tags["corral.io/min-members"] = str(members[app])
            if app in held:
                fill(new.placeholderAsk, *map(sum, zip(*held[app], strict=True)))
        yield request


def ask_requests(asks: Sequence[Ask]) -> Iterator[si.AllocationRequest]:
    for batch in batches(asks):
        request = si.AllocationRequest(rmID=RM)
        for ask in batch:
            new = request.allocations.add()
            new.CopyFrom(_nameless(*ask[2:]))
            new.allocationKey, new.applicationID = ask.key, ask.app
        yield request


@lru_cache(maxsize=64)
def _nameless(
    cpu_milli: int, memory: int, gpus: int, task_group: str, placeholder: bool, may_preempt: bool
) -> si.Allocation:
    """Copying this is several times quicker than filling in each ask."""
    ask = si.Allocation(partitionName=PARTITION, taskGroupName=task_group, placeholder=placeholder)
    fill(ask.resourcePerAlloc, cpu_milli, memory, gpus)
    if may_preempt:
        ask.preemptionPolicy.allowPreemptOther = True
    return ask


def release_requests(allocations: Sequence[si.Allocation]) -> Iterator[si.AllocationRequest]:
    for batch in batches(allocations):
        request = si.AllocationRequest(rmID=RM)
        for allocation in batch:
            request.releases.allocationsToRelease.add(
                partitionName=PARTITION,
                applicationID=allocation.applicationID,
                allocationKey=allocation.allocationKey,
                terminationType=si.STOPPED_BY_RM,
            )
        yield request


def confirmation(releases: Sequence[si.AllocationRelease]) -> si.AllocationRequest:
    request = si.AllocationRequest(rmID=RM)
    request.releases.allocationsToRelease.extend(releases)
    return request


async def _converse(
    stream: Stream,
    requests: Sequence[Any],
    done: Callable[[Any], bool],
    answer: Callable[[Any], Any] = lambda response: None,
) -> float:
    """Reads while it writes, and gives the seconds until `done` is true of a response.

    `answer` may give a further request for each response.
    """
    unsent: asyncio.Queue[Any] = asyncio.Queue()
    for request in requests:
        unsent.put_nowait(request)

    async def write() -> None:
        while (request := await unsent.get()) is not None:
            await stream.write(request)

    start = perf_counter()
    writing = asyncio.create_task(write())
    try:
        while True:
            async with asyncio.timeout(PATIENCE_S):
                response = await stream.read()
            if response is grpc.aio.EOF:
                raise BenchmarkError("the server ended a stream")
            if (further := answer(response)) is not None:
                unsent.put_nowait(further)
            if done(response):
                seconds = perf_counter() - start
                unsent.put_nowait(None)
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
        self.allocations = self.releases = 0

    async def exchange(self, requests: Sequence[si.AllocationRequest], expected: int) -> float:
        """The seconds from the first request sent to the last expected allocation received.

        Each placeholder that the server gives up for a real ask is confirmed at once.
        """
        goal = self.allocations + expected

        def all_placed(response: si.AllocationResponse) -> bool:
            self._keep(response)
            return self.allocations >= goal

        def confirm_swaps(response: si.AllocationResponse) -> si.AllocationRequest | None:
            swaps = [r for r in response.released if r.terminationType == si.PLACEHOLDER_REPLACED]
            return confirmation(swaps) if swaps else None

        return await _converse(self._stream, requests, all_placed, confirm_swaps)

    async def await_releases(
        self, requests: Sequence[si.AllocationRequest], expected: int
    ) -> float:
        """The seconds from the first request sent to the last expected release received."""
        goal = self.releases + expected

        def all_released(response: si.AllocationResponse) -> bool:
            self._keep(response)
            return self.releases >= goal

        return await _converse(self._stream, requests, all_released)

    async def send(self, requests: Sequence[si.AllocationRequest]) -> None:
        """For requests that get no answer. Returns once they have been taken."""
        for request in requests:
            await self._stream.write(request)
        await self.catch_up()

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
        self.releases += len(response.released)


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
