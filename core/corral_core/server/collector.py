"""Keeps Python's garbage collector from stopping a large core for long.

Left alone, it goes by how many more objects have come than gone. That is wrong twice over. While
new objects replace old ones, the young pile up unseen. And a cluster that grows looks like garbage.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from time import process_time

from corral_core.scheduler import Scheduler

_YOUNG = 20_000  # Objects between two collections.
_WORK_S = 0.1  # Or else so much CPU time.
_GARBAGE = 5_000_000  # Objects that may come, beyond the cluster's own, before a full collection.
_PER_ITEM = 80  # Twice what an application takes, which is more than a node or a shape.
_NEVER = 2**31 - 1


class Collector:
    def __init__(self) -> None:
        self._growth = 0  # Since the last full collection.
        self._allowed = _GARBAGE
        self._due_s = 0.0

    def tune(self) -> None:
        """For a process that serves. Any other keeps Python's settings."""
        if self._count not in gc.callbacks:
            gc.callbacks.append(self._count)
        gc.collect()

    def allow_for(self, scheduler: Scheduler) -> None:
        """To be called every few steps."""
        items = 0
        for tenant in scheduler.tenants.values():
            for p in tenant.partitions.values():
                items += len(p.nodes.by_id) + len(p.queues.by_path)
                items += len(p.apps) + len(p.shapes.known)
        self._allowed = _GARBAGE + items * _PER_ITEM

    def keep_up(self) -> None:
        """To be called between slices of work. It forestalls Python, which would look twice."""
        if not self._in_charge():
            return
        if gc.get_count()[0] > _YOUNG // 2 or process_time() >= self._due_s:
            gc.collect(2 if self._growth > self._allowed else 1)
            self._due_s = process_time() + _WORK_S

    @contextmanager
    def building(self) -> Iterator[None]:
        """For a long step that makes much that will last. All that counts as old, unexamined."""
        if not self._in_charge():
            yield
            return
        with put_off():
            try:
                yield
            finally:
                self._growth += gc.get_count()[0]
                gc.freeze()
                gc.unfreeze()  # Into the oldest generation.

    def _in_charge(self) -> bool:
        return self._count in gc.callbacks and gc.isenabled()

    def _count(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self._growth = 0 if info["generation"] == 2 else self._growth + gc.get_count()[0]
            gc.set_threshold(_YOUNG, 1, 0 if self._growth > self._allowed else _NEVER)


@contextmanager
def put_off() -> Iterator[None]:
    """For short work that makes many objects and frees them all, so that a look would be wasted."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


COLLECTOR = Collector()
tune_garbage_collector = COLLECTOR.tune
