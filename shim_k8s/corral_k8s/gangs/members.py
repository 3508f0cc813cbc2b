"""What a pod says about its gang."""

from collections.abc import Mapping
from typing import NamedTuple

from corral_k8s.contract import PREFIX
from corral_k8s.objects import Pod
from corral_proto.interning import intern

TASK_GROUPS = PREFIX + "task-groups"
TASK_GROUP_NAME = PREFIX + "task-group-name"
POLICY = PREFIX + "schedulingPolicyParameters"
PLACEHOLDER = "internal.yunikorn.apache.org/placeholder"
_OLD_PLACEHOLDER = PREFIX + "placeholder"  # What YuniKorn wrote before 1.6.
MENDING = "corral.io/gang-mending"
# The shim's own: which attempt a pod was bound for, and what it has to remember of that attempt.
ATTEMPT = "corral.io/gang-attempt"
NOTE = "corral.io/gang-state"

KUEUE = "kueue.x-k8s.io/"
REQUIRED = KUEUE + "podset-required-topology"
PREFERRED = KUEUE + "podset-preferred-topology"
UNCONSTRAINED = KUEUE + "podset-unconstrained-topology"
SLICE_LEVEL = KUEUE + "podset-slice-required-topology"
SLICE_SIZE = KUEUE + "podset-slice-size"
SLICE_LAYERS = KUEUE + "podset-slice-required-topology-constraints"
SET_GROUP = KUEUE + "podset-group-name"
TOPOLOGY_KEYS = frozenset(
    {REQUIRED, PREFERRED, UNCONSTRAINED, SLICE_LEVEL, SLICE_SIZE, SLICE_LAYERS, SET_GROUP}
)

VOLCANO = "Volcano PodGroup"
PLUGINS = "scheduler-plugins PodGroup"
WORKLOAD = "Workload"
NATIVE = "PodGroup"

MAX_NAME_CHARS = 253

_VOLCANO_GROUPS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
_VOLCANO_ROLE = "volcano.sh/task-spec"
_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
_VOLCANO_VICTIM = "volcano.sh/preemptable"
_PLUGIN_GROUPS = ("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io")
_ANNOTATIONS = frozenset({TASK_GROUPS, TASK_GROUP_NAME, PLACEHOLDER, ATTEMPT, *_VOLCANO_GROUPS})


Notes = tuple[tuple[str, str], ...]


class GroupKey(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Link(NamedTuple):
    """Names one gang. Only a Workload holds several, by part and replica."""

    group: GroupKey
    part: str = ""
    replica: str = ""


class Definition(NamedTuple):
    """The annotations that define task groups, unparsed."""

    task_groups: str
    policy: str
    mending: str


class Member(NamedTuple):
    link: Link | None
    definition: Definition | None
    role: str  # Its task group, or Volcano's task.
    placeholder: bool
    queue: str  # In Volcano's spelling.
    protected: bool  # Likewise.
    attempt: str
    note: str
    # The kind and name of its controller, and that one's UID.
    owner: str
    owner_uid: str
    running: bool
    topology: Notes = ()


def member_of(pod: Pod) -> Member | None:
    """None for a plain pod."""
    meta, spec = pod.metadata, pod.spec
    labels, annotations = meta.labels, meta.annotations
    if (
        _ANNOTATIONS.isdisjoint(annotations)
        and _PLUGIN_GROUPS[0] not in labels
        and _PLUGIN_GROUPS[1] not in labels
        and not (spec.workload_ref or spec.scheduling_group)
    ):
        return None
    flag = annotations.get(PLACEHOLDER) or annotations.get(_OLD_PLACEHOLDER, "")
    placeholder = flag.lower() in ("1", "t", "true")
    role, definition = annotations.get(TASK_GROUP_NAME, ""), None
    if text := annotations.get(TASK_GROUPS):
        policy, mending = annotations.get(POLICY, ""), annotations.get(MENDING, "")
        definition = Definition(intern(text), intern(policy), mending)
    # YuniKorn reads no PodGroup, so a job written for it keeps its meaning.
    link = None if placeholder or role or definition else _link(pod)
    if link:
        role = annotations.get(_VOLCANO_ROLE) or labels.get(_VOLCANO_ROLE, "")
    owner = next((each for each in meta.owner_references if each.controller), None)
    return Member(
        link,
        definition,
        intern(role[:MAX_NAME_CHARS]),
        placeholder,
        annotations.get(_VOLCANO_QUEUE, "")[:MAX_NAME_CHARS],
        (annotations.get(_VOLCANO_VICTIM) or labels.get(_VOLCANO_VICTIM)) == "false",
        # On a pod that waits, these can only have been copied from another.
        intern(annotations.get(ATTEMPT, "")[:MAX_NAME_CHARS]) if spec.node_name else "",
        annotations.get(NOTE, "") if spec.node_name else "",
        intern(f"{owner.kind}/{owner.name}") if owner else "",
        intern(owner.uid) if owner else "",
        pod.status.phase == "Running",
        topology_notes(annotations),
    )


def topology_notes(annotations: Mapping[str, str]) -> Notes:
    """Kueue's annotations, unparsed."""
    if TOPOLOGY_KEYS.isdisjoint(annotations):
        return ()
    return tuple(
        sorted((key, intern(annotations[key])) for key in TOPOLOGY_KEYS & annotations.keys())
    )


def _link(pod: Pod) -> Link | None:
    meta, spec = pod.metadata, pod.spec

    def key(kind: str, name: str) -> GroupKey:
        return GroupKey(kind, intern(meta.namespace), intern(name[:MAX_NAME_CHARS]))

    if spec.scheduling_group:
        return Link(key(NATIVE, spec.scheduling_group.pod_group_name))
    if ref := spec.workload_ref:
        return Link(key(WORKLOAD, ref.name), ref.pod_group, ref.pod_group_replica_key)
    for kind, values, names in (
        (PLUGINS, meta.labels, _PLUGIN_GROUPS),
        (VOLCANO, meta.annotations, _VOLCANO_GROUPS),
    ):
        if name := values.get(names[0]) or values.get(names[1]):
            return Link(key(kind, name))
    return None
