"""The counters of resource-seconds. The books bound their labels."""

import asyncio
from collections.abc import Iterator

from corral_core.server.charges import catch_up
from corral_core.server.engine import Engine
from corral_core.server.metrics.families import Charged, Family, Scene

_LABELS = ("rm", "partition", "queue", "user", "model", "resource")
_COUNTERS = {
    "run": ("corral_resource_seconds_total", "allocations, running and preempted ones included"),
    "preempted": ("corral_preempted_resource_seconds_total", "allocations that were preempted"),
    "placeholder": ("corral_placeholder_resource_seconds_total", "placeholders"),
}


async def read(engine: Engine) -> Charged:
    charged: Charged = {}
    for rm_id, tenant in list(engine.scheduler.tenants.items()):
        for partition in list(tenant.partitions.values()):
            await catch_up([partition])
            books = partition.meter.read(engine.clock())
            charged[rm_id, partition.name] = await asyncio.to_thread(
                books.between, 0, books.until_ms
            )
    return charged


def families(scene: Scene) -> Iterator[Family]:
    for wanted, (name, what) in _COUNTERS.items():
        rows = [
            ((*place, queue, user, model, resource), total / 1000)
            for place, totals in scene.charged.items()
            for (queue, user, model, kind, resource), total in totals.items()
            if kind == wanted
        ]
        yield Family("counter", name, f"Amounts times seconds of {what}.", _LABELS, rows)
