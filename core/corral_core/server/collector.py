"""Keeps Python's garbage collector from stopping a large core for seconds."""

import gc

from corral_core.scheduler import Scheduler

_YOUNG = 20_000  # Objects between two collections.
_MIDDLE = 2
_OLD = 60  # A full collection comes after about five million more objects have come than gone.
_PER_ROUND = _YOUNG * (_MIDDLE + 2)
_PER_ITEM = 80  # Twice what an application takes, which is more than a node or a shape.


def tune_garbage_collector() -> None:
    """For a process that serves. The default walks all live objects far too often as they grow."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(_YOUNG, _MIDDLE, _OLD)


def allow_for(scheduler: Scheduler) -> None:
    """Objects that the cluster's size explains are no sign of garbage, and bring no collection."""
    if gc.get_threshold()[0] == _YOUNG:
        items = sum(
            len(p.nodes.by_id) + len(p.queues.by_path) + len(p.apps) + len(p.shapes.known)
            for tenant in scheduler.tenants.values()
            for p in tenant.partitions.values()
        )
        gc.set_threshold(_YOUNG, _MIDDLE, _OLD + items * _PER_ITEM // _PER_ROUND)
