"""Carrying out the core's decisions, in the order in which they were made.

A Binding names the pod's version, so any change to the pod stops one that is still on its way.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine

import msgspec

from corral_k8s import placing
from corral_k8s.api import ApiError, Client, UnreachableError, backoff
from corral_k8s.api.client import RETRY_FOR_S
from corral_k8s.cluster import Cluster
from corral_k8s.conditions import patch_status
from corral_k8s.failover import late_binds
from corral_k8s.failover.lease import EPOCH
from corral_k8s.gangs import reservations
from corral_k8s.gangs.members import ATTEMPT
from corral_k8s.hardware.family import PrepareError
from corral_k8s.hardware.hub import Binding
from corral_k8s.intake import Intake
from corral_k8s.objects import Pod
from corral_k8s.predicates.view import NodeView
from corral_k8s.records import GangDecision, PodRecord
from corral_k8s.rivals import BOUND_BY
from corral_k8s.volumes import VolumeBindError

log = logging.getLogger(__name__)

IN_FLIGHT = 32
CALLED_OFF = "corral.io/bind-called-off"
_RETRY_S = 1
_MOST_CONFLICTS = 10

_Failure = ApiError | UnreachableError


class Binder:
    def __init__(self, client: Client, cluster: Cluster) -> None:
        self._client = client
        self._cluster = cluster
        self._aside = asyncio.TaskGroup()
        # For the members of gangs, and for pods that have waited to be prepared.
        self._turn = asyncio.Lock()
        self._slots = asyncio.Semaphore(IN_FLIGHT)
        self._repeats = asyncio.Semaphore(IN_FLIGHT)
        self._under_way: set[asyncio.Task[None]] = set()
        # The version in a pod's last Binding that had no clear answer, and so may yet land.
        self._doubted: dict[PodRecord, str] = {}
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

    def _carry_on(self, bind: Coroutine[None, None, None]) -> None:
        task = self._aside.create_task(bind)
        self._under_way.add(task)
        task.add_done_callback(self._under_way.discard)

    async def _carry_out(self, decision: PodRecord | GangDecision) -> None:
        cluster = self._cluster
        if isinstance(decision, tuple):
            # One gang at a time, so that each is checked just before its first bind.
            async with self._turn:
                if self._finishing:
                    return
                members = [record for record, _ in decision]
                if placing.assume_gang(cluster, decision) and not self._await_preparing(members):
                    await self._start_binds(members)
        elif decision.pod is None or not decision.decided or self._finishing:
            return
        elif refusal := placing.assume(cluster, decision):
            placing.set_back(cluster, decision, refusal, "AssumePodFailed", race=True)
        elif not self._await_preparing([decision]) and not self._bind_aside(decision):
            await self._bind(decision)

    def _await_preparing(self, members: list[PodRecord]) -> bool:
        """Volumes can take minutes, and must not keep other binds waiting."""
        if not any(map(self._needs_preparing, members)):
            return False
        views = [self._cluster.predicates.node_view(record.node) for record in members]
        self._aside.create_task(self._bind_prepared(members, views))
        return True

    def _needs_preparing(self, record: PodRecord) -> bool:
        return _has_claims(record) or bool(
            record.families and self._cluster.hardware.preparers(record)
        )

    async def _bind_prepared(self, members: list[PodRecord], views: list[NodeView]) -> None:
        cluster = self._cluster
        if failure := await self._prepare(members):
            placing.refuse_gang(cluster, members, *failure)
            return
        async with self._turn:
            if self._finishing:
                return
            for record, view in zip(members, views, strict=True):
                if refusal := placing.recheck(cluster, record, view):
                    event = "AssumePodFailed"
                    placing.refuse_gang(cluster, members, record, refusal, event, race=True)
                    return
            await self._start_binds(members)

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
            except (VolumeBindError, PrepareError, ApiError, UnreachableError) as error:
                failures.append((record, f"its {what}: {error}", event))
                for other in members if len(failures) == 1 else ():
                    cluster.volumes.forget(other.uid)  # That ends their wait.

        await asyncio.gather(*map(bind, filter(self._needs_preparing, members)))
        return failures[0] if failures else None

    async def _start_binds(self, members: list[PodRecord]) -> None:
        """From here on each member is on its own, and the core mends the gang if one fails."""

        async def bind(record: PodRecord) -> None:
            try:
                if record.pod:
                    await self._bind(record)
            finally:
                self._slots.release()

        for record in members:
            if not self._bind_aside(record):
                await self._slots.acquire()
                self._carry_on(bind(record))

    def _bind_aside(self, record: PodRecord) -> bool:
        """For a pod whose hardware has a say in its bind, and may make it wait for its turn."""
        binding = self._cluster.hardware.binding(record) if record.families else None
        if binding:
            self._carry_on(self._bind_within(record, binding))
        return bool(binding)

    async def _bind_within(self, record: PodRecord, binding: Binding) -> None:
        node = record.node
        try:
            async with binding as annotations:
                deadline = time.monotonic() + (0 if record.setbacks else RETRY_FOR_S)
                async with self._slots:
                    if record.pod is None or record.node != node:
                        return
                    error = await self._post(record, node, deadline, annotations)
                await self._repeat(record, node, error, deadline, annotations)
        except (PrepareError, ApiError, UnreachableError) as failure:
            message = f"its devices could not be prepared: {failure}"
            placing.set_back(self._cluster, record, message, "PodDevicesFailure")

    async def _bind(self, record: PodRecord) -> None:
        node = record.node
        # A pod that has failed before gets one try, and does its waiting without the room.
        deadline = time.monotonic() + (0 if record.setbacks else RETRY_FOR_S)
        error = await self._post(record, node, deadline, {})
        # The read keeps the slot for as long as the fault is the whole server's.
        if _server_fault(error) and not record.setbacks and not await self._where_bound(record):
            self._carry_on(self._repeat(record, node, error, deadline, {}))
        else:
            await self._conclude(record, node, error)

    async def _repeat(
        self,
        record: PodRecord,
        node: str,
        error: _Failure | None,
        deadline: float,
        annotations: dict[str, str],
    ) -> None:
        """Holds the room, since the write may yet land, but no slot that other pods need."""
        failures = 0
        while error and _server_fault(error) and record.pod and time.monotonic() < deadline:
            failures += 1
            await asyncio.sleep(backoff.delay_s(failures, error))
            async with self._repeats:
                if record.pod and time.monotonic() < deadline:
                    error = await self._post(record, node, deadline, annotations)
        async with self._repeats:
            await self._conclude(record, node, error)

    async def _post(
        self, record: PodRecord, node: str, deadline: float, annotations: dict[str, str]
    ) -> _Failure | None:
        """Waits out a server that is away or overloaded, which rightly slows every bind."""
        metadata: dict[str, object] = {"name": record.subject.name, "uid": record.uid}
        if record.app and record.app.gang and record.app.gang.attempt:
            annotations = {**annotations, ATTEMPT: record.app.gang.attempt}
        if self._cluster.epoch:
            annotations = {**annotations, EPOCH: str(self._cluster.epoch)}
        if mark := self._cluster.rivals.mark:
            annotations = {**annotations, BOUND_BY: mark}
        if annotations:
            metadata["annotations"] = annotations  # Copied to the pod.
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": metadata,
            "target": {"kind": "Node", "name": node},
        }
        failures = conflicts = 0
        version = record.pod.metadata.resource_version if record.pod else ""
        while True:
            metadata["resourceVersion"] = version
            try:
                await self._client.request("POST", f"{record.path}/binding", binding, retry=False)
            except (ApiError, UnreachableError) as error:
                status = error.status if isinstance(error, ApiError) else 0
                if not 0 < status < 500:
                    self._doubted[record] = version
                if status == 409 and conflicts < _MOST_CONFLICTS:
                    pod = await self._read(record)
                    if pod and not pod.spec.node_name and pod.metadata.resource_version != version:
                        version, conflicts = pod.metadata.resource_version, conflicts + 1
                        continue
                if status not in (0, 429) or time.monotonic() >= deadline:
                    return error
                failures += 1
                await asyncio.sleep(backoff.delay_s(failures, error))
            else:
                return None

    async def _conclude(self, record: PodRecord, node: str, error: _Failure | None) -> None:
        cluster, doubted = self._cluster, self._doubted.pop(record, "")
        if error:
            if doubted:
                await self._call_off(record, doubted)
            # Even a refusal may be of a repeat, whose first reply was lost.
            actual = await self._where_bound(record)
            if not actual:
                if record.pod:
                    log.warning("could not bind pod %s: %s", record.name, error)
                message = f"the bind to {node} failed: {error}"
                placing.set_back(cluster, record, message, "PodBindFailure")
            if actual != node:
                return
        record.pod = None
        cluster.recount(record)
        message = f"Successfully assigned {record.name} to {node}"
        cluster.events.post(record.subject, "Scheduled", message, action="Binding")
        if record.placeholder:
            reservations.tell(cluster, record, "PlaceholderAllocated", f"it holds room on {node}")

    async def _call_off(self, record: PodRecord, version: str) -> None:
        """Takes the pod past this version, before its room is given to another."""
        metadata = {"resourceVersion": version, "annotations": {CALLED_OFF: version}}
        while record.pod:
            try:
                await patch_status(self._client, record, {}, metadata, retry=False)
            except ApiError as error:  # With 409 it is past already.
                if error.status not in (429, 502, 503, 504):
                    return
            except UnreachableError:
                pass
            else:
                return
            await asyncio.sleep(_RETRY_S)

    async def _where_bound(self, record: PodRecord) -> str:
        """The pod's node, or "". Its room stays taken for as long as that is unknown."""
        if pod := await self._read(record):
            if late_binds.is_late(self._cluster, record, pod):
                Intake(self._cluster).put_pod(pod)  # Even on our node it may have other devices.
            return pod.spec.node_name
        return "" if record.pod else record.node

    async def _read(self, record: PodRecord) -> Pod | None:
        """None if it has gone, or if the watch has shown it bound."""
        while record.pod:
            try:
                pod = msgspec.json.decode(await self._client.request("GET", record.path), type=Pod)
            except ApiError as error:
                if error.status < 500 and error.status != 429:
                    break
            except (UnreachableError, msgspec.DecodeError):
                pass
            else:
                return pod if pod.metadata.uid == record.uid and record.pod else None
            await asyncio.sleep(_RETRY_S)
        return None


def _has_claims(record: PodRecord) -> bool:
    volumes = record.pod.spec.volumes if record.pod else ()
    return any(each.persistent_volume_claim or each.ephemeral for each in volumes)


def _server_fault(error: _Failure | None) -> bool:
    return isinstance(error, ApiError) and error.status >= 500
