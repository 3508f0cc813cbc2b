"""What the family reads from, and writes to, the API server on its own account."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn

import msgspec

from corral_k8s.api import ApiError, Client, Informer, UnreachableError
from corral_k8s.ascend import names
from corral_k8s.ascend.check_code import go_json
from corral_k8s.ascend.inventory import Inventory
from corral_k8s.ascend.jobs import Job, Jobs, Replicas
from corral_k8s.backlog import Backlog
from corral_k8s.cluster import Cluster
from corral_k8s.objects import Meta, Object, Pod
from corral_k8s.own_config_maps import OwnConfigMap
from corral_k8s.quantities import pod_amounts
from corral_proto import topology

log = logging.getLogger(__name__)

_AT_ONCE = 4
_PAUSE_S = 1
_RETRY_S = 10
_TOR_SHARE = "tor-share-cm"
_CUTTING_FAILED = ("NoNPUResource", "NPUSegmentFailed")
_FAILURES = (ApiError, UnreachableError, msgspec.DecodeError)


class _ReplicaSetSpec(Object, frozen=True):
    replicas: int = 1


class _ReplicaSet(Object, frozen=True):
    metadata: Meta = Meta()
    spec: _ReplicaSetSpec = _ReplicaSetSpec()


class _Involved(Object, frozen=True):
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _Event(Object, frozen=True):
    metadata: Meta = Meta()
    involved_object: _Involved = _Involved()
    type: str = ""
    message: str = ""


class _NodeJobs(msgspec.Struct, rename="pascal"):
    node_ip: str
    node_name: str
    job_name: list[str]


class _TorShare(msgspec.Struct, rename="pascal"):
    is_healthy: int = 0
    is_shared_tor: int = 0
    nodes: list[_NodeJobs] = msgspec.field(default_factory=list, name="nodes")


async def read_replica_sets(client: Client, unread: Backlog[Job], jobs: Jobs) -> None:
    """Runs for ever. A cluster has too many ReplicaSets to watch them all for these few."""

    async def read(job: Job) -> None:
        if (owner := job.replica_set) is None:
            return
        if job.replicas:
            await asyncio.sleep(_PAUSE_S)
        namespace = job.first[0].subject.namespace if job.users else ""
        path = f"/apis/apps/v1/namespaces/{namespace}/replicasets/{owner.name}"
        try:
            item = msgspec.json.decode(await client.request("GET", path), type=_ReplicaSet)
            job.replicas = Replicas(item.metadata, item.spec.replicas)
        except _FAILURES as error:
            log.warning("could not read ReplicaSet %s/%r: %s", namespace, owner.name, error)
            if not isinstance(error, ApiError) or error.status >= 429:
                unread.add_later(job, _RETRY_S)
                return
            job.replicas = Replicas()
        jobs.touch(job)

    await unread.serve(read, _AT_ONCE)


async def delete_uncut_pods(client: Client, cluster: Cluster) -> None:
    """Runs for ever. A pod whose slice could not be cut has failed for good, so it is made anew."""
    failed: Backlog[_Involved] = Backlog()

    def put(event: _Event) -> None:
        warned = (event.type, event.involved_object.kind) == ("Warning", "Pod")
        if warned and any(cause in event.message for cause in _CUTTING_FAILED):
            failed.add(event.involved_object)

    async def delete(named: _Involved) -> None:
        path = f"/api/v1/namespaces/{named.namespace}/pods/{named.name}"
        try:
            pod = msgspec.json.decode(await client.request("GET", path), type=Pod)
            ours = cluster.owns(pod) and not cluster.is_outside(pod.spec.node_name)
            stopped = pod.spec.node_name and pod.status.phase in ("Pending", "Failed")
            sliced = names.CORES in dict(pod_amounts(pod))
            if ours and stopped and sliced and pod.metadata.uid == named.uid:
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": named.uid}}
                if cluster.rehearsal:
                    if record := cluster.pods.get(named.uid):
                        cluster.rehearsal.remove(record, "its vNPU was not cut")
                    return
                await client.request("DELETE", path, options)
                log.info("deleted pod %s/%s, whose vNPU was not cut", named.namespace, named.name)
        except _FAILURES as error:
            if not isinstance(error, ApiError) or error.status not in (404, 409):
                log.warning("could not delete pod %s/%r: %s", named.namespace, named.name, error)
                failed.add_later(named, _RETRY_S)

    selector, ignore = "reason=UnexpectedAdmissionError", lambda _: None
    events = Informer(
        client, "/api/v1/events", _Event, put, ignore, field_selector=selector, optional=True
    )
    await asyncio.gather(events.run(), failed.serve(delete, _AT_ONCE))


async def publish_tors(client: Client, changed: asyncio.Event, text: Callable[[], str]) -> NoReturn:
    written, config_map = "{}", OwnConfigMap(client, names.VOLCANO, _TOR_SHARE)
    while True:
        await changed.wait()
        changed.clear()
        try:
            if (wanted := text()) != written:
                await config_map.write({"data": {"global-tor-info": wanted}})
            written = wanted
        except (ApiError, UnreachableError) as error:
            log.warning("could not write ConfigMap %s/%s: %s", names.VOLCANO, _TOR_SHARE, error)
            changed.set()
            await asyncio.sleep(_RETRY_S)
        await asyncio.sleep(_PAUSE_S)


def tor_share(inventory: Inventory, jobs: Jobs) -> str:
    """Each ToR's state, and the jobs on each of its servers."""
    tor_map, found = inventory.site.tor_map, dict[str, _TorShare]()
    nodes = {host.facts.address: name for name, host in inventory.hosts.items() if host.facts}
    servers = {}
    for address, port in tor_map.ports.items() if tor_map else ():
        server = servers[address] = _NodeJobs(address, nodes.get(address, ""), [])
        found.setdefault(port.tor, _TorShare()).nodes.append(server)
    by_node = {each.node_name: each for each in servers.values() if each.node_name}
    for job in jobs.all.values():
        for user in job.users.values():
            if user.wish.resource and (place := inventory.port(user.node)) and user.node in by_node:
                tor, listed = found[place.tor], by_node[user.node].job_name
                listed += [job.info.name] * (job.info.name not in listed)
                state = 2 if topology.EXCLUSIVE in user.marks else topology.SHARED in user.marks
                tor.is_shared_tor = max(tor.is_shared_tor, int(state))
                tor.is_healthy |= topology.DEGRADED in user.marks
    return go_json(found)
