"""Requests to the API server, with retries."""

import asyncio
import socket
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Self, TypeVar

import aiohttp
import msgspec
from yarl import URL

from corral_k8s.api import backoff
from corral_k8s.api.credentials import Credentials, Identity
from corral_k8s.api.errors import (
    ApiError,
    CredentialsError,
    UnreachableError,
    one_line,
    parse_failure,
)

RETRY_FOR_S = 30.0
MAX_CONNECTIONS = 256  # Enough for all binds, evictions and watches at once.
MAX_LINE_BYTES = 64 << 20  # etcd holds objects of up to 1.5 MiB, unless it is told otherwise.
MAX_FAILURE_BYTES = 1 << 20
CONNECT_TIMEOUT_S = 10
SILENCE_TIMEOUT_S = 70  # The server gives up on a request after 60 s.

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_S, sock_read=SILENCE_TIMEOUT_S)
_FAULTS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)

T = TypeVar("T")


class Client:
    """An async context manager."""

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self.server = str(credentials.server).rstrip("/")
        self._headers = [
            ("Accept", "application/json"),
            # Only long lists are compressed. Inflating costs less than a TLS record for each item.
            ("Accept-Encoding", "gzip" if credentials.compress else "identity"),
            ("User-Agent", "corral"),
        ]
        self.may_write: Callable[[], bool] | None = None  # Asked just before each try.
        # By path: the writes that are not sent, and seem to succeed. For a dry run or a canary.
        self.drops: Callable[[str], bool] = lambda _: False
        self._session: aiohttp.ClientSession

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=MAX_CONNECTIONS, socket_factory=_probing_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=1 << 20,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = "application/json",
        params: Mapping[str, str] | None = None,
        retry: bool = True,
    ) -> bytes:
        """Return the answer's body, or raise ApiError or UnreachableError.

        `body` is bytes, or anything msgspec can encode. 429, 5xx and connection faults are retried
        for RETRY_FOR_S, so a 409 may be the trace of this very write.
        """
        if method != "GET" and self.drops(path):
            return b"{}"
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        url = self._url(path, params)
        deadline = time.monotonic() + RETRY_FOR_S
        failures = 0
        while True:
            error: ApiError | UnreachableError
            try:
                async with await self._open(method, url, data, content_type, _TIMEOUT) as response:
                    return await response.read()
            except ApiError as failure:
                error, passing = failure, failure.status == 429 or failure.status >= 500
            except _FAULTS as fault:
                error = self._unreachable(fault)
                passing = not isinstance(fault, aiohttp.ClientConnectorCertificateError)
            failures += 1
            if not (retry and passing and time.monotonic() < deadline):
                raise error
            await asyncio.sleep(backoff.delay_s(failures, error))

    async def get(self, path: str, kind: type[T]) -> T | None:
        """One try. None if there is no such object. Also raises msgspec.DecodeError."""
        try:
            return msgspec.json.decode(await self.request("GET", path, retry=False), type=kind)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def stream(
        self, path: str, params: Mapping[str, str], timeout_s: float, silence_s: float | None = None
    ) -> AsyncGenerator[list[bytes], None]:
        """Yield the whole lines of a long GET as they arrive. Nothing is retried.

        It ends without an error if nothing comes for `silence_s`.
        """
        timeout = aiohttp.ClientTimeout(
            total=timeout_s, sock_connect=CONNECT_TIMEOUT_S, sock_read=silence_s
        )
        partial = bytearray()
        try:
            async with await self._open("GET", self._url(path, params), None, "", timeout) as reply:
                async for chunk in reply.content.iter_any():
                    *lines, rest = chunk.split(b"\n")
                    if lines and partial:
                        lines[0] = bytes(partial) + lines[0]
                        partial.clear()
                    partial += rest
                    if len(partial) > MAX_LINE_BYTES:
                        raise ApiError(413, "TooLarge", f"an event is over {MAX_LINE_BYTES} bytes")
                    if lines:
                        yield lines
        except aiohttp.SocketTimeoutError:
            return
        except _FAULTS as fault:
            raise self._unreachable(fault) from None

    def _url(self, path: str, params: Mapping[str, str] | None) -> URL:
        url = URL(self.server + path)
        return url.extend_query(params) if params else url

    async def _open(
        self,
        method: str,
        url: URL,
        data: bytes | None,
        content_type: str,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        """Send the request, and once more with renewed credentials after a 401."""
        headers = (
            self._headers if data is None else [*self._headers, ("Content-Type", content_type)]
        )
        renewed = False
        while True:
            identity = await self._identity()
            if method != "GET" and self.may_write and not self.may_write():
                raise UnreachableError("this replica is not the leader")
            response = await self._session.request(
                method,
                url,
                data=data,
                headers=headers + identity.headers,
                ssl=identity.tls,
                server_hostname=self.credentials.server_name,
                proxy=self.credentials.proxy,
                allow_redirects=False,
                timeout=timeout,
            )
            if response.status < 300:
                return response
            async with response:
                body = await _read_failure(response)
            if response.status != 401 or renewed:
                raise parse_failure(body, response.status, response.headers.get("Retry-After", ""))
            self.credentials.reject(identity)
            renewed = True

    async def _identity(self) -> Identity:
        try:
            return await self.credentials.identity()
        except CredentialsError as error:
            raise UnreachableError(f"cannot sign in to {self.server}: {error}") from None

    def _unreachable(self, fault: Exception) -> UnreachableError:
        cause = str(fault) or type(fault).__name__
        if isinstance(fault, aiohttp.ClientResponseError):
            cause = f"{fault.status} {fault.message}"  # Its text could hold a proxy's password.
        elif isinstance(fault, aiohttp.ClientConnectorCertificateError):
            cause = f"its certificate is not trusted: {fault.certificate_error}"
        elif isinstance(fault, aiohttp.ClientConnectorError):
            cause = str(fault.os_error) or type(fault.os_error).__name__
        return UnreachableError(f"cannot reach the API server at {self.server}: {one_line(cause)}")


async def _read_failure(response: aiohttp.ClientResponse) -> bytes:
    try:
        return await response.content.readexactly(MAX_FAILURE_BYTES)
    except asyncio.IncompleteReadError as end:
        return end.partial


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A quiet watch looks like a dead one. TCP probes tell them apart within a minute."""
    family, kind, protocol, _, _ = address
    probing = socket.socket(family, kind, protocol)
    probing.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, option):
            probing.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return probing
