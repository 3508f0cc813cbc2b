"""A node as the core takes it."""

from corral_k8s import bids, times
from corral_k8s.chargeback.ended import INSTANCE_TYPE, MODEL, model_of
from corral_k8s.cluster import Cluster
from corral_k8s.records import NodeRecord
from corral_proto import devices, pb, si

# Attributes that mean something to the core, and so are never taken from a label.
_RESERVED = ("si/node-partition", times.MAINTENANCE, bids.TAINTS)


def add_node(cluster: Cluster, node: NodeRecord, request: pb.Request) -> None:
    """Adds what brings the core up to date. One that is set aside drains."""
    try:
        _describe(cluster, node, request)
        _attach_volumes(cluster, node, request)
    except Exception:
        cluster.quarantine.add(node)
        if not node.sent:  # Its pods still have to count in their queues.
            request.changes.add(node=si.NodeInfo(nodeID=node.name, action=si.NodeInfo.CREATE_DRAIN))
            node.sent, node.sent_closed, node.sent_devices = True, True, None
    if (closed := cluster.quarantine.closes(node)) != node.sent_closed:
        action = si.NodeInfo.DRAIN_NODE if closed else si.NodeInfo.DRAIN_TO_SCHEDULABLE
        request.changes.add(node=si.NodeInfo(nodeID=node.name, action=action))
        node.sent_closed = closed


def _describe(cluster: Cluster, node: NodeRecord, request: pb.Request) -> None:
    offered = cluster.hardware.offer(node.name).devices
    node.model = model_of(node.labels, offered)
    info, attributes = si.NodeInfo(nodeID=node.name), _attributes(cluster, node)
    info.schedulableResource.SetInParent()
    for name, amount in node.capacity.items():
        info.schedulableResource.resources[name].value = amount
    if node.sent:
        info.action = si.NodeInfo.UPDATE
        request.changes.add(node=info)
        request.changes.add(attributes=pb.NodeAttributes(node_id=node.name, attributes=attributes))
    else:
        info.action = si.NodeInfo.CREATE
        info.attributes.update(attributes)
        request.changes.add(node=info)
        node.sent, node.sent_closed, node.sent_devices = True, False, None
    if offered != (node.sent_devices or []):
        request.changes.add(devices=devices.NodeDevices(node_id=node.name, devices=offered))
    node.sent_devices = offered or None


def _attributes(cluster: Cluster, node: NodeRecord) -> dict[str, str]:
    offer = cluster.hardware.offer(node.name)
    attributes = node.labels | offer.attributes | cluster.volumes.node_attributes(node.name)
    for key in _RESERVED:
        attributes.pop(key, None)
    own = {
        MODEL: node.model,
        INSTANCE_TYPE: node.labels.get(cluster.settings.instance_type_label, ""),
        bids.TAINTS: node.taints,
        times.MAINTENANCE: node.window,
    }
    return attributes | {key: value for key, value in own.items() if value}


def _attach_volumes(cluster: Cluster, node: NodeRecord, request: pb.Request) -> None:
    """They count against the node's limit, even with no pod left to use them."""
    key, attached = f"attachments/{node.name}", cluster.predicates.node_memberships(node.name)
    if attached.memberships:
        tags = {"foreign": "static"}
        allocation = si.Allocation(allocationKey=key, nodeID=node.name, allocationTags=tags)
        request.changes.add(ask=pb.Ask(allocation=allocation, constraints=attached))
    elif node.sent_attachments:
        release = si.AllocationRelease(allocationKey=key, terminationType=si.STOPPED_BY_RM)
        request.changes.add(release=release)
    node.sent_attachments = bool(attached.memberships)
