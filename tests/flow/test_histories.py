"""Random histories with flow on, in which inputs arrive at any point of a round."""

import json
from collections import Counter
from random import Random

import pytest

from corral_core import messages as m
from corral_core.config import parse_config
from corral_core.cost_models import MODELS
from corral_core.scheduler import Scheduler
from corral_core.server.solver_worker import solve
from tests.pricing.test_histories import Crowded, Mixed
from tests.support import invariants
from tests.support.batch_histories import batch_history
from tests.support.histories import History, existing
from tests.support.stepping import partition_of, started


def with_flow(config, rng):
    document = json.loads(config.text)
    document["partitions"][0]["queues"][0].setdefault("properties", {}).update(
        {"corral.flow": rng.choice(list(MODELS)), "corral.flow.batch": rng.choice(["3", "999"])}
    )
    return parse_config(json.dumps(document))


def answer(core, now_ns, late=False):
    while core.problems:
        problem = core.problems.pop(0)
        core.solved(now_ns, problem, "late" if late else solve(*problem.network[:5]))


def step(core, now_ns):
    """One step, and a check of what it placed."""
    effects = core.tenants["rm"].effects
    before = len(effects)
    core.step(now_ns, 1)
    for effect in effects[before:]:
        members = effect.members if isinstance(effect, m.GangAllocated) else [effect]
        if members and isinstance(members[0], m.Allocation):
            invariants.check_decision(partition_of(core), members[0].app_id, members)


def settle(core, now_ns, budget):
    for _ in range(5000):
        if core.settled("rm"):
            return core.take_effects("rm")
        core.step(now_ns, budget) if budget > 1 else step(core, now_ns)
        answer(core, now_ns)
    raise AssertionError("the core does not settle")


def play(seed, rounds=40, kind=None):
    rng, plain = Random(seed), seed % 2 and not kind
    history = History(seed) if plain else (kind or batch_history)(seed)
    now_ns, inputs = history.now_ns, history.opening()
    core, seen = started(history, with_flow(history.config(), rng)), Counter()
    for _ in range(rounds):
        if rng.random() < 0.03:
            core.reconfigure(now_ns, "rm", with_flow(history.config(), rng))
        core.apply(now_ns, "rm", inputs)
        chance = rng.random()
        if chance < 0.4:  # The next inputs find it in mid-round.
            for _ in range(rng.randrange(8)):
                answer(core, now_ns, late=rng.random() < 0.05)
                step(core, now_ns)
            seen["interrupted"] += partition_of(core).flow.round is not None
        elif chance < 0.55:  # Neither a restore nor the budget changes a decision.
            core.take_effects("rm")
            twin = Scheduler.restore(core.snapshot())
            assert settle(core, now_ns, 1) == settle(twin, now_ns, 1000)
        else:
            settle(core, now_ns, 1)
        invariants.check(core)
        now_ns, partition = history.tick(), partition_of(core)
        inputs = history.inputs(*existing(partition)) if plain else history.inputs_for(partition)
    return seen + Counter(placed=partition.flow.counts.placed)


@pytest.mark.slow
def test_flow_breaks_no_rule_and_leaves_nothing_that_fits():
    seen = sum(map(play, range(20)), Counter())
    assert seen["placed"] > 100
    assert seen["interrupted"] > 20


@pytest.mark.slow
def test_a_restored_core_too_withdraws_a_nomination_for_a_node_that_was_removed():
    play(40114)


@pytest.mark.slow
def test_flow_and_a_market_together():
    seen = sum((play(seed, kind=kind) for seed in (0, 1) for kind in (Mixed, Crowded)), Counter())
    assert seen["placed"] > 10


@pytest.mark.slow
def test_a_plan_that_is_given_up_names_no_ask_that_has_gone():
    play(135, kind=Crowded)
