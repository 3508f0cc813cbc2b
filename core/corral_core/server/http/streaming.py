"""Replies of any size: made a slice at a time, and no faster than the reader takes them."""

import asyncio
from collections.abc import Generator, Iterable, Iterator

from aiohttp import web
from msgspec.json import encode

from corral_core.server.engine import Engine
from corral_core.server.http.replies import JSON, reply, takes_gzip
from corral_core.server.pace import Pace

WRITE_S = 30.0  # For a reader to take one piece.
_PIECE_BYTES = 2**16
_PLAIN = frozenset((str, int, bool, float, dict, list, tuple))


class Nested(dict[str, object]):
    """An object with long parts, which are iterators or Nested. An empty iterator is left out."""


class Entries:
    """An object with many entries."""

    def __init__(self, entries: Iterable[tuple[str, object]]) -> None:
        self.entries = entries


def pieces(value: object) -> Iterator[bytes]:
    """An iterator is an array. It yields None for no item, where it would otherwise work long."""
    if isinstance(value, Nested):
        yield from _members(value.items())
    elif isinstance(value, Entries):
        yield from _members(value.entries)
    elif isinstance(value, Iterator):
        yield from _items(value, b"[", b"[]")
    else:
        yield encode(value)


def _members(entries: Iterable[tuple[str, object]]) -> Iterator[bytes]:
    plain, opening = {}, b"{"
    for name, value in entries:
        if type(value) in _PLAIN:
            plain[name] = value
            if len(plain) < 100:
                continue
        if plain:
            yield opening + encode(plain)[1:-1]
            plain, opening = {}, b","
        if type(value) not in _PLAIN:
            start = opening + encode(name) + b":"
            if isinstance(value, Iterator):
                if (yield from _items(value, start + b"[", b"")):
                    opening = b","
            else:
                yield start
                yield from pieces(value)
                opening = b","
    yield opening + encode(plain)[1:] if plain else b"{}" if opening == b"{" else b"}"


def _items(items: Iterator[object], start: bytes, empty: bytes) -> Generator[bytes, None, bool]:
    """Returns whether there were any."""
    found = False
    for item in items:
        if item is None:
            yield b""
            continue
        before, found = b"," if found else start, True
        if type(item) in _PLAIN:
            yield before + encode(item)
        else:
            yield before
            yield from pieces(item)
    yield b"]" if found else empty
    return found


async def stream_json(
    engine: Engine, request: web.Request, value: object, headers: dict[str, str] | None = None
) -> web.StreamResponse:
    return await stream(engine, request, pieces(value), JSON, headers)


async def stream(
    engine: Engine,
    request: web.Request,
    body: Iterator[bytes],
    content_type: str,
    headers: dict[str, str] | None = None,
) -> web.StreamResponse:
    pace, response, waiting = Pace(engine), None, bytearray()
    for piece in body:
        waiting += piece
        if len(waiting) >= _PIECE_BYTES:
            if response is None:
                response = web.StreamResponse(headers={"Content-Type": content_type})
                response.headers.update(headers or {})
                if takes_gzip(request):
                    response.enable_compression(web.ContentCoding.gzip)
                await response.prepare(request)
            if not await write(request, response, bytes(waiting)):
                return response
            waiting.clear()
        if pace.due():
            await pace.give_way()
    if response is None:
        response = reply(request, bytes(waiting), content_type)
        response.headers.update(headers or {})
    else:
        await write(request, response, bytes(waiting))
    return response


async def write(request: web.Request, response: web.StreamResponse, data: bytes) -> bool:
    """False if the reader has gone, or is too slow. Then it has been cut off."""
    try:
        async with asyncio.timeout(WRITE_S):
            await response.write(data)
        return True
    except (TimeoutError, ConnectionError):
        if request.transport:
            request.transport.abort()
        return False
