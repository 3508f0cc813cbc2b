"""Setting aside a pod or a node that the shim's own code has failed on, so that the rest go on.

A pod that waits is not asked for, and its condition says so. One that runs keeps its room and its
gang. A node keeps its pods and gets no more. Each is tried again after a rest.
"""

from __future__ import annotations

import asyncio
import logging
import sys
import traceback
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from corral_k8s.bugs import blame, contained, tally
from corral_k8s.records import SCHEDULER_ERROR, UNKNOWN_DEMAND, NodeRecord, PodRecord

if TYPE_CHECKING:
    from corral_k8s.cluster import Cluster

log = logging.getLogger(__name__)

REST_S = 60
_REMEMBERED = 100_000

R = TypeVar("R", PodRecord, NodeRecord)
T = TypeVar("T")


class Mishap(str):
    """Why something is set aside, as its owner is told."""


@dataclass(slots=True)
class _Stay:
    why: Mishap
    timer: asyncio.TimerHandle
    # What to call after the rest, in this order.
    take_in: Callable[[], None] | None = None
    redo: Callable[[], None] | None = None


class Quarantine:
    def __init__(self, cluster: Cluster) -> None:
        self.stays: dict[PodRecord | NodeRecord, _Stay] = {}
        self._cluster = cluster
        self._told: OrderedDict[object, None] = OrderedDict()

    def why(self, record: PodRecord | NodeRecord) -> str:
        return self.stays[record].why if record in self.stays else ""

    def closes(self, node: NodeRecord) -> bool:
        """Whether it is set aside, or has a pod that is and whose share of it is in doubt."""
        if not self.stays:
            return False
        return node in self.stays or any(p in self.stays and self._in_doubt(p) for p in node.pods)

    def take_in(self, record: R, news: T, steps: Sequence[Callable[[Cluster, R, T], None]]) -> None:
        """A step that fails sets the record aside, and the later ones are still taken."""
        for step in steps:
            try:
                step(self._cluster, record, news)
            except Exception:
                self.add(record)
        if record in self.stays:
            self.stays[record].take_in = partial(self.take_in, record, news, steps)

    def add(self, record: PodRecord | NodeRecord, redo: Callable[[], None] | None = None) -> None:
        """To be called while the exception is being handled. `redo` is called after the rest."""
        if record not in self.stays:
            error = sys.exception()
            assert error
            why = Mishap(f"it is set aside, as {blame(error)}")
            timer = asyncio.get_running_loop().call_later(REST_S, self.lift, record)
            self.stays[record] = _Stay(why, timer)
            tally()
            self._tell(record, why, error)
            self._touch(record)
        if redo:
            self.stays[record].redo = redo

    def add_job(self, pods: Collection[PodRecord], redo: Callable[[], None] | None = None) -> None:
        """Those that wait, so that none starts. Else any one, whose return brings another try."""
        for record in [each for each in pods if each.pod] or list(pods)[:1]:
            self.add(record, redo)

    def lift(self, record: PodRecord | NodeRecord) -> None:
        stay = self.stays[record]
        self.forget(record)
        if isinstance(record, NodeRecord):
            self._cluster.hardware.touch_node(record.name)
        for again in filter(None, (stay.take_in, stay.redo)):
            again()

    def forget(self, record: PodRecord | NodeRecord) -> None:
        """A pod must still have its node."""
        if stay := self.stays.pop(record, None):
            stay.timer.cancel()
            self._touch(record)

    def _in_doubt(self, pod: PodRecord) -> bool:
        if pod.demand is UNKNOWN_DEMAND:
            return True
        may_have_devices = pod.families or any("/" in name for name, _ in pod.demand.amounts)
        return bool(may_have_devices and self._cluster.hardware.offer(pod.node).devices)

    def _touch(self, record: PodRecord | NodeRecord) -> None:
        cluster = self._cluster
        node = cluster.nodes.get(record.node) if isinstance(record, PodRecord) else record
        if node and node.uid:
            cluster.touch_node(node)
        if isinstance(record, PodRecord):
            with contained(f"count pod {record.name} in its gang"):
                cluster.touch(record)

    def _tell(self, record: PodRecord | NodeRecord, why: str, error: BaseException) -> None:
        """Once for each object, with a traceback once for each place in the code."""
        frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
        place, subject = (frame.f_code, line), record.subject
        if self._is_news((place, subject.kind, record.name)):
            details = error if self._is_news(place) else None
            text = "%s %s is set aside, because of a bug in Corral: %.500r"
            log.error(text, subject.kind.lower(), record.name, error, exc_info=details)
            self._cluster.events.post(subject, SCHEDULER_ERROR, why, warning=True)

    def _is_news(self, key: object) -> bool:
        if key in self._told:
            return False
        self._told[key] = None
        if len(self._told) > _REMEMBERED:
            self._told.popitem(last=False)
        return True
