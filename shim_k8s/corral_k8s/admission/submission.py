"""A pod, or a workload's template for pods, as one request has it."""

from collections.abc import Mapping, Set
from typing import NamedTuple

import msgspec

from corral_k8s.admission.review import Caller, Request
from corral_k8s.admission.rules import Rules
from corral_k8s.gangs.members import member_of
from corral_k8s.objects import Meta, Object, Pod, PodSpec

# Where each kind keeps its pod. These are all the kinds of which Kubernetes' own controllers,
# which are trusted, make pods.
_TEMPLATE = ("spec", "template")
PATHS = {
    ("", "Pod"): (),
    ("", "ReplicationController"): _TEMPLATE,
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "ReplicaSet"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
}
_OWN_LABELS = {("app.kubernetes.io/name", "corral"), ("app", "yunikorn")}
_MIRROR = "kubernetes.io/config.mirror"


class Site(NamedTuple):
    """All that a decision depends on besides the request."""

    rules: Rules
    scheduler_names: tuple[str, ...]
    own_namespace: str
    namespace_annotations: Mapping[str, str]  # Of the request's namespace.
    protected_classes: Set[str]
    routing: bool = True  # Without it, only what names the scheduler itself is processed.


class _Spec(Object, frozen=True):
    scheduler_name: str = ""
    priority_class_name: str = ""


class _Pod(Object, frozen=True):
    """So little that it reads a pod which the API server has yet to refuse as invalid."""

    metadata: Meta | None = None
    spec: _Spec = _Spec()


class Submission(NamedTuple):
    kind: str
    namespace: str
    caller: Caller
    path: str  # To the pod, as a JSON pointer.
    new: Pod
    old: Pod | None
    has_metadata: bool
    changed: bool

    @property
    def is_pod(self) -> bool:
        return not self.path

    def names_us(self, site: Site) -> bool:
        return self.new.spec.scheduler_name in site.scheduler_names

    def is_processed(self, site: Site) -> bool:
        meta = self.new.metadata
        if not (site.routing or self.names_us(site)):
            return False
        # Anyone can set a label, so it counts only where they cannot make pods.
        if self.namespace == site.own_namespace and meta.labels.items() & _OWN_LABELS:
            return False
        if _MIRROR in meta.annotations and self.caller.username.startswith("system:node:"):
            return False
        # The scheduler has made it as it should be, or else deletes it.
        if self.is_pod and self.names_us(site) and is_placeholder(self.new):
            return False
        return site.rules.processes(self.namespace, site.namespace_annotations)


def is_placeholder(pod: Pod) -> bool:
    return bool((member := member_of(pod)) and member.placeholder)


def read_submission(request: Request) -> Submission | None:
    """None for another kind. Raises ValueError."""
    steps = PATHS.get((request.kind.group, request.kind.kind))
    if steps is None or (raw := _descend(request.object, steps)) is None:
        return None
    before = _descend(request.old_object, steps)
    new = msgspec.json.decode(raw, type=_Pod)
    old = None if before is None else msgspec.json.decode(before, type=_Pod)
    return Submission(
        request.kind.kind,
        request.namespace,
        request.user_info,
        "".join(f"/{step}" for step in steps),
        _as_pod(new),
        _as_pod(old) if old else None,
        new.metadata is not None,
        raw != before,  # One encoder has written both.
    )


def _descend(raw: msgspec.Raw, steps: tuple[str, ...]) -> msgspec.Raw | None:
    for step in steps:
        fields = msgspec.json.decode(raw, type=dict[str, msgspec.Raw] | None) or {}
        if step not in fields:
            return None
        raw = fields[step]
    return None if raw == msgspec.Raw(b"null") else raw


def _as_pod(pod: _Pod) -> Pod:
    spec = PodSpec(pod.spec.scheduler_name, priority_class_name=pod.spec.priority_class_name)
    return Pod(pod.metadata or Meta(), spec)
