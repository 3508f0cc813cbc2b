"""Pods that wait: whether to ask for them, and whether a decision still holds."""

import asyncio
from collections.abc import Iterable

from corral_k8s import membership
from corral_k8s.bugs import contained
from corral_k8s.cluster import Cluster
from corral_k8s.gangs import pod_groups, reservations
from corral_k8s.hardware.family import Invalid, Passing
from corral_k8s.objects import Pod
from corral_k8s.predicates.view import NodeView
from corral_k8s.preemption import nominations
from corral_k8s.quarantine import Mishap
from corral_k8s.records import (
    SCHEDULER_ERROR,
    SKIPPED,
    UNSCHEDULABLE,
    GangDecision,
    PodRecord,
    Reason,
)

STALE = "AssumePodFailed"  # The event for a decision that the newest state refuses.

_FIRST_REST_S = 0.25
_LONGEST_REST_S = 30
# These keep a pod from being asked for, and need no condition.
_GATED = "waiting on its scheduling gates"
_LEAVING = "being deleted"
_EARLY = "waiting for news of its namespace"

_RESERVING = Passing("waiting for its gang's placeholders to be placed")
_UNWANTED = "the pod can no longer be scheduled"


def may_ask(cluster: Cluster, record: PodRecord) -> bool:
    """Whether the core should look for a node. If not, the pod is told why."""
    if record.pod is None or record in cluster.resting or record.failed:
        return False
    obstacle = _obstacle(cluster, record, record.pod)
    if obstacle != record.obstacle:
        record.obstacle, record.reason = obstacle, None
        if obstacle == _GATED:
            cluster.events.post(record.subject, "Scheduling", _GATED)
        elif isinstance(obstacle, Mishap):
            cluster.explain(record, Reason(SCHEDULER_ERROR, str(obstacle)), "")
        elif obstacle not in ("", _LEAVING, _EARLY):
            event = "" if isinstance(obstacle, Passing) else "FailedScheduling"
            kind = UNSCHEDULABLE if isinstance(obstacle, Invalid) else SKIPPED
            cluster.explain(record, Reason(kind, str(obstacle)), event)
    return not obstacle


def why_withheld(record: PodRecord) -> str:
    """For `corral why`, of a pod that the core is not asked to place."""
    if record.pod is None or not record.waiting:
        return ""
    return record.reason.message if record.reason else record.obstacle


def accept(cluster: Cluster, decision: PodRecord | GangDecision) -> list[PodRecord]:
    """Takes the room for a decision, and returns the pods to bind: all of them, or none."""
    if isinstance(decision, tuple):
        members = [record for record, node in decision if record.pod and record.decided == node]
        if len(members) < len(decision):
            for record in members:
                take_back(cluster, record)
            return []
    else:
        members = [decision] if decision.pod and decision.decided else []
    for record in members:  # In the core's order, in which one may rely on another's presence.
        if refusal := assume(cluster, record):
            refuse(cluster, members, record, refusal, STALE, race=True)
            return []
    return members


def assume(cluster: Cluster, record: PodRecord) -> str:
    """Takes the room for one pod, or says why the newest state refuses it."""
    cluster.hardware.refresh()
    name, pod = record.decided, record.pod
    node = cluster.nodes.get(name)
    if pod is None or not may_ask(cluster, record):
        return _UNWANTED
    if node is None or not node.uid:
        return f"node {name} has been deleted"
    if cluster.quarantine.closes(node):
        return f"node {name} is set aside"
    if resource := node.lacks(record.demand):
        return f"node {name} no longer has enough {resource}"
    if refusal := cluster.predicates.refusal(record.uid, name):
        return f"node {name} is now among those that {refusal}"
    view = cluster.predicates.node_view(name)
    if refusal := cluster.volumes.assume(record.uid, view):
        return f"the volumes no longer suit node {name}: {refusal}"
    if record.families and (refusal := cluster.hardware.assume(record, name)):
        cluster.volumes.forget(record.uid)
        return f"the devices of node {name} no longer suit it: {refusal}"
    record.decided, record.reason = "", None
    cluster.move(record, name)
    cluster.predicates.put_pod(pod, name)
    cluster.changed.set()
    if record.sent != name:  # The node has been away since the decision.
        cluster.touch(record)
    return ""


