"""Asks a running core questions, and turns its failures into advice."""

import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import grpc

from corral.access import core_credentials
from corral.options import CORE_VARIABLE, require_unicode
from corral.terminal import UserError, plain, run
from corral_proto import brakes, charges, flow, pricing, query, whatif
from corral_proto.as_json import to_json as to_json
from corral_proto.connection import CHANNEL_OPTIONS
from corral_proto.corral.v1.brakes_pb2_grpc import ControlStub
from corral_proto.corral.v1.query_pb2_grpc import QueryStub

T = TypeVar("T")

DEADLINE_S = 5  # For each page.
# In each of these the core gives up sooner, and says why.
_BRAKE_DEADLINE_S = 30
_PREVIEW_DEADLINE_S = 40
_PRICE_DEADLINE_S = 70
# Something listens, and would not talk.
_REACHED = re.compile("ssl|tls|peer|closed|broken pipe|end of tcp|hostname verif", re.IGNORECASE)
_SELF_EXPLAINED = ("INVALID_ARGUMENT", "NOT_FOUND", "ABORTED", "FAILED_PRECONDITION")


class Client:
    """Its lists are whole: it follows the pages."""

    def __init__(self, channel: grpc.aio.Channel, address: str, rm: str, partition: str) -> None:
        self._channel = channel
        self._stub = QueryStub(channel)
        self.address = address
        self.rm = rm
        self.partition = partition

    def unfiltered(self) -> "Client":
        return Client(self._channel, self.address, "", "")

    async def queues(self) -> list[query.QueueInfo]:
        pages = self._pages(lambda page: self._stub.ListQueues(page, timeout=DEADLINE_S))
        return [queue async for page in pages for queue in page.queues]

    async def nodes(self) -> list[query.NodeInfo]:
        pages = self._pages(lambda page: self._stub.ListNodes(page, timeout=DEADLINE_S))
        return [node async for page in pages for node in page.nodes]

    async def applications(self, queue: str = "", state: str = "") -> list[query.ApplicationInfo]:
        def ask(page: query.ListRequest) -> Awaitable[query.ApplicationList]:
            request = query.ListApplicationsRequest(list=page, queue=queue, state=state)
            return self._stub.ListApplications(request, timeout=DEADLINE_S)

        return [app async for page in self._pages(ask) for app in page.applications]

    async def why(self, name: str) -> list[query.Explanation]:
        """Empty if nothing has that name."""
        request = query.WhyRequest(rm_id=self.rm, partition=self.partition, name=name)
        try:
            return list((await self._stub.Why(request, timeout=DEADLINE_S)).explanations)
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.NOT_FOUND:
                return []
            raise

    async def remedies(self, name: str) -> list[query.Explanation]:
        """The same with remedies. Empty if the core does not give them."""
        request = query.WhyRequest(
            rm_id=self.rm, partition=self.partition, name=name, remedies=True
        )
        try:
            return list((await self._stub.Why(request, timeout=2 * DEADLINE_S)).explanations)
        except grpc.aio.AioRpcError:
            return []

    async def preview(self, request: whatif.PreviewRequest) -> whatif.PreviewResponse:
        request.rm_id, request.partition = self.rm, self.partition
        return await self._slow(self._stub.Preview, request, _PREVIEW_DEADLINE_S)

    async def quote(self, request: pricing.QuoteRequest) -> pricing.QuoteResponse:
        request.rm_id, request.partition = self.rm, self.partition
        return await self._slow(self._stub.Quote, request, _PRICE_DEADLINE_S)

    async def usage(self, request: charges.UsageRequest) -> charges.UsageResponse:
        request.rm_id, request.partition = self.rm, self.partition
        return await self._stub.Usage(request, timeout=DEADLINE_S)

    async def markets(self) -> list[pricing.MarketInfo]:
        request = pricing.MarketRequest(rm_id=self.rm, partition=self.partition)
        return list((await self._slow(self._stub.Market, request, _PRICE_DEADLINE_S)).markets)

    async def flows(self) -> list[flow.FlowInfo]:
        request = flow.FlowRequest(rm_id=self.rm, partition=self.partition)
        return list((await self._stub.Flow(request, timeout=DEADLINE_S)).partitions)

    async def flow_graph(self) -> AsyncIterator[str]:
        request = flow.FlowRequest(rm_id=self.rm, partition=self.partition)
        async for lines in self._stub.FlowGraph(request, timeout=6 * DEADLINE_S):
            yield lines.text

    async def list_brakes(self) -> brakes.ListBrakesResponse:
        request = brakes.ListBrakesRequest(rm_id=self.rm)
        return await self._stub.ListBrakes(request, timeout=DEADLINE_S)

    async def set_brake(self, request: brakes.SetBrakeRequest) -> brakes.SetBrakeResponse:
        request.rm_id = self.rm
        return await self._slow(ControlStub(self._channel).SetBrake, request, _BRAKE_DEADLINE_S)

    async def _slow(self, call: Callable[..., Awaitable[T]], request: object, deadline_s: int) -> T:
        try:
            return await call(request, timeout=deadline_s)
        except grpc.aio.AioRpcError as error:
            raise UserError(_advice(error, self.address, deadline_s)) from None

    async def _pages(
        self, ask: Callable[[query.ListRequest], Awaitable[Any]]
    ) -> AsyncIterator[Any]:
        request = query.ListRequest(rm_id=self.rm, partition=self.partition)
        while True:
            page = await ask(request)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token


