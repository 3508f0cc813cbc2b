"""The fast core decides exactly what the plain one does, however its work is cut into steps."""

import pytest
from msgspec.structs import replace

from corral_core import messages as m
from corral_core.objects.partition import Partition
from corral_core.scheduler import Scheduler
from tests.support import facts, invariants, stepping, thresholds
from tests.support.histories import RESERVATION_PROPERTIES, History, existing
from tests.support.reference import Reference

ROUNDS = 60
PATIENT = m.GangTerms(mend_timeout_ns=10**16)


class PlainHistory(History):
    """No gang is released for being short, and none has too many arrangements to try."""

    def __init__(self, seed):
        super().__init__(seed)
        self.nodes = self.nodes[:4] if self.gangs and self.picky else self.nodes

    def inputs(self, asks, allocations):
        return [
            replace(item, terms=PATIENT) if isinstance(item, m.ChangeGang) else item
            for item in super().inputs(asks, allocations)
        ]

    def _application(self, id):
        return replace(super()._application(id), terms=PATIENT)

    def _queue(self, name):
        queue = super()._queue(name)
        for key, values in RESERVATION_PROPERTIES.items():
            if self.maybe(0.3):
                queue["properties"][key] = self.rng.choice(values)
        return queue


def placements(effects):
    for effect in effects:
        members = effect.members if isinstance(effect, m.GangAllocated) else [effect]
        yield from ((a.app_id, a.key, a.node_id) for a in members if isinstance(a, m.Allocation))


def decide_once(core, partition, now_ns):
    """Steps until the core has made one decision, and checks it. False if it makes none."""
    if not stepping.decide(core, now_ns):
        return False
    for effect in core.tenants["rm"].effects:
        if isinstance(effect, m.GangAllocated):
            invariants.check_decision(partition, effect.members[0].app_id, effect.members)
        elif isinstance(effect, m.Allocation):
            invariants.check_decision(partition, effect.app_id, [effect])
    return True


def assert_same_state(partition, plain):
    assert [
        (
            h.app.id,
            h.ask and h.ask.key,
            h.purpose.name.lower(),
            [(node.id, dict(need)) for node, need in h.needs.items()],
            dict(h.quota),
        )
        for h in sorted(facts.holds(partition), key=lambda hold: hold.seq)
    ] == [
        (h.app.id, h.ask and h.ask.key, h.purpose, [(n.id, a) for n, a in h.needs.items()], h.quota)
        for h in plain.holds
    ]
    assert {a.id: (a.state, a.queue.path, a.backing_off) for a in partition.apps.values()} == {
        a.id: (a.state, a.queue.path, a.backoff_ends is not None) for a in plain.apps.values()
    }
    assert {path: q.draining for path, q in partition.queues.by_path.items()} == {
        path: q.draining for path, q in plain.queues.items()
    }


def compare(seed, rounds=ROUNDS):
    history = PlainHistory(seed)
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


@pytest.fixture(autouse=True)
def no_preemption(monkeypatch):
    """No config keeps an ask from evicting for its required node."""
    monkeypatch.setattr(Partition, "look_for_victims", lambda *_: None)


@pytest.fixture(params=["usual caches", "tiny caches"], autouse=True)
def caches(request, monkeypatch):
    if request.param == "tiny caches":
        thresholds.lower(monkeypatch)


def test_same_decisions():
    assert sum(map(compare, range(3))) > 20


@pytest.mark.slow
@pytest.mark.parametrize("seed", [9003, 9043])
def test_same_holds_for_a_tight_mix_of_shapes(seed):
    assert compare(seed)


@pytest.mark.slow
def test_same_decisions_in_many_histories():
    assert sum(map(compare, range(100, 122))) > 300
