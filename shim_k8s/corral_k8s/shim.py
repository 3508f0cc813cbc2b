"""The shim's parts, started in order."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

from corral_k8s import watches
from corral_k8s.api import Client
from corral_k8s.binder import Binder
from corral_k8s.brakes.store import BrakeStore
from corral_k8s.chargeback.store import ChargeStore
from corral_k8s.cluster import Cluster
from corral_k8s.conditions import write_conditions
from corral_k8s.configuration import ConfigCheck, Configuration
from corral_k8s.events import Events
from corral_k8s.failover.terms import Replica, serve_terms
from corral_k8s.families import FAMILIES
from corral_k8s.gangs.placeholder_maker import make_placeholders
from corral_k8s.gangs.status import write_statuses
from corral_k8s.gangs.terms import write_notes
from corral_k8s.link import Link
from corral_k8s.preemption.evictor import Evictor
from corral_k8s.preemption.nominations import write_nominations
from corral_k8s.status import Status
from corral_k8s.usage import UsageStore
from corral_proto.connection import Connector

log = logging.getLogger(__name__)

_STATS_EVERY_S = 300
_LAST_BINDS_S = 15  # With the last events, that is within a pod's usual 30 seconds of grace.
# How long other writes give way to binds.
_EVENT_PATIENCE_S = 30
_CONDITION_PATIENCE_S = 10
_GROUP_PATIENCE_S = 2
# How long evictions wait for their preemptors' nominations to be written.
_NOMINATION_PATIENCE_S = 5


async def run_shim(
    client: Client,
    connect: Connector,
    *,
    namespace: str,
    scheduler_names: Iterable[str],
    check_config: ConfigCheck,
    replica: Replica | None = None,
    status: Status | None = None,
) -> None:
    """Schedules until it is cancelled, or with `replica` while it is the leader.

    `namespace` holds the ConfigMaps and the Lease.
    """
    events, names = Events(client), frozenset(scheduler_names)
    shown = status or Status()

    async def lead(epoch: int = 0, warm: watches.Warm | None = None) -> None:
        configuration = Configuration(client, namespace, events, check_config)
        term = _Term(client, connect, events, configuration, shown)
        running = asyncio.create_task(term.run(names, namespace, epoch, warm))
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:
            if term.binder and (client.may_write is None or client.may_write()):
                log.info("finishing the binds that are under way")
                with suppress(TimeoutError):
                    await asyncio.wait_for(term.binder.finish(), _LAST_BINDS_S)
            running.cancel()
            await asyncio.wait([running])
            raise
        finally:
            shown.cluster = None

    # The events' writer outlives the rest, so that the last binds get theirs.
    writing = asyncio.create_task(events.run())
    try:
        await (serve_terms(client, namespace, replica, events, lead, shown) if replica else lead())
    finally:
        writing.cancel()
        await asyncio.wait([writing])


class _Term:
    def __init__(
        self,
        client: Client,
        connect: Connector,
        events: Events,
        configuration: Configuration,
        status: Status,
    ) -> None:
        self.binder: Binder | None = None
        self._client = client
        self._connect = connect
        self._events = events
        self._configuration = configuration
        self._status = status

    async def run(
        self, names: frozenset[str], namespace: str, epoch: int, warm: watches.Warm | None
    ) -> None:
        client, events, configuration = self._client, self._events, self._configuration
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(configuration.run())
            await configuration.loaded.wait()
            cluster = Cluster(names, configuration.settings, events)
            cluster.namespace, cluster.epoch = namespace, epoch
            cluster.hardware.warn_of_setting = configuration.warn
            cluster.hardware.families = tuple(family(cluster, client) for family in FAMILIES)
            configuration.on_change = cluster.changed.set
            brakes = BrakeStore(client, cluster, namespace)
            await brakes.load()  # Before anything that could evict.
            tasks.create_task(brakes.run())
            usage = UsageStore(client, cluster, namespace)
            loading = tasks.create_task(usage.load())
            await watches.start(client, cluster, tasks, warm)
            await loading
            charges = ChargeStore(client, cluster, namespace)
            await charges.load()
            events.backlog.give_way(cluster.decisions, _EVENT_PATIENCE_S)
            cluster.unreported.give_way(cluster.decisions, _CONDITION_PATIENCE_S)
            cluster.gangs.unreported.give_way(cluster.decisions, _GROUP_PATIENCE_S)
            # So that a restart finds whom the room was freed for.
            cluster.doomed.give_way(cluster.unnominated, _NOMINATION_PATIENCE_S)
            self._status.informed, self._status.cluster = True, cluster
            self.binder = Binder(client, cluster)
            for job in (
                Link(self._connect, cluster, configuration).run(),
                self.binder.run(),
                Evictor(client, cluster).run(),
                write_conditions(client, cluster),
                write_nominations(client, cluster),
                make_placeholders(client, cluster),
                write_statuses(client, cluster),
                write_notes(client, cluster),
                usage.run(),
                charges.run(),
                _log_stats(cluster),
            ):
                tasks.create_task(job)


async def _log_stats(cluster: Cluster) -> NoReturn:
    while True:
        try:
            await asyncio.sleep(_STATS_EVERY_S)
        finally:
            stats = cluster.predicates.stats
            log.info(
                "predicate cache: %d hits, %d misses, %d evaluations",
                stats.hits,
                stats.misses,
                stats.evaluations,
            )
