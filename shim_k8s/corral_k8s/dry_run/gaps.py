"""What a pod uses that Corral refuses or passes over.

A pod that runs is judged as if it waited, since the next one of its template will.
"""

from collections.abc import Iterator
from functools import lru_cache

from corral_k8s import contract
from corral_k8s.cluster import Cluster
from corral_k8s.gangs import pod_groups
from corral_k8s.gangs.members import TASK_GROUPS
from corral_k8s.gangs.task_groups import read_policy, read_task_groups
from corral_k8s.objects import Pod
from corral_k8s.predicates.demands import demands_of
from corral_k8s.records import PodRecord

WAITS = "waits"
IGNORED = "ignored"

# How every obstacle that will never go by itself is worded.
_REFUSAL = "Corral does not"
_OLD_USER_LABEL = contract.PREFIX + "username"
# Labels and annotations of a pod or its PodGroup that only Volcano's plugins act on.
_VOLCANO_KEYS = frozenset(
    {
        "sla-waiting-time",
        "volcano.sh/cooldown-time",
        "volcano.sh/jdb-max-unavailable",
        "volcano.sh/jdb-min-available",
        "volcano.sh/numa-topology-policy",
        "volcano.sh/resource-strategy-scoring-type",
        "volcano.sh/revocable-zone",
        "volcano.sh/sla-waiting-time",
        "volcano.sh/task-priority",
        "volcano.sh/task-topology-affinity",
        "volcano.sh/task-topology-anti-affinity",
        "volcano.sh/task-topology-task-order",
    }
)
_VOLCANO_SHARES = ("volcano.sh/vgpu-", "volcano.sh/gpu-")


def gaps(cluster: Cluster, record: PodRecord, pod: Pod) -> Iterator[tuple[str, str]]:
    """Each with its effect."""
    for obstacle in _obstacles(cluster, record, pod):
        if _REFUSAL in obstacle:
            yield WAITS, str(obstacle)
    for warning in _warnings(cluster, record, pod):
        yield IGNORED, warning


def _obstacles(cluster: Cluster, record: PodRecord, pod: Pod) -> Iterator[str]:
    yield record.obstacle
    yield demands_of(pod).blocked
    yield pod_groups.obstacle(cluster, record)
    for family in record.families:
        yield family.unsupported(pod)


def _warnings(cluster: Cluster, record: PodRecord, pod: Pod) -> list[str]:
    meta, member, found = pod.metadata, record.member, list(record.demand.warnings)
    contract.identify(pod, cluster.settings.unique_app_ids, found)
    if _OLD_USER_LABEL in meta.labels and contract.USER_INFO not in meta.annotations:
        found.append(f"label {_OLD_USER_LABEL} is ignored, so the user is {contract.NOBODY}")
    if member and member.definition:
        read_policy(member.definition, found)
        found += _task_group_faults(member.definition.task_groups)
    group = cluster.gangs.groups.get(member.link.group) if member and member.link else None
    for each in (meta, group.meta) if group else (meta,):
        keys = _VOLCANO_KEYS.intersection([*each.labels, *each.annotations])
        found += [f"{key} is ignored: only Volcano acts on it" for key in sorted(keys)]
    found += [
        f"{name} is only counted: no GPU is chosen for Volcano's device plugin"
        for name, _ in record.demand.amounts
        if name.startswith(_VOLCANO_SHARES)
    ]
    return found


@lru_cache(maxsize=64)
def _task_group_faults(text: str) -> tuple[str, ...]:
    try:
        read_task_groups(text)
    except ValueError as error:
        return (f"annotation {TASK_GROUPS} is ignored, so there is no gang: {error}",)
    return ()
