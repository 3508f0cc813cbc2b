"""The latest events. It holds only notes, and a record is built when somebody reads it."""

import asyncio
from collections.abc import Iterator

from corral_core.objects.journal import Note
from corral_core.server.observer.records import MOST_PER_NOTE, WIDTHS, Record, record

_SLACK = 4096  # Dropping from the front of a list costs less when it is done seldom.


class EventRing:
    """Ids count from 0, and have no gaps."""

    def __init__(self, capacity: int) -> None:
        self.lowest = 0
        self.end = 0  # The id of the next event.
        self.untracked = 0  # Events that came while the capacity was 0.
        self.read_count = 0
        self.grown = asyncio.Event()  # Whoever waits for it clears it first.
        self._capacity = capacity
        self._notes: list[Note] = []  # Each once for each of its events.

    def resize(self, capacity: int) -> None:
        self._capacity = capacity
        self._trim()
        self.grown.set()

    def add(self, notes: list[Note], now_ns: int) -> None:
        kept, before = self._notes, len(self._notes)
        for note in notes:
            note.time_ns = now_ns
            kept += (note,) * WIDTHS[note.what][len(note.owner.app_id) > 0][note.owner.group != ""]
        if self._capacity:
            self.end += len(kept) - before
            self._trim()
            self.grown.set()
        else:
            self.untracked += len(kept) - before
            del kept[before:]

    def read(self, start: int, count: int) -> Iterator[Record]:
        """`start` is from `lowest` to `end`. What comes later makes no difference to the result."""
        notes = self._notes
        first = at = len(notes) - (self.end - start)
        while 0 < first < len(notes) and notes[first - 1] is notes[at]:
            first -= 1
        wanted = notes[at : at + count]
        self.read_count += len(wanted)
        return _records(wanted, at - first)

    def _trim(self) -> None:
        self.lowest = max(self.lowest, self.end - self._capacity)
        # A few more are kept, since they tell which of its note's events the oldest is.
        spare = len(self._notes) - (self.end - self.lowest) - MOST_PER_NOTE
        if spare > _SLACK:
            del self._notes[:spare]


def _records(notes: list[Note], index: int) -> Iterator[Record]:
    last = None
    for note in notes:
        if last is not None:
            index = index + 1 if note is last else 0
        last = note
        yield record(note, index)
