"""The counters of resource-seconds. The books bound their labels."""

from collections.abc import Iterator

from corral_core.server.metrics.families import Family, Scene

_LABELS = ("rm", "partition", "queue", "user", "model", "resource")
_COUNTERS = {
    "run": ("corral_resource_seconds_total", "allocations, running and preempted ones included"),
    "preempted": ("corral_preempted_resource_seconds_total", "allocations that were preempted"),
    "placeholder": ("corral_placeholder_resource_seconds_total", "placeholders"),
}


def families(scene: Scene) -> Iterator[Family]:
    for wanted, (name, what) in _COUNTERS.items():
        rows = [
            ((*place, queue, user, model, resource), total / 1000)
            for place, totals in scene.charged.items()
            for (queue, user, model, kind, resource), total in totals.items()
            if kind == wanted
        ]
        yield Family("counter", name, f"Amounts times seconds of {what}.", _LABELS, rows)
