"""The shim's parts, started in order."""

import asyncio
import logging
from collections.abc import Iterable
from typing import Any, NoReturn

from corral_k8s.api import Client, Informer
from corral_k8s.binder import Binder
from corral_k8s.cluster import Cluster
from corral_k8s.conditions import write_conditions
from corral_k8s.configuration import ConfigCheck, Configuration
from corral_k8s.events import Events
from corral_k8s.link import Link
from corral_k8s.objects import Namespace, Node, Pod, PriorityClass
from corral_proto.connection import Connector

log = logging.getLogger(__name__)

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_STATS_EVERY_S = 300
# How long other writes give way to binds.
_EVENT_PATIENCE_S = 30
_CONDITION_PATIENCE_S = 10


async def run_shim(
    client: Client,
    connect: Connector,
    *,
    namespace: str,
    scheduler_names: Iterable[str],
    check_config: ConfigCheck,
) -> None:
    """Schedules until it is cancelled. `namespace` holds the ConfigMaps."""
    events = Events(client)
    configuration = Configuration(client, namespace, events, check_config)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(events.run())
        tasks.create_task(configuration.run())
        await configuration.loaded.wait()
        cluster = Cluster(frozenset(scheduler_names), configuration.settings, events)
        configuration.on_change = cluster.changed.set
        events.backlog.give_way(cluster.decisions, _EVENT_PATIENCE_S)
        cluster.unreported.give_way(cluster.decisions, _CONDITION_PATIENCE_S)
        for informers in _informers(client, cluster):
            for informer in informers:
                tasks.create_task(informer.run())
            for informer in informers:
                await informer.synced.wait()
        tasks.create_task(Link(connect, cluster, configuration).run())
        tasks.create_task(Binder(client, cluster).run())
        tasks.create_task(write_conditions(client, cluster))
        tasks.create_task(_log_stats(cluster))


def _informers(client: Client, cluster: Cluster) -> list[list[Informer[Any]]]:
    """In two rounds, so that each pod is worked out once, with all that it refers to at hand."""
    classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
    c = cluster
    first: list[Informer[Any]] = [
        Informer(client, "/api/v1/nodes", Node, c.put_node, c.delete_node),
        Informer(client, "/api/v1/namespaces", Namespace, c.put_namespace, c.delete_namespace),
        Informer(client, classes, PriorityClass, c.put_priority_class, c.delete_priority_class),
        *c.volumes.informers(client, c.changed.set),
    ]
    pods = Informer(
        client, "/api/v1/pods", Pod, c.put_pod, c.delete_pod, field_selector=_UNFINISHED
    )
    return [first, [pods]]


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
