import pytest
from hypothesis import given
from hypothesis import strategies as st

from corral import wording
from corral.terminal import plain
from corral_proto import query

AMOUNTS = {
    "whole CPUs": ("vcore", 64_000, "64"),
    "a thousandth of a CPU": ("vcore", 1, "0.001"),
    "half a CPU": ("vcore", 2500, "2.5"),
    "no memory": ("memory", 0, "0 B"),
    "just under a unit": ("memory", 1023, "1023 B"),
    "whole units": ("memory", 8 * 2**30, "8 GiB"),
    "a decimal quantity": ("memory", 10**9, "953.7 MiB"),
    "the largest amount": ("memory", 2**63 - 1, "8 EiB"),
    "overcommitted": ("memory", -(2**30), "-1 GiB"),
    "huge pages are bytes": ("hugepages-2Mi", 2**21, "2 MiB"),
    "anything else is a count": ("nvidia.com/gpu", 2**63 - 1, "9223372036854775807"),
}


@pytest.mark.parametrize(("resource", "value", "want"), AMOUNTS.values(), ids=list(AMOUNTS))
def test_amount(resource, value, want):
    assert wording.amount(resource, value) == want


@pytest.mark.parametrize(
    ("part", "want"), [(0, "0/512 GiB"), (1, "<0.1/512 GiB"), (96 * 2**30, "96/512 GiB")]
)
def test_a_fraction_has_one_unit_and_hides_no_use(part, want):
    assert wording.fraction("memory", part, 512 * 2**30) == want


@pytest.mark.parametrize(
    ("seconds", "want"),
    [(-3, "0s"), (59.9, "59s"), (187, "3m07s"), (3660, "1h01m"), (90_000, "1d01h")],
)
def test_span(seconds, want):
    assert wording.span(seconds) == want


@pytest.mark.parametrize(("seconds", "want"), [(-3, "now"), (0.5, "now"), (187, "in 3m07s")])
def test_until(seconds, want):
    assert wording.until(10**18 + int(seconds * 1e9), 10**18) == want


def test_every_kind_of_reason_has_its_own_words():
    words = [wording.waits_for(query.Reason(kind=kind)) for kind in query.Reason.Kind.values()]
    assert len(set(words)) == len(words)


def test_a_newer_cores_reason_is_tolerated():
    assert wording.waits_for(query.Reason(kind=9999)) == "other"


@given(st.text(st.characters()))
def test_plain_text_is_printable_and_stays_as_it_is(text):
    escaped = plain(text)
    assert escaped.isprintable()
    assert plain(escaped) == escaped


def test_plain_keeps_other_alphabets():
    assert plain("训练 é\t\x9b") == r"训练 é\t\x9b"
