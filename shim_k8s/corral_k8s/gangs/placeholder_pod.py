"""What a placeholder pod looks like."""

import random
import re
import string
from typing import Any

from corral_k8s.cluster import Cluster
from corral_k8s.contract import APP_ID, QUEUE, USER_INFO, Identity
from corral_k8s.gangs import members
from corral_k8s.gangs.members import Definition
from corral_k8s.gangs.task_groups import TaskGroup
from corral_k8s.objects import Container, Meta, Pod, PodSpec, Resources
from corral_k8s.records import PodRecord
from corral_k8s.settings import Settings

_NOT_IN_A_NAME = re.compile(r"[^a-z0-9]")
LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


def new_name(app_id: str, role: str) -> str:
    ending = "".join(random.choices(string.ascii_lowercase + string.digits, k=10))
    words = ("tg", app_id.lower()[:28], role.lower()[:20], ending)
    return "-".join(_NOT_IN_A_NAME.sub("-", word) for word in words)


def completed(
    cluster: Cluster, groups: dict[str, TaskGroup], first: PodRecord, pods: list[PodRecord]
) -> dict[str, TaskGroup]:
    """The groups with what their placeholders will count as asking for, and with a topology.

    One that states no topology takes that of its earliest of `pods`. It follows `first` if it has
    no pod yet, or if `first` names a group of sets.
    """
    notes = {each.member.role: each.member.topology for each in reversed(pods) if each.member}
    leading = first.member.topology if first.member else ()
    hardware, done = cluster.hardware, {}
    for role, group in groups.items():
        annotations = group.annotations
        if not members.topology_notes(annotations):
            follows = role not in notes or members.SET_GROUP in dict(leading)
            annotations = annotations | dict(notes.get(role) or (leading if follows else ()))
        container = Container(resources=Resources(dict(group.requests)))
        meta = Meta(namespace=first.subject.namespace, labels=group.labels, annotations=annotations)
        sample = Pod(meta, PodSpec(min(cluster.scheduler_names), containers=(container,)))
        amounts = tuple(sorted(group.amounts.items()))
        amounts = hardware.amounts(hardware.following(sample, ()), sample, amounts)
        done[role] = group._replace(annotations=annotations, amounts=dict(amounts))
    return done


def metadata(
    name: str, role: str, group: TaskGroup, definition: Definition, app: Identity, owner: Pod
) -> dict[str, Any]:
    labels = dict(group.labels)
    # With the definition on it, a placeholder alone is enough to recover from.
    annotations = group.annotations | {
        members.PLACEHOLDER: "true",
        members.TASK_GROUP_NAME: role,
        members.TASK_GROUPS: definition.task_groups,
        members.POLICY: definition.policy,
        members.MENDING: definition.mending,
    }
    annotations.pop(USER_INFO, None)  # Or a task group could have the scheduler vouch for any user.
    for key, value in (APP_ID, app.app_id), (QUEUE, app.queue):
        labels.pop(key, None)
        if value:
            (labels if LABEL_VALUE.fullmatch(value) else annotations)[key] = value
    reference = {
        "apiVersion": "v1",
        "kind": "Pod",
        "name": owner.metadata.name,
        "uid": owner.metadata.uid,
        "controller": False,
        "blockOwnerDeletion": True,
    }
    return {
        "name": name,
        "labels": labels,
        "annotations": {k: v for k, v in annotations.items() if v or k in group.annotations},
        "ownerReferences": [reference],
    }


def spec(group: TaskGroup, owner: Pod, settings: Settings) -> dict[str, Any]:
    container = {
        "name": "pause",
        "image": settings.placeholder_image,
        "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": group.requests, "limits": group.requests},
        "securityContext": {
            "privileged": False,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    security = {
        "runAsNonRoot": settings.placeholder_user != 0,
        "runAsUser": settings.placeholder_user,
        "runAsGroup": settings.placeholder_group,
        "fsGroup": settings.placeholder_fs_group,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    return group.placement | {
        "schedulerName": owner.spec.scheduler_name,
        "containers": [container],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "securityContext": security,
        "priorityClassName": owner.spec.priority_class_name,
        "imagePullSecrets": [{"name": each.name} for each in owner.spec.image_pull_secrets],
    }
