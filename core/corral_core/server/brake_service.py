"""Putting brakes on, taking them off, and listing them."""

import logging
from collections.abc import Iterator
from itertools import islice
from typing import Any

from grpc import StatusCode
from grpc.aio import ServicerContext

from corral_core.intake.checks import quote
from corral_core.intake.tenant import Tenant
from corral_core.messages import Brake, BrakeKind, RetryApplication
from corral_core.objects.partition import Partition
from corral_core.server.calls import abort
from corral_core.server.codec import brake_codec
from corral_core.server.engine import Engine, StreamError
from corral_core.server.streams.ordered_stream import OrderedStream
from corral_proto import brakes
from corral_proto.brake_rules import MAX_BRAKES, BadBrakeError, changed, tidied
from corral_proto.corral.v1.brakes_pb2_grpc import ControlServicer

log = logging.getLogger(__name__)


class ControlService(ControlServicer):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def SetBrake(
        self, request: brakes.SetBrakeRequest, context: ServicerContext[Any, Any]
    ) -> brakes.SetBrakeResponse:
        try:
            return await self._set(request)
        except BadBrakeError as error:
            await abort(context, StreamError(StatusCode.INVALID_ARGUMENT, str(error)))
        except StreamError as error:
            await abort(context, error)

    async def _set(self, request: brakes.SetBrakeRequest) -> brakes.SetBrakeResponse:
        engine, off = self._engine, request.off
        brake, tenant = tidied(request.brake, off=off), self._tenant(request.rm_id)
        brake.since_ns = engine.clock()
        if not (off or request.force):
            _check_exists(tenant, brake)
        before, session = tenant.brakes, engine.sessions[tenant.rm_id]
        after = changed(map(brake_codec.message, before), brake, off=off)
        if isinstance(session, OrderedStream) and tenant.rm_id in engine.keep_brakes:
            await session.store_brake(brake, off)
        else:
            engine.tell(tenant.rm_id, brake_codec.set_brakes(after))
        log.warning("%s", _in_words(tenant.rm_id, brake, off))
        retries = [
            RetryApplication(partition.name, brake.name)
            for partition in _partitions(engine.scheduler.tenants[tenant.rm_id], brake)
            if off and brake.kind == brakes.Brake.APPLICATION
            if brake.name in partition.brakes.faults
        ]
        for retry in retries:
            engine.tell(tenant.rm_id, retry)
        done = not off or tenant.brakes != before or bool(retries)
        return brakes.SetBrakeResponse(changed=done, state=state_of(engine, tenant.rm_id))

    def _tenant(self, rm_id: str) -> Tenant:
        tenants, sessions = self._engine.scheduler.tenants, self._engine.sessions
        names = [rm_id] if rm_id else sorted(sessions or tenants)
        if len(names) > 1:
            some = ", ".join(map(quote, names[:5]))
            raise BadBrakeError(f"say which resource manager is meant, such as {some}")
        if not tenants:
            text = "no resource manager has registered here; of several replicas, ask the leader"
            raise StreamError(StatusCode.NOT_FOUND, text)
        if names[0] not in tenants:
            raise StreamError(StatusCode.NOT_FOUND, f"no resource manager is named {quote(rm_id)}")
        if names[0] not in sessions:
            text = f"resource manager {quote(names[0])} is disconnected, so nothing was changed"
            raise StreamError(StatusCode.FAILED_PRECONDITION, text)
        return tenants[names[0]]


def state_of(engine: Engine, rm_id: str) -> brakes.BrakeState:
    tenant = engine.scheduler.tenants[rm_id]
    found = (*tenant.brakes, *islice(set_aside(tenant), MAX_BRAKES))
    return brakes.BrakeState(
        rm_id=rm_id, stored=rm_id in engine.keep_brakes, brakes=map(brake_codec.message, found)
    )


def set_aside(tenant: Tenant) -> Iterator[Brake]:
    for partition in tenant.partitions.values():
        for app_id in partition.brakes.faults:
            app = partition.apps.get(app_id)
            if app and app.brake and app.brake.kind is BrakeKind.FAULT:
                yield app.brake


def _partitions(tenant: Tenant, brake: brakes.Brake) -> list[Partition]:
    return [each for name, each in tenant.partitions.items() if brake.partition in ("", name)]


def _check_exists(tenant: Tenant, brake: brakes.Brake) -> None:
    """A slip of the pen must not pass for a brake that holds."""
    partitions, name = _partitions(tenant, brake), brake.name
    if brake.partition and not partitions:
        missing = f"partition is named {quote(brake.partition)}"
    elif brake.kind == brake.QUEUE and not any(name in p.queues.by_path for p in partitions):
        missing = f"queue is named {quote(name)}"
    elif brake.kind == brake.APPLICATION and not any(name in p.apps for p in partitions):
        missing = f"unfinished application is named {quote(name)}"
    else:
        return
    raise StreamError(StatusCode.NOT_FOUND, f"no {missing}; force the brake if one is yet to come")


def _in_words(rm_id: str, brake: brakes.Brake, off: bool) -> str:
    facts = (rm_id, brake.partition, brake.name, brake.per_minute, brake.note)
    kind = brakes.Brake.Kind.Name(brake.kind).lower()
    return f"{kind} brake {'off' if off else 'on'}: {', '.join(map(repr, filter(None, facts)))}"
