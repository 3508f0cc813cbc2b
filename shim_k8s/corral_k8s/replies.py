"""Acting on what the core says.

A reply may cross with a later change of ours. So it only corrects the shim's idea of what the
core holds and marks the pod dirty, and the next batch mends any difference.
"""

import logging

from corral_k8s import applications, placing
from corral_k8s.bugs import report
from corral_k8s.cluster import Cluster
from corral_k8s.gangs import reservations
from corral_k8s.preemption import nominations
from corral_k8s.records import (
    SKIPPED,
    TIMED_OUT,
    UNSCHEDULABLE,
    AppRecord,
    PodRecord,
    Reason,
    Removal,
)
from corral_proto import pb, si
from corral_proto.interning import intern

log = logging.getLogger(__name__)


def apply(cluster: Cluster, event: pb.Event) -> None:
    try:
        _apply(cluster, event)
    except Exception as error:
        decided = [each for key in _decided_keys(event) if (each := cluster.pods.get(key))]
        # A bind that is under way keeps its room.
        placing.abandon(cluster, [each for each in decided if not each.node])
        if all(each.node for each in decided):
            report(f"act on the core's {event.WhichOneof('kind')}", error)


def _decided_keys(event: pb.Event) -> list[str]:
    decisions = [event.allocated] if event.HasField("allocated") else event.gang_allocated.members
    return [each.allocationKey for each in decisions]


def _apply(cluster: Cluster, event: pb.Event) -> None:
    match event.WhichOneof("kind"):
        case "allocated":
            if (record := _allocated(cluster, event.allocated)) and record.decided:
                _note_seats(cluster, event)
                cluster.decisions.add(record)
        case "gang_allocated":
            _gang_allocated(cluster, event.gang_allocated)
            _note_seats(cluster, event)
        case "released":
            _released(cluster, event.released)
        case "waiting":
            _waiting(cluster, event.waiting)
        case "nominated":
            _nominated(cluster, event.nominated)
        case "allocation_rejected":
            _allocation_rejected(cluster, event.allocation_rejected)
        case "application_accepted":
            app = _answered(cluster, event.application_accepted.applicationID)
            if app and app.gang:
                cluster.touch_gang(app)
        case "application_rejected":
            if app := _answered(cluster, event.application_rejected.applicationID):
                applications.rejected(cluster, app, event.application_rejected.reason)
        case "application_updated":
            _application_updated(cluster, event.application_updated)
        case "usage":
            usage = cluster.usage[event.usage.partition] = pb.Usage()
            usage.CopyFrom(event.usage)  # Or it would keep the whole update alive.
            cluster.usage_changed.set()
        case "charges":
            cluster.charges.take(event.charges)
            cluster.charges_read.set()
        case "store_brake":
            cluster.brakes.requests.put_nowait(event.store_brake)
        case "node_rejected":
            _node_rejected(cluster, event.node_rejected)
        case "change_rejected":
            log.warning("the core refused a change: %s", event.change_rejected.reason)


def _allocated(cluster: Cluster, allocation: si.Allocation) -> PodRecord | None:
    """None if the pod is no longer asked for, in which case its release follows."""
    record = cluster.pods.get(allocation.allocationKey)
    if record is None or record.sent is None:
        return None
    applications.compare(cluster, record)
    node = record.sent = intern(allocation.nodeID)
    if not record.node:
        record.decided = node
    elif record.node != node:
        cluster.touch(record)
    return record


def _note_seats(cluster: Cluster, event: pb.Event) -> None:
    for seat in event.seats:
        if (record := cluster.pods.get(seat.allocation_key)) and record.decided:
            own = cluster.hardware.seats[record] = pb.Seat()
            own.CopyFrom(seat)  # Or it would keep the whole update alive.


