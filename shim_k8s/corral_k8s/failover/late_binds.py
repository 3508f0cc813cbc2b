"""A former leader's bind that lands after we have begun to decide.

A lease is no fence: a request can be under way for longer than any margin. Each bind therefore
carries its leader's epoch. Most late ones fail, since we have written to the pod by then.
"""

import asyncio
import logging
from functools import partial

from corral_k8s.cluster import Cluster
from corral_k8s.failover.lease import EPOCH
from corral_k8s.objects import Pod
from corral_k8s.records import PodRecord, Removal
from corral_proto import si

log = logging.getLogger(__name__)

# A core that is replaced this soon may not have judged the pod, so the next one is asked too.
_SUSPECT_S = 60


def is_late(cluster: Cluster, record: PodRecord, pod: Pod) -> bool:
    """For news of a pod, before the record has taken it in."""
    if not (record.pod and pod.spec.node_name):
        return False
    return pod.metadata.annotations.get(EPOCH, str(cluster.epoch)) != str(cluster.epoch)


def repair(cluster: Cluster, record: PodRecord) -> None:
    """The pod stays where it does no harm. Otherwise it goes, since the others have been told.

    Only the core knows the quotas, so it has the last word on a pod that fits its node.
    """
    cluster.late[record] = None
    asyncio.get_running_loop().call_later(_SUSPECT_S, _acquit, cluster, record)
    clash = _clash(cluster, record)
    message = f"a former leader bound it to {record.node} late, and {clash or 'it fits there'}"
    log.warning("pod %s: %s", record.name, message)
    cluster.events.post(record.subject, "LateBind", message, warning=bool(clash), action="Binding")
    if clash:
        still_due = partial(_clash, cluster, record)
        cluster.remove(record, Removal(si.PREEMPTED_BY_SCHEDULER, message, still_due=still_due))


def _acquit(cluster: Cluster, record: PodRecord) -> None:
    if record.gone or (cluster.synced.is_set() and record not in cluster.removals):
        del cluster.late[record]
    else:
        asyncio.get_running_loop().call_later(_SUSPECT_S, _acquit, cluster, record)


def _clash(cluster: Cluster, record: PodRecord) -> str:
    node = cluster.nodes[record.node]
    others = [each for each in node.pods if each is not record and each not in cluster.removals]
    for name, amount in record.demand.amounts if node.uid else ():
        used = amount + sum(dict(each.demand.amounts).get(name, 0) for each in others)
        if used > node.capacity.get(name, 0):
            return f"that node has no {name} left for it"
    return next(filter(None, (family.clash(record, others) for family in record.families)), "")
