"""Keeping the queues' usage history, which the core cannot keep itself, in a ConfigMap."""

import asyncio
import logging
from typing import Annotated

import msgspec

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.cluster import Cluster
from corral_k8s.own_config_maps import OwnConfigMap
from corral_proto import pb
from corral_proto.json_text import decode

log = logging.getLogger(__name__)

NAME = "corral-usage"
KEY = "usage.json"
VERSION = 1
MAX_BYTES = 950 << 10
_RETRY_WRITE_S = 60


class _Partition(msgspec.Struct):
    time_ns: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
    queues: dict[str, dict[str, Annotated[float, msgspec.Meta(ge=0)]]]


class _Versioned(msgspec.Struct):
    version: int


class _History(_Versioned):
    partitions: dict[str, _Partition]


class UsageStore:
    def __init__(self, client: Client, cluster: Cluster, namespace: str) -> None:
        self._cluster = cluster
        self._config_map = OwnConfigMap(client, namespace, NAME)
        # Loading has failed, or a later release wrote it. A write would lose what it holds.
        self._left_alone = False

    async def load(self) -> None:
        self._left_alone, version = True, VERSION
        if not (text := (await self._config_map.read()).data.get(KEY)):
            self._left_alone = False
            return
        try:
            version = decode(text, _Versioned).version
            if version != VERSION:
                raise ValueError(f"it has version {version}, and this release reads {VERSION}")
            partitions = decode(text, _History).partitions
        except ValueError as error:
            log.warning("the usage history in ConfigMap %s is ignored: %s", NAME, error)
            self._left_alone = version > VERSION
            return
        for name, partition in partitions.items():
            usage = self._cluster.usage[name] = pb.Usage(partition=name, time_ns=partition.time_ns)
            for path, resources in partition.queues.items():
                usage.queues.add(path=path, resources=resources)
        self._left_alone = False

    async def run(self) -> None:
        complaint = ""
        while not self._left_alone:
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

    async def _write(self) -> None:
        partitions = {
            name: _Partition(usage.time_ns, {q.path: dict(q.resources) for q in usage.queues})
            for name, usage in self._cluster.usage.items()
        }
        await self._config_map.write({"data": {KEY: _fitted(_History(VERSION, partitions))}})


def _fitted(history: _History) -> str:
    """A ConfigMap holds 1 MiB. The queues that have used least lose least by being left out."""
    while len(data := msgspec.json.encode(history)) > MAX_BYTES:
        queues = max((each.queues for each in history.partitions.values()), key=len)
        if not queues:
            break
        least_first = sorted(queues, key=lambda path: max(queues[path].values(), default=0))
        for path in least_first[: len(queues) // 10 + 1]:
            del queues[path]
    return data.decode()
