"""Acting on what the core says.

A reply may cross with a later change of ours. So it only corrects the shim's idea of what the
core holds and marks the pod dirty, and the next batch mends any difference.
"""

import logging
from sys import intern

from corral_k8s.cluster import Cluster
from corral_k8s.events import Subject
from corral_k8s.records import SKIPPED, UNSCHEDULABLE, Reason
from corral_proto import pb, si

log = logging.getLogger(__name__)


def apply(cluster: Cluster, event: pb.Event) -> None:
    match event.WhichOneof("kind"):
        case "allocated":
            _allocated(cluster, event.allocated)
        case "released":
            # Usually an echo. But if it was of a decision that we took up meanwhile, the core no
            # longer holds what we think. Saying it again is harmless either way.
            record = cluster.pods.get(event.released.allocationKey)
            if record and record.sent:
                cluster.touch(record)
        case "waiting":
            _waiting(cluster, event.waiting)
        case "allocation_rejected":
            _allocation_rejected(cluster, event.allocation_rejected)
        case "application_updated":
            update = event.application_updated
            app = cluster.apps.get(update.applicationID)
            if app and update.state in ("Completed", "Failed"):
                cluster.app_ended(app)
        case "application_rejected":
            if app := cluster.apps.get(event.application_rejected.applicationID):
                cluster.app_rejected(app, event.application_rejected.reason)
        case "node_rejected":
            _node_rejected(cluster, event.node_rejected)
        case "change_rejected":
            log.warning("the core refused a change: %s", event.change_rejected.reason)


def _allocated(cluster: Cluster, allocation: si.Allocation) -> None:
    record = cluster.pods.get(allocation.allocationKey)
    if record is None or record.sent is None:
        return  # Its release follows.
    cluster.compare_with_app(record)
    node = record.sent = intern(allocation.nodeID)
    if record.node:
        if record.node != node:
            cluster.touch(record)
    else:
        record.decided = node
        cluster.decisions.add(record)


def _waiting(cluster: Cluster, waiting: pb.Waiting) -> None:
    reason = Reason(UNSCHEDULABLE if waiting.needs_node else SKIPPED, waiting.reason.message)
    for key in waiting.ask_keys:
        record = cluster.pods.get(key)
        if record and record.sent == "" and record.waiting:
            cluster.compare_with_app(record)
            cluster.explain(record, reason, "PodUnschedulable")


def _allocation_rejected(cluster: Cluster, rejected: si.RejectedAllocation) -> None:
    record = cluster.pods.get(rejected.allocationKey)
    if record is None or record.sent is None:
        return
    if record.waiting:
        message = f"the core refused the pod: {rejected.reason}"
        cluster.set_back(record, message, "TaskRejected", race=True)
    else:
        log.warning("the core did not book pod %s: %s", record.name, rejected.reason)


def _node_rejected(cluster: Cluster, rejected: si.RejectedNode) -> None:
    log.warning("the core refused node %s: %s", rejected.nodeID, rejected.reason)
    if node := cluster.nodes.get(rejected.nodeID):
        node.sent = False  # Its next change tries again.
        subject = Subject("Node", "", node.name, node.uid)
        cluster.events.post(subject, "NodeRejected", rejected.reason, warning=True)
