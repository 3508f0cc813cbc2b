"""From what is dirty to corral.v1 changes. A replay is the same, with everything dirty."""

from collections.abc import Iterator
from functools import lru_cache

from corral_k8s import contract
from corral_k8s.cluster import Cluster
from corral_k8s.records import AppRecord, Demand, NodeRecord, PodRecord
from corral_proto import pb, si

PODS_PER_BATCH = 2000
# The core would take this label for the node's partition.
_PARTITION_ATTRIBUTE = "si/node-partition"
_REQUIRED_NODE = contract.PREFIX + "requiredNode"


def start_afresh(cluster: Cluster) -> list[pb.Change]:
    """For a core that knows nothing. Returns what has to go ahead of the first batch."""
    cluster.removed_nodes.clear()
    for node in cluster.nodes.values():
        node.sent = node.sent_attachments = False
        if node.uid:
            cluster.touch_node(node)
    for app in list(cluster.apps.values()):
        app.sent = app.refused = False
        if not app.pods:
            cluster.app_ended(app)
    cluster.dirty_placed.clear()
    cluster.dirty_waiting.clear()
    for record in cluster.pods.values():
        # A pod whose bind has begun keeps its node. Any other decision is made again.
        record.sent, record.sent_withheld, record.decided = None, "", ""
        cluster.touch(record)
    cluster.predicates.flush()
    return cluster.predicates.replay()


def next_batch(cluster: Cluster) -> pb.Request:
    """Takes the dirty nodes and some of the dirty pods. `cluster.changed` is set if more remain."""
    predicates = cluster.predicates
    for uid in predicates.take_changed():
        if record := cluster.pods.get(uid):
            cluster.touch(record)
    for name in cluster.volumes.take_changed_nodes():
        if (node := cluster.nodes.get(name)) and node.uid:
            cluster.touch_node(node)

    rest = pb.Request()
    for node in cluster.dirty_nodes:
        _put_node(cluster, node, rest)
    cluster.dirty_nodes.clear()
    for record in _take_pods(cluster):
        _reconcile(cluster, record, rest)

    # Removing a node forgets its verdicts, so those of a node that returns have to follow.
    request = pb.Request()
    for name in cluster.removed_nodes:
        request.changes.add(node=si.NodeInfo(nodeID=name, action=si.NodeInfo.DECOMISSION))
    cluster.removed_nodes.clear()
    request.changes.extend(predicates.flush())
    request.MergeFrom(rest)
    if not cluster.dirty_placed and not cluster.dirty_waiting:
        cluster.changed.clear()
    return request


def _take_pods(cluster: Cluster) -> Iterator[PodRecord]:
    for _ in range(PODS_PER_BATCH):
        if dirty := cluster.dirty_placed or cluster.dirty_waiting:
            yield dirty.popitem(last=False)[0]
        else:
            return


def _put_node(cluster: Cluster, node: NodeRecord, request: pb.Request) -> None:
    attributes = node.labels | cluster.volumes.node_attributes(node.name)
    attributes.pop(_PARTITION_ATTRIBUTE, None)
    info = request.changes.add().node
    info.nodeID = node.name
    info.schedulableResource.SetInParent()
    for name, amount in node.capacity.items():
        info.schedulableResource.resources[name].value = amount
    if node.sent:
        info.action = si.NodeInfo.UPDATE
        request.changes.add(attributes=pb.NodeAttributes(node_id=node.name, attributes=attributes))
    else:
        info.action = si.NodeInfo.CREATE
        info.attributes.update(attributes)
    node.sent = True

    # Attached volumes count against the node's limit, even with no pod left to use them.
    key, attached = f"attachments/{node.name}", cluster.predicates.node_memberships(node.name)
    if attached.memberships:
        allocation = si.Allocation(
            allocationKey=key, nodeID=node.name, allocationTags={"foreign": "static"}
        )
        request.changes.add(ask=pb.Ask(allocation=allocation, constraints=attached))
    elif node.sent_attachments:
        _release(key, "", request)
    node.sent_attachments = bool(attached.memberships)


def _wanted(cluster: Cluster, record: PodRecord) -> str | None:
    """What the core should hold, in the terms of `PodRecord.sent`."""
    if record.gone:
        return None
    if name := record.node or record.decided:
        node = cluster.nodes.get(name)
        return name if node and node.sent else None
    return "" if cluster.may_ask(record) else None


def _reconcile(cluster: Cluster, record: PodRecord, request: pb.Request) -> None:
    wanted, app = _wanted(cluster, record), record.app
    if app and app.refused and record.node:
        app = None
    app_id = app.identity.app_id if app else ""
    # An ask can be told where it runs, but an allocation moves only by way of a release.
    if record.sent is not None and (
        wanted is None or record.sent not in ("", wanted) or app_id != record.sent_app
    ):
        _release(record.uid, record.sent_app, request)
    record.sent, record.sent_app = wanted, app_id
    withheld = cluster.why_withheld(record) if wanted is None else ""
    if withheld != record.sent_withheld:
        record.sent_withheld = withheld
        request.changes.add(withheld=pb.Withheld(key=record.uid, name=record.name, reason=withheld))
    if wanted is None:
        return
    if app and not app.sent:
        _add_application(cluster, app, record, request)

    ask = request.changes.add().ask
    allocation, demand = ask.allocation, record.demand
    protected = demand.priority_class in cluster.protected_classes
    allocation.MergeFromString(_template(demand, app is None, protected))
    allocation.allocationKey = record.uid
    allocation.nodeID = wanted
    ask.constraints.CopyFrom(cluster.predicates.constraints(record.uid))
    if app is None:
        return
    ask.name = record.name
    allocation.applicationID = app_id
    allocation.originator = app.originator == record.uid
    if record.pod and not wanted:
        allocation.allocationTags["creationTime"] = str(contract.created_s(record.pod))
        if required := cluster.predicates.required_node(record.uid):
            allocation.allocationTags[_REQUIRED_NODE] = required
    elif demand.static:
        allocation.allocationTags[_REQUIRED_NODE] = wanted


@lru_cache(maxsize=4096)
def _template(demand: Demand, foreign: bool, protected: bool) -> bytes:
    """What pods that are alike have in common. Merging that in beats filling maps."""
    allocation = si.Allocation(priority=demand.priority)
    for name, amount in demand.amounts:
        allocation.resourcePerAlloc.resources[name].value = amount
    if foreign:
        allocation.allocationTags["foreign"] = "static" if demand.static else "default"
    else:
        policy, victim = allocation.preemptionPolicy, demand.may_be_victim
        policy.allowPreemptSelf = not protected if victim is None else victim
        policy.allowPreemptOther = demand.may_preempt
    return allocation.SerializeToString()


def _release(key: str, app_id: str, request: pb.Request) -> None:
    release = request.changes.add().release
    release.allocationKey, release.applicationID = key, app_id
    release.terminationType = si.STOPPED_BY_RM


def _add_application(
    cluster: Cluster, app: AppRecord, first: PodRecord, request: pb.Request
) -> None:
    identity = app.identity
    warnings: list[str] = []
    annotations = cluster.namespaces.get(identity.namespace, {})
    tags = contract.application_tags(identity, annotations, warnings)
    cluster.warn(first, warnings)
    app.sent = True
    if app.forced:
        tags["application.create.force"] = "true"
    add = si.AddApplicationRequest(
        applicationID=identity.app_id,
        queueName=identity.queue,
        ugi=si.UserGroupInformation(user=identity.user, groups=identity.groups),
        tags=tags,
    )
    request.changes.add(application=pb.Application(request=add))
