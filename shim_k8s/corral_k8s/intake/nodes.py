"""News of a node."""

from corral_k8s import bids, times
from corral_k8s.bugs import contained
from corral_k8s.cluster import Cluster
from corral_k8s.objects import Node
from corral_k8s.quantities import allocatable
from corral_k8s.records import NodeRecord, Removal
from corral_proto import pb, si


def put_node(cluster: Cluster, node: Node) -> None:
    cluster.quarantine.take_in(cluster.node(node.metadata.name), node, _STEPS)
    cluster.changed.set()


def delete_node(cluster: Cluster, uid: str) -> None:
    record = cluster.nodes.get(cluster.names.pop(uid, ""))
    if record is None or record.uid != uid:
        return
    if record.sent:
        removal = si.NodeInfo(nodeID=record.name, action=si.NodeInfo.DECOMISSION)
        cluster.notify(pb.Change(node=removal))
    record.uid, record.sent, record.sent_attachments = "", False, False
    cluster.quarantine.forget(record)
    for part in cluster.predicates, cluster.hardware:
        with contained(f"forget node {record.name}"):
            part.remove_node(record.name)
    cluster.dirty_nodes.pop(record, None)
    cluster.changed.set()
    for pod in record.pods:
        cluster.touch(pod)
        if pod.placeholder:  # It holds nothing now, and its gang may want another.
            cluster.remove(pod, Removal(si.STOPPED_BY_RM))
    if not record.pods:
        del cluster.nodes[record.name]


def _tell_predicates(cluster: Cluster, record: NodeRecord, node: Node) -> None:
    cluster.predicates.set_node(node, cluster.hardware.offer(record.name).attributes)


def _tell_families(cluster: Cluster, _: NodeRecord, node: Node) -> None:
    cluster.hardware.put_node(node)


def _identify(cluster: Cluster, record: NodeRecord, node: Node) -> None:
    meta = node.metadata
    if (record.uid, record.labels) == (meta.uid, meta.labels):
        return
    arrived, was_outside = not record.uid, cluster.is_outside(meta.name)
    record.uid, record.labels = meta.uid, meta.labels
    cluster.names[meta.uid] = record.name
    cluster.touch_node(record)
    if arrived or was_outside != cluster.is_outside(meta.name):
        for pod in record.pods:
            cluster.touch(pod)


def _measure(cluster: Cluster, record: NodeRecord, node: Node) -> None:
    amounts, taints = allocatable(node), bids.taints_of(node)
    added = cluster.hardware.offer(record.name).capacity
    found = amounts, amounts | added if added else amounts, taints
    if found != (record.allocatable, record.capacity, record.taints):
        record.allocatable, record.capacity, record.taints = found
        cluster.touch_node(record)


def _plan_maintenance(cluster: Cluster, record: NodeRecord, node: Node) -> None:
    text = node.metadata.annotations.get(times.MAINTENANCE, "")
    if text == record.maintenance:
        return
    record.maintenance, record.window = text, ""
    cluster.touch_node(record)
    try:
        record.window = text and times.maintenance_window(text)
    except ValueError as error:
        message = f"annotation {times.MAINTENANCE} is ignored: {error}"
        cluster.events.post(record.subject, "InvalidMaintenance", message, warning=True)


_STEPS = (_tell_predicates, _tell_families, _identify, _measure, _plan_maintenance)
