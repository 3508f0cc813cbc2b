"""What a job and its pods say of themselves."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from corral_k8s.ascend import names
from corral_k8s.objects import Meta, Pod

JOB_LABELS = (
    names.RING_CONTROLLER,
    names.STRATEGY_310,
    names.DUO,
    names.DISTRIBUTED,
    names.TOR_AFFINITY,
    names.FAULT_SCHEDULING,
    names.RETRY_TIMES,
    names.POD_RESCHEDULING,
    names.PROCESS_RECOVERY,
    names.ELASTIC,
    names.SUB_HEALTH_STRATEGY,
)
GRACE_EXIT, FORCE_EXIT, IGNORE = "graceExit", "forceExit", "ignore"

Labels = tuple[tuple[str, str], ...]

_NPU = re.compile(r"huawei\.com/(npu-core|Ascend(910|310P|310)(-\d+c[.\w]*)?)")


class JobInfo(NamedTuple):
    name: str  # Of its PodGroup's owner, such as the AscendJob.
    uid: str  # Likewise.
    # Only JOB_LABELS, in lower case. Where its parts disagree, their values are joined with "|".
    labels: Mapping[str, str]
    annotations: Mapping[str, str]

    @property
    def sub_health_strategy(self) -> str:
        value = self.labels.get(names.SUB_HEALTH_STRATEGY)
        return next((each for each in (FORCE_EXIT, IGNORE) if each.lower() == value), GRACE_EXIT)


def job_labels(meta: Meta) -> Labels:
    """Those of a pod or PodGroup that say something of its job."""
    return tuple([(key, value.lower()) for key in JOB_LABELS if (value := meta.labels.get(key))])


def read_job(group: Meta, pods: Iterable[Labels], replica_set: Meta | None = None) -> JobInfo:
    found: dict[str, set[str]] = {}
    for labels in (job_labels(group), *pods):
        for key, value in labels:
            found.setdefault(key, set()).add(value)
    owner = group.owner_references[0] if group.owner_references else group
    joined = {key: "|".join(sorted(values)) for key, values in found.items()}
    more = replica_set.annotations if replica_set else {}
    return JobInfo(owner.name, owner.uid, joined, group.annotations | more)


def is_npu(resource: str) -> bool:
    """Whole chips, AI cores, or slices that were cut in advance."""
    return resource.startswith(names.VENDOR) and _NPU.fullmatch(resource) is not None


def asks_for_npus(pod: Pod) -> bool:
    for container in pod.spec.containers + pod.spec.init_containers:
        for resource in container.resources.requests if container.resources else ():
            if is_npu(resource):
                return True
    return False


class _Variable(msgspec.Struct):
    name: str = ""
    value: str = ""


def rank_text(pod: Pod) -> str:
    """The operator's annotation, or else the index that Volcano's controller gives. May be ""."""
    if names.RANK in pod.metadata.annotations:
        return pod.metadata.annotations[names.RANK]
    for container in pod.spec.containers:
        with suppress(msgspec.DecodeError):
            for variable in msgspec.json.decode(container.env, type=list[_Variable]):
                if variable.name == "VC_TASK_INDEX":
                    return variable.value
    return ""