def ask_core(
    address: str, question: Callable[[Client], Awaitable[T]], rm: str = "", partition: str = ""
) -> T:
    """Connects, and waits for the answer. For a command that has no event loop of its own."""

    async def ask() -> T:
        async with connect(address, rm=rm, partition=partition) as client:
            return await question(client)

    require_unicode(rm, partition)
    return run(ask())


@asynccontextmanager
async def connect(address: str, *, rm: str = "", partition: str = "") -> AsyncIterator[Client]:
    """A failed call leaves the block as a UserError."""
    parts = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})", address, re.ASCII)
    if not parts or not 0 < int(parts[1]) < 2**16:
        given = CORE_VARIABLE if address == os.environ.get(CORE_VARIABLE) else "--core"
        raise UserError(f"{given} takes host:port, such as 127.0.0.1:9090, not '{plain(address)}'")
    # With the scheme spelled out, a host named "unix" or "dns" is still a host.
    channel, _ = core_credentials().dial(address, CHANNEL_OPTIONS, "dns:///")
    async with channel:
        try:
            yield Client(channel, address, rm, partition)
        except grpc.aio.AioRpcError as error:
            raise UserError(_advice(error, address)) from None


def _advice(error: grpc.aio.AioRpcError, address: str, deadline_s: int = DEADLINE_S) -> str:
    details = plain(error.details() or error.code().name)
    match error.code():
        case grpc.StatusCode.UNAUTHENTICATED | grpc.StatusCode.PERMISSION_DENIED:
            return (
                f"the core at {address} refuses: {details}\n"
                "Credentials go in --core-token-file, or in --core-cert and --core-key."
            )
        case grpc.StatusCode.UNAVAILABLE if "http1.x server" in details:
            return (
                f"no core answers at {address}: that port serves HTTP, as the dashboard's does\n"
                "--core takes the gRPC address, which is the core's --listen, by default port 9090."
            )
        case grpc.StatusCode.UNAVAILABLE if _REACHED.search(details):
            return (
                f"no core answers at {address} ({details.rpartition('last error: ')[2]})\n"
                "If it serves TLS, check --core-ca, --core-server-name, --core-cert and --core-key."
            )
        case grpc.StatusCode.UNAVAILABLE:
            # gRPC's text is a chain of causes, of which the last is the one to read.
            return (
                f"no core answers at {address} ({details.rpartition(': ')[2]})\n"
                "Start one with 'corral serve' or 'corral demo', or name another with --core."
            )
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return f"no answer from {address} within {deadline_s} s. Is that a core's gRPC address?"
        case grpc.StatusCode.UNIMPLEMENTED:
            return f"the server at {address} is not a Corral core: it lacks corral.v1.Query"
        case code if code.name in _SELF_EXPLAINED:
            return details
        case _:
            return f"the core at {address} could not answer: {details}"
