"""Each queue's use and demand over the last day, in memory."""

import asyncio
import logging
from collections import deque
from heapq import nsmallest
from typing import NamedTuple, NoReturn

from corral_core.config.model import SECOND_NS
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.objects.resource import Totals, add
from corral_core.server.engine import Engine
from corral_core.server.pace import Pace, values_now

log = logging.getLogger(__name__)

SPANS_S = (300, 3600, 86400)
_POINTS = 150  # In each span.
_MAX_QUEUES = 500  # Of those with work, the nearest to the root.
_REST_S = 0.001  # After each queue or shape looked at, so that sampling stays under 1% of a CPU.


class Load(NamedTuple):
    allocated: Totals
    pending: Totals


class Sample(NamedTuple):
    time_ns: int
    loads: dict[str, Load]  # By path.
    whole: bool  # A queue that is left out has no work.


async def pending_by_queue(partition: Partition, pace: Pace) -> dict[Queue, Totals]:
    totals: dict[Queue, Totals] = {}
    for queue in [each for each in values_now(partition.queues.by_path) if each.wanted]:
        own: Totals = {}
        for index, shape in enumerate(list(queue.wanted)):
            if not index % 250:
                await pace.breathe()
            add((own,), shape.amounts, queue.wanted.get(shape, 0))
        add([totals.setdefault(above, {}) for above in queue.chain], own.items(), 1)
    return totals


class History:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # By resource manager and partition, so that it outlasts a new registration.
        self._spans: dict[tuple[str, str], dict[int, deque[Sample]]] = {}

    def samples(self, rm_id: str, partition: str, span_s: int) -> list[Sample]:
        since_ns = self._engine.clock() - span_s * SECOND_NS
        found = self._spans.get((rm_id, partition), {}).get(span_s, ())
        return [sample for sample in found if sample.time_ns >= since_ns]

    async def run(self) -> NoReturn:
        steps = 0
        while True:
            await asyncio.sleep(max(SPANS_S[0] / _POINTS, steps * _REST_S))
            try:
                steps = await self.sample()
            except Exception:
                log.exception("the queues' history lacks a sample")

    async def sample(self) -> int:
        """Returns how many queues and shapes it looked at."""
        places = {
            (rm_id, partition.name): partition
            for rm_id, tenant in self._engine.scheduler.tenants.items()
            for partition in tenant.partitions.values()
        }
        self._spans = {place: spans for place, spans in self._spans.items() if place in places}
        steps = 0
        for place, partition in places.items():
            spans = self._spans.setdefault(place, {s: deque(maxlen=_POINTS) for s in SPANS_S})
            finest = spans[SPANS_S[0]]
            sample = await self._take(partition, finest[-1].loads if finest else {})
            for span_s, kept in spans.items():
                step_ns = span_s * SECOND_NS // _POINTS
                if not kept or sample.time_ns // step_ns > kept[-1].time_ns // step_ns:
                    kept.append(sample)
            steps += sum(1 + len(each.wanted) for each in values_now(partition.queues.by_path))
        return steps

    async def _take(self, partition: Partition, before: dict[str, Load]) -> Sample:
        pending = await pending_by_queue(partition, Pace(self._engine))
        busy = [each for each in values_now(partition.queues.by_path) if each.quota.members]
        loads = {}
        for queue in nsmallest(_MAX_QUEUES, busy, key=lambda queue: len(queue.chain)):
            load, old = Load(dict(queue.quota.used), pending.get(queue, {})), before.get(queue.path)
            loads[queue.path] = old if old and old == load else load  # Equal ones share memory.
        return Sample(self._engine.clock(), loads, len(busy) <= _MAX_QUEUES)
