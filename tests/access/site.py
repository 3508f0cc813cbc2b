"""A core behind a gate, and clients with chosen credentials."""

from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp

from corral_core.server import Core, listen
from corral_core.server.access import Gate
from corral_core.server.http import listen_http
from corral_proto.connection import CHANNEL_OPTIONS
from corral_proto.credentials import Credentials
from tests.scenarios.cluster import Clock
from tests.server.clients import Server


@asynccontextmanager
async def guarded(pki, *, tokens=True, mutual=False, tls=True):
    files, clock = pki.server, Clock()
    pair = (files["cert"], files["key"]) if tls else (None, None)
    async with (
        Gate(*pair, files["ca"] if mutual else None, files["tokens"] if tokens else None) as gate,
        Core(clock=clock) as core,
        listen(core, "127.0.0.1:0", gate) as address,
        listen_http(core, "127.0.0.1:0", gate=gate) as http,
        AsyncExitStack() as stack,
    ):
        yield Site(pki, gate, core, clock, address, http, stack)


class _Showing:
    """A channel whose streams carry the token too."""

    def __init__(self, channel, metadata):
        self._channel, self._metadata = channel, metadata

    def __getattr__(self, name):
        return getattr(self._channel, name)

    def stream_stream(self, *method, **codecs):
        call = self._channel.stream_stream(*method, **codecs)
        return lambda **_: call(metadata=self._metadata)


class Site:
    def __init__(self, pki, gate, core, clock, address, http, stack):
        self.pki, self.gate, self.core, self.address, self.http = pki, gate, core, address, http
        self._clock, self._stack = clock, stack

    def credentials(self, mount):
        found = [path if (path := mount[n]).exists() else None for n in ("cert", "key", "token")]
        return Credentials(mount["ca"] if self.gate.tls else None, *found)

    async def client(self, **files):
        credentials = self.credentials(self.pki.mount(**files))
        channel, metadata = credentials.dial(self.address, CHANNEL_OPTIONS)
        await self._stack.enter_async_context(channel)
        return Server(self.core, self._clock, self.address, _Showing(channel, metadata))

    async def request(self, path, token="", method="GET", context=None):
        """On a connection of its own."""
        session = await self._stack.enter_async_context(aiohttp.ClientSession())
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        url = f"{'https' if self.gate.tls else 'http'}://{self.http}{path}"
        return await session.request(
            method, url, headers=headers, ssl=context or self.pki.context()
        )

    async def status(self, *arguments, **options):
        async with await self.request(*arguments, **options) as response:
            return response.status
