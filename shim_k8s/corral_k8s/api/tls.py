"""Builds a TLS context from keys held in memory."""

import ssl

from corral_k8s.api.errors import CredentialsError
from corral_proto.keys import KeyFileError, load_pair, trust


def tls_context(authority: bytes, verify: bool, certificate: bytes, key: bytes) -> ssl.SSLContext:
    try:
        return _context(authority, verify, certificate, key)
    except KeyFileError as error:
        raise CredentialsError(f"the kubeconfig is unusable: {error}") from None


def _context(authority: bytes, verify: bool, certificate: bytes, key: bytes) -> ssl.SSLContext:
    # Not `create_default_context`: since Python 3.13 it refuses many clusters' own authorities.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority:
        trust(context, authority)
    else:
        context.load_default_certs()
    if bool(certificate) != bool(key):
        raise CredentialsError("a client certificate and a client key must be given together")
    if certificate:
        load_pair(context, certificate, key)
    return context
