"""HAMi's lock on a node.

The kubelet does not tell a device plugin which pod it is starting, so the plugin takes the one that
the lock names, and removes the lock when it is done. A node therefore starts one pod at a time.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import quote
from weakref import WeakValueDictionary

import msgspec

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.cluster import Cluster
from corral_k8s.gpu_sharing.grants import PHASE
from corral_k8s.hardware.family import PrepareError
from corral_k8s.objects import Meta, Node, Pod
from corral_k8s.patience import at_most
from corral_k8s.records import PodRecord
from corral_k8s.times import now_stamp

log = logging.getLogger(__name__)

LOCK = "hami.io/mutex.lock"
EXPIRY_S = 300
# The watch tells of a release, but not of a holder that has gone.
_LOOK_EVERY_S = 2
_TELL_AFTER_S = 10
# The kubelet may still be starting a pod that has just been deleted, as placeholders often are. It
# would be given the next pod's share.
_GONE_S = 3
_MOST_CONFLICTS = 10


@dataclass(eq=False)
class _Queue:
    """Our pods that wait for one node."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    released: asyncio.Event = field(default_factory=asyncio.Event)


class NodeLocks:
    def __init__(self, cluster: Cluster, client: Client) -> None:
        self._cluster = cluster
        self._client = client
        self._queues: WeakValueDictionary[str, _Queue] = WeakValueDictionary()

    def put_node(self, meta: Meta) -> None:
        if LOCK not in meta.annotations and (queue := self._queues.get(meta.name)):
            queue.released.set()

    @asynccontextmanager
    async def held(self, record: PodRecord, check: Callable[[], None]) -> AsyncIterator[None]:
        """Leaves the lock to the plugin if the pod gets bound. `check` raises to end the wait."""
        node = record.node
        queue = self._queues.setdefault(node, _Queue())
        async with queue.turn:
            check()
            try:
                await self._take(node, record, queue, check)
                check()
                yield
            except Exception:
                await self._release(node, record)  # Even a write that failed may have landed.
                raise
            if record.pod or record.gone or record.node != node:
                await self._release(node, record)

    async def _take(
        self, node: str, record: PodRecord, queue: _Queue, check: Callable[[], None]
    ) -> None:
        seen, since, until, told, conflicts = "", 0.0, 0.0, False, 0
        while conflicts < _MOST_CONFLICTS:
            queue.released.clear()
            meta = await self._read(node)
            text = meta.annotations.get(LOCK, "")
            left_s, now = await self._left_s(text, node), time.monotonic()
            if text != seen:
                seen, since, until, told = text, now, now + left_s, False
            until = min(until, now + left_s)
            if now >= until:
                if await self._write(meta, f"{now_stamp()},{_holder(record)}"):
                    return
                conflicts += 1
                continue
            if now - since > _TELL_AFTER_S and not told:
                told, note = True, f"waiting for the GPU lock of node {node}: {LOCK} is {text}"
                self._cluster.events.post(record.subject, "Scheduling", note, warning=True)
            await at_most(min(_LOOK_EVERY_S, until - now), queue.released.wait())
            check()
        raise PrepareError(f"node {node} keeps changing, so its lock could not be taken")

    async def _left_s(self, text: str, node: str) -> float:
        """How much longer the lock is to be respected."""
        stamp, *holder = text.split(",")
        try:
            age_s = time.time() - datetime.fromisoformat(stamp).timestamp()
        except (ValueError, OverflowError):
            return 0  # There is none, or one that the plugin cannot read and will never remove.
        left_s = EXPIRY_S - max(age_s, 0)
        if left_s <= 0 or len(holder) != 2 or not all(holder):  # Old releases wrote only the time.
            return left_s
        namespace, name = (quote(each, safe="") for each in holder)
        try:
            reply = await self._client.request("GET", f"/api/v1/namespaces/{namespace}/pods/{name}")
            pod = msgspec.json.decode(reply, type=Pod)
        except msgspec.DecodeError:
            return left_s
        except ApiError as error:
            if error.status not in (400, 404):
                raise
            return min(left_s, _GONE_S)
        if not pod.spec.node_name:
            # It is our turn, so one of ours can only be left from a bind that was cut short.
            return 0 if self._cluster.owns(pod) else left_s
        served = pod.metadata.annotations.get(PHASE) in ("success", "failed")
        return (
            0 if served or pod.spec.node_name != node or pod.status.phase != "Pending" else left_s
        )

    async def _release(self, node: str, record: PodRecord) -> None:
        try:
            for _ in range(_MOST_CONFLICTS):
                meta = await self._read(node)
                ours = meta.annotations.get(LOCK, "").partition(",")[2] == _holder(record)
                if not ours or await self._write(meta, None):
                    return
        except (ApiError, UnreachableError, PrepareError) as error:
            log.warning("the GPU lock of node %s is left to the next bind: %s", node, error)

    async def _read(self, node: str) -> Meta:
        reply = await self._client.request("GET", f"/api/v1/nodes/{node}")
        try:
            return msgspec.json.decode(reply, type=Node).metadata
        except msgspec.DecodeError as error:
            raise PrepareError(f"node {node} cannot be read: {error}") from None

    async def _write(self, meta: Meta, text: str | None) -> bool:
        """False if the node has changed since it was read."""
        body = {"metadata": {"resourceVersion": meta.resource_version, "annotations": {LOCK: text}}}
        path = f"/api/v1/nodes/{meta.name}"
        try:
            await self._client.request(
                "PATCH", path, body, content_type="application/merge-patch+json"
            )
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True


def _holder(record: PodRecord) -> str:
    return record.name.replace("/", ",")
