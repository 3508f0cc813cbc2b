"""Carrying out the core's decisions, in the order in which they were made."""

import asyncio
import logging
import time

import msgspec

from corral_k8s.api import ApiError, Client, UnreachableError, backoff
from corral_k8s.api.client import RETRY_FOR_S
from corral_k8s.cluster import Cluster
from corral_k8s.objects import Pod
from corral_k8s.predicates.view import NodeView
from corral_k8s.records import PodRecord
from corral_k8s.volumes import VolumeBindError

log = logging.getLogger(__name__)

IN_FLIGHT = 32
_RETRY_S = 1

_Failure = ApiError | UnreachableError


class Binder:
    def __init__(self, client: Client, cluster: Cluster) -> None:
        self._client = client
        self._cluster = cluster
        self._aside = asyncio.TaskGroup()
        self._after_volumes = asyncio.Semaphore(IN_FLIGHT)
        self._repeats = asyncio.Semaphore(IN_FLIGHT)

    async def run(self) -> None:
        async with self._aside:
            await self._cluster.decisions.serve(self._carry_out, IN_FLIGHT)

    async def _carry_out(self, record: PodRecord) -> None:
        cluster, pod = self._cluster, record.pod
        if pod is None or not record.decided:
            return
        if refusal := cluster.assume(record):
            cluster.set_back(record, refusal, "AssumePodFailed", race=True)
        elif any(each.persistent_volume_claim or each.ephemeral for each in pod.spec.volumes):
            # This can take minutes, and must not keep other binds waiting.
            view = cluster.predicates.node_view(record.node)
            self._aside.create_task(self._bind_with_volumes(record, view))
        else:
            await self._bind(record)

    async def _bind_with_volumes(self, record: PodRecord, view: NodeView) -> None:
        cluster = self._cluster
        timeout_s = cluster.settings.volume_bind_timeout_s
        try:
            await cluster.volumes.bind(self._client, record.uid, timeout_s)
        except (VolumeBindError, ApiError, UnreachableError) as error:
            message = f"its volumes could not be bound: {error}"
            cluster.set_back(record, message, "PodVolumesBindFailure")
            return
        async with self._after_volumes:
            if record.pod is None:
                return
            if refusal := cluster.recheck(record, view):
                cluster.set_back(record, refusal, "AssumePodFailed", race=True)
            else:
                await self._bind(record)

    async def _bind(self, record: PodRecord) -> None:
        node = record.node
        # A pod that has failed before gets one try, and does its waiting without the room.
        deadline = time.monotonic() + (0 if record.setbacks else RETRY_FOR_S)
        error = await self._post(record, node, deadline)
        # The read keeps the slot for as long as the fault is the whole server's.
        if _server_fault(error) and not record.setbacks and not await self._where_bound(record):
            self._aside.create_task(self._repeat(record, node, error, deadline))
        else:
            await self._conclude(record, node, error)

    async def _repeat(
        self, record: PodRecord, node: str, error: _Failure | None, deadline: float
    ) -> None:
        """Holds the room, since the write may yet land, but no slot that other pods need."""
        failures = 0
        while error and _server_fault(error) and record.pod and time.monotonic() < deadline:
            failures += 1
            await asyncio.sleep(backoff.delay_s(failures, error))
            async with self._repeats:
                if record.pod and time.monotonic() < deadline:
                    error = await self._post(record, node, deadline)
        async with self._repeats:
            await self._conclude(record, node, error)

    async def _post(self, record: PodRecord, node: str, deadline: float) -> _Failure | None:
        """Waits out a server that is away or overloaded, which rightly slows every bind."""
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": record.subject.name, "uid": record.uid},
            "target": {"kind": "Node", "name": node},
        }
        failures = 0
        while True:
            try:
                await self._client.request("POST", f"{record.path}/binding", binding, retry=False)
            except (ApiError, UnreachableError) as error:
                general = not isinstance(error, ApiError) or error.status == 429
                if not general or time.monotonic() >= deadline:
                    return error
                failures += 1
                await asyncio.sleep(backoff.delay_s(failures, error))
            else:
                return None

    async def _conclude(self, record: PodRecord, node: str, error: _Failure | None) -> None:
        cluster = self._cluster
        if error:
            # Even a refusal may be of a repeat, whose first reply was lost.
            actual = await self._where_bound(record)
            if not actual:
                if record.pod:
                    log.warning("could not bind pod %s: %s", record.name, error)
                cluster.set_back(record, f"the bind to {node} failed: {error}", "PodBindFailure")
            if actual != node:
                return
        record.pod = None
        message = f"Successfully assigned {record.name} to {node}"
        cluster.events.post(record.subject, "Scheduled", message)

    async def _where_bound(self, record: PodRecord) -> str:
        """The pod's node, or "". Its room stays taken for as long as that is unknown."""
        while record.pod:
            try:
                pod = msgspec.json.decode(await self._client.request("GET", record.path), type=Pod)
            except ApiError as error:
                if error.status < 500 and error.status != 429:
                    break
            except (UnreachableError, msgspec.DecodeError):
                pass
            else:
                if pod.metadata.uid == record.uid and record.pod:
                    return pod.spec.node_name
                break
            await asyncio.sleep(_RETRY_S)
        return "" if record.pod else record.node


def _server_fault(error: _Failure | None) -> bool:
    return isinstance(error, ApiError) and error.status >= 500
