"""Authorities, what they issue, and when each gives way to the next. No I/O, and no clock."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LIFETIME = timedelta(days=365)
# How long before an authority expires its successor is made, and begins to sign.
SUCCESSOR_MADE = timedelta(days=90)
SUCCESSOR_SIGNS = timedelta(days=30)
# For news of an authority to reach every API server, and every pod that mounts it.
SETTLING = timedelta(minutes=10)

_CLOCK_SKEW = timedelta(hours=1)
_PEM = re.compile(rb"-----BEGIN [A-Z ]+-----[^-]*-----END [A-Z ]+-----")
_UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion)


class Pair(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey


class Trust(NamedTuple):
    """Oldest first. An authority that is trusted and is no signer has lost its key."""

    trusted: tuple[x509.Certificate, ...] = ()
    signers: tuple[Pair, ...] = ()


def read(certificates: bytes, keys: bytes) -> Trust:
    """Whatever is damaged is left out."""
    found, own = [], []
    for block in _PEM.findall(certificates):
        with suppress(*_UNREADABLE):
            certificate = x509.load_pem_x509_certificate(block)
            found.append((certificate, certificate.public_key()))
    for block in _PEM.findall(keys):
        with suppress(*_UNREADABLE):
            key = serialization.load_pem_private_key(block, None)
            if isinstance(key, ec.EllipticCurvePrivateKey):
                own.append(key)
    pairs = (Pair(each, key) for each, public in found for key in own if public == key.public_key())
    return Trust(tuple(each for each, _ in found), tuple(pairs))


def certificates_pem(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(serialization.Encoding.PEM) for each in certificates)


def keys_pem(pairs: Iterable[Pair]) -> bytes:
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return b"".join(each.key.private_bytes(*form, serialization.NoEncryption()) for each in pairs)


def renewed(stored: Trust, in_use: Iterable[x509.Certificate], now: datetime) -> Trust:
    """If `stored` has been lost, the authorities `in_use` stay trusted until they are out of it."""
    signers = [each for each in stored.signers if _left(each.certificate, now)]
    trusted = [*stored.trusted, *(() if signers else in_use)]
    if not signers or _left(signers[-1].certificate, now) <= SUCCESSOR_MADE:
        signers.append(_new_authority(now))
    with_keys = [each.certificate for each in signers]
    if _age(with_keys[0], now) >= 2 * SETTLING:
        trusted = []
    leaving = (each for each in trusted if each not in with_keys and _left(each, now))
    return Trust((*dict.fromkeys(leaving), *with_keys), tuple(signers))


def host_names(service: str, namespace: str) -> list[str]:
    full = f"{service}.{namespace}.svc"
    return [service, f"{service}.{namespace}", full, f"{full}.cluster.local"]


def current(held: Pair | None, hosts: list[str], trust: Trust, now: datetime) -> Pair:
    """`held`, unless it is time for another. The first of `hosts` is the subject."""
    settled = (
        each
        for each in trust.signers
        if _age(each.certificate, now) >= SETTLING
        and _left(each.certificate, now) > SUCCESSOR_SIGNS
    )
    signer, names = next(settled, None), _alternative_names(hosts)
    good = (signer.certificate,) if signer else trust.trusted
    if held and _has(held, names) and any(_signed_by(held, each) for each in good):
        return held
    return _issue(hosts[0], names, signer or trust.signers[0], now)


def _left(certificate: x509.Certificate, now: datetime) -> timedelta:
    return max(certificate.not_valid_after_utc - now, timedelta())


def _age(certificate: x509.Certificate, now: datetime) -> timedelta:
    return now - certificate.not_valid_before_utc - _CLOCK_SKEW


def _alternative_names(hosts: list[str]) -> x509.SubjectAlternativeName:
    """Loopback too, for `kubectl port-forward`."""
    names = [x509.DNSName(host) for host in dict.fromkeys([*hosts, "localhost"])]
    return x509.SubjectAlternativeName([*names, x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])


def _has(pair: Pair, names: x509.SubjectAlternativeName) -> bool:
    return any(each.value == names for each in pair.certificate.extensions)


def _signed_by(pair: Pair, authority: x509.Certificate) -> bool:
    try:
        pair.certificate.verify_directly_issued_by(authority)
    except (InvalidSignature, *_UNREADABLE):
        return False
    return True


def _new_authority(now: datetime) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    # Some verifiers try only the first authority of a name.
    name = _name(f"corral-ca-{x509.random_serial_number() % 2**48:012x}")
    builder = _builder(name, key, now, authority=True).issuer_name(name)
    return Pair(builder.not_valid_after(now + LIFETIME).sign(key, hashes.SHA256()), key)


def _issue(subject: str, names: x509.SubjectAlternativeName, signer: Pair, now: datetime) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.key.public_key())
    builder = (
        _builder(_name(subject), key, now, authority=False)
        .issuer_name(signer.certificate.subject)
        .not_valid_after(signer.certificate.not_valid_after_utc)
        .add_extension(names, critical=False)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .add_extension(issuer, critical=False)
    )
    return Pair(builder.sign(signer.key, hashes.SHA256()), key)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, *, authority: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=authority,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .add_extension(x509.BasicConstraints(authority, 0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
