"""Finding room again for a gang that another scheduler left in mid-swap.

YuniKorn deletes a placeholder and then binds its heir, and notes nowhere which node that was for.
Left to compete, the heir could lose the room, and its gang would run short.
"""

import time
from collections import Counter, defaultdict
from itertools import chain

from corral_k8s.cluster import Cluster
from corral_k8s.gangs.state import Gang, Reservation
from corral_k8s.gangs.task_groups import DEFAULT_TIMEOUT_S
from corral_k8s.preemption import nominations
from corral_k8s.records import AppRecord, NodeRecord, PodRecord


def nominate_heirs(cluster: Cluster, app: AppRecord, gang: Gang, reservation: Reservation) -> None:
    """For a gang that is first seen with some of its pods bound."""
    placeholders = [each for each in app.pods if each.placeholder and each.node]
    timeout_s = reservation.policy.timeout_s or DEFAULT_TIMEOUT_S
    if not placeholders and time.time() - app.identity.created_s > timeout_s:
        return  # Its swap is long over.
    heirs = _heirs(cluster, gang, reservation)
    if not heirs:
        return
    promised: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for record, nomination in cluster.nominations.items():
        promised[nomination.node].update(dict(record.demand.amounts))
    leaving = [each for each in placeholders if cluster.leaving(each)]
    for record in leaving:
        promised[record.node].subtract(dict(record.demand.amounts))
    for waiting in heirs:
        for node in chain((cluster.nodes[each.node] for each in leaving), cluster.nodes.values()):
            while waiting and _fits(cluster, waiting[-1], node, promised[node.name]):
                promised[node.name].update(dict(waiting[-1].demand.amounts))
                nominations.nominate(cluster, waiting.pop(), node.name)
            if not waiting:
                break


def _heirs(cluster: Cluster, gang: Gang, reservation: Reservation) -> list[list[PodRecord]]:
    """For each task group, as many of its waiting pods as it lacks room for."""
    gaps = Counter({role: group.min_member for role, group in reservation.groups.items()})
    gaps.subtract(role for each, role in reservation.placeholders.pods.items() if each.node)
    waiting = defaultdict(list)
    for record, role in gang.live.pods.items():
        if record.node or nominations.node_of(cluster, record):
            gaps[role] -= 1
        elif record.pod:
            waiting[role].append(record)
    return [pods[-gaps[role] :] for role, pods in waiting.items() if gaps[role] > 0]


def _fits(cluster: Cluster, record: PodRecord, node: NodeRecord, promised: Counter[str]) -> bool:
    return all(
        node.used.get(name, 0) + promised[name] + amount <= node.capacity.get(name, 0)
        for name, amount in record.demand.amounts
    ) and not cluster.predicates.refusal(record.uid, node.name)
