"""Writing to a pod's status and annotations."""

import logging
from typing import Any

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.records import PodRecord

log = logging.getLogger(__name__)

CALLED_OFF = "corral.io/bind-called-off"


async def patch_status(
    client: Client,
    record: PodRecord,
    status: dict[str, Any],
    metadata: dict[str, Any],
    *,
    retry: bool = True,
) -> bytes:
    """Annotations can be written this way too, with no right to change the pod's spec."""
    body = {"metadata": metadata, "status": status}
    kind = "application/strategic-merge-patch+json"
    path = f"{record.path}/status"
    return await client.request("PATCH", path, body, content_type=kind, retry=retry)


async def call_off_binds(client: Client, record: PodRecord, version: str) -> bytes:
    """One try to take the pod past this version, so that no Binding that names it can land."""
    metadata = {"resourceVersion": version, "annotations": {CALLED_OFF: version}}
    return await patch_status(client, record, {}, metadata, retry=False)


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
