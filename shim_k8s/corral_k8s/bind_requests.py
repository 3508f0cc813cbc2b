"""One pod's Binding, from the first try until it is certain whether the pod is bound.

A Binding names the pod's version, so any change to the pod stops one that is still on its way.
"""

import asyncio
import logging
import time
from collections.abc import Mapping

import msgspec

from corral_k8s import intake, placing
from corral_k8s.api import ApiError, Client, UnreachableError, backoff
from corral_k8s.api.client import RETRY_FOR_S
from corral_k8s.cluster import Cluster
from corral_k8s.failover import late_binds
from corral_k8s.failover.lease import EPOCH
from corral_k8s.gangs import reservations
from corral_k8s.gangs.members import ATTEMPT
from corral_k8s.objects import Pod
from corral_k8s.pod_writes import call_off_binds
from corral_k8s.records import PodRecord
from corral_k8s.rivals import BOUND_BY

log = logging.getLogger(__name__)

_RETRY_S = 1
_MOST_CONFLICTS = 10


class BindRequest:
    """Call `post`, again for as long as it `is_worth_repeating`, and then `conclude`."""

    def __init__(
        self, client: Client, cluster: Cluster, record: PodRecord, annotations: Mapping[str, str]
    ) -> None:
        self.record = record
        self._client = client
        self._cluster = cluster
        self._node = record.node
        self._annotations = annotations
        # A pod that has failed before gets one try, and does its waiting without the room.
        self._deadline = time.monotonic() + (0 if record.setbacks else RETRY_FOR_S)
        self.error: ApiError | UnreachableError | None = None  # Of the last try.
        # The version in the last try that had no clear answer, and may yet land.
        self._doubted = ""

    @property
    def is_worth_repeating(self) -> bool:
        server_fault = isinstance(self.error, ApiError) and self.error.status >= 500
        return server_fault and self.record.pod is not None and time.monotonic() < self._deadline

    async def post(self) -> None:
        """Waits out a server that is away or overloaded, which rightly slows every bind."""
        record = self.record
        metadata = {"name": record.subject.name, "uid": record.uid, **self._marks()}
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": metadata,
            "target": {"kind": "Node", "name": self._node},
        }
        failures = conflicts = 0
        version = record.pod.metadata.resource_version if record.pod else ""
        while True:
            metadata["resourceVersion"] = version
            try:
                await self._client.request("POST", f"{record.path}/binding", binding, retry=False)
            except (ApiError, UnreachableError) as error:
                self.error, status = error, error.status if isinstance(error, ApiError) else 0
                if not 0 < status < 500:
                    self._doubted = version
                if status == 409 and conflicts < _MOST_CONFLICTS:
                    pod = await self._read()
                    if pod and not pod.spec.node_name and pod.metadata.resource_version != version:
                        version, conflicts = pod.metadata.resource_version, conflicts + 1
                        continue
                if status not in (0, 429) or time.monotonic() >= self._deadline:
                    return
                failures += 1
                await asyncio.sleep(backoff.delay_s(failures, error))
            else:
                self.error = None
                return

    async def conclude(self) -> None:
        cluster, record, node = self._cluster, self.record, self._node
        if self.error:
            if self._doubted:
                await self._call_off()
            # Even a refusal may be of a repeat, whose first reply was lost.
            actual = await self.where_bound()
            if not actual:
                if record.pod:
                    log.warning("could not bind pod %s: %s", record.name, self.error)
                message = f"the bind to {node} failed: {self.error}"
                placing.set_back(cluster, record, message, "PodBindFailure")
            if actual != node:
                return
        record.pod = None
        cluster.recount(record)
        message = f"Successfully assigned {record.name} to {node}"
        cluster.events.post(record.subject, "Scheduled", message, action="Binding")
        if record.placeholder:
            reservations.tell(cluster, record, "PlaceholderAllocated", f"it holds room on {node}")

    async def where_bound(self) -> str:
        """The pod's node, or "". Its room stays taken for as long as that is unknown."""
        if pod := await self._read():
            if late_binds.is_late(self._cluster, self.record, pod):
                intake.put_pod(self._cluster, pod)  # Even on our node it may have other devices.
            return pod.spec.node_name
        return "" if self.record.pod else self.record.node

    def _marks(self) -> dict[str, object]:
        """A Binding's annotations are copied to the pod."""
        cluster, app, annotations = self._cluster, self.record.app, dict(self._annotations)
        if app and app.gang and app.gang.attempt:
            annotations[ATTEMPT] = app.gang.attempt
        if cluster.epoch:
            annotations[EPOCH] = str(cluster.epoch)
        if cluster.rivals.mark:
            annotations[BOUND_BY] = cluster.rivals.mark
        return {"annotations": annotations} if annotations else {}

    async def _call_off(self) -> None:
        """Before its room is given to another."""
        while self.record.pod:
            try:
                await call_off_binds(self._client, self.record, self._doubted)
            except ApiError as error:  # With 409 it is past already.
                if error.status not in (429, 502, 503, 504):
                    return
            except UnreachableError:
                pass
            else:
                return
            await asyncio.sleep(_RETRY_S)

    async def _read(self) -> Pod | None:
        """None if it has gone, or if the watch has shown it bound."""
        record = self.record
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
