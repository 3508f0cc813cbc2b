"""The gRPC server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from corral_core.server.access import Gate, rpcs
from corral_core.server.brake_service import ControlService
from corral_core.server.core import Core
from corral_core.server.queries.query_service import QueryService
from corral_core.server.streams.core_service import CoreService
from corral_core.server.streams.si_service import SiService
from corral_core.server.throttle import Throttle
from corral_proto.connection import MAX_MESSAGE_BYTES
from corral_proto.corral.v1 import brakes_pb2_grpc, corral_pb2_grpc, query_pb2_grpc

_SERVICES = ("si.v1.Scheduler", "corral.v1.Core", "corral.v1.Query", "corral.v1.Control")
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Otherwise a second core would share the port, and each would get half of the clients.
    ("grpc.so_reuseport", 0),
    # Notice clients that vanish, and let clients check on us as often as gRPC libraries do.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.http2.max_ping_strikes", 0),
)


class ListenError(Exception):
    pass


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16):
        raise ListenError(f"cannot listen on {address!r}: expected host:port, as in 127.0.0.1:9090")
    return host or "127.0.0.1", int(port)


@asynccontextmanager
async def listen(core: Core, address: str, gate: Gate | None = None) -> AsyncIterator[str]:
    """Serves the core at `host:port`, and gives the address with the real port if that was 0."""
    host, port = split_address(address)
    interceptors = [rpcs.Interceptor(gate)] if gate and gate.authenticates else []
    server = grpc.aio.server(interceptors=[*interceptors, Throttle(core.engine)], options=_OPTIONS)
    server.add_generic_rpc_handlers([SiService(core.engine).handler()])
    corral_pb2_grpc.add_CoreServicer_to_server(CoreService(core.engine), server)
    query_pb2_grpc.add_QueryServicer_to_server(QueryService(core.engine), server)
    brakes_pb2_grpc.add_ControlServicer_to_server(ControlService(core.engine), server)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for service in _SERVICES:
        await checks.set(service, health_pb2.HealthCheckResponse.SERVING)
    names = (*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(names, server)
    try:
        if gate and gate.tls:
            bound = server.add_secure_port(f"{host}:{port}", rpcs.server_credentials(gate))
        else:
            bound = server.add_insecure_port(f"{host}:{port}")
    except RuntimeError:
        cause = "the port is in use, or the host is not this machine"
        cause += ", or gRPC cannot use this kind of key" if gate and gate.tls else ""
        raise ListenError(f"cannot listen on {address!r}: {cause}") from None
    starting = asyncio.ensure_future(server.start())
    try:
        await asyncio.shield(starting)  # gRPC cannot be interrupted while it starts.
        yield f"{host}:{bound}"
    finally:
        await starting
        await checks.enter_graceful_shutdown()
        # The streams never end by themselves, so there is nothing to wait for.
        await server.stop(grace=None)
