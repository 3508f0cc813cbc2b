"""Callers, from a file of tokens or from a certificate."""

import re
from hashlib import sha256
from typing import NamedTuple

from corral_proto.keys import KeyFileError

MIN_TOKEN_CHARS = 16
_ROLES = ("reader", "operator", "manager")
_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_TOKEN = re.compile(r"[!-~]+")


class Caller(NamedTuple):
    """Every caller may read."""

    name: str
    operator: bool = False
    manager: bool = False  # Of the rmID that is its name.


def digest(token: str) -> bytes:
    """Tokens are looked up by this, so the time that it takes tells nothing about them."""
    return sha256(token.encode(errors="replace")).digest()


def parse_tokens(text: str) -> dict[bytes, Caller]:
    """Lines of `TOKEN ROLE [NAME]`. Any field may be a misplaced token, so none is quoted."""
    callers: dict[bytes, Caller] = {}
    for number, line in enumerate(text.splitlines(), 1):
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        fields = [field.strip(",; \t\"'") for field in _SEPARATOR.split(line, maxsplit=2)]
        token, role, name = [*fields, "", ""][:3]
        role, name = role.lower(), re.split("[,;\t]", name)[0].strip(" \"'")  # Notes may follow.
        if not any(fields) or (token.lower(), role) == ("token", "role"):
            continue
        if cause := _fault(token, role, name) or ("repeats a token" * (digest(token) in callers)):
            raise KeyFileError(f"line {number} of --tokens {cause}")
        callers[digest(token)] = Caller(name or role, role == "operator", role == "manager")
    return callers


def _fault(token: str, role: str, name: str) -> str:
    if role not in _ROLES:
        return f"must be TOKEN ROLE [NAME], and the role one of {', '.join(_ROLES)}"
    if len(token) < MIN_TOKEN_CHARS or not _TOKEN.fullmatch(token):
        return f"must begin with a token of at least {MIN_TOKEN_CHARS} ASCII characters"
    return "must end with the manager's rmID" if role == "manager" and not name else ""


def of_certificate(certificate: bytes) -> Caller:
    """From one that TLS has verified, as PEM or DER. Kubernetes reads a subject in the same way."""
    from cryptography import x509

    is_pem = certificate.startswith(b"-----")
    load = x509.load_pem_x509_certificate if is_pem else x509.load_der_x509_certificate
    subject = load(certificate).subject
    names, groups = (
        [str(each.value) for each in subject.get_attributes_for_oid(oid)]
        for oid in (x509.NameOID.COMMON_NAME, x509.NameOID.ORGANIZATION_NAME)
    )
    name = names[0] if len(names) == 1 else ""
    return Caller(name, "corral:operator" in groups, bool(name) and "corral:manager" in groups)
