"""What a script does to nodes."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from corral_mock.conversation import Conversation
from corral_mock.entries import MAINTENANCE_ATTRIBUTE, PARTITION_ATTRIBUTE, Node, node_change
from corral_mock.outcome import Allocation
from corral_mock.quantities import Resources, wire_units
from corral_proto import pb, si
from corral_proto.corral.v1.devices_pb2 import Device, NodeDevices


class NodeChanges(Conversation):
    def add_node(
        self,
        node_id: str,
        resources: Resources,
        *,
        partition: str = "",
        attributes: Mapping[str, str] | None = None,
        draining: bool = False,
        devices: Sequence[Device] = (),
    ) -> None:
        attributes = dict(attributes or {})
        partition = attributes.get(PARTITION_ATTRIBUTE, partition)
        node = Node(node_id, wire_units(resources), partition, attributes, draining)
        creation = node.creation()
        if self._record.nodes.setdefault(node_id, node) is node:
            self._record.classes.set_node(partition, node_id, attributes)
            self._buffer_classes()
        self._buffer(creation)
        if self._link:
            self._listener.offered_nodes.append(node)
        if devices:
            node.devices = _devices_change(partition, node_id, devices)
            # The core refuses a second node of one id, but would give its devices to the first.
            if self._record.nodes[node_id] is node:
                self._buffer(node.devices)

    def set_devices(self, node_id: str, devices: Sequence[Device]) -> None:
        """Replaces all the node's devices. Nothing is evicted. Raises KeyError if unknown."""
        node = self._record.nodes[node_id]
        node.devices = _devices_change(node.partition, node_id, devices)
        self._buffer(node.devices)

    def update_node(self, node_id: str, resources: Resources) -> None:
        """Replaces the node's capacity. Nothing is evicted."""
        capacity = wire_units(resources)
        node = self._node_action(node_id, si.NodeInfo.UPDATE, capacity)
        # The core refuses a negative capacity, and a replay of one would lose the node.
        if node and all(amount >= 0 for amount in capacity.values()):
            node.resources = capacity

    def set_attributes(self, node_id: str, attributes: Mapping[str, str]) -> None:
        """Replaces all the node's attributes. Nothing is evicted. Raises KeyError if unknown."""
        node = self._record.nodes[node_id]
        change = replace(node, attributes=attributes).attributes_change()
        node.attributes = dict(attributes)
        self._record.classes.set_node(node.partition, node_id, node.attributes)
        self._buffer_classes()
        self._buffer(change)

    def announce_maintenance(self, node_id: str, start_s: int, end_s: int | None = None) -> None:
        """Until `end_s` the node takes only work that ends by `start_s`, both in Unix seconds."""
        window = str(start_s) if end_s is None else f"{start_s}-{end_s}"
        attributes = self._record.nodes[node_id].attributes
        self.set_attributes(node_id, {**attributes, MAINTENANCE_ATTRIBUTE: window})

    def drain_node(self, node_id: str) -> None:
        if node := self._node_action(node_id, si.NodeInfo.DRAIN_NODE):
            node.draining = True

    def undrain_node(self, node_id: str) -> None:
        if node := self._node_action(node_id, si.NodeInfo.DRAIN_TO_SCHEDULABLE):
            node.draining = False

    def remove_node(self, node_id: str) -> list[Allocation]:
        """Takes the node away, as a failure would. Returns the allocations lost with it."""
        node = self._node_action(node_id, si.NodeInfo.DECOMISSION)
        gone = self._record.leaving.drop_on(node_id)
        if self._link:
            self._listener.old_attempts.update(gone)
        lost = self._record.drop_work_on(node_id)
        if node:
            node.removed = True
            del self._record.nodes[node_id]
            self._record.classes.remove_node(node.partition, node_id)
        for allocation in lost:
            self._record.review_gang(allocation.application, self._clock())
        return lost

    fail_node = remove_node

    def _node_action(
        self,
        node_id: str,
        action: si.NodeInfo.ActionFromRM.ValueType,
        resources: Mapping[str, int] | None = None,
    ) -> Node | None:
        node = self._record.nodes.get(node_id)
        self._buffer(node_change(node_id, node.partition if node else "", action, resources))
        return node


def _devices_change(partition: str, node_id: str, devices: Sequence[Device]) -> pb.Change:
    return pb.Change(devices=NodeDevices(partition=partition, node_id=node_id, devices=devices))
