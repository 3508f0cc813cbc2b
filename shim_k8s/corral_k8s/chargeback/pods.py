"""Noting the pods that end, and finding those that finished while the shim was away."""

import asyncio
import logging
import time

from corral_k8s import contract, times
from corral_k8s.api import Client, Informer
from corral_k8s.chargeback.ended import EndedPod, model_of
from corral_k8s.cluster import Cluster
from corral_k8s.gangs.members import member_of
from corral_k8s.objects import ContainerStatus, Object, Pod, PodStatus
from corral_k8s.quantities import pod_amounts
from corral_k8s.records import PodRecord
from corral_proto import si

log = logging.getLogger(__name__)

FINISHED = "status.phase!=Pending,status.phase!=Running,status.phase!=Unknown"
_LIST_S = 5  # Scheduling waits for it.


class _Terminated(Object, frozen=True):
    finished_at: str | None = None


class _State(Object, frozen=True):
    terminated: _Terminated = _Terminated()


class _ContainerStatus(ContainerStatus, frozen=True):
    state: _State = _State()


class _Status(PodStatus, frozen=True):
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()


class _FinishedPod(Pod, frozen=True):
    status: _Status = _Status()


def note_end(cluster: Cluster, record: PodRecord) -> None:
    """To be called while it still has its node and its application."""
    if record.node and record.app and not record.app.refused:
        identity, removal = record.app.identity, cluster.removals.get(record)
        pod = EndedPod(
            record.uid,
            identity.namespace,
            identity.queue,
            identity.user,
            identity.groups,
            record.demand.amounts,
            _model(cluster, record.node),
            record.started_s,
            record.placeholder,
            removal is not None and removal.cause == si.PREEMPTED_BY_SCHEDULER,
        )
        cluster.charges.ended(time.time_ns(), pod)
        cluster.pod_ended.set()


async def find_finished(client: Client, cluster: Cluster, since_ns: int, fresh: str) -> None:
    """For when all other pods are known. One that has been deleted has left no trace."""
    found: dict[str, tuple[int, EndedPod]] = {}

    def put(pod: _FinishedPod) -> None:
        statuses = (*pod.status.container_statuses, *pod.status.init_container_statuses)
        ends_s = [times.unix_s(each.state.terminated.finished_at) for each in statuses]
        ran = pod.spec.node_name and cluster.owns(pod)
        if ran and (ended_ns := max(ends_s, default=0) * 10**9) > since_ns:
            found[pod.metadata.uid] = ended_ns, _from_object(cluster, pod)

    async def list_for(scheduler: str) -> None:
        selector = f"{FINISHED},spec.schedulerName={scheduler}"
        path, ignore = "/api/v1/pods", lambda _: None
        informer = Informer(
            client, path, _FinishedPod, put, ignore, field_selector=selector, fresh=fresh
        )
        task = asyncio.create_task(informer.run())
        try:
            await informer.synced.wait()
        finally:
            task.cancel()

    try:
        async with asyncio.timeout(_LIST_S):
            await asyncio.gather(*map(list_for, cluster.scheduler_names))
    except TimeoutError:
        log.warning("some pods that finished while Corral was stopped may go uncharged")
    noted = {pod.uid for _, pod in cluster.charges.unsaved()}
    for uid, (ended_ns, pod) in found.items():
        if uid not in noted and uid not in cluster.pods:
            cluster.charges.ended(ended_ns, pod)
            cluster.pod_ended.set()


def _from_object(cluster: Cluster, pod: Pod) -> EndedPod:
    identity = contract.identify(pod, cluster.settings.unique_app_ids, [])
    member, hardware = member_of(pod), cluster.hardware
    return EndedPod(
        pod.metadata.uid,
        identity.namespace,
        identity.queue,
        identity.user,
        identity.groups,
        hardware.amounts(hardware.following(pod, ()), pod, pod_amounts(pod)),
        _model(cluster, pod.spec.node_name),
        times.unix_s(pod.status.start_time),
        placeholder=member is not None and member.placeholder,
        preempted=False,
    )


def _model(cluster: Cluster, name: str) -> str:
    node = cluster.nodes.get(name)
    if node is None:
        return ""
    return node.model if node.sent else model_of(node.labels, cluster.hardware.offer(name).devices)
