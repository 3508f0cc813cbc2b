"""Which workload and role a pod is of, and its index there, by its controller's labels."""

from typing import NamedTuple

from corral_k8s.gangs.members import KUEUE
from corral_k8s.gangs.task_groups import MAX_MEMBERS
from corral_k8s.objects import Meta
from corral_k8s.topology.terms import whole_number
from corral_k8s.typed_text import trimmed
from corral_proto.interning import intern

_LWS = "leaderworkerset.sigs.k8s.io/"
_JOBSET = "jobset.sigs.k8s.io/"
_KUBEFLOW = "training.kubeflow.org/"

# In each list the first that a pod has counts.
_WORKLOADS = (
    _JOBSET + "jobset-name",
    _KUBEFLOW + "job-name",
    "volcano.sh/job-name",
    "ray.io/cluster",
    "spark-app-selector",
    KUEUE + "pod-group-name",
)
_ROLES = (
    _JOBSET + "replicatedjob-name",
    _KUBEFLOW + "replica-type",
    _KUBEFLOW + "job-role",
    "volcano.sh/task-spec",
    "ray.io/group",
    "spark-role",
)
# These count through all the roles of a workload, and the rest through one.
_OVERALL_INDEXES = (KUEUE + "pod-group-pod-index", _LWS + "worker-index")
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_INDEXES = (
    *_OVERALL_INDEXES,
    _KUBEFLOW + "replica-index",
    "volcano.sh/task-index",
    _COMPLETION_INDEX,
    "apps.kubernetes.io/pod-index",
)
_INDEX_LABEL = KUEUE + "pod-group-pod-index-label"
_OFFSET = KUEUE + "pod-index-offset"


class Place(NamedTuple):
    workload: str = ""
    role: str = ""
    number: int | None = None  # Its index.
    job: int = 0  # Which of a JobSet's replicas the index is in.
    overall: bool = False
    fault: str = ""


def place_of(meta: Meta) -> Place:
    labels, annotations = meta.labels, meta.annotations
    workload = next((labels[key] for key in _WORKLOADS if key in labels), "")
    role = next((labels[key] for key in _ROLES if key in labels), "")
    if name := labels.get(_LWS + "name"):
        # A leader is a role of its own only if its template says something else.
        workload = f"{name}/{labels.get(_LWS + 'group-index', '')}"
    elif not workload:
        workload = next((f"{o.kind}/{o.name}" for o in meta.owner_references if o.controller), "")
    place = Place(intern(workload[:253]), intern(role))

    named = trimmed(annotations.get(_INDEX_LABEL, ""))
    key = named or next((key for key in _INDEXES if key in labels), _COMPLETION_INDEX)
    # Before Kubernetes 1.28, a Job's index was only an annotation.
    index = whole_number(labels.get(key) or annotations.get(key, ""))
    offset = whole_number(annotations.get(_OFFSET) or "0")
    limits = f"a number from 0 to {MAX_MEMBERS}"
    if offset is None:
        return place._replace(fault=f"annotation {_OFFSET} must be {limits}")
    if index is None and named:
        fault = f"annotation {_INDEX_LABEL} names label {named[:80]!r}, which must be {limits}"
        return place._replace(fault=fault)
    if index is None or index < offset:
        return place
    job = whole_number(labels.get(_JOBSET + "job-index", "")) if key == _COMPLETION_INDEX else 0
    overall = bool(named) or key in _OVERALL_INDEXES
    return place._replace(number=index - offset, job=job or 0, overall=overall)
