"""A proxy that passes bytes on as they are, until it is told to misbehave.

It carries gRPC as well as HTTP/1.1. There a request begins a chunk, which is all that it has to
know to pick out the writes.
"""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass, field

ANY_WRITE = re.compile(rb"(POST|PATCH|DELETE) (?!\S*/(events|leases))")
BIND = re.compile(rb"POST \S+/binding ")
_BUSY = b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n"
_BROKEN = b"HTTP/1.1 504 Gateway Timeout\r\nContent-Length: 0\r\n\r\n"
_LAST_REPLY_S = 10


@dataclass(eq=False)
class Trap:
    """What happens to the next few requests that match.

    pass     nothing
    drop     it is lost, with its connection
    mute     it is carried out, and the reply is lost
    refuse   it gets a 429
    hold     it is delivered on `release`, even if its sender has gone
    stray    the same, but its sender gets a 504 at once
    """

    action: str
    pattern: re.Pattern
    left: int
    sprung: asyncio.Event = field(default_factory=asyncio.Event)
    release: asyncio.Event = field(default_factory=asyncio.Event)


class Wire:
    def __init__(self, port, traps=None, *, serve_tls=None, dial_tls=None):
        self.port = 0
        self.traps = [] if traps is None else traps
        self.delay_s = 0.0
        self.delayed = 0  # Chunks.
        self.held = 0  # Requests.
        self.flowing = asyncio.Event()
        self.flowing.set()
        self._target, self._serve_tls, self._dial_tls = port, serve_tls, dial_tls
        self._clients = set()
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._serve_tls)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def cut(self):
        """Returns how many connections there were."""
        for client in self._clients:
            client.transport.abort()
        return len(self._clients)

    async def _serve(self, from_client, client):
        self._tasks.add(asyncio.current_task())
        self._clients.add(client)
        server, pumps, link = None, [], _Link(client)
        try:
            with suppress(OSError, asyncio.CancelledError):
                from_server, server = await asyncio.open_connection(
                    "127.0.0.1", self._target, ssl=self._dial_tls
                )
                pumps.append(asyncio.create_task(self._up(from_client, server, link)))
                pumps.append(asyncio.create_task(self._down(from_server, link)))
                await asyncio.wait(pumps, return_when="FIRST_COMPLETED")
        finally:
            for pump in pumps:
                pump.cancel()
            for end in filter(None, (client, server)):
                end.transport.abort()
            self._clients.discard(client)
            self._tasks.discard(asyncio.current_task())

    async def _up(self, reader, server, link):
        with suppress(OSError, TimeoutError):
            while data := await reader.read(1 << 16):
                trap = next((t for t in self.traps if t.left and t.pattern.match(data)), None)
                if trap:
                    data = await _whole_request(reader, data)
                    trap.left = max(0, trap.left - 1)
                    if not await self._spring(trap, data, server, link):
                        return
                else:
                    await self._linger()
                    server.write(data)

    async def _spring(self, trap, request, server, link):
        """Whether the connection lives on."""
        link.answered.clear()
        if trap.action == "pass":
            server.write(request)
        elif trap.action == "refuse":
            link.client.write(_BUSY)
        elif trap.action == "mute":
            link.muted = True
            server.write(request)
            await asyncio.wait_for(link.answered.wait(), _LAST_REPLY_S)
        trap.sprung.set()
        if trap.action == "stray":
            link.muted = True
            link.client.write(_BROKEN.replace(b"\r\n\r\n", b"\r\nConnection: close\r\n\r\n"))
        if trap.action in ("hold", "stray"):
            self.held += 1
            try:
                await trap.release.wait()
                server.write(request)
                # The server gives a request up if its connection closes.
                await asyncio.wait_for(link.answered.wait(), _LAST_REPLY_S)
            finally:
                self.held -= 1
        return trap.action in ("pass", "refuse", "hold")

    async def _down(self, reader, link):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                await self._linger()
                if not (link.muted or link.client.is_closing()):
                    link.client.write(data)
                link.answered.set()

    async def _linger(self):
        await self.flowing.wait()
        if self.delay_s:
            self.delayed += 1
            await asyncio.sleep(self.delay_s)


@dataclass
class _Link:
    client: asyncio.StreamWriter
    muted: bool = False
    answered: asyncio.Event = field(default_factory=asyncio.Event)


async def _whole_request(reader, data):
    head, _, body = data.partition(b"\r\n\r\n")
    length = re.search(rb"(?i)content-length: (\d+)", head)
    try:
        return data + await reader.readexactly(int(length[1]) - len(body) if length else 0)
    except asyncio.IncompleteReadError:
        raise ConnectionResetError from None
