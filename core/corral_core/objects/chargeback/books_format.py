"""Closed books as the bytes that a resource manager keeps for the core: JSON, compressed by zlib.

Every later release must read this. Add fields with defaults; for anything else, raise VERSION and
migrate in `decode`.
"""

import zlib
from collections import Counter
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from corral_core.config.model import INT64_MAX
from corral_core.config.problems import damage
from corral_core.objects.chargeback.books import MS_NS, Books, Kind, Series

VERSION = 1
MAX_BYTES = 900_000
_MAX_JSON_BYTES = 16 * 2**20

_Time = Annotated[int, Meta(ge=0, le=INT64_MAX // MS_NS)]


class LaterVersionError(ValueError):
    pass


class _Versioned(Struct):
    version: int


class _Period(Struct, array_like=True):
    start_ms: _Time
    series: list[Annotated[int, Meta(ge=0)]]  # Positions in the list of all series.
    changes: list[int]
    moments: list[int]


class _Books(_Versioned):
    until_ms: _Time
    horizons: tuple[_Time, _Time, _Time, _Time]
    series: list[tuple[str, str, str, Kind, str]]
    periods: list[_Period]


def encode(books: Books) -> bytes:
    """Gives up detail until it fits: first that of time, then the smallest accounts' names."""
    books, accounts = books.closed(books.until_ms), len(books.accounts)
    while True:
        text = _json(books)
        data = zlib.compress(text)
        if (len(data) <= MAX_BYTES and len(text) <= _MAX_JSON_BYTES) or not accounts:
            return data
        if not books.coarsen():
            accounts //= 2
            books.keep_users(accounts)


def _json(books: Books) -> bytes:
    listed: list[Series] = sorted({series for cells in books.periods.values() for series in cells})
    places = {series: place for place, series in enumerate(listed)}
    periods = []
    for start, cells in sorted(books.periods.items()):
        if rows := sorted([(places[series], *cell) for series, cell in cells.items()]):
            periods.append((start, *zip(*rows, strict=True)))
    return msgspec.json.encode(
        {
            "version": VERSION,
            "until_ms": books.until_ms,
            "horizons": books.horizons,
            "series": listed,
            "periods": periods,
        }
    )


def decode(data: bytes) -> Books:
    """Raises ValueError."""
    try:
        text = zlib.decompressobj().decompress(data, _MAX_JSON_BYTES)
        if (version := msgspec.json.decode(text, type=_Versioned).version) > VERSION:
            raise LaterVersionError(f"it has version {version}, and this release reads {VERSION}")
        record = msgspec.json.decode(text, type=_Books)
        books, running = Books(), Counter[int]()
        books.until_ms, books.horizons = record.until_ms, list(record.horizons)
        for period in record.periods:
            cells = books.periods[period.start_ms] = {}
            for at, change, moment in zip(
                period.series, period.changes, period.moments, strict=True
            ):
                cells[record.series[at]] = change, moment
                running[at] += change
    except (zlib.error, IndexError, RecursionError, msgspec.DecodeError) as error:
        raise ValueError(f"it is damaged: {damage(error)}") from None
    if any(running.values()):
        raise ValueError("it is damaged: its starts and ends do not balance")
    books.list_accounts()
    return books
