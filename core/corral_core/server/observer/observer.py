"""Reads the journals as they are written. This is on the path of every allocation."""

import logging
from collections import deque
from collections.abc import Mapping
from uuid import uuid4

from msgspec import Struct

from corral_core.config.secrets import hide_values
from corral_core.intake.tenant import Tenant
from corral_core.messages import Allocation
from corral_core.objects.journal import ALLOCATED, ASKED, Note, Owner, What
from corral_core.scheduler import Scheduler
from corral_core.server.observer.records import width
from corral_core.server.observer.ring import EventRing
from corral_core.server.observer.settings import EventSettings, read_settings
from corral_core.server.observer.tally import Tally

log = logging.getLogger(__name__)

_EVICTIONS = 1000
_BATCH = 1000  # Notes. A reader of the ring may have to skip so many.
_SAMPLES = 1440
_PLAIN_ENDINGS = {What.STOPPED, What.TIMED_OUT, What.REPLACED}
_NOTABLE = {What.APP_MOVED, What.APP_REJECTED, What.NODE_REJECTED, What.EVICTING, What.LOST}


class Eviction(Struct, gc=False):
    time_ns: int
    rm_id: str
    queue: str
    allocation: Allocation
    cause: str  # preemption, queue_max, gang_short, placeholder_timeout or node_removed.
    message: str


class Sample(Struct, gc=False):
    time_ns: int
    running: int
    allocations: int


class Observer:
    def __init__(self, scheduler: Scheduler, now_ns: int) -> None:
        self.started_ns = now_ns
        self.instance = str(uuid4())
        self.watching = False
        self.settings = EventSettings()
        self.events = EventRing(self.settings.capacity)
        self.tally = Tally()
        self.evictions: deque[Eviction] = deque(maxlen=_EVICTIONS)  # Oldest first.
        self.samples: deque[Sample] = deque(maxlen=_SAMPLES)
        # By resource manager.
        self.builds: dict[str, dict[str, str]] = {}
        self.extras: dict[str, dict[str, str]] = {}
        self._scheduler = scheduler

    def watch(self) -> None:
        """Until this is called it costs nothing."""
        self.watching = True
        self._scheduler.open_journals()

    def registered(self, rm_id: str, build: Mapping[str, str], extra: Mapping[str, str]) -> None:
        self.builds[rm_id] = hide_values(build)
        self.configured(rm_id, extra)

    def configured(self, rm_id: str, extra: Mapping[str, str]) -> None:
        """There is one ring, so for each key the last resource manager to name it decides."""
        self.extras.pop(rm_id, None)
        self.extras[rm_id] = hide_values(extra)
        self.settings = read_settings(self.extras.values())
        self.events.resize(self.settings.capacity if self.settings.tracking else 0)

    def stepped(self, seconds: float) -> None:
        tally = self.tally
        placed, evicted = tally.placed, tally.evicted
        for tenant in self._scheduler.tenants.values():
            self.read(tenant)
        tally.stepped(seconds, tally.placed - placed, tally.evicted > evicted)

    def read(self, tenant: Tenant) -> None:
        if not (notes := tenant.journal.notes):
            return
        tenant.journal.notes = []
        now_ns = self._scheduler.now_ns
        try:
            for start in range(0, len(notes), _BATCH):
                batch = notes[start : start + _BATCH]
                self.events.add(batch, now_ns, self._count(tenant, batch, now_ns))
        except Exception:
            log.exception("some events are lost after an internal error; scheduling goes on")

    def _count(self, tenant: Tenant, notes: list[Note], now_ns: int) -> int:
        """Returns how many events they make. Like allocations are counted in one go."""
        events, tally = len(notes), self.tally
        placed: dict[tuple[Owner, int], int] = {}  # Also by when they were asked for.
        ended: dict[Owner, int] = {}
        for note in notes:
            if note.what is ASKED:  # It makes one event, and counts for nothing.
                continue
            if note.what is ALLOCATED and note.allocation is not None:
                alike = note.owner, note.allocation.asked_ns
                placed[alike] = placed.get(alike, 0) + 1
            elif note.what in _PLAIN_ENDINGS:
                ended[note.owner] = ended.get(note.owner, 0) + 1
            else:
                events += width(note.what, note.owner) - 1
                tally.count(tenant, note, now_ns)
                if note.what in _NOTABLE:
                    self._remark(tenant.rm_id, note, now_ns)
        for (owner, asked_ns), times in placed.items():
            events += (width(ALLOCATED, owner) - 1) * times
            tally.count_placed(owner, times, asked_ns, now_ns)
        for owner, times in ended.items():
            events += (width(What.STOPPED, owner) - 1) * times
            tally.count_ended(owner, times)
        return events

    def _remark(self, rm_id: str, note: Note, now_ns: int) -> None:
        if note.allocation:
            cause, text = note.name or "node_removed", note.text or "its node was removed"
            self.evictions.append(
                Eviction(now_ns, rm_id, note.owner.queue, note.allocation, cause, text)
            )
        if log.isEnabledFor(logging.DEBUG):
            _log(rm_id, note)


def _log(rm_id: str, note: Note) -> None:
    fields = {
        "rm_id": rm_id,
        "application_id": note.owner.app_id,
        "queue": note.owner.queue,
        "node": note.allocation.node_id if note.allocation else note.node_id,
        "allocation": note.allocation.key if note.allocation else "",
        "state" if note.what is What.APP_MOVED else "cause": note.name,
        "detail": note.text,
    }
    text = note.what.name.lower().replace("app_", "application_").replace("_", " ")
    log.debug(text, extra={"fields": {name: value for name, value in fields.items() if value}})
