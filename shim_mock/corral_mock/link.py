"""One connection to a core, on which sending never holds up reading."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress

from corral_proto import pb
from corral_proto.connection import Connection, ConnectionLostError

MAX_REQUEST_CHANGES = 1000
MAX_REQUEST_BYTES = 2**20
_FEW_CHANGES = 3  # Not worth measuring.


class Link:
    """A core stops reading from a client that does not read, so a task of its own writes."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._batches: asyncio.Queue[Sequence[pb.Change]] = asyncio.Queue()
        self._writer = asyncio.create_task(self._write())

    def post(self, changes: Sequence[pb.Change]) -> None:
        self._batches.put_nowait(changes)

    async def receive(self) -> pb.Update:
        return await self._connection.receive()

    async def close(self) -> None:
        self._writer.cancel()
        await self._connection.close()
        await asyncio.wait([self._writer])

    async def _write(self) -> None:
        # The reader learns of a lost connection too, and reports it.
        with suppress(ConnectionLostError):
            while True:
                changes = await self._batches.get()
                for start in range(0, len(changes), MAX_REQUEST_CHANGES):
                    for request in _requests(changes[start : start + MAX_REQUEST_CHANGES]):
                        await self._connection.send(request)


def _requests(changes: Sequence[pb.Change]) -> Iterator[pb.Request]:
    request = pb.Request()
    request.changes.extend(changes)
    if len(changes) <= _FEW_CHANGES or request.ByteSize() <= MAX_REQUEST_BYTES:
        yield request
    else:
        yield from _requests(changes[: len(changes) // 2])
        yield from _requests(changes[len(changes) // 2 :])
