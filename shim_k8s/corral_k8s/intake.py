"""Taking in what the API server says."""

import asyncio

from corral_k8s import bids, contract, membership, times
from corral_k8s.chargeback.pods import note_end
from corral_k8s.cluster import Cluster
from corral_k8s.events import Subject
from corral_k8s.failover import late_binds
from corral_k8s.gangs import finished
from corral_k8s.gangs.state import Rank
from corral_k8s.objects import Namespace, Node, Pod, PodDisruptionBudget, PriorityClass
from corral_k8s.predicates.terms import Term
from corral_k8s.preemption import nominations
from corral_k8s.quantities import allocatable
from corral_k8s.records import Demand, NodeRecord, PodRecord, Removal, demand_of, shared_demand
from corral_proto import pb, si

# How long a gang's member keeps its room while the watch of finished pods may yet explain it.
_OUTCOME_WAIT_S = 1


class Intake:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._names: dict[str, str] = {}  # Of nodes, namespaces and PriorityClasses, by UID.

    def put_node(self, node: Node) -> None:
        cluster = self._cluster
        meta, capacity = node.metadata, allocatable(node)
        record = cluster.node(meta.name)
        offer = cluster.hardware.offer(meta.name)
        cluster.predicates.set_node(node, offer.attributes)
        cluster.hardware.put_node(node)
        cluster.changed.set()
        maintenance = meta.annotations.get(times.MAINTENANCE, "")
        taints = bids.taints_of(node)
        known = record.uid, record.allocatable, record.labels, record.maintenance, record.taints
        if known == (meta.uid, capacity, meta.labels, maintenance, taints):
            return
        record.taints = taints
        arrived, was_outside = not record.uid, cluster.is_outside(meta.name)
        record.uid, record.allocatable, record.labels = meta.uid, capacity, meta.labels
        record.capacity = capacity | offer.capacity if offer.capacity else capacity
        if maintenance != record.maintenance:
            self._plan_maintenance(record, maintenance)
        for pod in record.pods if arrived or was_outside != cluster.is_outside(meta.name) else ():
            cluster.touch(pod)
        self._names[meta.uid] = record.name
        cluster.touch_node(record)

    def delete_node(self, uid: str) -> None:
        cluster = self._cluster
        record = cluster.nodes.get(self._names.pop(uid, ""))
        if record is None or record.uid != uid:
            return
        cluster.predicates.remove_node(record.name)
        if record.sent:
            removal = si.NodeInfo(nodeID=record.name, action=si.NodeInfo.DECOMISSION)
            cluster.notify(pb.Change(node=removal))
        record.uid, record.sent, record.sent_attachments = "", False, False
        cluster.hardware.remove_node(record.name)
        cluster.dirty_nodes.pop(record, None)
        cluster.changed.set()
        for pod in record.pods:
            cluster.touch(pod)
            if pod.placeholder:  # It holds nothing now, and its gang may want another.
                cluster.remove(pod, Removal(si.STOPPED_BY_RM))
        if not record.pods:
            del cluster.nodes[record.name]

    def put_namespace(self, namespace: Namespace) -> None:
        cluster, meta = self._cluster, namespace.metadata
        self._names[meta.uid] = meta.name
        cluster.namespaces[meta.name] = {
            key: value for key, value in meta.annotations.items() if key.startswith(contract.PREFIX)
        }
        cluster.predicates.set_namespace(namespace)
        cluster.changed.set()
        for record in cluster.early.pop(meta.name, ()):
            cluster.touch(record)

    def delete_namespace(self, uid: str) -> None:
        if name := self._names.pop(uid, ""):
            self._cluster.namespaces.pop(name, None)
            self._cluster.predicates.remove_namespace(name)
            self._cluster.changed.set()

    def put_priority_class(self, item: PriorityClass) -> None:
        cluster, meta = self._cluster, item.metadata
        self._names[meta.uid] = meta.name
        protected = meta.annotations.get(contract.ALLOW_PREEMPTION) == "false"
        rank = Rank(meta.name, item.value, item.preemption_policy != "Never", protected)
        cluster.priority_classes[meta.name] = rank
        for app in cluster.apps.values():
            if app.gang and app.gang.spec.priority_class == meta.name:
                cluster.touch_gang(app)

    def delete_priority_class(self, uid: str) -> None:
        self._cluster.priority_classes.pop(self._names.pop(uid, ""), None)

    def put_budget(self, budget: PodDisruptionBudget) -> None:
        self._cover_again(self._cluster.budgets.put(budget))

    def delete_budget(self, uid: str) -> None:
        self._cover_again(self._cluster.budgets.delete(uid))

    def put_pod(self, pod: Pod) -> None:
        try:
            self._put_pod(pod)
        except Exception:
            self._drop_pod(pod.metadata.uid)  # Half a record would trip up the batches of others.
            raise

    def delete_pod(self, uid: str) -> None:
        """The watch says the same of a pod that has finished, and shows its previous phase."""
        record = self._cluster.pods.get(uid)
        gang = record.app.gang if record and record.app else None
        if gang and gang.minimum > 1 and record in gang.bound.pods:
            asyncio.get_running_loop().call_later(_OUTCOME_WAIT_S, self._drop_pod, uid)
        else:
            self._drop_pod(uid)

    def put_finished_pod(self, pod: Pod) -> None:
        if self._cluster.owns(pod):
            for family in self._cluster.hardware.families:
                family.put_finished_pod(pod)
            finished.put(self._cluster, pod)
            if pod.metadata.uid in self._cluster.gangs.finished:
                self._drop_pod(pod.metadata.uid)  # Or it would count twice.

    def delete_finished_pod(self, uid: str) -> None:
        finished.delete(self._cluster, uid)

    def _put_pod(self, pod: Pod) -> None:
        cluster = self._cluster
        meta, node = pod.metadata, pod.spec.node_name
        ours = cluster.owns(pod)
        if cluster.rivals.contested and not ours:
            cluster.rivals.follow(cluster, pod)
        if (not ours and not node) or meta.uid in cluster.gangs.finished:
            return
        demand = demand_of(pod, cluster.budgets.covering(meta) if ours else ())
        record = cluster.pods.get(meta.uid)
        news = record is None or record.pod is not None
        if families := cluster.hardware.following(pod, record.families if record else ()):
            amounts = cluster.hardware.amounts(families, pod, demand.amounts)
            demand = shared_demand(demand._replace(amounts=amounts))
        if record is None:
            record = PodRecord(meta.uid, f"{meta.namespace}/{meta.name}", demand)
            cluster.pods[meta.uid] = record
            warnings = demand.warnings
            if ours and not node:
                nominations.recall(cluster, record, pod)
        else:
            warnings = tuple(each for each in demand.warnings if each not in record.demand.warnings)
            if record.demand.bid != "" and demand.bid == "":  # The core keeps one that is left out.
                demand = shared_demand(demand._replace(bid="0"))
            self._set_demand(record, demand)
        record.families = families
        if ours or demand.run_limit_s:
            record.started_s = times.unix_s(pod.status.start_time)
        late = cluster.epoch and late_binds.is_late(cluster, record, pod)
        if record.pod and node and cluster.rehearsal:
            cluster.rehearsal.note_bind(record, pod)
        elif record.pod and node:
            cluster.rivals.note_bind(cluster, pod)
        self._follow_node(record, pod)
        if ours:
            for warning in warnings:
                cluster.events.post(record.subject, "Scheduling", warning, warning=True)
            membership.update(cluster, record, pod)
            if pod.status.nominated_node_name or record in cluster.nominations:
                nominations.compare(cluster, record, pod)
        if families:
            cluster.hardware.put_pod(record, pod)
        cluster.predicates.put_pod(pod, record.node)
        cluster.changed.set()
        if cluster.rehearsal and ours and news:
            cluster.rehearsal.examine(record, pod)
        if late:
            late_binds.repair(cluster, record)

    def _follow_node(self, record: PodRecord, pod: Pod) -> None:
        cluster = self._cluster
        if node := pod.spec.node_name:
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

    def _drop_pod(self, uid: str) -> None:
        cluster = self._cluster
        cluster.rivals.forget(cluster, uid)
        if record := cluster.pods.pop(uid, None):
            if cluster.rehearsal:
                cluster.rehearsal.forget(record)
            note_end(cluster, record)
            record.gone, record.pod = True, None
            cluster.hardware.remove_pod(record)
            cluster.move(record, "")
            membership.part(cluster, record)
            cluster.touch(record)
            cluster.predicates.remove_pod(uid)
            cluster.volumes.forget(uid)
            cluster.nominations.pop(record, None)
            cluster.budgets.settle(uid, record.demand.budgets)

    def _set_demand(self, record: PodRecord, demand: Demand) -> None:
        cluster = self._cluster
        if demand != record.demand:
            if record.node:
                cluster.nodes[record.node].book(record.demand, -1)
                cluster.nodes[record.node].book(demand, 1)
            if demand.budgets != record.demand.budgets:
                cluster.budgets.settle(record.uid, set(record.demand.budgets) - {*demand.budgets})
            gang = record.app.gang if record.app else None
            if demand.bid != record.demand.bid and gang and gang.reservation:
                for placeholder in gang.reservation.placeholders.pods:  # They bid for the gang.
                    cluster.touch(placeholder)
            record.demand = demand
            cluster.touch(record)

    def _cover_again(self, selectors: list[Term]) -> None:
        cluster = self._cluster
        for term in selectors:
            for pod in cluster.predicates.matching(term):
                record = cluster.pods[pod.uid]
                if record.identity:
                    demand = record.demand._replace(budgets=cluster.budgets.covering(pod))
                    self._set_demand(record, shared_demand(demand))
        cluster.changed.set()

    def _plan_maintenance(self, node: NodeRecord, text: str) -> None:
        node.maintenance, node.window = text, ""
        try:
            node.window = text and times.maintenance_window(text)
        except ValueError as error:
            message = f"annotation {times.MAINTENANCE} is ignored: {error}"
            subject = Subject("Node", "", node.name, node.uid)
            self._cluster.events.post(subject, "InvalidMaintenance", message, warning=True)
