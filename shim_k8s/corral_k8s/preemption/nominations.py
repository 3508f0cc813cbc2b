"""Keeping on a pod the node that is being cleared for it, and how often it has had victims."""

from corral_k8s.api import Client
from corral_k8s.cluster import Cluster
from corral_k8s.objects import Pod
from corral_k8s.pod_writes import annotate
from corral_k8s.records import Nomination, PodRecord

ROUNDS = "corral.io/preemption-rounds"
REPLACES = "corral.io/replaces"

_AT_ONCE = 16
_NONE = Nomination()


def recall(cluster: Cluster, record: PodRecord, pod: Pod) -> None:
    """For a waiting pod that is seen for the first time."""
    if pod.status.nominated_node_name or ROUNDS in pod.metadata.annotations:
        cluster.nominations[record] = _shown(pod)


def nominate(
    cluster: Cluster, record: PodRecord, node: str, rounds: int | None = None, placeholder: str = ""
) -> None:
    """An empty `node` ends the nomination. Its rounds count for as long as the pod waits."""
    old = cluster.nominations.get(record, _NONE)
    new = Nomination(node, old.rounds if rounds is None else rounds, placeholder)
    if new != old:
        cluster.nominations[record] = new
        cluster.unnominated.add(record)


def node_of(cluster: Cluster, record: PodRecord) -> str:
    return cluster.nominations.get(record, _NONE).node


def placeholder_of(cluster: Cluster, record: PodRecord) -> PodRecord | None:
    """The one that it is to replace, if that is still there."""
    found = cluster.pods.get(cluster.nominations.get(record, _NONE).placeholder)
    return found if found and found.placeholder and found.app is record.app else None


def compare(cluster: Cluster, record: PodRecord, pod: Pod) -> None:
    """Writes may overtake each other, so what the watch shows has the last word."""
    if record.pod is None:
        cluster.nominations.pop(record, None)
    if _shown(pod) != cluster.nominations.get(record, _NONE):
        cluster.unnominated.add(record)


async def write_nominations(client: Client, cluster: Cluster) -> None:
    """Runs for ever."""

    async def write(record: PodRecord) -> None:
        if cluster.is_outside(record.node):
            return
        node, rounds, placeholder = cluster.nominations.get(record, _NONE)
        status = {"nominatedNodeName": node or None}
        notes = {ROUNDS: str(rounds or ""), REPLACES: placeholder}
        if not (record.gone or await annotate(client, record, notes, status)):
            cluster.unnominated.add_later(record)

    await cluster.unnominated.serve(write, _AT_ONCE)


def _shown(pod: Pod) -> Nomination:
    text = pod.metadata.annotations.get(ROUNDS, "")
    rounds = int(text) if text.isascii() and text.isdigit() and len(text) < 4 else 0
    placeholder = pod.metadata.annotations.get(REPLACES, "")
    return Nomination(pod.status.nominated_node_name, rounds, placeholder)
