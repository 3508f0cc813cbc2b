"""Answers each ask with a fixed node and each release with itself: the limit that the wire sets."""

import asyncio
import sys
from collections.abc import AsyncIterator

import grpc
import uvloop

from corral_proto import si
from corral_proto.si.v1 import si_pb2_grpc


class Echo(si_pb2_grpc.SchedulerServicer):
    async def RegisterResourceManager(
        self, request: si.RegisterResourceManagerRequest, context: object
    ) -> si.RegisterResourceManagerResponse:
        return si.RegisterResourceManagerResponse()

    async def UpdateNode(
        self, requests: AsyncIterator[si.NodeRequest], context: object
    ) -> AsyncIterator[si.NodeResponse]:
        async for request in requests:
            accepted = [si.AcceptedNode(nodeID=node.nodeID) for node in request.nodes]
            yield si.NodeResponse(accepted=accepted)

    async def UpdateApplication(
        self, requests: AsyncIterator[si.ApplicationRequest], context: object
    ) -> AsyncIterator[si.ApplicationResponse]:
        async for request in requests:
            accepted = [si.AcceptedApplication(applicationID=a.applicationID) for a in request.new]
            yield si.ApplicationResponse(accepted=accepted)

    async def UpdateAllocation(
        self, requests: AsyncIterator[si.AllocationRequest], context: object
    ) -> AsyncIterator[si.AllocationResponse]:
        async for request in requests:
            for allocation in request.allocations:
                allocation.nodeID = "node-0"
            releases = request.releases.allocationsToRelease
            yield si.AllocationResponse(new=request.allocations, released=releases)


async def serve() -> None:
    server = grpc.aio.server()
    si_pb2_grpc.add_SchedulerServicer_to_server(Echo(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"listening on 127.0.0.1:{port}", file=sys.stderr, flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve())
