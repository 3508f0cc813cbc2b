"""The conversation with the core: register, replay, keep it up to date, and start over."""

import asyncio
import logging
from collections import deque
from importlib.metadata import version
from typing import NoReturn

from corral_k8s import changes, replies
from corral_k8s.cluster import Cluster
from corral_k8s.configuration import Configuration
from corral_proto import pb, si
from corral_proto.connection import MAX_MESSAGE_BYTES, Connection, ConnectionLostError, Connector

log = logging.getLogger(__name__)

_FIRST_RETRY_S = 0.1
_LONGEST_RETRY_S = 5.0
_GATHER_S = 0.01  # A message costs as much as many changes, so let them pile up a little.


class Link:
    def __init__(self, connect: Connector, cluster: Cluster, configuration: Configuration) -> None:
        self._connect = connect
        self._cluster = cluster
        self._configuration = configuration
        self._retry_s = _FIRST_RETRY_S
        self._unanswered: deque[str] = deque()  # Queue configs.
        self._queues = ""  # The last one sent.
        self._settled = asyncio.Event()

    async def run(self) -> NoReturn:
        while True:
            connection = await self._connect()
            try:
                await self._converse(connection)
            except* ConnectionLostError as lost:
                log.warning("%s; trying again in %.1f s", lost.exceptions[0], self._retry_s)
            finally:
                self._cluster.synced.clear()
                await connection.close()
            await asyncio.sleep(self._retry_s)
            while self._cluster.stalled:
                await asyncio.sleep(_FIRST_RETRY_S)
            self._retry_s = min(2 * self._retry_s, _LONGEST_RETRY_S)

    async def _converse(self, connection: Connection) -> None:
        settings, self._queues = self._configuration.settings, self._configuration.queues
        request = si.RegisterResourceManagerRequest(
            rmID=settings.cluster_id,
            version=version("corral-scheduler"),
            policyGroup=settings.policy_group,
            config=self._queues,
            buildInfo={"buildVersion": version("corral-scheduler")},
            extraConfig=dict(settings.for_core),
        )
        register = pb.Register(
            request=request,
            report_waiting=True,
            keeps_brakes=not self._cluster.rehearsal,
            epoch=self._cluster.epoch,
        )
        await connection.send(pb.Request(changes=[pb.Change(register=register)]))
        await connection.receive()  # Either it is registered or this raises.
        self._configuration.answered(self._queues, "")
        self._unanswered.clear()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._write(connection))
            tasks.create_task(self._read(connection))

    async def _write(self, connection: Connection) -> NoReturn:
        cluster = self._cluster
        opening = [cluster.brakes.as_change(), *changes.start_afresh(cluster)]
        await _send(connection, pb.Request(changes=opening))
        await self._replay(connection)
        await connection.send(pb.Request(changes=[pb.Change(synced=pb.Synced())]))
        cluster.synced.set()
        nodes = sum(node.sent for node in cluster.nodes.values())
        log.info("scheduling, with %d nodes and %d pods", nodes, len(cluster.pods))
        loop = asyncio.get_running_loop()
        steady_from = loop.time() + _LONGEST_RETRY_S
        while True:
            if cluster.stalled:  # The core would give up on these victims, and choose more.
                raise ConnectionLostError("leaving the core until evictions reach the API server")
            if self._queues != self._configuration.queues:
                self._queues = self._configuration.queues
                self._unanswered.append(self._queues)
                extra = dict(self._configuration.settings.for_core)
                config = si.UpdateConfigurationRequest(config=self._queues, extraConfig=extra)
                await connection.send(pb.Request(changes=[pb.Change(config=config)]))
                continue
            await _send(connection, changes.next_batch(cluster))
            if not cluster.changed.is_set() and self._queues == self._configuration.queues:
                await cluster.changed.wait()
                await asyncio.sleep(_GATHER_S)
            # Not sooner, or two shims with one id would throw each other out at full speed.
            if loop.time() > steady_from:
                self._retry_s = _FIRST_RETRY_S

    async def _replay(self, connection: Connection) -> None:
        """Ends once what runs is booked, which takes another round after a rejection."""
        cluster = self._cluster
        while True:
            cluster.unbooked = False
            # A busy cluster is never quite clean.
            while len(cluster.dirty_placed) + len(cluster.dirty_waiting) > changes.PODS_PER_BATCH:
                await _send(connection, changes.next_batch(cluster))
            await _send(connection, changes.next_batch(cluster))
            self._settled.clear()
            await connection.send(pb.Request(changes=[pb.Change(barrier=pb.Barrier())]))
            await self._settled.wait()
            if not cluster.unbooked:
                return

    async def _read(self, connection: Connection) -> NoReturn:
        while True:
            for event in (await connection.receive()).events:
                if event.HasField("config_result"):
                    self._configured(event.config_result.error)
                elif event.HasField("settled"):
                    self._settled.set()
                else:
                    replies.apply(self._cluster, event)
            await asyncio.sleep(0)

    def _configured(self, error: str) -> None:
        self._configuration.answered(self._unanswered.popleft(), error)
        if not error:
            log.info("the new queue config is in force")


async def _send(connection: Connection, request: pb.Request) -> None:
    count = len(request.changes)
    if count > 1 and request.ByteSize() > MAX_MESSAGE_BYTES // 4:
        await _send(connection, pb.Request(changes=request.changes[: count // 2]))
        await _send(connection, pb.Request(changes=request.changes[count // 2 :]))
    elif count:
        await connection.send(request)
    await asyncio.sleep(0)  # In one process, sending need not yield.
