"""Builds a TLS context from keys held in memory."""

import os
import ssl
import sys
import tempfile
from typing import IO

from corral_k8s.api.errors import CredentialsError


def tls_context(authority: bytes, verify: bool, certificate: bytes, key: bytes) -> ssl.SSLContext:
    # Not `create_default_context`: since Python 3.13 it refuses many clusters' own authorities.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority:
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As Go does: trust an intermediate.
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
        except (ssl.SSLError, ValueError):
            raise CredentialsError("the certificate authority is not a PEM certificate") from None
    else:
        context.load_default_certs()
    if bool(certificate) != bool(key):
        raise CredentialsError("a client certificate and a client key must be given together")
    if certificate:
        _load_pair(context, certificate + b"\n" + key)
    return context


def _load_pair(context: ssl.SSLContext, pem: bytes) -> None:
    # OpenSSL reads keys only from a path, so it gets that of a file with no name.
    with _nameless_file() as file:
        file.write(pem)
        file.flush()
        file.seek(0)
        try:
            # Without a password, an encrypted key would prompt on the terminal.
            context.load_cert_chain(f"/dev/fd/{file.fileno()}", password="")
        except OSError:
            raise CredentialsError(
                "the client certificate and key are not a matching, unencrypted PEM pair"
            ) from None


def _nameless_file() -> IO[bytes]:
    if sys.platform == "linux":
        return open(os.memfd_create("key"), "w+b")
    return tempfile.TemporaryFile()
