"""A TLS listener whose keys can change. asyncio's own keeps those that it started with."""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NoReturn

HANDSHAKE_S = 10.0
_AFTER_FAILURE_S = 0.1


def bind(host: str, port: int) -> socket.socket:
    """Raises OSError or ValueError. Of a name's addresses it takes one, IPv4 if it can."""
    found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    family, *_, address = min(found, key=lambda each: each[0])
    listener = socket.create_server(address, family=family)
    listener.setblocking(False)
    return listener


def why_not_bound(error: OSError | ValueError) -> str:
    number = getattr(error, "errno", None) or 0
    return os.strerror(number).lower() if number > 0 else "there is no such host"


@asynccontextmanager
async def serving_tls(
    listener: socket.socket,
    protocol: Callable[[], asyncio.Protocol],
    context: Callable[[], ssl.SSLContext],
    room: Callable[[], int],
) -> AsyncIterator[None]:
    """`room` is how many more connections are wanted. Those still shaking hands use it up too."""
    loop = asyncio.get_running_loop()
    greeting: set[asyncio.Task[None]] = set()

    async def greet(connection: socket.socket) -> None:
        with suppress(OSError):  # The client is told why, and strangers must not fill the log.
            await loop.connect_accepted_socket(
                protocol, connection, ssl=context(), ssl_handshake_timeout=HANDSHAKE_S
            )

    async def accept() -> NoReturn:
        while True:
            try:
                connection, _ = await loop.sock_accept(listener)
            except OSError:  # Such as no file descriptor being left.
                await asyncio.sleep(_AFTER_FAILURE_S)
                continue
            if len(greeting) < room():
                greeting.add(task := asyncio.create_task(greet(connection)))
                task.add_done_callback(greeting.discard)
            else:
                connection.close()
            await asyncio.sleep(0)

    with listener:
        accepting = asyncio.create_task(accept())
        try:
            yield
        finally:
            for task in (accepting, *greeting):
                task.cancel()
            await asyncio.wait([accepting, *greeting])
