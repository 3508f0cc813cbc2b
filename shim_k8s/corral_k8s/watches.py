"""What the shim watches, and in which order it starts."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

from corral_k8s import intake
from corral_k8s.api import Client, Informer
from corral_k8s.api.informer import T
from corral_k8s.api.mirror import Mirror
from corral_k8s.bugs import contained
from corral_k8s.chargeback.pods import FINISHED
from corral_k8s.cluster import Cluster
from corral_k8s.freshness import fresh_version
from corral_k8s.gangs import pod_groups
from corral_k8s.gangs.kinds import KINDS, GroupObject, Kind
from corral_k8s.objects import Namespace, Node, Pod, PodDisruptionBudget, PriorityClass
from corral_k8s.status import Status

log = logging.getLogger(__name__)

_NODES = "/api/v1/nodes"
_NAMESPACES = "/api/v1/namespaces"
_PODS = "/api/v1/pods"
_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
_BUDGETS = "/apis/policy/v1/poddisruptionbudgets"
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class Warm(NamedTuple):
    """The two kinds that take long to list."""

    nodes: Mirror[Node]
    pods: Mirror[Pod]


@asynccontextmanager
async def warming(client: Client, status: Status) -> AsyncIterator[Warm]:
    warm = Warm(Mirror(client, _NODES, Node), Mirror(client, _PODS, Pod, _UNFINISHED))

    async def tell() -> None:
        await asyncio.gather(*(mirror.informer.synced.wait() for mirror in warm))
        status.informed = True
        log.info("the standby has %d nodes and %d pods", len(warm.nodes), len(warm.pods))

    telling = asyncio.create_task(tell())
    try:
        yield warm
    finally:
        telling.cancel()
        await asyncio.gather(warm.nodes.stop(), warm.pods.stop())


async def start(
    client: Client, cluster: Cluster, tasks: asyncio.TaskGroup, warm: Warm | None = None
) -> str:
    """Returns once all is known. Pods come late, so that each is worked out only once.

    The result is a version that is new enough for another list of pods, or "".
    """
    nodes = tasks.create_task(warm.nodes.hand_over(catch_up=False)) if warm else None
    # Without the last leader's last binds, their room would seem free.
    pods = tasks.create_task(warm.pods.hand_over(catch_up=True)) if warm else None

    def watch(
        path: str,
        kind: type[T],
        put: Callable[[Cluster, T], None],
        delete: Callable[[Cluster, str], None],
        **options: Any,
    ) -> Informer[T]:
        return Informer(
            client, path, kind, partial(put, cluster), partial(delete, cluster), **options
        )

    async def follow(*informers: Informer[Any]) -> None:
        for informer in informers:
            tasks.create_task(informer.run())
        for informer in informers:
            await informer.synced.wait()

    async def follow_finished_pods() -> None:
        await cluster.gangs.in_use.wait()
        put, delete = intake.put_finished_pod, intake.delete_finished_pod
        since = fresh and unfinished.version
        await follow(watch(_PODS, Pod, put, delete, field_selector=FINISHED, fresh=since))
        cluster.gangs.finished_known.set()
        for app in cluster.apps.values():
            if app.gang:
                cluster.touch_gang(app)

    await follow(
        watch(_NODES, Node, intake.put_node, intake.delete_node, known=nodes),
        watch(_NAMESPACES, Namespace, intake.put_namespace, intake.delete_namespace),
        watch(_CLASSES, PriorityClass, intake.put_priority_class, intake.delete_priority_class),
        watch(
            _BUDGETS, PodDisruptionBudget, intake.put_budget, intake.delete_budget, optional=True
        ),
        *cluster.volumes.informers(client, cluster.changed.set),
        *(_groups(client, cluster, kind) for kind in KINDS),
    )
    await asyncio.gather(*(tasks.create_task(f.start(tasks)) for f in cluster.hardware.families))
    fresh = ""
    if not (pods and await pods):
        with contained("prove the cache of pods fresh"):
            fresh = await fresh_version(client, cluster)
    put, delete = intake.put_pod, intake.delete_pod
    unfinished = watch(_PODS, Pod, put, delete, field_selector=_UNFINISHED, known=pods, fresh=fresh)
    await follow(unfinished)
    finished = tasks.create_task(follow_finished_pods())
    if cluster.gangs.in_use.is_set():
        await finished
    for family in cluster.hardware.families:
        with contained(f"bring {type(family).__name__} up to date"):
            family.synced()
    return fresh and unfinished.version


def _groups(client: Client, cluster: Cluster, kind: Kind) -> Informer[GroupObject]:
    def put(item: GroupObject) -> None:
        pod_groups.put_group(cluster, kind.name, informer.path.rpartition("/")[0], item)

    first, *rest = (f"/apis/{kind.api_group}/{version}/{kind.plural}" for version in kind.versions)
    delete = partial(pod_groups.delete_group, cluster)
    informer = Informer(client, first, GroupObject, put, delete, optional=True, fallbacks=rest)
    return informer
