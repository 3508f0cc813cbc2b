"""Reads the journals as they are written. This is on the path of every allocation."""

import logging
from collections import deque
from collections.abc import Mapping
from uuid import uuid4

from msgspec import Struct

from corral_core.config.secrets import hide_values
from corral_core.intake.tenant import Tenant
from corral_core.messages import Allocation
from corral_core.objects.journal import ALLOCATED, ASKED, Note, What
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
        events = 0
        # By owner, and when they were asked for; or with None, those that have ended.
        alike: dict[tuple[int, int | None], list[Note]] = {}
        owner, asked_ns, same = None, 0, []
        loser, ended = None, []
        for note in notes:
            what = note.what
            if what is ASKED:
                events += 1
            elif what is ALLOCATED and (allocation := note.allocation) is not None:
                if note.owner is not owner or allocation.asked_ns != asked_ns:
                    owner, asked_ns = note.owner, allocation.asked_ns
                    same = alike.setdefault((id(owner), asked_ns), [])
                same.append(note)
            elif what in _PLAIN_ENDINGS:
                if note.owner is not loser:
                    loser, ended = note.owner, alike.setdefault((id(note.owner), None), [])
                ended.append(note)
            else:
                events += width(note)
                self.tally.count(tenant, note, 1, now_ns)
                if what in _NOTABLE:
                    self._remark(tenant.rm_id, note, now_ns)
        for same in alike.values():
            events += width(same[0]) * len(same)
            self.tally.count(tenant, same[0], len(same), now_ns)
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
