"""Carrying out the core's decisions, in the order in which they were made.

A plain pod is accepted, which takes its room, and then bound: `_carry_out`, `_accept`, `_bind`.
Whatever may have to wait goes on in a task of its own, so that it holds up no plain pod:

Volumes or devices to prepare   `_prepare_then_bind`, for the whole decision
The members of a gang           `_bind_each`
Hardware that joins the bind    `_bind_with_hardware`
A server that fails             `_repeat`
"""

import asyncio
from collections.abc import Awaitable, Coroutine

from corral_k8s import placing
from corral_k8s.api import ApiError, Client, UnreachableError, backoff
from corral_k8s.bind_requests import BindRequest
from corral_k8s.cluster import Cluster
from corral_k8s.hardware.family import PrepareError
from corral_k8s.hardware.hub import Binding
from corral_k8s.predicates.view import NodeView
from corral_k8s.records import GangDecision, PodRecord
from corral_k8s.volumes import VolumeBindError

IN_FLIGHT = 64  # With fewer, the API server and etcd batch less, and work more for each bind.
_REPEATS = 32

_EXPECTED = (VolumeBindError, PrepareError, ApiError, UnreachableError)


class Binder:
    def __init__(self, client: Client, cluster: Cluster) -> None:
        self._client = client
        self._cluster = cluster
        self._aside = asyncio.TaskGroup()
        # For the members of gangs, and for pods that have waited to be prepared.
        self._turn = asyncio.Lock()
        self._slots = asyncio.Semaphore(IN_FLIGHT)
        self._repeats = asyncio.Semaphore(_REPEATS)
        self._under_way: set[asyncio.Task[None]] = set()
        self._finishing = False

    async def run(self) -> None:
        async with self._aside:
            await self._cluster.decisions.serve(self._carry_out, IN_FLIGHT)

    async def finish(self) -> None:
        """Begins no more, and waits for those under way. A gang that is begun is bound whole."""
        self._finishing = True
        self._cluster.decisions.clear()
        await self._cluster.decisions.idle.wait()
        async with self._turn:
            while self._under_way:
                await asyncio.wait(self._under_way)

    # The plain path

    async def _carry_out(self, decision: PodRecord | GangDecision) -> None:
        if isinstance(decision, tuple):
            # One gang at a time, so that each is checked just before its first bind.
            async with self._turn:
                await self._bind_each(self._accept(decision))
        elif self._accept(decision) and not self._left_to_hardware(decision):
            await self._guarded([decision], self._bind(decision))

    def _accept(self, decision: PodRecord | GangDecision) -> list[PodRecord]:
        """The pods that can be bound at once."""
        try:
            members = [] if self._finishing else placing.accept(self._cluster, decision)
            return [] if self._left_to_prepare(members) else members
        except Exception:
            named = [each for each, _ in decision] if isinstance(decision, tuple) else [decision]
            placing.abandon(self._cluster, named)
            return []

    async def _bind(self, record: PodRecord) -> None:
        request = BindRequest(self._client, self._cluster, record, {})
        await request.post()
        # The read keeps the slot for as long as the fault is the whole server's.
        if request.is_worth_repeating and not await request.where_bound():
            self._go_aside(record, self._repeat(request))
        else:
            await request.conclude()

    # Preparing

    def _left_to_prepare(self, members: list[PodRecord]) -> bool:
        """Volumes can take minutes, and must not keep other binds waiting."""
        if not any(map(self._needs_preparing, members)):
            return False
        views = [self._cluster.predicates.node_view(record.node) for record in members]
        self._aside.create_task(self._prepare_then_bind(members, views))
        return True

    def _needs_preparing(self, record: PodRecord) -> bool:
        return _has_claims(record) or bool(
            record.families and self._cluster.hardware.preparers(record)
        )

    async def _prepare_then_bind(self, members: list[PodRecord], views: list[NodeView]) -> None:
        cluster = self._cluster
        try:
            if failure := await self._prepare(members):
                placing.refuse(cluster, members, *failure)
                return
            async with self._turn:
                if self._finishing:
                    return
                for record, view in zip(members, views, strict=True):
                    if refusal := placing.recheck(cluster, record, view):
                        placing.refuse(cluster, members, record, refusal, placing.STALE, race=True)
                        return
                await self._bind_each(members)
        except Exception:
            placing.abandon(cluster, members)

    async def _prepare(self, members: list[PodRecord]) -> tuple[PodRecord, str, str] | None:
        """The first member whose volumes or devices could not be had, why, and the event."""
        cluster, failures = self._cluster, []

        async def bind(record: PodRecord) -> None:
            timeout_s = cluster.settings.volume_bind_timeout_s
            what, event = "volumes could not be bound", "PodVolumesBindFailure"
            try:
                if _has_claims(record):
                    await cluster.volumes.bind(self._client, record.uid, timeout_s)
                what, event = "devices could not be prepared", "PodDevicesFailure"
                for family in cluster.hardware.preparers(record):
                    await family.prepare(record)
            except Exception as error:
                if not isinstance(error, _EXPECTED):
                    cluster.quarantine.add(record)
                failures.append((record, f"its {what}: {error}", event))
                for other in members if len(failures) == 1 else ():
                    cluster.volumes.forget(other.uid)  # That ends their wait.

        await asyncio.gather(*map(bind, filter(self._needs_preparing, members)))
        return failures[0] if failures else None

    # Binds that go aside

    async def _bind_each(self, members: list[PodRecord]) -> None:
        """From here on each member is on its own, and the core mends the gang if one fails."""

        async def bind(record: PodRecord) -> None:
            try:
                if record.pod:
                    await self._bind(record)
            finally:
                self._slots.release()

        for record in members:
            if not self._left_to_hardware(record):
                await self._slots.acquire()
                self._go_aside(record, bind(record))

    def _left_to_hardware(self, record: PodRecord) -> bool:
        """For a pod whose hardware has a say in its bind, and may make it wait for its turn."""
        try:
            binding = self._cluster.hardware.binding(record) if record.families else None
        except Exception:
            placing.abandon(self._cluster, [record])
            return True
        if binding:
            self._go_aside(record, self._bind_with_hardware(record, binding))
        return bool(binding)

    async def _bind_with_hardware(self, record: PodRecord, binding: Binding) -> None:
        node = record.node
        try:
            async with binding as annotations:
                request = BindRequest(self._client, self._cluster, record, annotations)
                async with self._slots:
                    if record.pod is None or record.node != node:
                        return
                    await request.post()
                await self._repeat(request)
        except _EXPECTED as failure:
            message = f"its devices could not be prepared: {failure}"
            placing.set_back(self._cluster, record, message, "PodDevicesFailure")

    async def _repeat(self, request: BindRequest) -> None:
        """Holds the room, since the write may yet land, but no slot that other pods need."""
        failures = 0
        while request.is_worth_repeating:
            failures += 1
            await asyncio.sleep(backoff.delay_s(failures, request.error))
            async with self._repeats:
                if request.is_worth_repeating:
                    await request.post()
        async with self._repeats:
            await request.conclude()

    def _go_aside(self, record: PodRecord, bind: Coroutine[None, None, None]) -> None:
        task = self._aside.create_task(self._guarded([record], bind))
        self._under_way.add(task)
        task.add_done_callback(self._under_way.discard)
        task.add_done_callback(lambda _: bind.close())  # It may be cancelled before it has begun.

    async def _guarded(self, members: list[PodRecord], work: Awaitable[None]) -> None:
        try:
            await work
        except Exception:
            placing.abandon(self._cluster, members)


def _has_claims(record: PodRecord) -> bool:
    volumes = record.pod.spec.volumes if record.pod else ()
    return any(each.persistent_volume_claim or each.ephemeral for each in volumes)
