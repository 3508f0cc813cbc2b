"""Random histories with faults break no law, and when the faults stop, all comes to rest."""

from collections import Counter

import pytest

from corral_core import messages as m
from corral_core.scheduler import Scheduler
from tests.support import facts, invariants, laws
from tests.support.batch_histories import asked_again, batch_history
from tests.support.histories import SECOND
from tests.support.stepping import MOST_STEPS, partition_of, started

MEND_NS = 300 * SECOND
# Longer than any delay, timeout or protection in the histories, taken together.
QUIET_SPELL_S = (2, 16, 70, 301, 901, 3601)


class Run:
    def __init__(self, seed):
        self.history = batch_history(seed)
        self.core = started(self.history, self.history.config())
        self.partial_since = {}

    @property
    def partition(self):
        return partition_of(self.core)

    def play(self, inputs):
        """Lets the core settle, checks each decision, and returns them all."""
        core, now_ns, effects = self.core, self.history.now_ns, []
        core.apply(now_ns, "rm", inputs)
        core.take_effects("rm")
        self.note_partial_gangs()
        for _ in range(MOST_STEPS):
            if core.settled("rm"):
                break
            core.step(now_ns, 1)
            for effect in core.take_effects("rm"):
                effects.append(effect)
                if isinstance(effect, m.GangAllocated | m.Allocation):
                    members = getattr(effect, "members", [effect])
                    invariants.check_decision(self.partition, members[0].app_id, members)
            self.note_partial_gangs()
        else:
            raise AssertionError("the core does not settle")
        assert all(now_ns < since + MEND_NS for since in self.partial_since.values())
        assert (core.next_timer_ns() or now_ns + 1) > now_ns
        return effects

    def note_partial_gangs(self):
        self.partial_since = {
            app.seq: self.partial_since.get(app.seq, self.history.now_ns)
            for app in self.partition.apps.values()
            if app.quorum and app.allocations and not app.swapping
            if not (app.placeholders and (app.placeholders.held or app.placeholders.asked()))
            if facts.missing(app, app.allocations.values())
        }

    def with_faults(self, rounds):
        history = self.history
        self.play(history.opening())
        for _ in range(rounds):
            history.tick()
            if history.maybe(0.03):
                self.core.reconfigure(history.now_ns, "rm", history.config())
            if history.maybe(0.02):
                self.core = Scheduler.restore(self.core.snapshot())
            self.play(history.inputs_for(self.partition))
            invariants.check(self.core)

    def until_quiet(self, inputs):
        """Plays on until time alone brings no more inputs."""
        waits = iter(QUIET_SPELL_S)
        for _ in range(300):
            if batch := inputs():
                waits = iter(QUIET_SPELL_S)
            elif (wait := next(waits, None)) is None:
                return invariants.check(self.core)
            else:
                self.history.now_ns += wait * SECOND
            self.play(batch)
        raise AssertionError("it never ends")

    def victims_return(self):
        inputs = []
        for leaving in facts.leaving(self.partition):
            victim = leaving.allocation
            inputs.append(m.Release("", victim.app_id, victim.key, confirmation=True))
            if leaving.cause is m.Cause.PREEMPTED and not victim.traits.placeholder:
                inputs.append(asked_again(victim))
        return inputs

    def everything_ends(self):
        partition = self.partition
        running = [a for app in partition.apps.values() for a in app.allocations.values()]
        ends = [m.Release("", a.app_id, a.key) for a in (*running, *partition.foreign.values())]
        return ends + self.victims_return()


def run_history(seed, rounds=50):
    """Returns how many plans of each kind were checked."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        plans, run = laws.enforce(monkeypatch), Run(seed)
        run.with_faults(rounds)
        run.until_quiet(run.victims_return)
        run.until_quiet(run.everything_ends)
    # With no hold in the way, the last check has shown that what still waits cannot fit.
    assert not facts.holds(run.partition), "room is held on an empty cluster"
    return plans


@pytest.mark.parametrize("seed", range(2))
def test_a_history_breaks_no_law(seed):
    run_history(seed)


@pytest.mark.slow
def test_many_histories_break_no_law():
    plans = sum(map(run_history, range(100, 140)), Counter())
    assert plans.keys() >= {"guarantee", "priority", "required node", "for a gang"}
