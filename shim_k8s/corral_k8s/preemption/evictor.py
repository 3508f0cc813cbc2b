"""Evicting the core's victims, and deleting placeholders."""

import logging

from corral_k8s.api import Client
from corral_k8s.cluster import Cluster
from corral_k8s.preemption.eviction_requests import EvictionRequests, RefusedError
from corral_k8s.records import PodRecord, Removal
from corral_proto import pb

log = logging.getLogger(__name__)

_PREEMPTION = "PreemptionByScheduler"
_AT_ONCE = 32
_BIND_POLL_S = 0.1
_BRAKE_POLL_S = 1


class Evictor:
    def __init__(self, client: Client, cluster: Cluster) -> None:
        self._cluster = cluster
        self._requests = EvictionRequests(client, cluster, _PREEMPTION)

    async def run(self) -> None:
        await self._cluster.doomed.serve(self._carry_out, _AT_ONCE)

    async def _carry_out(self, record: PodRecord) -> None:
        removal = self._cluster.removals.get(record)
        if record.gone:
            return
        if record.placeholder:
            await self._delete_placeholder(record)
        elif removal is None or removal.begun or self._cluster.leaving(record):
            return
        elif record.pod:
            # Its bind is under way. If that fails, there is nothing to evict.
            self._cluster.volumes.forget(record.uid)
            self._cluster.doomed.add_later(record, _BIND_POLL_S)
        elif removal.still_due and not removal.still_due():
            del self._cluster.removals[record]
        elif removal.still_due and self._cluster.brakes.stop_evictions:
            self._cluster.doomed.add_later(record, _BRAKE_POLL_S)
        else:
            removal.begun = True
            await self._preempt(record, removal)

    async def _delete_placeholder(self, record: PodRecord) -> None:
        try:
            await self._requests.delete_now(record)
        except RefusedError as error:
            log.warning("could not delete placeholder %s: %s", record.name, error)
            self._cluster.doomed.add_later(record)

    async def _preempt(self, record: PodRecord, removal: Removal) -> None:
        cluster = self._cluster
        try:
            if not await self._requests.evict(record, removal.message):
                return
        except RefusedError as refusal:
            if not cluster.leaving(record):
                self._spare(record, f"{removal.message}; but it stays, because {refusal}")
                return
            # An earlier try got through, and only its reply was lost.
        except Exception:
            cluster.quarantine.add(record)
            if not cluster.leaving(record):  # The core then looks for another victim.
                self._spare(record, f"{removal.message}; but {cluster.quarantine.why(record)}")
                return
        removal.done = True
        if not record.gone:
            cluster.budgets.owe(record.uid, record.demand.budgets, evicted=True)
            cluster.touch(record)
        cluster.events.post(record.subject, "Preempted", removal.message, action="Preempting")

    def _spare(self, record: PodRecord, message: str) -> None:
        cluster = self._cluster
        log.warning("pod %s was not evicted: %s", record.name, message)
        cluster.spare(record)
        refused = pb.EvictionRefused(application_id=record.sent_app, allocation_key=record.uid)
        cluster.notify(pb.Change(eviction_refused=refused))
        cluster.events.post(
            record.subject, "EvictionRefused", message, warning=True, action="Preempting"
        )
