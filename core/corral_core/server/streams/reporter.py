"""Tells a resource manager why its asks wait, and which of them more nodes would start.

It only reads, a little at a time, so it may see a state that changes under it. A change starts
another pass, which corrects whatever that got wrong.
"""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import NoReturn

from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.partition import Partition
from corral_core.planner.headroom import Headroom
from corral_core.planner.refusals import Kind, Reason
from corral_core.server.engine import Engine
from corral_core.server.queries.views import UNKNOWN, View
from corral_core.server.slices import let_others_run
from corral_proto import pb

_PAUSE_S = 0.25
_SLICE_S = 0.005
_REST_PER_WORK = 9  # So that reporting takes at most a tenth of the time.
_KEYS_PER_EVENT = 1000
LACKS_NODES = (Kind.NO_NODE, Kind.GANG_NO_ROOM, Kind.GANG_NO_DOMAIN)

_MAX_CAUSES = 32

_Gist = tuple[tuple[object, ...], frozenset[object]]


class Reporter:
    def __init__(self, engine: Engine, rm_id: str, send: Callable[[pb.Event], None]) -> None:
        self.changed = asyncio.Event()
        self._engine = engine
        self._rm_id = rm_id
        self._send = send
        self._told: dict[tuple[str, int], _Gist] = {}  # By partition and ask.

    async def run(self) -> NoReturn:
        while True:
            await self.changed.wait()
            await asyncio.sleep(_PAUSE_S)
            self.changed.clear()
            tenant = self._engine.scheduler.tenants[self._rm_id]
            if tenant.synced and not self._engine.sessions[self._rm_id].congested():
                told: dict[tuple[str, int], _Gist] = {}
                for partition in list(tenant.partitions.values()):
                    await asyncio.sleep(_REST_PER_WORK * await self._report(partition, told))
                self._told = told

    async def _report(self, partition: Partition, told: dict[tuple[str, int], _Gist]) -> float:
        """Returns the seconds that it worked."""
        headroom, view = Headroom(partition), View(self._rm_id, partition, served=True)
        news: dict[tuple[str, Reason, bool], list[str]] = {}
        worked_s, start = 0.0, perf_counter()
        for app, ask in _waiting(partition):
            reason = view.reason(app, ask)
            if reason.kind is Kind.IN_LINE or reason.kind in LACKS_NODES:
                reason = view.guarded(partial(headroom.admit, app, ask), UNKNOWN) or reason
            elif reason.kind is Kind.VICTIMS_LEAVING:
                view.guarded(partial(headroom.admit, app, ask), None)
            name = partition.name, ask.seq
            if reason.kind is not Kind.IN_LINE:
                needs_node = reason.kind in LACKS_NODES and not ask.shape.required_node
                told[name] = _gist(reason, needs_node, self._told.get(name))
                if told[name] != self._told.get(name):
                    news.setdefault((app.id, reason, needs_node), []).append(ask.key)
            elif name in self._told:
                told[name] = self._told[name]
            if perf_counter() - start > _SLICE_S:
                self._tell(view, news)
                worked_s += perf_counter() - start
                await let_others_run()
                view, start = view.now(), perf_counter()
        self._tell(view, news)
        return worked_s + perf_counter() - start

    def _tell(self, view: View, news: dict[tuple[str, Reason, bool], list[str]]) -> None:
        for (app_id, reason, needs_node), keys in news.items():
            for start in range(0, len(keys), _KEYS_PER_EVENT):
                waiting = pb.Waiting(
                    application_id=app_id,
                    ask_keys=keys[start : start + _KEYS_PER_EVENT],
                    reason=view.message(reason),
                    needs_node=needs_node,
                )
                self._send(pb.Event(partition=view.partition.name, waiting=waiting))
        news.clear()


def _waiting(partition: Partition) -> Iterator[tuple[Application, Ask]]:
    """Queue by queue, each in its own order."""
    for queue in [queue for queue in partition.queues.by_path.values() if queue.wanted]:
        apps = [app for app in queue.apps.values() if app.waiting]
        for app in sorted(apps, key=lambda app: app.lane.key):
            for ask in sorted(app.asks.values(), key=Ask.rank):
                if ask.remaining:
                    yield app, ask


def _gist(reason: Reason, needs_node: bool, before: _Gist | None) -> _Gist:
    """A reason without its numbers, which change with every allocation.

    Causes that have been told stay in it, since they come and go with each node that joins.
    """
    kind = reason.kind, reason.queue, reason.subject, reason.preemption, reason.brake, needs_node
    causes = frozenset((count.cause, count.resource, count.refusal) for count in reason.node_counts)
    if before and before[0] == kind and len(before[1]) < _MAX_CAUSES:
        return before if causes <= before[1] else (kind, causes | before[1])
    return kind, causes
