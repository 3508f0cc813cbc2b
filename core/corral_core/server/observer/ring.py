"""The latest events. It holds only notes, and a record is built when somebody reads it."""

import asyncio
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import attrgetter

from msgspec import Struct

from corral_core.objects.journal import Note
from corral_core.server.observer.records import Record, record, width


class _Batch(Struct, gc=False):
    first: int  # The id of its first event.
    time_ns: int
    notes: tuple[Note, ...]


_FIRST = attrgetter("first")


class EventRing:
    """Ids count from 0, and have no gaps."""

    def __init__(self, capacity: int) -> None:
        self.lowest = 0
        self.end = 0  # The id of the next event.
        self.untracked = 0  # Events that came while the capacity was 0.
        self.read_count = 0
        self.grown = asyncio.Event()  # Whoever waits for it clears it first.
        self._capacity = capacity
        self._batches: list[_Batch] = []

    def resize(self, capacity: int) -> None:
        self._capacity = capacity
        self._changed()

    def add(self, notes: Sequence[Note], now_ns: int, events: int | None = None) -> None:
        """`events` is the sum of their widths, from a caller who has been through them anyway."""
        if events is None:
            events = sum(width(note.what, note.owner) for note in notes)
        if not self._capacity:
            self.untracked += events
        elif events:
            self._batches.append(_Batch(self.end, now_ns, tuple(notes)))
            self.end += events
            self._changed()

    def read(self, start: int, count: int) -> Iterator[Record]:
        """`start` is from `lowest` to `end`. What comes later makes no difference to the result."""
        count = min(count, self.end - start)
        self.read_count += count
        batches = self._batches[self._index(start) : self._index(start + count) + 1]
        return islice(_records(batches, start), count)

    def _index(self, id: int) -> int:
        return max(0, bisect_right(self._batches, id, key=_FIRST) - 1)

    def _changed(self) -> None:
        self.lowest = max(self.lowest, self.end - self._capacity)
        # Dropping from the front moves all the rest, so a sixteenth goes at a time.
        batches = self._batches
        if len(batches) > 1 and batches[len(batches) // 16 + 1].first <= self.lowest:
            del batches[: self._index(self.lowest)]
        self.grown.set()


def _records(batches: list[_Batch], start: int) -> Iterator[Record]:
    for batch in batches:
        id = batch.first
        for note in batch.notes:
            first, id = id, id + width(note.what, note.owner)
            for index in range(max(0, start - first), id - first) if id > start else ():
                yield record(note, index, batch.time_ns)
