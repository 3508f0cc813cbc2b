"""The brakes that are on in one partition, and the pace of its evictions."""

from collections.abc import Iterable

from corral_core.config.model import SECOND_NS
from corral_core.messages import Brake, BrakeKind
from corral_core.objects.queue import Queue

_MINUTE_NS = 60 * SECOND_NS


class Brakes:
    def __init__(self) -> None:
        self.evictions: Brake | None = None
        self.cap: Brake | None = None
        self.paid_ns = 0  # When the cap has made up for the evictions so far.
        # By application. One that has run out stays, so that the next lasts longer.
        self.faults: dict[str, Brake] = {}
        self._on_work: dict[tuple[BrakeKind, str], Brake] = {}

    def adopt(self, brakes: Iterable[Brake], now_ns: int) -> None:
        """Of several caps, the lowest counts."""
        old, self.evictions, self.cap, self._on_work = self.cap, None, None, {}
        for brake in brakes:
            if brake.kind is BrakeKind.EVICTIONS:
                self.evictions = brake
            elif brake.kind is not BrakeKind.RATE:
                self._on_work[brake.kind, brake.name] = brake
            elif not self.cap or brake.per_minute < self.cap.per_minute:
                self.cap = brake
        if old and self.cap and self.paid_ns > now_ns:
            self.paid_ns = now_ns + (self.paid_ns - now_ns) * old.per_minute // self.cap.per_minute
        else:
            self.paid_ns = 0

    def on(self, queue: Queue, app_id: str, now_ns: int) -> Brake | None:
        """The narrowest that keeps such an application from starting anything."""
        if self.faults and (fault := self.faults.get(app_id)) and now_ns < fault.until_ns:
            return fault
        if not self._on_work:
            return None
        names = (
            (BrakeKind.APPLICATION, app_id),
            *((BrakeKind.QUEUE, each.path) for each in queue.chain),
            (BrakeKind.PARTITION, ""),
        )
        return next(filter(None, map(self._on_work.get, names)), None)

    def on_evictions(self, now_ns: int) -> Brake | None:
        return self.evictions or (self.cap if now_ns < self.paid_ns else None)

    def charge(self, evictions: int, now_ns: int) -> None:
        """A plan of any size goes whole, and the next waits for as long as it was worth."""
        if self.cap:
            self.paid_ns = max(now_ns, self.paid_ns) + evictions * _MINUTE_NS // self.cap.per_minute
