"""Random histories with devices and domains. hardware_histories.py says what is checked."""

from collections import Counter

import pytest

from tests.support.hardware_histories import play

pytestmark = pytest.mark.slow


def test_devices_and_domains_keep_their_rules():
    seen = sum((play(seed, rounds=25) for seed in range(8)), Counter())
    for kind in ("with devices", "marked", "priority", "guarantee", "for a gang"):
        assert seen[kind], f"no history has any of: {kind}"
