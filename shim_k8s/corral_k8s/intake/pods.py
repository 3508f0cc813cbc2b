"""News of a pod. One that is not ours matters only once it has a node."""

import asyncio

from corral_k8s import membership, times
from corral_k8s.bugs import contained
from corral_k8s.chargeback.pods import note_end
from corral_k8s.cluster import Cluster
from corral_k8s.failover import late_binds
from corral_k8s.gangs import finished
from corral_k8s.objects import Pod
from corral_k8s.preemption import nominations
from corral_k8s.quantities import pod_amounts
from corral_k8s.records import PodRecord, demand_of

# How long a gang's member keeps its room while the watch of finished pods may yet explain it.
_OUTCOME_WAIT_S = 1


def put_pod(cluster: Cluster, pod: Pod) -> None:
    """Finds or makes its record, and takes that through the steps at the end of this file."""
    meta, ours = pod.metadata, cluster.owns(pod)
    if cluster.rivals.contested and not ours:
        cluster.rivals.follow(cluster, pod)
    if not (ours or pod.spec.node_name) or meta.uid in cluster.gangs.finished:
        return
    record = cluster.pods.get(meta.uid)
    new_or_unbound = record is None or record.pod is not None
    if record is None:
        record = cluster.pods[meta.uid] = PodRecord(meta.uid, f"{meta.namespace}/{meta.name}")
        if not pod.spec.node_name:
            nominations.recall(cluster, record, pod)
    late = cluster.epoch and late_binds.is_late(cluster, record, pod)
    cluster.quarantine.take_in(record, pod, _OWN_STEPS if ours else _FOREIGN_STEPS)
    cluster.changed.set()
    if cluster.rehearsal and ours and new_or_unbound:
        cluster.rehearsal.examine(record, pod)
    if late:
        late_binds.repair(cluster, record)


def delete_pod(cluster: Cluster, uid: str) -> None:
    """The watch says the same of a pod that has finished, and shows its previous phase."""
    record = cluster.pods.get(uid)
    gang = record.app.gang if record and record.app else None
    if gang and gang.minimum > 1 and record in gang.bound.pods:
        asyncio.get_running_loop().call_later(_OUTCOME_WAIT_S, drop_pod, cluster, uid)
    else:
        drop_pod(cluster, uid)


def put_finished_pod(cluster: Cluster, pod: Pod) -> None:
    if cluster.owns(pod):
        for family in cluster.hardware.families:
            family.put_finished_pod(pod)
        finished.put(cluster, pod)
        if pod.metadata.uid in cluster.gangs.finished:
            drop_pod(cluster, pod.metadata.uid)  # Or it would count twice.


def delete_finished_pod(cluster: Cluster, uid: str) -> None:
    finished.delete(cluster, uid)


def drop_pod(cluster: Cluster, uid: str) -> None:
    """Its room comes free whichever part fails to forget it."""
    cluster.rivals.forget(cluster, uid)
    if (record := cluster.pods.pop(uid, None)) is None:
        return
    forgetting = contained(f"forget pod {record.name}")
    if cluster.rehearsal:
        cluster.rehearsal.forget(record)
    with forgetting:
        note_end(cluster, record)
    record.gone, record.pod = True, None
    cluster.quarantine.forget(record)
    with forgetting:
        cluster.hardware.remove_pod(record)
    cluster.move(record, "")
    with forgetting:
        membership.part(cluster, record)
    cluster.touch(record)
    with forgetting:
        cluster.predicates.remove_pod(uid)
    cluster.nominations.pop(record, None)
    cluster.budgets.settle(uid, record.demand.budgets)


def _locate(cluster: Cluster, record: PodRecord, pod: Pod) -> None:
    """Notes whether it is bound, and where."""
    if node := pod.spec.node_name:
        if record.pod and cluster.rehearsal:
            cluster.rehearsal.note_bind(record, pod)
        elif record.pod:
            cluster.rivals.note_bind(cluster, pod)
        record.pod = record.reason = None
        record.decided = ""
        if node != record.node:
            cluster.move(record, node)
            cluster.touch(record)
    elif record.pod or not record.node:  # Else it is older news than our own bind.
        record.pod = pod
        if not record.node:
            cluster.touch(record)
        if record.reason:
            cluster.unreported.add(record)


def _measure(cluster: Cluster, record: PodRecord, pod: Pod) -> None:
    """Works out what it asks for, and which families of hardware follow it."""
    ours, old = cluster.owns(pod), record.demand
    try:
        demand = demand_of(pod, cluster.budgets.covering(pod.metadata) if ours else ())
    except Exception:  # Its room is what matters to the others.
        cluster.set_demand(record, old._replace(amounts=pod_amounts(pod)))
        raise
    if old.bid != "" and demand.bid == "":
        demand = demand._replace(bid="0")  # The core keeps one that is left out.
    if ours or demand.run_limit_s:
        record.started_s = times.unix_s(pod.status.start_time)
    for warning in demand.warnings if ours else ():
        if warning not in old.warnings:
            cluster.events.post(record.subject, "Scheduling", warning, warning=True)
    try:
        if families := cluster.hardware.following(pod, record.families):
            demand = demand._replace(
                amounts=cluster.hardware.amounts(families, pod, demand.amounts)
            )
        record.families = families
    finally:  # If a family fails, the pod still takes what its spec says.
        cluster.set_demand(record, demand)


def _compare_nomination(cluster: Cluster, record: PodRecord, pod: Pod) -> None:
    if pod.status.nominated_node_name or record in cluster.nominations:
        nominations.compare(cluster, record, pod)


def _tell_families(cluster: Cluster, record: PodRecord, pod: Pod) -> None:
    if record.families:
        cluster.hardware.put_pod(record, pod)


def _tell_predicates(cluster: Cluster, record: PodRecord, pod: Pod) -> None:
    cluster.predicates.put_pod(pod, record.node)


_FOREIGN_STEPS = (_locate, _measure, _tell_families, _tell_predicates)
_OWN_STEPS = (
    _locate,
    _measure,
    membership.update,
    _compare_nomination,
    _tell_families,
    _tell_predicates,
)
