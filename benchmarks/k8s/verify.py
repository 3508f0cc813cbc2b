"""Checks where a contender put the pods."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from benchmarks.k8s import workloads
from benchmarks.k8s.workloads import ZONES, Workload, index_of, named
from benchmarks.verify import BenchmarkError


def verify(work: Workload, node_of_pod: Mapping[str, str]) -> None:
    if set(node_of_pod) != {named("pod", n) for n in range(work.pending)}:
        raise BenchmarkError(f"{len(node_of_pod)} of {work.pending} pods were bound")
    nodes = {named("node", n) for n in range(work.nodes)}
    running = work.running // work.nodes
    for node, count in Counter(node_of_pod.values()).items():
        if node not in nodes:
            raise BenchmarkError(f"a pod was bound to {node!r}, which does not exist")
        # With these pods, memory never runs out before CPU does.
        used = running * workloads.RUNNING_MILLICPU + count * workloads.PENDING_MILLICPU
        if used > workloads.NODE_MILLICPU or running + count > workloads.NODE_PODS:
            raise BenchmarkError(f"{node} is overcommitted")
    if work.constrained:
        applications = defaultdict(list)
        for pod, node in node_of_pod.items():
            applications[index_of(pod) // work.per_application].append(index_of(node))
        for application, hosts in applications.items():
            _verify_spread(named("new", application), hosts)


def _verify_spread(application: str, hosts: list[int]) -> None:
    if len(set(hosts)) < len(hosts):
        raise BenchmarkError(f"two pods of {application} share a node")
    per_zone = [sum(host % ZONES == zone for host in hosts) for zone in range(ZONES)]
    if max(per_zone) - min(per_zone) > 1:
        raise BenchmarkError(f"{application} is skewed over the zones: {per_zone}")
