"""The things a resource manager keeps, and the changes that tell a core about them."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from corral_mock.constraints import Constraints
from corral_proto import pb, si
from corral_proto.corral.v1.topology_pb2 import Rank

# An application id and a key. Foreign allocations have an empty application id.
Name = tuple[str, str]

PARTITION_ATTRIBUTE = "si/node-partition"
MAINTENANCE_ATTRIBUTE = "corral.io/maintenance"
CREATION_TAG = "creationTime"
REQUIRED_NODE_TAG = "yunikorn.apache.org/requiredNode"
RUN_LIMIT_TAG = "corral.io/run-limit"
STARTED_TAG = "corral.io/started"
CHECKPOINT_TAG = "corral.io/checkpoint"
BID_TAG = "corral.io/bid"


def nanoseconds(seconds: float) -> int:
    return round(seconds * 10**9)


def fill(message: si.Resource, resources: Mapping[str, int]) -> None:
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
    devices: pb.Change | None = None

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
        fill(change.node.schedulableResource, resources)
    return change


class Gang(Struct, frozen=True):
    """An application's minimum, and the terms that go with it."""

    min_members: int = 0
    min_resources: Mapping[str, int] = {}
    # Less the members that have succeeded.
    role_minimums: Mapping[str, int] = {}
    mend_timeout_ns: int = 0
    succeeded: int = 0
    kept: pb.KeptNodes | None = None

    def after_success(self, roles: Sequence[str]) -> "Gang":
        """Once members with these task groups have ended well."""
        left = Counter(self.role_minimums) - Counter(roles)
        return replace(self, role_minimums=left, succeeded=self.succeeded + len(roles))

    def write(self, message: pb.Application | pb.GangChange) -> None:
        message.min_members = self.min_members
        if self.min_resources:
            fill(message.terms.min_resources, self.min_resources)
        if self.role_minimums:
            message.terms.role_minimums.update(self.role_minimums)
        if self.mend_timeout_ns:
            message.terms.mend_timeout_ns = self.mend_timeout_ns
        if self.succeeded:
            message.terms.succeeded = self.succeeded
        if self.kept:
            message.terms.kept.CopyFrom(self.kept)


class Application(Struct, eq=False):
    request: si.AddApplicationRequest
    gang: Gang
    created_s: int
    # Since when it has run below its minimum, or 0.
    short_since_ns: int = 0
    accepted: bool = False
    removed: bool = False

    @property
    def id(self) -> str:
        return self.request.applicationID

    def creation(self) -> pb.Change:
        change = pb.Change()
        change.application.request.CopyFrom(self.request)
        self.gang.write(change.application)
        return change

    def recovery(self, *, running: bool) -> pb.Change:
        change = self.creation()
        tags = change.application.request.tags
        tags.setdefault("yunikorn.apache.org/creationTime", str(self.created_s))
        # Running work has to be booked even if the config no longer admits it. Waiting work
        # gets no such pass, or a reconnect would be a way round the ACLs.
        if running:
            tags["application.create.force"] = "true"
        if self.short_since_ns:
            change.application.terms.short_since_ns = self.short_since_ns
        return change


class Disruption(Struct, frozen=True, gc=False):
    """Whether work may evict, how readily it is evicted, and on what terms."""

    may_preempt: bool = False
    preemptible: bool = True
    grace_ns: int | None = None
    budgets: tuple[int, ...] = ()

    def write(self, message: pb.Ask) -> None:
        policy = message.allocation.preemptionPolicy
        policy.allowPreemptOther = self.may_preempt
        policy.allowPreemptSelf = self.preemptible
        if self.grace_ns is not None:
            message.disruption.grace_ns = self.grace_ns
        if self.budgets:
            message.disruption.budgets.extend(self.budgets)


class Spec(Struct, frozen=True):
    """What an ask wants, which the allocations made for it keep."""

    partition: str
    resources: Mapping[str, int]
    priority: int
    tags: Mapping[str, str]
    created_s: int
    constraints: Constraints | None = None
    task_group: str = ""
    placeholder: bool = False
    originator: bool = False
    disruption: Disruption = Disruption()
    rank: Rank | None = None
    seat: pb.Seat | None = None
    # Of an allocation. 0 if its creation time stands for it.
    started_s: int = 0

    def change(self, application: str, key: str, node: str = "", class_id: int = 0) -> pb.Change:
        change = pb.Change()
        message = change.ask.allocation
        message.applicationID = application
        message.allocationKey = key
        message.partitionName = self.partition
        message.priority = self.priority
        message.nodeID = node
        message.taskGroupName = self.task_group
        message.placeholder = self.placeholder
        message.originator = self.originator
        self.disruption.write(change.ask)
        if self.tags:
            message.allocationTags.update(self.tags)
        fill(message.resourcePerAlloc, self.resources)
        if self.constraints:
            self.constraints.write(change.ask.constraints, class_id)
        if self.rank:
            change.ask.rank.CopyFrom(self.rank)
        if self.seat:
            change.ask.seat.CopyFrom(self.seat)
        return change

    def resent_as(self, new: "Spec") -> "Spec":
        return replace(
            self,
            tags={**self.tags, BID_TAG: new.tags[BID_TAG]} if BID_TAG in new.tags else self.tags,
            resources=new.resources,
            constraints=new.constraints,
            disruption=new.disruption,
            rank=new.rank,
            seat=new.seat or self.seat,
        )

    def dated(self, change: pb.Change) -> pb.Change:
        """Tells the core its real age: an ask keeps its place in line, and running work its end."""
        tags = change.ask.allocation.allocationTags
        tags.setdefault(CREATION_TAG, str(self.created_s))
        if self.started_s:
            tags.setdefault(STARTED_TAG, str(self.started_s))
        return change


class Ask(Struct):
    spec: Spec
    counted: bool
    # One past the highest index that a counted ask has been given.
    next_index: int = 0
    # What the core last said of preempting for it, less the nodes that it has been given since.
    nominated: list[str] = []
    preemption_rounds: int = 0
    # The spec of its latest allocation, which those of the same second share.
    started: Spec | None = None

    def use_nomination(self, node: str) -> None:
        self.nominated.remove(node if node in self.nominated else self.nominated[0])

    def change(self, application: str, key: str, count: int, class_id: int) -> pb.Change:
        change = self.spec.change(application, key, class_id=class_id)
        if self.counted:
            change.ask.count = count
            change.ask.first_index = self.next_index
        return change
