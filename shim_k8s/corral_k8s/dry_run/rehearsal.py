"""Standing in for the binder, the evictor and the maker of placeholders.

A decision takes its room as one does whose bind is under way. So when the scheduler in charge binds
the pod, wherever that is, the watch corrects it as it corrects any bind.
"""

import asyncio
import logging
from collections import defaultdict
from dataclasses import dataclass, field

from corral_k8s import placing
from corral_k8s.bugs import contained
from corral_k8s.cluster import Cluster
from corral_k8s.dry_run.gaps import gaps
from corral_k8s.dry_run.report import Report, Row
from corral_k8s.gangs.state import Order
from corral_k8s.objects import Pod
from corral_k8s.records import GangDecision, PodRecord
from corral_proto import pb, si

log = logging.getLogger(__name__)

_REVIEW_EVERY_S = 1
_REMEMBERED = 10_000  # Applications. One that is forgotten may get a second row.


@dataclass(slots=True)
class _Noted:
    """What the report says of a live pod, so that it is said once."""

    bind: Row | None = None
    removed: bool = False
    gaps: set[tuple[str, str]] = field(default_factory=set)


class Rehearsal:
    def __init__(self, cluster: Cluster, report: Report) -> None:
        self._cluster = cluster
        self._report = report
        self._noted: defaultdict[PodRecord, _Noted] = defaultdict(_Noted)
        self._assumed: dict[
            PodRecord, list[PodRecord]
        ] = {}  # With those that were decided with it.
        self._victims: dict[PodRecord, list[PodRecord]] = {}  # With their preemptors.
        self._rows: dict[tuple[str, ...], Row] = {}  # Those about applications.

    async def run(self) -> None:
        cluster = self._cluster
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(cluster.decisions.serve(self._bind, 1))
                tasks.create_task(cluster.gangs.orders.serve(self._create, 1))
                await cluster.synced.wait()
                self._report.began = True
                while True:
                    await asyncio.sleep(_REVIEW_EVERY_S)
                    with contained("review the dry run"):
                        self._review()
        finally:
            self._report.nodes = sum(bool(node.uid) for node in cluster.nodes.values())
            for record in cluster.pods.values():
                if record.pod:
                    with contained(f"report on pod {record.name}"):
                        self.examine(record, record.pod)
                        self._note_waiting(record, "")

    def examine(self, record: PodRecord, pod: Pod) -> None:
        self._report.pods += record not in self._noted
        noted = self._noted[record]
        for gap in () if record.placeholder else gaps(self._cluster, record, pod):
            if gap not in noted.gaps:
                noted.gaps.add(gap)
                self._report.unsupported.add(pod=record.name, effect=gap[0], cause=gap[1])
                log.warning("pod %s uses something unsupported: %s", record.name, gap[1])

    def note_bind(self, record: PodRecord, pod: Pod) -> None:
        """The other scheduler has bound it, and the record does not say so yet."""
        report, row, node = self._report, self._noted[record].bind, pod.spec.node_name
        self._assumed.pop(record, None)
        if record.node:
            self._cluster.volumes.forget(record.uid)
        if row:
            row["actual_node"] = node
            report.same_node += row["node"] == node
            report.other_node += row["node"] != node
        elif self._note_waiting(record, node):
            report.would_wait += 1
        else:
            report.undecided += 1

    def forget(self, record: PodRecord) -> None:
        for each in self._noted, self._assumed, self._victims:
            each.pop(record, None)

    def remove(self, record: PodRecord, cause: str) -> None:
        """The pod runs on, so the core goes on to further victims. Only the first are reported."""
        noted, nominations = self._noted[record], self._cluster.nominations
        preemptors = [each for each in nominations if _is_named(each, cause)]
        if preemptors:
            self._victims[record] = preemptors
        if any(nominations[each].rounds > 1 for each in preemptors):
            log.info("as its first victims have stayed, the plan goes on to %s", record.name)
            return
        if noted.removed:
            return
        noted.removed = True
        if record.placeholder:
            self._report.deletions.add(pod=record.name, node=record.node)
            log.info("would delete placeholder %s", record.name)
        else:
            self._report.evictions.add(pod=record.name, node=record.node, cause=cause)
            log.info("would evict %s from %s: %s", record.name, record.node, cause)

    def reject(self, app_id: str, cause: str) -> None:
        if (app_id,) not in self._rows:
            self._remember((app_id,), self._report.rejections.add(application=app_id, cause=cause))

    async def _bind(self, decision: PodRecord | GangDecision) -> None:
        members = placing.accept(self._cluster, decision)
        for record in members:
            self._assumed[record] = members
            noted = self._noted[record]
            noted.bind = noted.bind or self._report.binds.add(pod=record.name, actual_node="")
            noted.bind["node"] = record.node
            log.info("would bind %s to %s", record.name, record.node)

    async def _create(self, order: Order) -> None:
        app_id, role = order.app.identity.app_id, order.role
        if (row := self._rows.get((app_id, role))) is None:
            row = self._report.creations.add(application=app_id, task_group=role, count=0)
            self._remember((app_id, role), row)
            log.info("would create placeholders for task group %s of %s", role, app_id)
        row["count"] = min(int(row["count"]) + 1, order.reservation.groups[role].min_member)

    def _remember(self, key: tuple[str, ...], row: Row) -> None:
        if len(self._rows) >= _REMEMBERED:
            del self._rows[next(iter(self._rows))]
        self._rows[key] = row

    def _note_waiting(self, record: PodRecord, actual_node: str) -> bool:
        if reason := placing.why_withheld(record):
            self._report.waiting.add(pod=record.name, reason=str(reason), actual_node=actual_node)
        return bool(reason)

    def _review(self) -> None:
        """Gives up what the real cluster has overtaken."""
        cluster = self._cluster
        for record in list(self._assumed):
            if record in self._assumed and self._is_overtaken(record):
                for member in self._assumed[record]:
                    if self._assumed.pop(member, None):
                        placing.take_back(cluster, member)
        for victim, preemptors in list(self._victims.items()):
            if not any(each.waiting for each in preemptors):
                del self._victims[victim]
                self._spare(victim)

    def _is_overtaken(self, record: PodRecord) -> bool:
        if not record.node:
            return False
        node = self._cluster.nodes[record.node]
        full = node.is_overfull(record.demand)
        return full or not node.uid or record in self._cluster.removals

    def _spare(self, victim: PodRecord) -> None:
        """Has the core book it afresh, as a pod that nobody has asked to leave."""
        cluster = self._cluster
        doomed = victim in cluster.removals
        cluster.spare(victim)
        if doomed and victim.sent:
            release = si.AllocationRelease(
                applicationID=victim.sent_app,
                allocationKey=victim.uid,
                terminationType=si.STOPPED_BY_RM,
            )
            cluster.notify(pb.Change(release=release))
            victim.sent = None
            cluster.touch(victim)
            log.info("%s is no longer a victim", victim.name)


def _is_named(preemptor: PodRecord, cause: str) -> bool:
    if not (preemptor.waiting and preemptor.app):
        return False
    lead = f"preempted for application {preemptor.app.identity.app_id}"
    return cause.startswith((f"{lead}:", f"{lead} ({preemptor.name})"))
