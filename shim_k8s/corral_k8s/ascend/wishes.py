"""What one pod asks for. Pods of one template share the answer."""

from functools import lru_cache
from typing import NamedTuple

from corral_k8s.ascend import names, vnpu
from corral_k8s.ascend.job import Labels, is_npu, job_labels
from corral_k8s.objects import Pod
from corral_k8s.records import PodRecord

_SCHEDULER_ROLE = "scheduler"


class Wish(NamedTuple):
    resource: str = ""  # Empty for a pod with no NPU.
    amount: int = 0
    kind: str = ""  # In its node selector.
    level: str = vnpu.LOW
    dvpp: str = vnpu.SHARE
    labels: Labels = ()
    placeholder: bool = False
    directs: bool = False  # It is its job's scheduler process, which needs no chip.
    fault: str = ""

    @property
    def chip(self) -> str:
        """Empty unless it asks for whole chips."""
        name = self.resource.removeprefix(names.VENDOR)
        return name if name in names.CHIPS else ""

    @property
    def static(self) -> bool:
        return self.resource not in ("", names.CORES) and not self.chip


def read_wish(record: PodRecord, pod: Pod) -> Wish:
    asked = [pair for pair in record.demand.amounts if pair[1] and is_npu(pair[0])]
    meta, fault = pod.metadata, ""
    resource, amount = asked[0] if asked else ("", 0)
    if len(asked) > 1:
        fault = f"a pod can ask for only one of {' and '.join(name for name, _ in asked)}"
    elif resource == names.CORES and _core_users(pod) != [0]:
        fault = f"only a pod's first container can ask for {names.CORES}"
    elif resource and not record.node and names.REAL in meta.annotations and record.pod:
        fault = f"annotation {names.REAL} must not be set on a new pod, which would get no chips"
    return _shared(
        Wish(
            resource,
            amount,
            (pod.spec.node_selector or {}).get(names.KIND, ""),
            meta.labels.get(names.LEVEL, "").lower() or vnpu.LOW,
            meta.labels.get(names.DVPP, "").lower() or vnpu.SHARE,
            job_labels(meta),
            record.placeholder,
            record.member is not None and record.member.role.lower() == _SCHEDULER_ROLE,
            fault,
        )
    )


def _core_users(pod: Pod) -> list[int]:
    return [
        index
        for index, each in enumerate(pod.spec.containers + pod.spec.init_containers)
        if each.resources and each.resources.requests.get(names.CORES, "0") not in ("0", 0)
    ]


@lru_cache(maxsize=4096)
def _shared(wish: Wish) -> Wish:
    return wish
