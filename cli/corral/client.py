"""Asks a running core questions, and turns its failures into advice."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc

from corral.access import core_credentials
from corral.terminal import UserError, plain
from corral_proto import brakes, charges, flow, pricing, query, whatif
from corral_proto.as_json import to_json as to_json
from corral_proto.connection import CHANNEL_OPTIONS
from corral_proto.corral.v1.brakes_pb2_grpc import ControlStub
from corral_proto.corral.v1.query_pb2_grpc import QueryStub

DEADLINE_S = 5  # For each page.
_PREVIEW_DEADLINE_S = 40  # The core gives up sooner.
_PRICE_DEADLINE_S = 70  # The same.
# Something listens, and would not talk.
_REACHED = re.compile("ssl|tls|peer|closed|broken pipe|end of tcp|hostname verif", re.IGNORECASE)
_BRAKE_DEADLINE_S = 30  # The same.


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
        try:
            return await self._stub.Preview(request, timeout=_PREVIEW_DEADLINE_S)
        except grpc.aio.AioRpcError as error:
            raise UserError(_advice(error, self.address, _PREVIEW_DEADLINE_S)) from None

    async def quote(self, request: pricing.QuoteRequest) -> pricing.QuoteResponse:
        request.rm_id, request.partition = self.rm, self.partition
        found: pricing.QuoteResponse = await self._priced(self._stub.Quote, request)
        return found

    async def usage(self, request: charges.UsageRequest) -> charges.UsageResponse:
        request.rm_id, request.partition = self.rm, self.partition
        return await self._stub.Usage(request, timeout=DEADLINE_S)

    async def markets(self) -> list[pricing.MarketInfo]:
        request = pricing.MarketRequest(rm_id=self.rm, partition=self.partition)
        return list((await self._priced(self._stub.Market, request)).markets)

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
        try:
            return await ControlStub(self._channel).SetBrake(request, timeout=_BRAKE_DEADLINE_S)
        except grpc.aio.AioRpcError as error:
            if error.code() in (grpc.StatusCode.ABORTED, grpc.StatusCode.FAILED_PRECONDITION):
                raise UserError(plain(error.details() or "")) from None
            raise UserError(_advice(error, self.address, _BRAKE_DEADLINE_S)) from None

    async def _priced(self, call: Callable[..., Awaitable[Any]], request: object) -> Any:
        try:
            return await call(request, timeout=_PRICE_DEADLINE_S)
        except grpc.aio.AioRpcError as error:
            raise UserError(_advice(error, self.address, _PRICE_DEADLINE_S)) from None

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


@asynccontextmanager
async def connect(address: str, *, rm: str = "", partition: str = "") -> AsyncIterator[Client]:
    """A failed call leaves the block as a UserError."""
    parts = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})", address, re.ASCII)
    if not parts or not 0 < int(parts[1]) < 2**16:
        raise UserError(f"--core takes host:port, such as 127.0.0.1:9090, not '{plain(address)}'")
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
        case grpc.StatusCode.INVALID_ARGUMENT | grpc.StatusCode.NOT_FOUND:
            return details
        case _:
            return f"the core at {address} could not answer: {details}"
