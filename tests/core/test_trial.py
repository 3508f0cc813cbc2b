"""A trial changes nothing unless it commits, and then keeps only its placements."""

import pytest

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
    wish, n1 = partition.apps["new"].asks["w"], partition.nodes.by_id["n1"]
    assert partition.nodes.find(wish.shape) is None
    trial.evict(n1, [partition.apps["old"].allocations["job"]])
    for _ in range(2):
        assert partition.nodes.find(wish.shape) is n1
        trial.place(wish, n1)
    assert partition.nodes.find(wish.shape) is None


def test_a_dropped_trial_leaves_no_trace(driver):
    before = driver.core.snapshot()
    driver.run()
    with Trial(driver.partition, budget=3) as trial:
        swap(driver, trial)
    assert driver.core.take_effects("rm") == []
    assert driver.core.settled("rm"), "it woke something"
    invariants.check(driver.core)
    assert driver.core.snapshot() == before


def test_a_trial_over_its_budget_is_undone(driver):
    before = driver.core.snapshot()
    with pytest.raises(OverBudgetError), Trial(driver.partition, budget=2) as trial:
        swap(driver, trial)
    invariants.check(driver.core)
    assert driver.core.snapshot() == before


def test_steps_that_are_let_stand_last_until_the_trial_ends(driver):
    partition = driver.partition
    n1, wish = partition.nodes.by_id["n1"], partition.apps["new"].asks["w"]
    with Trial(partition, budget=3) as trial:
        trial.evict(n1, [partition.apps["old"].allocations["job"]])
        trial.let_stand(0)
        trial.place(wish, n1)
        trial.undo_to(0)
        assert n1.free == {"vcore": 4}
    invariants.check(driver.core)


def test_a_commit_keeps_the_placements_and_gives_back_what_was_only_lent(driver):
    new, n1 = driver.partition.apps["new"], driver.partition.nodes.by_id["n1"]
    with Trial(driver.partition, budget=3) as trial:
        swap(driver, trial)
        assert trial.commit(new) == [(new.asks["w"], n1, None)] * 2
    assert (new.allocated, n1.free) == ({"vcore": 4}, {"vcore": -4})
    assert driver.core.take_effects("rm") == []
