"""Writing why a pod waits into its status."""

import asyncio
import logging
from typing import Any

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.cluster import Cluster
from corral_k8s.objects import Pod
from corral_k8s.records import FATAL, PodRecord, Reason
from corral_k8s.times import now_stamp

log = logging.getLogger(__name__)

_AT_ONCE = 8
RETRY_S = 10
# The pod has gone or changed. The watch will say which, and that brings it back here.
_OVERTAKEN = (404, 409)


async def write_conditions(client: Client, cluster: Cluster) -> None:
    """Runs for ever."""

    async def write(record: PodRecord) -> None:
        pod, reason = record.pod, record.reason
        if not (pod and reason and record.waiting) or not (status := _status(pod, reason)):
            return
        # The server accepts such a patch on a bound pod too. The version makes it fail there.
        guard = {"resourceVersion": pod.metadata.resource_version}
        try:
            await patch_status(client, record, status, guard)
        except (ApiError, UnreachableError) as error:
            if not isinstance(error, ApiError) or error.status not in _OVERTAKEN:
                log.warning("could not write the status of pod %s: %s", record.name, error)
                asyncio.get_running_loop().call_later(RETRY_S, cluster.unreported.add, record)

    await cluster.unreported.serve(write, _AT_ONCE)


async def patch_status(
    client: Client,
    record: PodRecord,
    status: dict[str, Any],
    metadata: dict[str, Any],
    *,
    retry: bool = True,
) -> None:
    """Annotations can be written this way too, with no right to change the pod's spec."""
    body = {"metadata": metadata, "status": status}
    kind = "application/strategic-merge-patch+json"
    await client.request("PATCH", f"{record.path}/status", body, content_type=kind, retry=retry)


async def annotate(
    client: Client, record: PodRecord, notes: dict[str, str], status: dict[str, Any] | None = None
) -> bool:
    """An empty value removes the key. Returns False if it is worth trying again."""
    metadata = {"uid": record.uid, "annotations": {k: v or None for k, v in notes.items()}}
    try:
        await patch_status(client, record, status or {}, metadata)
    except (ApiError, UnreachableError) as error:
        # 422 is the answer if another pod has taken the name.
        if not isinstance(error, ApiError) or error.status not in (404, 422):
            log.warning("could not write %s on pod %s: %s", min(notes), record.name, error)
            return False
    return True


def _status(pod: Pod, reason: Reason) -> dict[str, Any]:
    """Empty if the pod says so already."""
    if reason.kind in FATAL:
        return {"phase": "Failed", "reason": reason.kind, "message": reason.message}
    old = next((each for each in pod.status.conditions if each.type == "PodScheduled"), None)
    if old and (old.reason, old.message) == reason:
        return {}
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": reason.kind,
        "message": reason.message,
    }
    if old is None:
        condition["lastTransitionTime"] = now_stamp()
    return {"conditions": [condition]}
