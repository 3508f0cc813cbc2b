"""The routes that span all partitions, and the dumps."""

import asyncio
import logging
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NoReturn

from aiohttp import web

from corral_core.server.engine import Engine
from corral_core.server.http.replies import reply
from corral_core.server.http.streaming import Nested, stream_json
from corral_core.server.http.yunikorn import queues
from corral_core.server.http.yunikorn.configs import Configs
from corral_core.server.http.yunikorn.events import STREAMS
from corral_core.server.http.yunikorn.fields import Object, amounts, filled, percent, rfc3339
from corral_core.server.http.yunikorn.listings import application_objects, node_objects
from corral_core.server.inspection.survey import BUCKETS, usage_buckets
from corral_core.server.pace import values_now
from corral_core.server.queries.views import View, queue_state, views_of


def routes(engine: Engine, configs: Configs) -> list[web.RouteDef]:
    def route(path: str, answer: Callable[[Engine], object]) -> web.RouteDef:
        async def handle(request: web.Request) -> web.StreamResponse:
            return await stream_json(engine, request, answer(engine))

        return web.get(path, handle)

    async def dump(request: web.Request) -> web.StreamResponse:
        found = _dump(engine, await configs.as_json(request))
        found["eventStreams"] = [
            {"Name": host, "CreatedAt": rfc3339(since_ns)}
            for host, since_ns in request.app[STREAMS].values()
        ]
        return await stream_json(engine, request, found)

    async def moved(request: web.Request) -> NoReturn:
        raise web.HTTPMovedPermanently(f"/debug/{request.path.rpartition('/')[2]}")

    return [
        route("/ws/v1/clusters", _clusters),
        route("/ws/v1/partitions", _partitions),
        route("/ws/v1/history/apps", _app_history),
        route("/ws/v1/history/containers", _container_history),
        route("/ws/v1/scheduler/node-utilizations", _utilizations),
        web.get("/ws/v1/stack", moved),
        web.get("/ws/v1/fullstatedump", moved),
        web.get("/debug/stack", _stacks),
        web.get("/debug/fullstatedump", dump),
    ]


def _clusters(engine: Engine) -> Iterator[Object]:
    observer = engine.observer
    for view in views_of(engine):
        yield {
            "startTime": observer.started_ns,
            "rmBuildInformation": [observer.builds.get(view.rm_id, {}) | {"rmId": view.rm_id}],
            "partition": view.partition.name,
            "clusterName": "kubernetes",  # YuniKorn says so of every cluster.
        }


def _partitions(engine: Engine) -> Iterator[Object | None]:
    for view in views_of(engine):
        partition, config = view.partition, view.partition.config
        states, allocations = Counter[str](), 0
        for app in values_now(partition.apps):
            states[app.state] += 1
            allocations += len(app.allocations) + len(app.leaving)
            yield None
        states.update(record.state for record in partition.history.records.values())
        capacity, used = partition.nodes.capacity, partition.queues.root.quota.used
        yield {
            "clusterId": view.rm_id,
            "name": partition.name,
            "capacity": filled(
                capacity=amounts(capacity),
                usedCapacity=amounts(used),
                utilization=percent(used, capacity),
            ),
            "nodeSortingPolicy": filled(
                type=config.node_policy, resourceWeights=dict(config.resource_weights)
            ),
            "preemptionEnabled": config.preemption,
            "quotaPreemptionEnabled": config.quota_preemption,
            "applications": {str(state): n for state, n in states.items()}
            | {"total": states.total()},
            "state": queue_state(partition, partition.queues.root),
            "lastStateTransitionTime": partition.created_ns,
            **filled(totalNodes=len(partition.nodes.by_id), totalContainers=allocations),
        }


def _app_history(engine: Engine) -> list[Object]:
    samples = engine.observer.samples
    return [{"timestamp": s.time_ns, "totalApplications": str(s.running)} for s in samples]


def _container_history(engine: Engine) -> list[Object]:
    samples = engine.observer.samples
    return [{"timestamp": s.time_ns, "totalContainers": str(s.allocations)} for s in samples]


def _utilizations(engine: Engine) -> Iterator[Nested | None]:
    for view in views_of(engine):
        found: dict[str, list[list[str]]] = {}
        for node in list(view.partition.nodes.by_id.values()):
            for name, bucket, _ in usage_buckets(node):
                if name not in found:
                    found[name] = [[] for _ in range(BUCKETS)]
                found[name][bucket].append(node.id)
            yield None
        types = (
            {
                "type": name,
                "utilization": [
                    filled(
                        bucketName=f"{10 * n}-{10 * n + 10}%", numOfNodes=len(ids), nodeNames=ids
                    )
                    for n, ids in enumerate(buckets)
                ],
            }
            for name, buckets in sorted(found.items())
        )
        yield Nested(clusterId=view.rm_id, partition=view.partition.name, utilizations=types)


def _dump(engine: Engine, config: object) -> Nested:
    views, now_ns, tenants = views_of(engine), engine.clock(), engine.scheduler.tenants

    def applications(view: View) -> Iterator[Nested | None]:
        live, ended = view.partition.apps, view.partition.history.records
        yield from application_objects(view.now(), live, list(live), now_ns)
        yield from application_objects(view, ended, list(ended), now_ns)

    partitions = [view.partition for view in views]
    return Nested(
        timestamp=now_ns,
        partitions=_partitions(engine),
        applications=(app for view in views for app in applications(view)),
        appHistory=_app_history(engine),
        containerHistory=_container_history(engine),
        nodes=(
            Nested(partitionName=each.name, nodesInfo=node_objects(each, list(each.nodes.by_id)))
            for each in partitions
        ),
        clusterInfo=_clusters(engine),
        queues=(queues.queue_object(each, each.queues.root, subtree=True) for each in partitions),
        rmDiagnostics={
            rm_id: {"connected": rm_id in engine.sessions, "synced": tenant.synced}
            for rm_id, tenant in tenants.items()
        },
        logLevel=logging.getLevelName(logging.getLogger(__name__).getEffectiveLevel()).lower(),
        config=config,
        placementRules=(
            {"partition": each.name, "rules": queues.rule_objects(each)} for each in partitions
        ),
    )


async def _stacks(request: web.Request) -> web.Response:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    lines = []
    for id, top in sys._current_frames().items():
        lines.append(f"thread {names.get(id, id)}")
        for frame, line in traceback.walk_stack(top):
            lines.append(f"  {frame.f_code.co_qualname} {frame.f_code.co_filename}:{line}")
    for task in asyncio.all_tasks():
        lines.append(f"task {task.get_name()}")
        waiting: object = task.get_coro()
        while at := getattr(waiting, "cr_frame", None):
            lines.append(f"  {at.f_code.co_qualname} {at.f_code.co_filename}:{at.f_lineno}")
            waiting = getattr(waiting, "cr_await", None)
    text = "".join(f"{line}\n" for line in lines)
    return reply(request, text.encode(errors="backslashreplace"), "text/plain; charset=utf-8")
