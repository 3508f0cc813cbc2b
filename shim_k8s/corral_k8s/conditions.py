"""Writing why a pod waits into its status."""

import logging
from typing import Any

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.cluster import Cluster
from corral_k8s.objects import Pod
from corral_k8s.pod_writes import patch_status
from corral_k8s.records import FATAL, PodRecord, Reason
from corral_k8s.times import now_stamp

log = logging.getLogger(__name__)

_AT_ONCE = 8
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
                cluster.unreported.add_later(record)

    await cluster.unreported.serve(write, _AT_ONCE)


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
