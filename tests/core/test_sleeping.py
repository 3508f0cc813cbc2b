"""A core that sleeps decides just what one does that is woken whole before each decision."""

import pytest

from tests.support import invariants, thresholds
from tests.support.batch_histories import batch_history
from tests.support.stepping import decide, holds_of, partition_of, started

MOST_DECISIONS = 1000


def compare(seed, rounds=50):
    history = batch_history(seed)
    config, inputs, now_ns = history.config(), history.opening(), history.now_ns
    sleeper, woken = cores = started(history, config), started(history, config)
    decisions = 0
    for _ in range(rounds):
        config = history.config() if history.maybe(0.03) else config
        for core in cores:
            core.reconfigure(now_ns, "rm", config)
            core.apply(now_ns, "rm", inputs)
            core.step(now_ns, 10**6, paused={"rm"})
        # Sometimes new inputs arrive while the core is part of the way through its work.
        for _ in range(history.rng.randrange(4) if history.maybe(0.2) else MOST_DECISIONS):
            partition_of(woken).rebuild()
            decided = decide(sleeper, now_ns), decide(woken, now_ns)
            assert sleeper.take_effects("rm") == woken.take_effects("rm")
            assert holds_of(partition_of(sleeper)) == holds_of(partition_of(woken))
            if not any(decided):
                break
            decisions += 1
        invariants.check(sleeper)
        now_ns = history.tick()
        inputs = history.inputs_for(partition_of(sleeper))
    return decisions


@pytest.mark.parametrize("seed", range(2))
def test_sleeping_changes_no_decision(seed):
    compare(seed)


def test_a_preemptor_whose_plan_failed_gives_its_room_up_when_the_last_slot_is_taken():
    compare(20537)


@pytest.mark.slow
def test_sleeping_changes_no_decision_in_many_histories():
    assert sum(map(compare, range(100, 130))) > 500


@pytest.mark.slow
def test_sleeping_changes_no_decision_with_tiny_caches(monkeypatch):
    thresholds.lower(monkeypatch)
    assert sum(map(compare, range(130, 140))) > 150
