"""Random histories in which brakes come and go, and in which any call may raise."""

from collections import Counter
from random import Random

import pytest

from corral_core import messages as m
from corral_core.scheduler import BrokenTenantError, Scheduler
from tests.brakes.switches import InjectedError, empty_caches, failing_at
from tests.core.test_faults import Run
from tests.flow.test_histories import answer, with_flow
from tests.support import facts, invariants, laws
from tests.support.histories import SECOND
from tests.support.stepping import MOST_STEPS

Kind = m.BrakeKind


def placed(effects):
    members = (each for effect in effects for each in getattr(effect, "members", [effect]))
    return [each for each in members if isinstance(each, m.Allocation)]


class Braked(Run):
    def __init__(self, seed):
        super().__init__(seed)
        self.rng, self.seen, self.open_ns = Random(seed), Counter(), 0

    def switches(self):
        rng, history = self.rng, self.history
        queue = rng.choice(list(self.partition.queues.by_path))
        chances = {
            m.Brake(Kind.EVICTIONS): 0.2,
            m.Brake(Kind.RATE, per_minute=2): 0.8,
            m.Brake(Kind.PARTITION, "default"): 0.05,
            m.Brake(Kind.QUEUE, name=queue): 0.2,
            m.Brake(Kind.APPLICATION, name=rng.choice(history.apps)): 0.5,
        }
        return m.SetBrakes(tuple(each for each, p in chances.items() if rng.random() < p))

    def play(self, inputs):
        core, now_ns = self.core, self.history.now_ns
        core.apply(now_ns, "rm", inputs)
        core.take_effects("rm")
        for _ in range(MOST_STEPS):
            if core.settled("rm"):
                self.seen["deferred"] += bool(self.partition.chores.deferred)
                return
            self.step()
        raise AssertionError("the core does not settle")

    def step(self):
        brakes, now_ns = self.partition.brakes, self.history.now_ns
        begun = {hold.app.id for hold in facts.holds(self.partition) if hold.places}
        self.core.step(now_ns, 1)
        effects = self.core.take_effects("rm")
        for each in placed(effects):
            invariants.check_decision(self.partition, each.app_id, [each])
        victims = [e for e in effects if getattr(e, "cause", None) is m.Cause.PREEMPTED]
        self.open_ns *= bool(brakes.cap)
        if victims:
            assert not brakes.evictions, "something was evicted under the brake"
        if victims and brakes.cap:
            carries_on = any(isinstance(e, m.Nominated) and e.app_id in begun for e in effects)
            assert now_ns >= self.open_ns or carries_on, "the cap is exceeded"
            self.open_ns = max(self.open_ns, now_ns) + len(victims) * 30 * SECOND
            self.seen["capped"] += 1

    def run(self, rounds):
        history = self.history
        self.play([*history.opening(), self.switches()])
        for _ in range(rounds):
            history.tick()
            if history.maybe(0.03):
                self.core.reconfigure(history.now_ns, "rm", history.config())
            if self.rng.random() < 0.05:
                self.core = Scheduler.restore(data := self.core.snapshot())
                assert self.core.snapshot() == data
            if self.rng.random() < 0.2:
                self.play([switches := self.switches()])
                self.open_ns *= any(each.per_minute for each in switches.brakes)
            self.play(history.inputs_for(self.partition))
            invariants.check(self.core)
        self.play([m.SetBrakes(())])
        self.until_quiet(self.victims_return)
        self.until_quiet(self.everything_ends)
        assert not facts.holds(self.partition)
        return self.seen


def with_brakes(seed, rounds=50):
    with pytest.MonkeyPatch.context() as monkeypatch:
        laws.enforce(monkeypatch)
        return Braked(seed).run(rounds)


def test_a_history_keeps_to_its_brakes():
    assert with_brakes(29, rounds=30)["capped"]


@pytest.mark.slow
def test_many_histories_keep_to_their_brakes():
    """Of the first hundred crowded ones, those with the most evictions."""
    seen = sum(map(with_brakes, (19, 57, 73, 171)), Counter())
    assert min(seen["capped"], seen["deferred"]) > 10


def owed(partition):
    """By application, all that it has been given or still waits for."""
    return {id: app.waiting + len(facts.booked(app)) for id, app in partition.apps.items()}


def is_injected(error):
    """Undoing a trial that was cut short can raise in turn."""
    return bool(error) and (isinstance(error, InjectedError) or is_injected(error.__context__))


def settle_despite(run, number):
    """Returns how the exception at that call was dealt with."""
    core, partition, now_ns = run.core, run.partition, run.history.now_ns
    had = {seq for node in partition.nodes.by_id.values() for seq in node.allocations}
    before = owed(partition)
    with failing_at(number) as hit:
        for _ in range(MOST_STEPS):
            if core.settled("rm"):
                break
            try:
                core.step(now_ns, 5)
            except BrokenTenantError as error:
                if not is_injected(error.__cause__):
                    raise
                return "replay"
            answer(core, now_ns)
        else:
            raise AssertionError("the core does not settle")
    effects = core.take_effects("rm")
    invariants.check(core)
    has = {seq for node in partition.nodes.by_id.values() for seq in node.allocations}
    assert has - had == {each.seq for each in placed(effects)}, f"after {hit}"
    timed_out = {e.app_id for e in effects if getattr(e, "cause", None) is m.Cause.TIMEOUT}
    for id, count in owed(partition).items():
        assert count == before[id] or id in timed_out, f"an ask was lost or doubled after {hit}"
    for each in core.caught:
        if not is_injected(each.error):
            raise AssertionError(f"after {hit}") from each.error
    assert len(core.caught) == len(hit)
    if not hit:
        return "none"
    app_id = core.caught.pop().app_id
    assert not app_id or partition.apps[app_id].brake.kind is Kind.FAULT
    return "set aside" if app_id else "nobody's"


def with_exceptions(seed, rounds=40):
    empty_caches()
    run, rng, seen = Run(seed), Random(seed), Counter()
    history, config = run.history, run.history.config()
    config = with_flow(config, rng) if seed % 4 == 3 else config
    run.core.reconfigure(history.now_ns, "rm", config)
    inputs = history.opening()
    for _ in range(rounds):
        run.core.apply(history.now_ns, "rm", inputs)
        run.core.take_effects("rm")
        seen[outcome := settle_despite(run, int(2 ** rng.uniform(2, 9)))] += 1
        history.tick()
        if outcome != "replay" and rng.random() < 0.05:
            run.core = Scheduler.restore(data := run.core.snapshot())
            assert run.core.snapshot() == data
        if outcome == "replay":
            run.core.register(history.now_ns, "rm", config)
            run.core.set_synced("rm", True)
            run.core.caught.clear()
        inputs = history.opening() if outcome == "replay" else history.inputs_for(run.partition)
        inputs += [m.RetryApplication("", id) for id in history.apps if rng.random() < 0.5]
    return seen


def test_a_history_survives_exceptions(containing):
    assert with_exceptions(1, rounds=15)["set aside"]


@pytest.mark.slow
def test_many_histories_survive_exceptions(containing):
    seen = sum(map(with_exceptions, range(100, 108)), Counter())
    assert seen["nobody's"]
    assert seen["set aside"] > max(80, 4 * seen["replay"])
