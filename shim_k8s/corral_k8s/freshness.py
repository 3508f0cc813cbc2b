"""Proving that the API server's cache of pods is up to date, so that the first list may use it.

A list from a cache that lags would lack the last binds before a restart. Where etcd cannot vouch
for the cache, the server therefore reads every pod from etcd, at four times the cost. But a cache
that shows a write made just now has all the earlier ones too.
"""

import logging

import msgspec

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.api.informer import not_older_than
from corral_k8s.cluster import Cluster
from corral_k8s.objects import Pod
from corral_k8s.pod_writes import call_off_binds
from corral_k8s.records import PodRecord

log = logging.getLogger(__name__)

LEAST_NODES = 500  # With fewer, the list is too quick to be worth a write.
_WAITING = {"fieldSelector": "spec.nodeName=,status.phase=Pending", "limit": "100"}


class _Pods(msgspec.Struct):
    items: list[Pod] | None = None


async def fresh_version(client: Client, cluster: Cluster) -> str:
    """That of a write to a waiting pod of ours, or "". If none waits, there is no hurry."""
    if len(cluster.nodes) < LEAST_NODES or cluster.rehearsal:
        return ""
    try:
        params = _WAITING | not_older_than("1")
        page = await client.request("GET", "/api/v1/pods", params=params, retry=False)
        pod = next(filter(cluster.owns, msgspec.json.decode(page, type=_Pods).items or ()), None)
        if pod is None:
            return ""
        meta = pod.metadata
        record = PodRecord(meta.uid, f"{meta.namespace}/{meta.name}")
        written = await call_off_binds(client, record, meta.resource_version)
        version = msgspec.json.decode(written, type=Pod).metadata.resource_version
    except (ApiError, UnreachableError, msgspec.DecodeError, UnicodeDecodeError) as error:
        log.info("the first list of pods may be slow: %s", error)
        return ""
    return "" if version == meta.resource_version else version  # A webhook may undo the change.
