from dataclasses import fields

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corral_core.config import (
    INT64_MAX,
    QueueSettings,
    SortPolicy,
    parse_quantity,
    queue_settings,
    valid_user,
)
from corral_core.config.model import PreemptionPolicy
from corral_core.config.values import format_quantity, parse_duration_ns


@pytest.mark.parametrize(
    ("name", "text", "want"),
    [
        ("vcore", "2", 2000),
        ("vcore", "500m", 500),
        ("vcore", "1k", 10**6),
        ("memory", " 8 Gi ", 8 * 2**30),
        ("memory", "1E", 10**18),
        ("memory", "0" * 5000 + "10", 10),
        ("memory", str(INT64_MAX), INT64_MAX),
    ],
    ids=lambda value: str(value)[:20],
)
def test_quantities(name, text, want):
    assert parse_quantity(name, text) == want


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        *[("memory", text, "not a quantity") for text in ("", "-1", "1.5Gi", "1e3", "\u0663")],
        *[("memory", text, "unknown suffix") for text in ("1K", "1ki", "1GB", "1mi")],
        ("memory", "500m", "only vcore"),
        ("memory", "8Ei", "too large"),
        ("memory", "9" * 5000, "too large"),
        ("vcore", str(INT64_MAX), "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_quantities(name, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_quantity(name, text)


@given(st.sampled_from(["vcore", "memory"]), st.integers(0, INT64_MAX))
def test_a_quantity_in_a_message_reads_back(name, amount):
    assert parse_quantity(name, format_quantity(name, amount)) == amount


@pytest.mark.parametrize(
    ("text", "want"),
    [("0", 0), ("1m30s", 90 * 10**9), ("500ms", 5 * 10**8), ("+.5us", 500), ("1.5h", 54 * 10**11)],
)
def test_durations(text, want):
    assert parse_duration_ns(text) == want


@pytest.mark.parametrize("text", ["", "5", "-1s", "1d", ".s", "1 s", "1S", "1s2", "2562048h"])
def test_bad_durations(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration_ns(text)


def test_user_names():
    assert all(map(valid_user, ["_a", "system:serviceaccount:ns:x", "a.b@c/d#e", "host$"]))
    assert not any(map(valid_user, ["", "1a", "a b", "a$b", "a\n", "*", "é"]))


SETTINGS = {
    "application.sort.policy": ("stateaware", "FAIR", {"sort_policy": SortPolicy.STATE_AWARE}),
    "application.sort.priority": ("Disabled", "no", {"sort_by_priority": False}),
    "priority.policy": ("FENCE", "wall", {"priority_fence": True}),
    "priority.offset": ("-2147483648", "2147483648", {"priority_offset": -(2**31)}),
    "application.unschedasks.backoff": ("3", "-3", {"backoff_asks": 3}),
    "application.unschedasks.backoff.delay": ("1s", "0s", {"backoff_delay_ns": 10**9}),
    "preemption.policy": ("Fence", "never", {"preemption_policy": PreemptionPolicy.FENCE}),
    "preemption.delay": ("2s", "0s", {"preemption_delay_ns": 2 * 10**9}),
    "quota.preemption.delay": ("1m", "60", {"quota_preemption_delay_ns": 60 * 10**9}),
    "corral.preemption.priority": ("Enabled", "true", {"priority_preemption": True}),
    "corral.preemption.minruntime": ("5s", "-5s", {"min_run_time_ns": 5 * 10**9}),
    "corral.preemption.timeout": ("1s", "off", {"preemption_timeout_ns": 10**9}),
    "corral.reservation.jobs": ("0", "-1", {"reservation_jobs": 0}),
    "corral.reservation.quota": ("enabled", "", {"reservation_quota": True}),
    "corral.reservation.timeout": ("Off", "0s", {"reservation_timeout_ns": None}),
    "corral.runlimit.weight": (".5", "nan", {"run_limit_weight": 0.5}),
    "corral.runlimit.cap": ("1s", "0s", {"run_limit_cap_ns": 10**9}),
    "corral.gang.mend.timeout": ("1s", "0s", {"mend_timeout_ns": 10**9}),
    "corral.market.maxbid": ("2.5", "-1", {"max_bid": 2.5}),
    "corral.fairness.halflife": ("1s", "0", {"half_life_ns": 10**9}),
}


@pytest.mark.parametrize("key", SETTINGS)
def test_a_property_sets_its_setting_and_a_bad_value_leaves_the_default(key):
    good, bad, want = SETTINGS[key]
    assert queue_settings({key: good}) == QueueSettings(**want)
    assert queue_settings({key: bad}) == QueueSettings()


def test_every_setting_has_its_property_tested():
    tested = [name for _, _, want in SETTINGS.values() for name in want]
    assert sorted(tested) == sorted(field.name for field in fields(QueueSettings))
