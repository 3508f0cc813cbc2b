"""Evicting and deleting the pods that recovery has chosen."""

import logging
from dataclasses import dataclass

from corral_k8s.api import Client
from corral_k8s.backlog import Backlog
from corral_k8s.cluster import Cluster
from corral_k8s.preemption.eviction_requests import EvictionRequests, RefusedError
from corral_k8s.records import PodRecord
from corral_k8s.recovery.jobs import Job
from corral_k8s.recovery.store import Store
from corral_proto.recovery import Actions, Episode

log = logging.getLogger(__name__)

REASON = "FaultRecovery"
_AT_ONCE = 32


@dataclass(slots=True, eq=False)
class _Order:
    job: Job
    record: PodRecord
    force: bool
    message: str
    refusal: str = ""


class Stopper:
    def __init__(self, client: Client, cluster: Cluster, store: Store) -> None:
        self.backlog: Backlog[_Order] = Backlog()
        self._cluster = cluster
        self._store = store
        self._requests = EvictionRequests(client, cluster, REASON)
        self._orders: dict[Job, dict[str, _Order]] = {}  # Done or not, by the pod's UID.

    async def run(self) -> None:
        await self.backlog.serve(self.carry_out, _AT_ONCE)

    def follow(self, job: Job, episode: Episode | None, actions: Actions) -> None:
        """Whatever the actions no longer name is called off."""
        before = self._orders.pop(job, {})
        if not (episode and (actions.evict or actions.force)):
            return
        orders = self._orders[job] = {}
        records, first = job.records(), episode.faulty()[-1:]
        for force, members in ((False, actions.evict), (True, actions.force)):
            for member in members:
                order = before.get(member.id)
                if order is None or order.force != force:
                    own = episode.places[member.id]
                    causes = [
                        f"{each.cause} of pod {each.name} on node {each.node}"
                        for each in ([own] if own.cause else first)
                    ]
                    message = f"stopped by fault recovery, for {''.join(causes)}"
                    order = _Order(job, records[member.id], force, message)
                    self.backlog.add(order)
                orders[member.id] = order

    async def carry_out(self, order: _Order) -> None:
        job, record = order.job, order.record
        # Or a restart could spend a retry twice, or leave half a job running.
        await self._store.flush()
        if job.dialect and not self._cluster.brakes.stop_evictions:
            await job.dialect.before_stopping(job)
        if self._orders.get(job, {}).get(record.uid) is not order or record.gone:
            return
        events = self._cluster.events
        try:
            if order.force:
                # A failed pod is left to say why it failed.
                stopped = await self._requests.delete_now(
                    record, "" if record.uid in job.failures else order.message
                )
            else:
                stopped = await self._requests.evict(record, order.message)
        except RefusedError as refusal:
            self.backlog.add_later(order)
            if order.refusal != str(refusal):
                order.refusal = str(refusal)
                note = f"it should be {order.message}; but it stays, because {refusal}"
                log.warning("pod %s: %s", record.name, note)
                events.post(record.subject, "EvictionRefused", note, warning=True, action=REASON)
        else:
            if stopped:
                action = "Deleting" if order.force else "Evicting"
                events.post(record.subject, REASON, order.message, warning=True, action=action)
