"""The label on the leader's own pod, by which the Service finds it.

Readiness would do the same, but a standby that is never ready stalls every rolling update.
"""

import asyncio
import logging
from typing import NoReturn

from corral_k8s.api import ApiError, Client, Informer, UnreachableError
from corral_k8s.backlog import Backlog
from corral_k8s.objects import Meta, Object

log = logging.getLogger(__name__)

LEADER = "corral.io/leader"
_RETRY_S = 1


class _Pod(Object, frozen=True):
    metadata: Meta


async def keep_label(client: Client, namespace: str, own: str, lease: str) -> NoReturn:
    """For as long as it leads, its pod has the label and no other does."""
    path, wrong = f"/api/v1/namespaces/{namespace}/pods", Backlog[str]()

    def put(pod: _Pod) -> None:
        if pod.metadata.name != own:
            wrong.add(pod.metadata.name)

    async def correct(name: str) -> None:
        if not await set_label(client, namespace, name, lease if name == own else None):
            wrong.add_later(name, _RETRY_S)

    wrong.add(own)
    labelled = Informer(
        client, path, _Pod, put, lambda _: wrong.add(own), label_selector=f"{LEADER}={lease}"
    )
    await asyncio.gather(labelled.run(), wrong.serve(correct, 2))
    raise AssertionError("neither ends")


async def set_label(client: Client, namespace: str, pod: str, value: str | None) -> bool:
    """False if it is worth trying again."""
    path, kind = f"/api/v1/namespaces/{namespace}/pods/{pod}", "application/merge-patch+json"
    body = {"metadata": {"labels": {LEADER: value}}}
    try:
        await client.request("PATCH", path, body, content_type=kind, retry=False)
    except (ApiError, UnreachableError) as error:
        status = error.status if isinstance(error, ApiError) else 503
        if status != 404 or value:
            log.warning("could not set label %s of pod %r: %s", LEADER, pod, error)
        return status < 429
    return True
