"""The fast core decides exactly what the plain one does, however its work is cut into steps."""

import pytest

from corral_core import messages as m
from corral_core.objects import counters, node_collection, waiting
from corral_core.planner import gangs
from corral_core.scheduler import Scheduler
from tests.support import invariants
from tests.support.histories import History, existing
from tests.support.reference import Reference

ROUNDS = 60


def placements(effects):
    for effect in effects:
        members = effect.members if isinstance(effect, m.GangAllocated) else [effect]
        yield from ((a.app_id, a.key, a.node_id) for a in members if isinstance(a, m.Allocation))


def decide_once(core, partition, now_ns):
    """Steps until the core has made one decision, and checks it. False if it makes none."""
    before = partition.seq, len(partition.turns.holds())
    while (partition.seq, len(partition.turns.holds())) == before:
        if core.settled("rm"):
            return False
        core.step(now_ns, 1)
    for effect in core.tenants["rm"].effects:
        if isinstance(effect, m.GangAllocated):
            invariants.check_decision(partition, effect.members[0].app_id, effect.members)
        elif isinstance(effect, m.Allocation):
            invariants.check_decision(partition, effect.app_id, [effect])
    return True


def assert_same_state(partition, plain):
    holds = [hold for node in partition.nodes.by_id.values() for hold in node.holds]
    assert sorted((h.app.id, h.ask.key, h.node.id) for h in holds) == sorted(
        (h.app.id, h.ask.key, h.node.id) for h in plain.holds
    )
    assert {a.id: (a.state, a.queue.path, a.backing_off) for a in partition.apps.values()} == {
        a.id: (a.state, a.queue.path, a.backoff_ends is not None) for a in plain.apps.values()
    }
    assert {path: q.draining for path, q in partition.queues.by_path.items()} == {
        path: q.draining for path, q in plain.queues.items()
    }


def compare(seed, rounds=ROUNDS):
    history = History(seed)
    config, now_ns = history.config(), history.now_ns
    core, plain = Scheduler(seed=seed), Reference(config.partitions[0], seed)
    core.register(now_ns, "rm", config)
    core.set_synced("rm", True)
    partition, placed = core.tenants["rm"].partition(""), []
    inputs = history.opening()
    for _ in range(rounds):
        if history.maybe(0.04):
            config = history.config()
            core.reconfigure(now_ns, "rm", config)
            plain.configure(now_ns, config.partitions[0])
        core.apply(now_ns, "rm", inputs)
        for item in inputs:
            plain.apply(now_ns, item)
        core.step(now_ns, 10**6, paused={"rm"})
        plain.fire_timers(now_ns)
        placed += placements(core.take_effects("rm"))
        if history.maybe(0.4):
            # New inputs arrive while the core is part of the way through its work.
            for _ in range(history.rng.randrange(4)):
                assert decide_once(core, partition, now_ns) == plain.cycle()
                placed += placements(core.take_effects("rm"))
        else:
            while core.step(now_ns, history.rng.choice([1, 3, 1000, 1000])):
                pass
            while plain.cycle():
                pass
            placed += placements(core.take_effects("rm"))
        assert placed == plain.placed
        assert_same_state(partition, plain)
        invariants.check(core)
        now_ns = history.tick()
        inputs = history.inputs(*existing(partition))
    return len(placed)


@pytest.fixture(params=["usual caches", "tiny caches"], autouse=True)
def caches(request, monkeypatch):
    """Histories are small, so only tiny thresholds reach the paths meant for large clusters."""
    if request.param == "tiny caches":
        monkeypatch.setattr(node_collection, "_SHORTLIST", 2)
        monkeypatch.setattr(node_collection, "_JOURNAL", 3)
        monkeypatch.setattr(counters, "_KEEP_COLUMN_FROM", 2)
        monkeypatch.setattr(waiting, "_MANY_SHAPES", 0)
        monkeypatch.setattr(gangs, "_WORTH_COUNTING", 1)


@pytest.mark.parametrize("first_seed", [0, 80])
def test_same_decisions(first_seed):
    assert sum(map(compare, range(first_seed, first_seed + 10))) > 100


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(100, 160, 20))
def test_same_decisions_in_long_histories(first_seed):
    assert sum(compare(seed, 2 * ROUNDS) for seed in range(first_seed, first_seed + 20)) > 200
