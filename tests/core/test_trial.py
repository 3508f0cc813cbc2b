"""A trial changes nothing unless it commits, and then does all that it tried."""

import pytest

from corral_core import messages as m
from corral_core.planner.trial import OverBudgetError, Trial
from tests.support import invariants
from tests.support.driver import Driver, app, ask, node


@pytest.fixture
def driver():
    """Node n1 is full of `old`, and `new` waits for two members that fit nowhere else."""
    driver = Driver()
    driver.run(node("n1", vcore=4), node("n2", vcore=1), app("old"), app("new"))
    driver.run(ask("old", "job", on="n1", vcore=4), ask("new", "w", count=3, vcore=2))
    return driver


def swap(driver, trial):
    partition = driver.partition
    old, new, n1 = partition.apps["old"], partition.apps["new"], partition.nodes.by_id["n1"]
    wish = new.asks["w"]
    assert partition.nodes.find(wish.shape) is None
    trial.evict(old, old.allocations["job"], "making room")
    for _ in range(2):
        assert partition.nodes.find(wish.shape) is n1
        trial.place(new, wish, n1)
    assert partition.nodes.find(wish.shape) is None
    trial.hold(new, wish, n1)
    assert n1.holds


def test_a_dropped_trial_leaves_no_trace(driver):
    before = driver.core.snapshot()
    driver.run()
    with Trial(driver.partition, budget=4) as trial:
        swap(driver, trial)
    assert driver.core.take_effects("rm") == []
    assert driver.core.settled("rm"), "it woke something"
    invariants.check(driver.core)
    assert driver.core.snapshot() == before


def test_a_trial_over_its_budget_is_undone(driver):
    before = driver.core.snapshot()
    with pytest.raises(OverBudgetError), Trial(driver.partition, budget=3) as trial:
        swap(driver, trial)
    invariants.check(driver.core)
    assert driver.core.snapshot() == before


def test_a_commit_announces_evictions_and_then_one_decision(driver):
    with Trial(driver.partition, budget=4) as trial:
        swap(driver, trial)
        trial.commit()
    released, gang, *states = driver.core.take_effects("rm")
    assert released == m.Released("default", "old", "job", "making room")
    assert [(a.key, a.node_id) for a in gang.members] == [("w#0", "n1"), ("w#1", "n1")]
    assert [(s.app_id, s.state) for s in states] == [("new", "Running"), ("old", "Completing")]
    assert [hold.ask.key for hold in driver.partition.nodes.by_id["n1"].holds] == ["w"]
    invariants.check(driver.core)
