"""The short fault run. `scripts/bench-k8s faults` is the long one."""

import pytest

from tests.k8s.control_plane import ControlPlane
from tests.k8s.faults.run import FEATURES, Plan, run

KINDS = (
    "reply dropped",
    "request dropped",
    "API traffic delayed",
    "API connections cut",
    "core paused",
    "core killed",
    "API server paused",
    "leader paused",
    "bind delivered after a takeover",  # That kills the leader.
    "API server killed",
)


@pytest.mark.slow
async def test_nothing_is_violated(tmp_path):
    brief = {"lease_s": 15, "hurry": 1, "stall_s": 0.4, "longest_s": 0.4}
    plan = Plan(1, len(KINDS), KINDS, per_round=len(KINDS), **brief)
    with ControlPlane(tmp_path) as plane:
        outcome = await run(plane, plan, print)
    assert not outcome.violations
    assert set(outcome.struck) == set(KINDS)
    assert set(outcome.seen) >= set(FEATURES)
