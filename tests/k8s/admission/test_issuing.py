from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from corral_k8s.certificates import issuing
from corral_k8s.certificates.issuing import SETTLING, Trust, current, host_names, renewed

START = datetime(2030, 1, 1, tzinfo=UTC)
HOSTS = host_names("hook", "corral")


def verify(pair, trust, now):
    policy = PolicyBuilder().store(Store(list(trust.trusted))).time(now)
    policy.build_server_verifier(x509.DNSName("hook.corral.svc")).verify(pair.certificate, [])
    policy.build_client_verifier().verify(pair.certificate, [])


def stored(trust):
    return issuing.read(issuing.certificates_pem(trust.trusted), issuing.keys_pem(trust.signers))


def play(moments, lost_at=None):
    """Whoever is a round behind, with the bundle or the certificate, must notice nothing."""
    trust = renewed(Trust(), (), START)
    pair = current(None, HOSTS, trust, START)
    serials = {pair.certificate.serial_number}
    for now in moments:
        new = renewed(Trust() if now == lost_at else stored(trust), trust.trusted, now)
        successor = current(pair, HOSTS, new, now)
        verify(pair, new, now)
        verify(successor, trust, now)
        assert len(new.trusted) <= 2
        trust, pair = new, successor
        serials.add(pair.certificate.serial_number)
    return trust, len(serials)


def test_three_years_have_no_gap():
    assert play(START + timedelta(days=days) for days in range(0, 1095, 20))[1] == 4


def test_a_cluster_that_was_off_until_the_last_hour():
    late = START + issuing.LIFETIME - timedelta(hours=1)
    assert play(late + n * SETTLING / 2 for n in range(14))[1] == 2


def test_a_lost_secret_is_replaced_without_a_gap_and_its_authority_is_dropped():
    lost = START + timedelta(days=9)
    trust, certificates = play((lost + n * SETTLING / 2 for n in range(5)), lost)
    assert (len(trust.trusted), certificates) == (1, 2)


def test_what_has_expired_is_replaced_at_once():
    old, now = renewed(Trust(), (), START), START + timedelta(days=400)
    trust = renewed(old, old.trusted, now)
    verify(current(current(None, HOSTS, old, START), HOSTS, trust, now), trust, now)
    assert len(trust.trusted) == 1


def test_another_name_takes_another_certificate():
    trust = renewed(Trust(), (), START)
    other = current(None, host_names("x" * 63, "y" * 63), trust, START)
    verify(current(other, HOSTS, trust, START), trust, START)


@pytest.mark.parametrize("damage", [lambda pem: pem[:-40], lambda pem: pem.replace(b"M", b"A")])
def test_damage_counts_as_loss(damage):
    trust = renewed(Trust(), (), START)
    certificates, keys = issuing.certificates_pem(trust.trusted), issuing.keys_pem(trust.signers)
    assert issuing.read(damage(certificates), keys) == Trust()
    assert issuing.read(certificates, damage(keys)) == Trust(trust.trusted)