def refuse(
    cluster: Cluster,
    members: list[PodRecord],
    culprit: PodRecord,
    message: str,
    event: str,
    *,
    race: bool = False,
) -> None:
    for record in members:
        if record is culprit:
            set_back(cluster, record, message, event, race=race)
        else:
            take_back(cluster, record)


def recheck(cluster: Cluster, record: PodRecord, before: NodeView) -> str:
    """For an assumed pod that has waited to be prepared. `before` is its node as it was."""
    pod, predicates = record.pod, cluster.predicates
    if pod is None or record.demand.terminating or record in cluster.removals:
        return _UNWANTED
    node = cluster.nodes[record.node]
    if not node.uid:
        return f"node {node.name} has been deleted"
    if node.is_overfull(record.demand):
        return f"node {node.name} no longer has room"
    if predicates.node_view(node.name) == before:
        return ""
    predicates.put_pod(pod, "")  # Only a waiting pod has filters.
    refusal = predicates.refusal(record.uid, node.name)
    predicates.put_pod(pod, node.name)
    cluster.changed.set()
    return refusal and f"node {node.name} is now among those that {refusal}"


def take_back(cluster: Cluster, record: PodRecord) -> None:
    """The pod is not bound after all, and asks again at once."""
    if (pod := record.pod) is None:
        return
    record.decided = ""
    cluster.hardware.forget(record)
    if record.node:
        cluster.move(record, "")
        cluster.volumes.forget(record.uid)
        cluster.predicates.put_pod(pod, "")
    if not record.placeholder:
        cluster.spare(record)  # Nothing runs to be evicted.
    nominations.nominate(cluster, record, "")
    membership.renew(cluster, record, pod)
    cluster.touch(record)


def set_back(
    cluster: Cluster, record: PodRecord, message: str, event: str, *, race: bool = False
) -> None:
    """The pod is not bound after all, and asks again after a rest.

    What may be only a race with some other change gets one silent try at once.
    """
    if record.pod is None:
        return
    take_back(cluster, record)
    record.setbacks += 1
    if cluster.quarantine.why(record):
        return  # That has a rest and a reason of its own.
    if record in cluster.resting or record.obstacle or record.failed:
        cluster.unreported.add(record)
    elif race and record.setbacks == 1:
        record.reason = None
    else:
        cluster.resting.add(record)
        rest_s = min(_FIRST_REST_S * 2 ** min(record.setbacks - 1, 10), _LONGEST_REST_S)
        asyncio.get_running_loop().call_later(rest_s, _wake, cluster, record)
        cluster.explain(record, Reason(SKIPPED, message), event)


def abandon(cluster: Cluster, records: Iterable[PodRecord]) -> None:
    """Sets aside the pods of a decision, while the exception that it has met is being handled."""
    for record in records:
        cluster.quarantine.add(record)
        with contained(f"take back the decision for pod {record.name}"):
            take_back(cluster, record)
        if record.pod:  # Whatever that has left undone, its room comes free.
            cluster.move(record, "")
            cluster.touch(record)


def _wake(cluster: Cluster, record: PodRecord) -> None:
    cluster.resting.discard(record)
    cluster.touch(record)


def _obstacle(cluster: Cluster, record: PodRecord, pod: Pod) -> str:
    if cluster.leaving(record):
        return _LEAVING
    if mishap := cluster.quarantine.why(record):
        return mishap
    if pod.spec.scheduling_gates:
        return _GATED
    if pod.metadata.namespace not in cluster.namespaces:  # Which may set a quota.
        cluster.early[pod.metadata.namespace][record] = None
        return _EARLY
    if record.member and (obstacle := pod_groups.obstacle(cluster, record)):
        return obstacle
    if record.families and (obstacle := cluster.hardware.obstacle(record)):
        return obstacle
    return cluster.predicates.blocked(record.uid) or (
        _RESERVING if reservations.withholds(record) else ""
    )
