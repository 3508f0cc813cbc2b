"""Asking the API server to evict or delete one pod, for preemption and for fault recovery."""

import asyncio
import logging
import time

from corral_k8s.api import ApiError, Client, UnreachableError, backoff
from corral_k8s.api.client import RETRY_FOR_S
from corral_k8s.brakes.state import STOPPED
from corral_k8s.cluster import Cluster
from corral_k8s.pod_writes import patch_status
from corral_k8s.records import PodRecord
from corral_k8s.times import now_stamp

log = logging.getLogger(__name__)

_MAX_MESSAGE_CHARS = 1024


class RefusedError(Exception):
    """The pod runs on."""


class EvictionRequests:
    def __init__(self, client: Client, cluster: Cluster, reason: str) -> None:
        """`reason` is that of the DisruptionTarget condition."""
        self._reason = reason
        self._client = client
        self._cluster = cluster
        self._warned = False

    async def evict(self, record: PodRecord, message: str) -> bool:
        """False if the pod had gone by itself. Raises RefusedError."""
        if self._holds_back(record, message):
            return False
        # With no grace period named, the pod's own applies.
        options = {"preconditions": {"uid": record.uid}}
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": record.subject.name},
            "deleteOptions": options,
        }
        try:
            try:
                await self._send(record, "POST", f"{record.path}/eviction", eviction)
            except ApiError as error:
                if error.status != 403 or 'resource "pods/eviction"' not in error.message:
                    raise
                await self._delete_instead(record, message, options)
            else:
                # Not before: a pod that is spared must not look disrupted. The server has set the
                # condition already, and this adds for whom.
                await self._mark(record, message)
        except ApiError as error:
            if _absent(error):
                return False
            raise RefusedError(f"the API server answers {error}") from None
        except UnreachableError as error:
            raise RefusedError(error) from None
        return True

    async def delete_now(self, record: PodRecord, message: str = "") -> bool:
        """Heeds no budget or grace period. False if it had gone. Raises RefusedError."""
        self._heed_brake(record)
        if self._holds_back(record, message):
            return False
        if message and not record.demand.terminating:
            await self._mark(record, message)
        options = {"preconditions": {"uid": record.uid}, "gracePeriodSeconds": 0}
        try:
            await self._client.request("DELETE", record.path, options)
        except (ApiError, UnreachableError) as error:
            if isinstance(error, ApiError) and error.status in (404, 409):
                return False
            raise RefusedError(error) from None
        return True

    def _holds_back(self, record: PodRecord, message: str) -> bool:
        """True in a dry run. Raises RefusedError for a pod that is not ours to stop."""
        cluster = self._cluster
        if cluster.is_outside(record.node) and not record.placeholder:
            raise RefusedError("its node is outside --only-nodes")
        if cluster.rivals.found.is_set():  # The next term works out again whose it is.
            raise RefusedError("another scheduler has just been seen")
        if cluster.rehearsal:
            cluster.rehearsal.remove(record, message)
        return cluster.rehearsal is not None

    async def _delete_instead(self, record: PodRecord, message: str, options: object) -> None:
        if not self._warned:
            self._warned = True
            log.warning("deleting victims, as this account may not create pods/eviction")
        self._heed_brake(record)
        budgets = self._cluster.budgets
        if refusal := budgets.refusal(record.demand.budgets):
            raise RefusedError(refusal)
        budgets.owe(record.uid, record.demand.budgets, evicted=True)
        await self._mark(record, message)
        await self._send(record, "DELETE", record.path, options)

    def _heed_brake(self, record: PodRecord) -> None:
        if self._cluster.brakes.stop_evictions and not record.placeholder:
            raise RefusedError(STOPPED)

    async def _mark(self, record: PodRecord, message: str) -> None:
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": self._reason,
            "message": message[:_MAX_MESSAGE_CHARS],
            "lastTransitionTime": now_stamp(),
        }
        metadata = {"uid": record.uid}
        try:
            await patch_status(self._client, record, {"conditions": [condition]}, metadata)
        except (ApiError, UnreachableError) as error:
            if not isinstance(error, ApiError) or error.status not in (404, 422):
                log.warning("could not mark pod %s as disrupted: %s", record.name, error)

    async def _send(self, record: PodRecord, method: str, path: str, body: object) -> None:
        """The client's own retries would take a budget's refusal for overload."""
        cluster, deadline, failures = self._cluster, time.monotonic() + RETRY_FOR_S, 0
        try:
            while not (failures and cluster.leaving(record)):
                self._heed_brake(record)
                try:
                    await self._client.request(method, path, body, retry=False)
                    return
                except (ApiError, UnreachableError) as error:
                    overdue = time.monotonic() >= deadline
                    if not _passing(error) or (overdue and not _away(error)):
                        raise
                    if overdue:  # No other victim could be evicted either.
                        cluster.stalled.add(record)
                        cluster.changed.set()
                    failures += 1
                    await asyncio.sleep(backoff.delay_s(failures, error))
        finally:
            cluster.stalled.discard(record)


def _away(error: ApiError | UnreachableError) -> bool:
    """A load balancer answers for a server that is."""
    return not isinstance(error, ApiError) or error.status in (502, 503)


def _absent(error: ApiError) -> bool:
    return error.status == 404 or (error.status == 409 and "UID" in error.message)


def _passing(error: ApiError | UnreachableError) -> bool:
    if not isinstance(error, ApiError):
        return True
    if error.status == 409:  # Others are evicting under the same budget.
        return not _absent(error)
    about_budget = "disruptionbudget" in error.message.lower().replace(" ", "")
    return not about_budget and (error.status == 429 or error.status >= 500)
