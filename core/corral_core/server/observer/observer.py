"""Reads the journals as they are written. This is on the path of every allocation."""

import logging
from collections import deque
from collections.abc import Mapping
from uuid import uuid4

from msgspec import Struct

from corral_core.intake.tenant import Tenant
from corral_core.messages import Allocation
from corral_core.objects.journal import Note, What
from corral_core.scheduler import Scheduler
from corral_core.server.observer.ring import EventRing
from corral_core.server.observer.settings import EventSettings, read_settings
from corral_core.server.observer.tally import Tally

log = logging.getLogger(__name__)

_EVICTIONS = 1000
_SAMPLES = 1440
_TURNS_FOR_THE_WORSE = frozenset((What.EVICTING, What.LOST))
_LOGGED = frozenset((What.APP_MOVED, What.APP_REJECTED, What.NODE_REJECTED, What.EVICTING))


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
        self.builds[rm_id] = dict(build)
        self.configured(rm_id, extra)

    def configured(self, rm_id: str, extra: Mapping[str, str]) -> None:
        """There is one ring, so for each key the last resource manager to name it decides."""
        self.extras.pop(rm_id, None)
        self.extras[rm_id] = dict(extra)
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
        self.events.add(notes, now_ns)
        self.tally.count(tenant, notes, now_ns)
        for note in notes:
            if note.what in _TURNS_FOR_THE_WORSE and note.allocation:
                cause, text = note.name or "node_removed", note.text or "its node was removed"
                self.evictions.append(
                    Eviction(now_ns, tenant.rm_id, note.owner.queue, note.allocation, cause, text)
                )
        if log.isEnabledFor(logging.DEBUG):
            for note in notes:
                if note.what in _LOGGED:
                    _log(tenant.rm_id, note)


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
