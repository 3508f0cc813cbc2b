"""The storage objects, cut down to the fields that scheduling reads."""

import math
from functools import lru_cache

import msgspec

from corral_k8s.objects import (
    DiskSource,
    LabelSelector,
    Meta,
    NodeSelector,
    Object,
    Quantity,
    Requirement,
    Resources,
)
from corral_k8s.quantities import parse_quantity

BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
# Older than `storageClassName`, and wins over it.
_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"


@lru_cache(maxsize=4096, typed=True)
def size_bytes(quantity: Quantity) -> int:
    return math.ceil(parse_quantity(quantity))


class Stored(Object, frozen=True):
    metadata: Meta = Meta()

    @property
    def key(self) -> str:
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name


class Status(Object, frozen=True):
    phase: str = ""


class ClaimSpec(Object, frozen=True):
    access_modes: tuple[str, ...] = ()
    selector: LabelSelector | None = None
    resources: Resources | None = None
    volume_name: str = ""
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""


class Claim(Stored, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: Status = Status()

    @property
    def storage_class(self) -> str:
        return self.metadata.annotations.get(_CLASS_ANNOTATION, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        resources = self.spec.resources
        return size_bytes(resources.requests.get("storage", 0)) if resources else 0

    @property
    def bound(self) -> bool:
        return bool(self.spec.volume_name) and BIND_COMPLETED in self.metadata.annotations

    @property
    def selected_node(self) -> str | None:
        return self.metadata.annotations.get(SELECTED_NODE)


class ClaimRef(Object, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class CsiSource(Object, frozen=True):
    driver: str = ""
    volume_handle: str = ""


class VolumeAffinity(Object, frozen=True):
    required: NodeSelector | None = None


class VolumeSpec(Object, frozen=True):
    capacity: dict[str, Quantity] = msgspec.field(default_factory=dict)
    access_modes: tuple[str, ...] = ()
    claim_ref: ClaimRef | None = None
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    node_affinity: VolumeAffinity | None = None
    csi: CsiSource | None = None
    aws_elastic_block_store: DiskSource | None = None
    gce_persistent_disk: DiskSource | None = None
    azure_disk: DiskSource | None = None
    cinder: DiskSource | None = None
    portworx_volume: DiskSource | None = None


class PersistentVolume(Stored, frozen=True):
    spec: VolumeSpec = VolumeSpec()
    status: Status = Status()

    @property
    def storage_class(self) -> str:
        return self.metadata.annotations.get(_CLASS_ANNOTATION, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return size_bytes(self.spec.capacity.get("storage", 0))

    @property
    def free(self) -> bool:
        unclaimed = self.spec.claim_ref is None and self.status.phase == "Available"
        return unclaimed and self.metadata.deletion_timestamp is None

    @property
    def claim_key(self) -> str:
        ref = self.spec.claim_ref
        return f"{ref.namespace}/{ref.name}" if ref else ""

    def is_for(self, claim: Claim) -> bool:
        """A reference without a UID was written before the claim existed."""
        ref = self.spec.claim_ref
        return (
            ref is not None and self.claim_key == claim.key and ref.uid in ("", claim.metadata.uid)
        )


class TopologyTerm(Object, frozen=True):
    # Without an operator: each means `In`.
    match_label_expressions: tuple[Requirement, ...] = ()


class StorageClass(Stored, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class Allocatable(Object, frozen=True):
    count: int | None = None


class NodeDriver(Object, frozen=True):
    name: str = ""
    allocatable: Allocatable | None = None


class CsiNodeSpec(Object, frozen=True):
    drivers: tuple[NodeDriver, ...] | None = None


class CsiNode(Stored, frozen=True):
    spec: CsiNodeSpec = CsiNodeSpec()


class CsiDriverSpec(Object, frozen=True):
    storage_capacity: bool = False


class CsiDriver(Stored, frozen=True):
    spec: CsiDriverSpec = CsiDriverSpec()


class StorageCapacity(Stored, frozen=True):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None

    def covers(self, size: int) -> bool:
        largest = self.capacity if self.maximum_volume_size is None else self.maximum_volume_size
        return largest is not None and size_bytes(largest) >= size


class AttachmentSource(Object, frozen=True):
    volume_name: str = msgspec.field(default="", name="persistentVolumeName")


class AttachmentSpec(Object, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(Stored, frozen=True):
    spec: AttachmentSpec = AttachmentSpec()