def _gang_allocated(cluster: Cluster, decision: pb.GangAllocated) -> None:
    records = [_allocated(cluster, member) for member in decision.members]
    members = tuple((record, record.decided) for record in records if record and record.decided)
    if None in records:
        for record, _ in members:
            placing.take_back(cluster, record)
    elif members:
        cluster.decisions.add(members)


def _released(cluster: Cluster, release: si.AllocationRelease) -> None:
    record = cluster.pods.get(release.allocationKey)
    if record is None or record.sent is None:
        return
    if release.terminationType == si.STOPPED_BY_RM or release.applicationID != record.sent_app:
        # Usually an echo. But if it was of a decision that we took up meanwhile, the core no
        # longer holds what we think. Saying it again is harmless either way.
        if record.sent:
            cluster.touch(record)
    elif record.placeholder:
        reservations.released(cluster, record, release)
    elif not record.node:
        cluster.budgets.owe(record.uid, record.demand.budgets)  # The core has counted it.
        placing.take_back(cluster, record)  # Nothing runs yet, so it only has to ask again.
    elif release.terminationType == si.PREEMPTED_BY_SCHEDULER and not cluster.leaving(record):
        cluster.budgets.owe(record.uid, record.demand.budgets)
        cluster.remove(record, Removal(release.terminationType, release.message))


def _waiting(cluster: Cluster, waiting: pb.Waiting) -> None:
    reason = Reason(UNSCHEDULABLE if waiting.needs_node else SKIPPED, waiting.reason.message)
    for key in waiting.ask_keys:
        record = cluster.pods.get(key)
        if record and record.sent == "" and record.waiting and not record.failed:
            applications.compare(cluster, record)
            if waiting.needs_node:  # Autoscalers pass over a pod that is nominated.
                nominations.nominate(cluster, record, "")
            cluster.explain(record, reason, "PodUnschedulable")


def _nominated(cluster: Cluster, nominated: pb.Nominated) -> None:
    for ask in nominated.asks:
        record = cluster.pods.get(ask.ask_key)
        if record and record.sent == "" and record.waiting:
            node = ask.node_ids[0] if ask.node_ids else ""
            nominations.nominate(cluster, record, node, ask.preemption_rounds)


def _answered(cluster: Cluster, app_id: str) -> AppRecord | None:
    """An id may be used again. Until the last use has its answer, news is of an earlier one."""
    cluster.unanswered[app_id] -= 1
    if cluster.unanswered[app_id] <= 0:
        del cluster.unanswered[app_id]
    return _current(cluster, app_id)


def _current(cluster: Cluster, app_id: str) -> AppRecord | None:
    app = cluster.apps.get(app_id)
    return app if app and app.sent and app_id not in cluster.unanswered else None


def _application_updated(cluster: Cluster, update: si.UpdatedApplication) -> None:
    if (app := _current(cluster, update.applicationID)) is None:
        return
    if update.state in ("Completed", "Failed"):
        applications.ended(cluster, app)
    elif update.state in ("Failing", "Resuming") and TIMED_OUT in update.message:
        reservations.time_out(cluster, app, hard=update.state == "Failing")


def _allocation_rejected(cluster: Cluster, rejected: si.RejectedAllocation) -> None:
    record = cluster.pods.get(rejected.allocationKey)
    if record is None or record.sent is None:
        return
    if record.sent_app and not _current(cluster, record.sent_app):
        return  # It crossed with the end of its application, and is sent again with that.
    if record.waiting:
        message = f"the core refused the pod: {rejected.reason}"
        placing.set_back(cluster, record, message, "TaskRejected", race=True)
    else:
        log.warning("the core did not book pod %s: %s", record.name, rejected.reason)


def _node_rejected(cluster: Cluster, rejected: si.RejectedNode) -> None:
    log.warning("the core refused node %s: %s", rejected.nodeID, rejected.reason)
    if node := cluster.nodes.get(rejected.nodeID):
        node.sent = False  # Its next change tries again.
        cluster.events.post(node.subject, "NodeRejected", rejected.reason, warning=True)
