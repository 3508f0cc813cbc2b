"""Keeping the queues' usage history, which the core cannot keep itself, in a ConfigMap."""

import asyncio
import logging
from typing import Annotated

import msgspec

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.cluster import Cluster
from corral_k8s.objects import ConfigMap
from corral_proto import pb

log = logging.getLogger(__name__)

NAME = "corral-usage"
KEY = "usage.json"
VERSION = 1
_RETRY_READ_S = 1
_RETRY_WRITE_S = 60


class _Partition(msgspec.Struct):
    time_ns: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
    queues: dict[str, dict[str, Annotated[float, msgspec.Meta(ge=0)]]]


class _Versioned(msgspec.Struct):
    version: int


class _History(_Versioned):
    partitions: dict[str, _Partition]


class _List(msgspec.Struct):
    items: list[ConfigMap]


class UsageStore:
    def __init__(self, client: Client, cluster: Cluster, namespace: str) -> None:
        self._client = client
        self._cluster = cluster
        self._path = f"/api/v1/namespaces/{namespace}/configmaps"
        self._newer = False  # A later release wrote it, and may come back for it.

    async def load(self) -> None:
        if not (text := await self._read()):
            return
        try:
            version = msgspec.json.decode(text, type=_Versioned).version
            self._newer = version > VERSION
            if version != VERSION:
                raise ValueError(f"it has version {version}, and this release reads {VERSION}")
            partitions = msgspec.json.decode(text, type=_History).partitions
        except (ValueError, RecursionError) as error:
            log.warning("the usage history in ConfigMap %s is ignored: %s", NAME, error)
            return
        for name, partition in partitions.items():
            usage = self._cluster.usage[name] = pb.Usage(partition=name, time_ns=partition.time_ns)
            for path, resources in partition.queues.items():
                usage.queues.add(path=path, resources=resources)

    async def run(self) -> None:
        complaint = ""
        while not self._newer:
            await self._cluster.usage_changed.wait()
            self._cluster.usage_changed.clear()
            try:
                await self._write()
            except (ApiError, UnreachableError) as error:
                if str(error) != complaint:
                    complaint = str(error)
                    log.warning("a restart would lose the usage history: %s", error)
                self._cluster.usage_changed.set()
                await asyncio.sleep(_RETRY_WRITE_S)

    async def _read(self) -> str:
        """A list needs no right that following the config does not."""
        params = {"fieldSelector": f"metadata.name={NAME}"}
        while True:
            try:
                reply = await self._client.request("GET", self._path, params=params)
                items = msgspec.json.decode(reply, type=_List).items
            except (ApiError, UnreachableError, msgspec.DecodeError) as error:
                log.warning("could not read ConfigMap %s: %s", NAME, error)
                if isinstance(error, ApiError) and error.status in (403, 404):
                    return ""
                await asyncio.sleep(_RETRY_READ_S)
            else:
                return items[0].data.get(KEY, "") if items else ""

    async def _write(self) -> None:
        partitions = {
            name: _Partition(usage.time_ns, {q.path: dict(q.resources) for q in usage.queues})
            for name, usage in self._cluster.usage.items()
        }
        text = msgspec.json.encode(_History(VERSION, partitions)).decode()
        # Server-side apply creates it too, under a rule that can be limited to this one name.
        await self._client.request(
            "PATCH",
            f"{self._path}/{NAME}",
            {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": NAME},
                "data": {KEY: text},
            },
            content_type="application/apply-patch+yaml",
            params={"fieldManager": "corral", "force": "true"},
        )
