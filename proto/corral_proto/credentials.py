"""What a client shows to a core, and whom it takes for one."""

import ipaddress
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import grpc

from corral_proto.keys import KeyFileError, Reloaded, parse_keys

Metadata = tuple[tuple[str, str], ...]


class Credentials:
    """Raises KeyFileError. The files are read again for each channel."""

    def __init__(
        self,
        authority: Path | None = None,
        certificate: Path | None = None,
        key: Path | None = None,
        token: Path | None = None,
        server_name: str = "",
    ) -> None:
        if bool(certificate) != bool(key):
            raise KeyFileError("--core-cert and --core-key must be given together")
        files = {"--core-cert": certificate, "--core-key": key, "--core-ca": authority}
        self._keys = Reloaded(files, parse_keys)
        self._token = Reloaded({"--core-token-file": token}, _parse_token)
        self._server_name = server_name

    def uses_tls(self, address: str) -> bool:
        """A token never leaves this machine in the clear."""
        local = address.startswith("unix:") or is_loopback(address.rpartition(":")[0])
        return any(self._keys.value) or bool(self._server_name or (self._token.value and not local))

    def dial(
        self, address: str, options: Sequence[tuple[str, object]], scheme: str = ""
    ) -> tuple[grpc.aio.Channel, Metadata]:
        """Calls with one request carry the metadata by themselves. A stream has to be given it."""
        keys, metadata = self._keys.refresh(), self._token.refresh()
        adding: Any = [_Unary(metadata), _Streamed(metadata)] if metadata else None
        if not self.uses_tls(address):
            return grpc.aio.insecure_channel(scheme + address, options, None, adding), metadata
        if self._server_name:
            options = (*options, ("grpc.ssl_target_name_override", self._server_name))
        tls = grpc.ssl_channel_credentials(
            keys.authority or None, keys.key or None, keys.certificate or None
        )
        return grpc.aio.secure_channel(scheme + address, tls, options, None, adding), metadata


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _parse_token(text: str) -> Metadata:
    token = text.strip()
    if not (token.isascii() and token.isprintable()) or " " in token:
        raise KeyFileError("the file of --core-token-file must hold one token, and nothing else")
    return (("authorization", f"Bearer {token}"),) if token else ()


class _Adding:
    def __init__(self, metadata: Metadata) -> None:
        self._metadata = grpc.aio.Metadata(*metadata)

    async def _add(self, proceed: Any, details: Any, request: Any) -> Any:
        return await proceed(details._replace(metadata=self._metadata), request)


class _Unary(_Adding, grpc.aio.UnaryUnaryClientInterceptor):
    intercept_unary_unary = _Adding._add  # type: ignore[assignment]


class _Streamed(_Adding, grpc.aio.UnaryStreamClientInterceptor):
    intercept_unary_stream = _Adding._add  # type: ignore[assignment]
