"""One term of scheduling: the shim's parts, started in order."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

from corral_k8s import watches
from corral_k8s.api import Client
from corral_k8s.binder import Binder
from corral_k8s.brakes.store import BrakeStore
from corral_k8s.bugs import blame, contained, keep_going, report
from corral_k8s.chargeback.store import ChargeStore
from corral_k8s.cluster import Cluster
from corral_k8s.conditions import write_conditions
from corral_k8s.configuration import Configuration
from corral_k8s.dry_run.rehearsal import Rehearsal
from corral_k8s.dry_run.report import Report
from corral_k8s.events import Events
from corral_k8s.gangs.placeholder_maker import make_placeholders
from corral_k8s.gangs.status import write_statuses
from corral_k8s.gangs.terms import write_notes
from corral_k8s.hardware.family import Family
from corral_k8s.link import Link
from corral_k8s.patience import at_most
from corral_k8s.predicates.filters import FilterSource
from corral_k8s.preemption.evictor import Evictor
from corral_k8s.preemption.nominations import write_nominations
from corral_k8s.rivals import Rivals
from corral_k8s.scope import EVERYTHING, Scope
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


@dataclass(frozen=True)
class Shared:
    """What outlasts a term."""

    client: Client
    connect: Connector
    events: Events
    namespace: str
    status: Status
    scope: Scope
    dry_run: Report | None
    families: tuple[type[Family], ...]
    filters: tuple[FilterSource, ...]


class Term:
    def __init__(self, shared: Shared, configuration: Configuration, rivals: Rivals) -> None:
        self._binder: Binder | None = None
        self._shared = shared
        self._configuration = configuration
        self._rivals = rivals

    async def serve(self, epoch: int, warm: watches.Warm | None) -> None:
        """Until it is cancelled, or finds a rival. Either way it finishes its binds."""
        running = asyncio.create_task(self._run(self._rivals.begin(), epoch, warm))
        found = asyncio.create_task(self._rivals.found.wait())
        try:
            await asyncio.wait([running, found], return_when="FIRST_COMPLETED")
        finally:
            found.cancel()
            await self._end(running)
        if not running.cancelled():
            running.result()

    async def _end(self, running: asyncio.Task[None]) -> None:
        may_write = self._shared.client.may_write
        try:
            if self._binder and not running.done() and (may_write is None or may_write()):
                log.info("finishing the binds that are under way")
                await at_most(_LAST_BINDS_S, self._binder.finish())
        finally:
            running.cancel()
            await asyncio.wait([running])

    async def _run(self, names: frozenset[str], epoch: int, warm: watches.Warm | None) -> None:
        shared, configuration = self._shared, self._configuration
        client, namespace = shared.client, shared.namespace
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(configuration.run())
            await configuration.loaded.wait()
            cluster = self._assemble(names, epoch)
            brakes = BrakeStore(client, cluster, namespace)
            await brakes.load()  # Before anything that could evict.
            tasks.create_task(brakes.run())
            usage = UsageStore(client, cluster, namespace)
            loading = tasks.create_task(_do_without("read the usage history", usage.load))
            fresh = await watches.start(client, cluster, tasks, warm)
            await loading
            charges = ChargeStore(client, cluster, namespace)
            await _do_without("read the charges", partial(charges.load, fresh))
            _order_writes(cluster)
            shared.status.informed, shared.status.cluster = True, cluster
            if cluster.rehearsal:
                tasks.create_task(cluster.rehearsal.run())
            else:
                self._binder = Binder(client, cluster)
                tasks.create_task(self._binder.run())
                tasks.create_task(make_placeholders(client, cluster))
            for job in (
                keep_going("talk to the core", Link(shared.connect, cluster, configuration).run),
                Evictor(client, cluster).run(),
                write_conditions(client, cluster),
                write_nominations(client, cluster),
                write_statuses(client, cluster),
                write_notes(client, cluster),
                keep_going("store the usage history", usage.run),
                keep_going("store the charges", charges.run),
                _log_stats(cluster),
            ):
                tasks.create_task(job)

    def _assemble(self, names: frozenset[str], epoch: int) -> Cluster:
        shared, configuration = self._shared, self._configuration
        cluster = Cluster(
            names, configuration.settings, shared.events, shared.scope, shared.filters
        )
        cluster.namespace, cluster.epoch, cluster.rivals = shared.namespace, epoch, self._rivals
        cluster.rehearsal = Rehearsal(cluster, shared.dry_run) if shared.dry_run else None
        cluster.hardware.warn_of_setting = configuration.warn
        cluster.hardware.families = tuple(self._install(each, cluster) for each in shared.families)
        shared.events.wanted = None if shared.scope == EVERYTHING else cluster.concerns
        configuration.on_change = cluster.changed.set
        return cluster

    def _install(self, family: type[Family], cluster: Cluster) -> Family:
        try:
            return family(cluster, self._shared.client)
        except Exception as error:
            prefix, settings = family.SETTINGS, cluster.settings
            if not prefix:
                raise
            report(f"read the settings {prefix}*", error)
            self._configuration.warn(f"the settings {prefix}* are ignored: {blame(error)}")
            others = [each for each in settings.hardware if not each[0].lower().startswith(prefix)]
            cluster.settings = replace(settings, hardware=tuple(others))
            return family(cluster, self._shared.client)


async def _do_without(task: str, load: Callable[[], Awaitable[None]]) -> None:
    with contained(task):
        await load()


def _order_writes(cluster: Cluster) -> None:
    cluster.events.backlog.give_way(cluster.decisions, _EVENT_PATIENCE_S)
    cluster.unreported.give_way(cluster.decisions, _CONDITION_PATIENCE_S)
    cluster.gangs.unreported.give_way(cluster.decisions, _GROUP_PATIENCE_S)
    # So that a restart finds whom the room was freed for.
    cluster.doomed.give_way(cluster.unnominated, _NOMINATION_PATIENCE_S)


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
