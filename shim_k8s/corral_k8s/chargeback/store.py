"""Fetching the core's charges at intervals, and keeping them in a ConfigMap."""

import asyncio
import base64
import gzip
import logging
import zlib
from contextlib import suppress
from typing import Annotated

import msgspec

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.chargeback.ended import EndedPod
from corral_k8s.chargeback.pods import find_finished
from corral_k8s.cluster import Cluster
from corral_k8s.own_config_maps import OwnConfigMap
from corral_k8s.patience import at_most
from corral_proto import charges, pb
from corral_proto.json_text import decode

log = logging.getLogger(__name__)

NAME = "corral-charges"
KEY = "charges.json.gz"
VERSION = 1
EVERY_S = 60  # While pods run. One that ends brings the next write forward.
REST_S = 2  # After a write, and a second more for each of these:
_BYTES_PER_S = 20_000
_ANSWER_S = 10
_LAST_WRITE_S = 3
_MAX_BYTES = 1_000_000
_MAX_JSON_BYTES = 64 * 2**20
_MAX_ENDED = 20_000

_Time = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Partition(msgspec.Struct):
    time_ns: _Time
    data: bytes


class _Versioned(msgspec.Struct):
    version: int


class _Stored(_Versioned):
    partitions: dict[str, _Partition]
    ended: list[tuple[_Time, EndedPod]]


class ChargeStore:
    def __init__(self, client: Client, cluster: Cluster, namespace: str) -> None:
        self._client = client
        self._cluster = cluster
        self._config_map = OwnConfigMap(client, namespace, NAME)
        # Loading has failed, or a later release wrote it. A write would lose what it holds.
        self._left_alone = False
        self._unwritten = False  # A pod has ended since the last write.
        self._complaint = ""

    async def load(self, fresh: str = "") -> None:
        """For when the pods and nodes are known. `fresh` is as an informer of pods takes it."""
        self._left_alone, version = True, VERSION
        if not (data := (await self._config_map.read()).binary_data.get(KEY)):
            self._left_alone = False
            return
        try:
            text = zlib.decompressobj(wbits=31).decompress(data, _MAX_JSON_BYTES)
            version = decode(text, _Versioned).version
            if version != VERSION:
                raise ValueError(f"it has version {version}, and this release reads {VERSION}")
            stored = decode(text, _Stored)
        except (ValueError, zlib.error) as error:
            log.warning("the charges in ConfigMap %s are ignored: %s", NAME, error)
            self._left_alone = version > VERSION
            return
        keeper = self._cluster.charges
        for name, each in stored.partitions.items():
            keeper.records[name] = charges.PartitionCharges(
                partition=name, time_ns=each.time_ns, data=each.data
            )
        for ended_ns, pod in stored.ended:
            keeper.ended(ended_ns, pod)
        if times_ns := [each.time_ns for each in stored.partitions.values()]:
            await find_finished(self._client, self._cluster, min(times_ns), fresh)
        self._left_alone = False

    async def run(self) -> None:
        try:
            await self._keep_up()
        finally:
            # Pods that still run are found again after a restart. Those that have ended are not.
            if self._unwritten or self._cluster.pod_ended.is_set():
                await at_most(_LAST_WRITE_S, self._write())

    async def _keep_up(self) -> None:
        cluster = self._cluster
        while True:
            if cluster.apps or cluster.pod_ended.is_set() or self._unwritten:
                self._unwritten |= cluster.pod_ended.is_set()
                cluster.pod_ended.clear()
                await self._fetch()
                await asyncio.sleep(await self._write())
            # Without a first record, a restart would not know since when to look for finished pods.
            patience_s = EVERY_S if cluster.charges.records else REST_S
            await at_most(patience_s, cluster.pod_ended.wait())

    async def _fetch(self) -> None:
        """If the core is away, the last charges are kept, with the pods that have ended since."""
        cluster = self._cluster
        cluster.charges_read.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_S):
                await cluster.synced.wait()
                cluster.notify(pb.Change(read_charges=charges.ReadCharges()))
                await cluster.charges_read.wait()

    async def _write(self) -> float:
        """Returns how long to rest."""
        if self._left_alone:
            return EVERY_S
        keeper = self._cluster.charges
        partitions = {name: _Partition(r.time_ns, r.data) for name, r in keeper.records.items()}
        stored = _Stored(VERSION, partitions, keeper.unsaved()[:_MAX_ENDED])
        data = await asyncio.to_thread(_packed, stored)
        try:
            await self._config_map.write({"binaryData": {KEY: base64.b64encode(data).decode()}})
        except (ApiError, UnreachableError) as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                log.warning("a restart would lose the charges of pods that have ended: %s", error)
            return EVERY_S
        self._unwritten, self._complaint = False, ""
        return REST_S + len(data) / _BYTES_PER_S


def _packed(stored: _Stored) -> bytes:
    while len(data := gzip.compress(msgspec.json.encode(stored), 6)) > _MAX_BYTES and stored.ended:
        del stored.ended[len(stored.ended) // 2 :]
    return data
