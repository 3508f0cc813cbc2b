"""The things a resource manager keeps, and the changes that tell a core about them."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from corral_mock.constraints import Constraints
from corral_proto import pb, si

PARTITION_ATTRIBUTE = "si/node-partition"


def _fill(message: si.Resource, resources: Mapping[str, int]) -> None:
    message.SetInParent()
    for name, amount in resources.items():
        message.resources[name].value = amount


class Node(Struct, eq=False):
    id: str
    resources: Mapping[str, int]
    partition: str
    attributes: Mapping[str, str]
    draining: bool
    accepted: bool = False
    removed: bool = False

    def creation(self) -> pb.Change:
        action = si.NodeInfo.CREATE_DRAIN if self.draining else si.NodeInfo.CREATE
        change = node_change(self.id, self.partition, action, self.resources)
        change.node.attributes.update(self.attributes)
        return change

    def attributes_change(self) -> pb.Change:
        attributes = self.creation().node.attributes
        message = pb.NodeAttributes(
            partition=self.partition, node_id=self.id, attributes=attributes
        )
        return pb.Change(attributes=message)


def node_change(
    node_id: str,
    partition: str,
    action: si.NodeInfo.ActionFromRM.ValueType,
    resources: Mapping[str, int] | None = None,
) -> pb.Change:
    change = pb.Change(node=si.NodeInfo(nodeID=node_id, action=action))
    if partition:
        change.node.attributes[PARTITION_ATTRIBUTE] = partition
    if resources is not None:
        _fill(change.node.schedulableResource, resources)
    return change


class Application(Struct, eq=False):
    request: si.AddApplicationRequest
    min_members: int
    created_s: int
    accepted: bool = False
    removed: bool = False

    @property
    def id(self) -> str:
        return self.request.applicationID

    def creation(self) -> pb.Change:
        message = pb.Application(request=self.request, min_members=self.min_members)
        return pb.Change(application=message)

    def recovery(self, *, running: bool) -> pb.Change:
        change = self.creation()
        tags = change.application.request.tags
        tags.setdefault("yunikorn.apache.org/creationTime", str(self.created_s))
        # Running work has to be booked even if the config no longer admits it. Waiting work
        # gets no such pass, or a reconnect would be a way round the ACLs.
        if running:
            tags["application.create.force"] = "true"
        return change


class Spec(Struct, frozen=True):
    """What an ask wants, which the allocations made for it keep."""

    partition: str
    resources: Mapping[str, int]
    priority: int
    tags: Mapping[str, str]
    created_s: int
    constraints: Constraints | None = None

    def change(self, application: str, key: str, node: str = "", class_id: int = 0) -> pb.Change:
        change = pb.Change()
        message = change.ask.allocation
        message.applicationID = application
        message.allocationKey = key
        message.partitionName = self.partition
        message.priority = self.priority
        message.nodeID = node
        if self.tags:
            message.allocationTags.update(self.tags)
        _fill(message.resourcePerAlloc, self.resources)
        if self.constraints:
            self.constraints.write(change.ask.constraints, class_id)
        return change

    def resent_as(self, new: "Spec") -> "Spec":
        return replace(self, resources=new.resources, constraints=new.constraints)

    def dated(self, change: pb.Change) -> pb.Change:
        """Tells the core the ask's real age, so that it keeps its place in line."""
        change.ask.allocation.allocationTags.setdefault("creationTime", str(self.created_s))
        return change


class Ask(Struct):
    spec: Spec
    counted: bool
    # One past the highest index that a counted ask has been given.
    next_index: int = 0

    def change(self, application: str, key: str, count: int, class_id: int) -> pb.Change:
        change = self.spec.change(application, key, class_id=class_id)
        if self.counted:
            change.ask.count = count
            change.ask.first_index = self.next_index
        return change
