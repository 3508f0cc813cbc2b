"""Carrying out the core's decisions, in the order in which they were made."""

import asyncio
import logging

import msgspec

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.cluster import Cluster
from corral_k8s.objects import Pod
from corral_k8s.predicates.view import NodeView
from corral_k8s.records import PodRecord
from corral_k8s.volumes import VolumeBindError

log = logging.getLogger(__name__)

IN_FLIGHT = 32
_RETRY_S = 1


class Binder:
    def __init__(self, client: Client, cluster: Cluster) -> None:
        self._client = client
        self._cluster = cluster
        self._provisioning = asyncio.TaskGroup()
        self._after_volumes = asyncio.Semaphore(IN_FLIGHT)

    async def run(self) -> None:
        async with self._provisioning:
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
            self._provisioning.create_task(self._bind_with_volumes(record, view))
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
        cluster, node, subject = self._cluster, record.node, record.subject
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": subject.name, "uid": record.uid},
            "target": {"kind": "Node", "name": node},
        }
        try:
            # A pod that keeps failing does its waiting outside, and leaves the slot to others.
            path, retry = f"{record.path}/binding", not record.setbacks
            await self._client.request("POST", path, binding, retry=retry)
        except (ApiError, UnreachableError) as error:
            # Even a refusal may be of a repeat, whose first reply was lost.
            actual = await self._where_bound(record)
            if not actual:
                if record.pod:
                    log.warning("could not bind pod %s: %s", record.name, error)
                cluster.set_back(record, f"the bind to {node} failed: {error}", "PodBindFailure")
            if actual != node:
                return
        record.pod = None
        cluster.events.post(subject, "Scheduled", f"Successfully assigned {record.name} to {node}")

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
