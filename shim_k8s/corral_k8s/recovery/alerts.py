"""Telling people what recovery does, and what it holds back from."""

import logging
import math

from corral_k8s.brakes.state import STOPPED
from corral_k8s.cluster import Cluster
from corral_k8s.events import Subject
from corral_k8s.records import PodRecord
from corral_k8s.recovery import store
from corral_k8s.recovery.jobs import Job
from corral_k8s.recovery.stopper import REASON
from corral_proto.recovery import Actions, Health

log = logging.getLogger(__name__)

_REPEAT_S = 600
_NAMED = 5


class Alerts:
    def __init__(self, cluster: Cluster) -> None:
        self.due_s = math.inf  # When a suspension is announced again.
        self._cluster = cluster

    def of_suspension(self, health: Health, now_s: float) -> None:
        subject = Subject("ConfigMap", self._cluster.namespace, store.NAME, "")
        post, announced = self._cluster.events.post, self.due_s < math.inf
        if announced and not health.suspended:
            self.due_s, note = math.inf, "fault recovery has resumed"
            log.warning("%s", note)
            post(subject, "RecoveryResumed", note, action=REASON)
        elif health.suspended and (not announced or now_s >= self.due_s):
            self.due_s = now_s + _REPEAT_S
            if health.storm:
                note = (
                    f"fault recovery is suspended, as {len(health.storm)} nodes have failed"
                    f" together, such as {', '.join(list(health.storm)[:_NAMED])}; it resumes"
                    " when enough of them are back, cordoned or deleted"
                )
                log.error("%s", note)
                post(subject, "RecoverySuspended", note, warning=True, action=REASON)

    def of_policy(self, job: Job, warnings: list[str]) -> None:
        if warnings and (record := next(iter(job.pods), None)):
            for warning in warnings:
                self._once(job, record, "InvalidRecoveryPolicy", warning)

    def of_actions(self, job: Job, actions: Actions) -> None:
        if actions.ended:
            job.told.clear()
            log.info("%s is no longer recovering", _name(job))
        if actions.hits:
            job.told.clear()
            (member, fault), count = actions.hits[0], len(actions.hits)
            where = " ".join(filter(None, (member.node, fault.device)))
            text = "%s is recovering from %s on %s, with %d faulty pods"
            log.warning(text, _name(job), fault.cause, where, count)
        if actions.escalated:
            log.warning("%s has no place for its replacements, so more of it restarts", _name(job))
        for member, fault in actions.suspended[:1]:
            why = STOPPED if self._cluster.brakes.stop_evictions else "fault recovery is suspended"
            note = f"it has the fault {fault.cause}, but stays while {why}"
            self._once(job, job.records()[member.id], "RecoverySuspended", note)
        for member in actions.out_of_retries[:1]:
            note = "it has failed, and its job has used all its retries"
            self._once(job, job.records()[member.id], "RetriesExhausted", note)

    def _once(self, job: Job, record: PodRecord, reason: str, note: str) -> None:
        if note not in job.told:
            job.told.add(note)
            self._cluster.events.post(record.subject, reason, note, warning=True, action=REASON)


def _name(job: Job) -> str:
    return job.key.rstrip("/").replace("/", " ", 1)
