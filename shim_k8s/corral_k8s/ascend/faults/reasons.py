"""The ConfigMap `job-reschedule-reason`: why each job was last rescheduled."""

import logging
import time
from collections.abc import Sequence

import msgspec

from corral_k8s.ascend.check_code import go_json
from corral_k8s.typed_text import trimmed
from corral_proto.json_text import decode
from corral_proto.recovery import Fault, Member

log = logging.getLogger(__name__)

NAMESPACE, NAME, KEY = "mindx-dl", "job-reschedule-reason", "recent-reschedule-records"
MOST_BYTES = 950 << 10
_MOST_RECORDS = _MOST_PODS = 10


class _Pod(msgspec.Struct, rename="pascal"):
    reschedule_reason: str = ""
    pod_name: str = ""
    node_name: str = ""
    node_rank_index: str = ""


class _Record(msgspec.Struct, rename="pascal"):
    log_file_format_time: str = ""
    reschedule_time_stamp: int = 0
    reason_of_task: list[_Pod] | None = None


class _Job(msgspec.Struct, rename="pascal"):
    job_id: str = msgspec.field(default="", name="JobID")
    total_reschedule_times: int = 0
    reschedule_records: list[_Record] = []


class Reasons:
    def __init__(self) -> None:
        self.jobs: dict[str, _Job] = {}  # By "namespace/podgroup".

    def load(self, text: str) -> None:
        """Puts the stored records behind any that have been added since the start."""
        try:
            stored = decode(trimmed(text) or "{}", dict[str, _Job])
        except ValueError as error:
            log.warning("the records in ConfigMap %s/%s start afresh: %s", NAMESPACE, NAME, error)
            return
        for job_id, old in stored.items():
            job = self.jobs.setdefault(job_id, _Job(job_id))
            job.total_reschedule_times += old.total_reschedule_times
            records = job.reschedule_records + old.reschedule_records
            job.reschedule_records = records[:_MOST_RECORDS]

    def add(self, job_id: str, hits: Sequence[tuple[Member, Fault]], now_s: float) -> None:
        pods = [
            _Pod(fault.cause, member.name, member.node, rank_index(member.rank))
            for member, fault in hits[:_MOST_PODS]
        ]
        record = _Record(time.strftime("I%m%d %H:%M:%S", time.localtime(now_s)), int(now_s), pods)
        job = self.jobs.setdefault(job_id, _Job(job_id))
        job.total_reschedule_times += 1
        job.reschedule_records = [record, *job.reschedule_records][:_MOST_RECORDS]

    def render(self) -> dict[str, str]:
        """To fit, each job gives up its oldest records, and then the oldest jobs go."""
        while len((text := go_json(self.jobs)).encode()) > MOST_BYTES:
            if longer := [job for job in self.jobs.values() if len(job.reschedule_records) > 1]:
                for job in longer:
                    job.reschedule_records.pop()
            else:
                for job_id in sorted(self.jobs, key=self._latest_s)[: len(self.jobs) // 10 + 1]:
                    del self.jobs[job_id]
        return {KEY: text if self.jobs else ""}

    def _latest_s(self, job_id: str) -> int:
        records = self.jobs[job_id].reschedule_records
        return records[0].reschedule_time_stamp if records else 0


def rank_index(rank: int | None) -> str:
    return "" if rank is None else str(rank)
