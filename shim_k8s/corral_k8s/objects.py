"""Kubernetes objects, cut down to the fields that the shim reads.

Structs are frozen, and lists are tuples, so that parts of a pod can serve as cache keys. Nothing
here can form a cycle, so the garbage collector is told to leave them alone.
"""

import msgspec

# A string such as "500m". Servers send strings; people write bare numbers too.
Quantity = str | int | float


class Object(msgspec.Struct, rename="camel", frozen=True, gc=False):
    pass


class OwnerReference(Object, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Meta(Object, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    # RFC 3339, such as "2026-01-02T03:04:05Z".
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None


class Named(Object, frozen=True):
    name: str = ""


class Requirement(Object, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Object, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class NodeSelectorTerm(Object, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Object, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class PreferredNodeTerm(Object, frozen=True):
    weight: int = 0
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Object, frozen=True):
    required: NodeSelector | None = msgspec.field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[PreferredNodeTerm, ...] = msgspec.field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class PodAffinityTerm(Object, frozen=True):
    label_selector: LabelSelector | None = None
    topology_key: str = ""
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PreferredPodTerm(Object, frozen=True):
    weight: int = 0
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinity(Object, frozen=True):
    required: tuple[PodAffinityTerm, ...] = msgspec.field(
        default=(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[PreferredPodTerm, ...] = msgspec.field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Object, frozen=True):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Object, frozen=True):
    max_skew: int = 1
    topology_key: str = ""
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class Toleration(Object, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class Taint(Object, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class Resources(Object, frozen=True):
    requests: dict[str, Quantity] = {}


class ContainerPort(Object, frozen=True):
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = ""


class Container(Object, frozen=True):
    name: str = ""
    resources: Resources | None = None
    ports: tuple[ContainerPort, ...] = ()
    # "Always" makes an init container a sidecar.
    restart_policy: str = ""
    # Seldom read, and often long.
    env: msgspec.Raw = msgspec.Raw(b"[]")

    def __post_init__(self) -> None:
        # As decoded it is a view, which would keep a whole page of a list in memory.
        msgspec.structs.force_setattr(self, "env", self.env.copy())


class ClaimSource(Object, frozen=True):
    claim_name: str = ""
    read_only: bool = False


class EphemeralSource(Object, frozen=True):
    """The claim is named after the pod and the volume."""


class DiskSource(Object, frozen=True):
    """A disk named in the pod itself. Each kind sets the fields that identify it."""

    volume_id: str = msgspec.field(default="", name="volumeID")
    pd_name: str = ""
    iqn: str = ""
    monitors: tuple[str, ...] = ()
    pool: str = ""
    image: str = ""
    disk_uri: str = msgspec.field(default="", name="diskURI")
    read_only: bool = False


class Volume(Object, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    aws_elastic_block_store: DiskSource | None = None
    gce_persistent_disk: DiskSource | None = None
    iscsi: DiskSource | None = None
    rbd: DiskSource | None = None
    azure_disk: DiskSource | None = None
    cinder: DiskSource | None = None
    portworx_volume: DiskSource | None = None


class PodClaim(Object, frozen=True):
    """In a pod's spec, and in its status once the claim has been made from its template."""

    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class WorkloadRef(Object, frozen=True):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class SchedulingGroup(Object, frozen=True):
    pod_group_name: str = ""


class PodSpec(Object, frozen=True):
    scheduler_name: str = ""
    node_name: str = ""
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    image_pull_secrets: tuple[Named, ...] = ()
    active_deadline_seconds: int = 0
    termination_grace_period_seconds: int = 30
    # The two spellings of Kubernetes' own gangs.
    workload_ref: WorkloadRef | None = None
    scheduling_group: SchedulingGroup | None = None


class PodCondition(Object, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class ContainerStatus(Object, frozen=True):
    name: str = ""
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] | None = None


class PodStatus(Object, frozen=True):
    phase: str = ""
    start_time: str | None = None
    nominated_node_name: str = ""
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()


class Pod(Object, frozen=True):
    metadata: Meta = Meta()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class NodeSpec(Object, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Object, frozen=True):
    type: str = ""
    status: str = ""
    last_transition_time: str | None = None


class NodeAddress(Object, frozen=True):
    type: str = ""
    address: str = ""


class NodeStatus(Object, frozen=True):
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[NodeCondition, ...] = ()
    addresses: tuple[NodeAddress, ...] = ()


class Node(Object, frozen=True):
    metadata: Meta = Meta()
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Namespace(Object, frozen=True):
    metadata: Meta = Meta()


class PriorityClass(Object, frozen=True):
    metadata: Meta = Meta()
    value: int = 0
    preemption_policy: str = ""


class BudgetMeta(Meta, frozen=True):
    generation: int = 0


class BudgetSpec(Object, frozen=True):
    selector: LabelSelector | None = None


class BudgetStatus(Object, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0


class PodDisruptionBudget(Object, frozen=True):
    metadata: BudgetMeta = BudgetMeta()
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class ConfigMap(Object, frozen=True):
    metadata: Meta = Meta()
    data: dict[str, str] = {}
    # Decoded from base64.
    binary_data: dict[str, bytes] = {}
