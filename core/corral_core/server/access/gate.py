"""The keys and tokens in force, and the check of a call against them."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

from grpc import StatusCode

from corral_core.intake.checks import quote
from corral_core.server.access.callers import Caller, digest, of_certificate, parse_tokens
from corral_core.server.access.rules import Need
from corral_core.server.engine import StreamError
from corral_proto.keys import KeyFileError, Keys, Reloaded, parse_keys


class Tls(NamedTuple):
    keys: Keys
    context: ssl.SSLContext


class RevokedError(StreamError):
    pass


class Gate:
    """Raises KeyFileError. As an async context manager, it follows changes to the files."""

    def __init__(
        self,
        certificate: Path | None = None,
        key: Path | None = None,
        client_authority: Path | None = None,
        tokens: Path | None = None,
    ) -> None:
        if bool(certificate) != bool(key):
            raise KeyFileError("--tls-cert and --tls-key must be given together")
        if client_authority and not certificate:
            raise KeyFileError("--client-ca needs --tls-cert and --tls-key")
        files = {"--tls-cert": certificate, "--tls-key": key, "--client-ca": client_authority}
        self.tls = Reloaded(files, _parse_tls) if certificate else None
        self.mutual = bool(client_authority)
        self.authenticates = bool(client_authority or tokens)
        self._tokens = Reloaded({"--tokens": tokens}, parse_tokens) if tokens else None
        self._calls: dict[asyncio.Timeout, tuple[bytes, Caller]] = {}  # Those with a token.
        self._watching: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        if self.tls:
            self._watching.append(asyncio.create_task(self.tls.watch()))
        if self._tokens:
            self._watching.append(asyncio.create_task(self._tokens.watch(self._end_revoked)))
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._watching:
            task.cancel()
        await asyncio.gather(*self._watching, return_exceptions=True)

    def identify(self, authorization: str, certificate: bytes | None) -> Caller:
        """A token comes first. The certificate must be one that TLS has verified."""
        if authorization and self._tokens:
            if caller := self._tokens.value.get(_bearer(authorization)):
                return caller
            raise StreamError(StatusCode.UNAUTHENTICATED, "the bearer token is not known")
        if certificate and self.mutual:
            with suppress(ValueError):
                return of_certificate(certificate)
        ways = ["a bearer token"] * bool(self._tokens) + ["a client certificate"] * self.mutual
        raise StreamError(StatusCode.UNAUTHENTICATED, f"this takes {' or '.join(ways)}")

    @asynccontextmanager
    async def admitting(
        self, need: Need, authorization: str, certificate: bytes | None
    ) -> AsyncIterator[Caller]:
        """Raises StreamError at once, or RevokedError when the token is taken back."""
        caller = self.identify(authorization, certificate)
        check(caller, need)
        try:
            async with asyncio.timeout(None) as end:
                if authorization and self._tokens:
                    self._calls[end] = _bearer(authorization), caller
                yield caller
        except TimeoutError:
            if not end.expired():
                raise
            text = "the bearer token was taken back, or its role has changed"
            raise RevokedError(StatusCode.UNAUTHENTICATED, text) from None
        finally:
            self._calls.pop(end, None)

    def _end_revoked(self) -> None:
        for end, (token, caller) in self._calls.items():
            if self._tokens and self._tokens.value.get(token) != caller and end.when() is None:
                end.reschedule(0)


def check(caller: Caller, need: Need) -> None:
    if need is Need.CHANGE and not caller.operator:
        role = "operator"
    elif need is Need.MANAGE and not caller.manager:
        role = "manager"
    else:
        return
    text = f"this takes the role {role}, which {quote(caller.name)} does not have"
    raise StreamError(StatusCode.PERMISSION_DENIED, text)


def _bearer(authorization: str) -> bytes:
    scheme, _, token = authorization.partition(" ")
    return digest(token.strip() if scheme.lower() == "bearer" else "")


def _parse_tls(certificate: str, key: str, authority: str) -> Tls:
    keys = parse_keys(certificate, key, authority)
    return Tls(keys, keys.server_context())
