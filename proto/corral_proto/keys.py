"""Certificates, keys and tokens in files that are replaced while we run.

No message here holds a file's content, or a name that could be a secret typed in its place.
"""

import asyncio
import json
import logging
import os
import ssl
import stat
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Generic, NamedTuple, NoReturn, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_FILE_BYTES = 4 * 2**20
POLL_S = 1.0


class KeyFileError(Exception):
    """A certificate, key or token is unusable."""


class Reloaded(Generic[T]):
    """The last good `value` that `parse` made of some files' texts. Raises KeyFileError at first.

    `files` are by what to call them. One that is None reads as empty. They are opened by name
    every time, which follows the links that Kubernetes swaps.
    """

    def __init__(self, files: Mapping[str, Path | None], parse: Callable[..., T]) -> None:
        self._files, self._parse = files, parse
        self._handled = self._read()
        self.value = self._parsed(self._handled)

    def refresh(self) -> T:
        self._take(self._read())
        return self.value

    async def watch(self, changed: Callable[[], None] = lambda: None) -> NoReturn:
        """Content counts once two polls in a row agree, so that a writer can finish."""
        previous = self._handled
        while True:
            await asyncio.sleep(POLL_S)
            current = await asyncio.to_thread(self._read)
            if current == previous and self._take(current):
                changed()
            previous = current

    def _read(self) -> tuple[str, ...] | str:
        """The texts, or why there are none."""
        try:
            return tuple(_text(path, what) if path else "" for what, path in self._files.items())
        except KeyFileError as error:
            return str(error)

    def _parsed(self, texts: tuple[str, ...] | str) -> T:
        if isinstance(texts, str):
            raise KeyFileError(texts)
        return self._parse(*texts)

    def _take(self, texts: tuple[str, ...] | str) -> bool:
        if texts == self._handled:
            return False
        names = ", ".join(what for what, path in self._files.items() if path)
        try:
            self.value = self._parsed(texts)
        except (KeyFileError, OSError) as error:
            log.warning("not reloaded, so what was last read of %s stays: %s", names, error)
            if isinstance(error, KeyFileError):  # A lack of file descriptors may pass.
                self._handled = texts
            return False
        self._handled = texts
        log.info("reloaded %s", names)
        return True


def _text(path: Path, what: str) -> str:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe again would block for ever.
            raise KeyFileError(f"{what} must name a regular file")
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise KeyFileError(f"the file of {what} is over {MAX_FILE_BYTES // 2**20} MiB")
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise KeyFileError(f"cannot read the file of {what}: {error.strerror}") from None
    except ValueError:
        raise KeyFileError(f"the file of {what} is not text; keys must be PEM") from None
    if not text.strip():
        raise KeyFileError(f"the file of {what} is empty")
    return text


class Keys(NamedTuple):
    """PEM that is known to load. Each may be empty."""

    certificate: bytes = b""
    key: bytes = b""
    authority: bytes = b""

    def __repr__(self) -> str:
        return "Keys(...)"

    def server_context(self) -> ssl.SSLContext:
        """With an authority it asks for a certificate, and admits a client that has none too."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        load_pair(context, self.certificate, self.key)
        if self.authority:
            trust(context, self.authority)
            context.verify_mode = ssl.CERT_OPTIONAL
        return context


def parse_keys(certificate: str, key: str, authority: str = "") -> Keys:
    keys = Keys(*(text.encode("ascii", errors="ignore") for text in (certificate, key, authority)))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if certificate or key:
        load_pair(context, keys.certificate, keys.key)
    if authority:
        trust(context, keys.authority)
    return keys


def trust(context: ssl.SSLContext, authority: bytes) -> None:
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As Go does: trust an intermediate.
    try:
        context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    except (ssl.SSLError, ValueError):
        raise KeyFileError("the certificate authority is not a PEM certificate") from None


def load_pair(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    # OpenSSL reads keys only from a path, so it gets those of files with no name.
    with _nameless_file(certificate) as chain, _nameless_file(key) as private:
        paths = (f"/dev/fd/{file.fileno()}" for file in (chain, private))
        try:
            # Without a password, an encrypted key would prompt on the terminal.
            context.load_cert_chain(next(paths), next(paths), password="")
        except OSError:
            text = "certificate and key are not a matching, unencrypted PEM pair"
            raise KeyFileError(f"the {text}") from None


def _nameless_file(content: bytes) -> IO[bytes]:
    in_memory = getattr(os, "memfd_create", None)  # Only on Linux, and not in conda's Python.
    file = open(in_memory("key"), "w+b") if in_memory else tempfile.TemporaryFile()  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file
