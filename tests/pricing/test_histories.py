"""Seeded histories in market mode, in which quotes are asked for all the time."""

from collections import Counter
from contextlib import suppress
from itertools import count
from random import Random

import pytest
from msgspec.structs import replace

from corral_core import messages as m
from corral_core.intake.checks import InvalidInputError
from corral_core.objects.bids import bid_of
from corral_core.objects.ledger import Ledger
from corral_core.planner import trial
from corral_core.planner.preemption import attempt
from corral_core.planner.preemption.plans import Plan
from corral_core.scheduler import Scheduler
from corral_core.server.queries.pricing import answer, market_info
from corral_core.server.queries.views import View
from corral_proto import pricing
from tests.support import hardware_histories, invariants, laws
from tests.support.batch_histories import BatchHistory, CrowdedHistory
from tests.support.stepping import MOST_STEPS, decide, holds_of, partition_of, started

BIDS = ["0", "0.5", "1", "2", "2", "7", "1e9"]


class Bidding:
    def _ask(self, app, key):
        ask = super()._ask(app, key)
        policy = (self.maybe(0.95), self.maybe(0.95)) if self.maybe(0.5) else None
        tags = {m.BID_TAG: self.rng.choice(BIDS)} if self.maybe(0.9) else {}
        return replace(
            ask, traits=replace(ask.traits, tags=ask.traits.tags | tags, preemption=policy)
        )

    def _partition(self):
        partition = super()._partition()
        if self.maybe(0.9):
            partition["queues"][0]["properties"]["corral.market"] = "enabled"
        return partition

    def _queue(self, name):
        queue = super()._queue(name)
        if self.maybe(0.2):
            queue["properties"]["corral.market.maxbid"] = "1.5"
        return queue

    def inputs_for(self, partition):
        inputs = super().inputs_for(partition)
        for app in partition.apps.values():
            for each in app.allocations.values():
                if self.maybe(0.03):
                    traits = replace(each.traits, tags={m.BID_TAG: self.rng.choice(BIDS)})
                    put = m.PutAsk("", app.id, each.key, each.amounts, 0, each.node_id, traits)
                    inputs.insert(0, put)
        return inputs


class Mixed(Bidding, BatchHistory):
    pass


class Crowded(Bidding, CrowdedHistory):
    pass


class Outbidding(laws._Case):
    def check_right(self, victim):
        asks, theirs = [ask for ask, _ in self.places if ask.key], self.owners[victim.seq].queue
        bid = min(bid_of(ask.traits, self.app.queue.settings) for ask in asks)
        assert bid_of(victim.traits, theirs.settings) < bid, "it is not outbid"
        assert not victim.traits.preemption or victim.traits.preemption[0], "it has opted out"
        assert theirs.settings.preemption_policy != "disabled"
        for queue in set(theirs.chain) - set(self.app.queue.chain):
            after = laws._staying(self.partition, queue, self.victims)
            laws._check_guarantee_kept(queue, laws._staying(self.partition, queue), after)
        return "outbid"


@pytest.fixture
def plans(monkeypatch):
    """Has each outbidding checked against the laws, and counts them."""
    counts = Counter()

    class ByBid(attempt.ByBid):
        def plan(self):
            outcome = super().plan()
            if isinstance(outcome, Plan) and outcome.victims:
                victims = [each for victim in outcome.victims for each in victim.allocations]
                case = Outbidding(self._partition, self._app, self._own, outcome.places, victims)
                counts.update(case.check())
            return outcome

    monkeypatch.setattr(attempt, "ByBid", ByBid)
    return counts


def ask_prices(core, rng, rm_id="rm"):
    """For a shape, and for some applications that wait. Returns how many have victims."""
    partition = core.tenants[rm_id].partition("")
    view, capacity = View(rm_id, partition, True), partition.nodes.capacity
    part = 2 * len(partition.nodes.by_id) or 1
    shape = {name: rng.randint(1, 1 + amount // part) for name, amount in sorted(capacity.items())}
    members = [pricing.QuotedMembers(count=rng.randint(1, 3), resources=shape)]
    found = (
        [answer(view, pricing.QuoteRequest(members=members), None, core.now_ns)] if shape else []
    )
    for app in [app for app in partition.apps.values() if app.waiting][:3]:
        request = pricing.QuoteRequest(application=app.id, uniform=rng.choice(["", "zone", "rack"]))
        try:
            found.append(answer(view, request, app, core.now_ns))
        except InvalidInputError:
            assert app.swapping or not app.gang
    market_info(view)
    check_ledger(partition)
    return sum(bool(each.victims) for each in found)


def give_up_asking(core, rng, rm_id="rm"):
    """At some step, as the server does when a quote takes long."""
    steps, last = count(), rng.randrange(40)

    def watcher():
        if next(steps) == last:
            raise TimeoutError

    token = trial.watcher.set(watcher)
    with suppress(TimeoutError):
        ask_prices(core, rng, rm_id)
    trial.watcher.reset(token)


def check_ledger(partition):
    kept = partition.ledger.refresh(detailed=True)
    fresh = Ledger(partition.apps, partition.nodes, partition.queues).refresh(detailed=True)
    assert kept.newest().tolist() == fresh.newest().tolist()
    for one, other in [(kept.rows, fresh.rows), (kept.bids, fresh.bids)]:
        assert one.tolist() == other.tolist()
    assert kept.amounts("memory").tolist() == fresh.amounts("memory").tolist()
    for name in "placed_ns", "priority":
        assert kept.detail(name).tolist() == fresh.detail(name).tolist()


def play(seed, rounds=40):
    """One core sleeps and is asked for quotes. The other is never asked, is woken whole before
    each decision, and is sometimes restored from a snapshot. They must decide alike."""
    history = (Crowded if seed % 3 else Mixed)(seed)
    config, inputs, now_ns = history.config(), history.opening(), history.now_ns
    asked, woken, quotes = started(history, config), started(history, config), 0
    for _ in range(rounds):
        config = history.config() if history.maybe(0.05) else config
        if history.maybe(0.1):
            assert asked.snapshot() == woken.snapshot()
            woken = Scheduler.restore(woken.snapshot())
        for core in (asked, woken):
            core.reconfigure(now_ns, "rm", config)
            core.apply(now_ns, "rm", inputs)
            core.step(now_ns, 10**6, paused={"rm"})
        quotes += ask_prices(asked, history.rng)
        for _ in range(MOST_STEPS):
            partition_of(woken).rebuild()
            decided = decide(asked, now_ns), decide(woken, now_ns)
            assert asked.take_effects("rm") == woken.take_effects("rm")
            assert holds_of(partition_of(asked)) == holds_of(partition_of(woken))
            if not any(decided):
                break
        quotes += ask_prices(asked, history.rng)
        give_up_asking(asked, Random(now_ns))
        assert asked.settled("rm"), "a quote woke something"
        invariants.check(asked)
        now_ns = history.tick()
        inputs = history.inputs_for(partition_of(asked))
    return quotes


def test_a_quote_leaves_the_whole_state_as_it_was():
    history = Crowded(1)
    core, inputs, with_victims = started(history, history.config()), history.opening(), 0
    for _ in range(25):
        core.apply(history.tick(), "rm", inputs)
        before = core.snapshot()
        with_victims += ask_prices(core, history.rng)
        core.take_effects("rm")
        assert core.snapshot() == before
        core.step(history.now_ns, 10**6)
        core.take_effects("rm")
        with_victims += ask_prices(core, history.rng)
        assert core.take_effects("rm") == []
        invariants.check(core)
        inputs = history.inputs_for(partition_of(core))
    assert with_victims > 5


@pytest.mark.slow
def test_markets_keep_the_invariants_and_quotes_change_no_decision(plans):
    assert sum(map(play, range(1, 5))) > 30
    assert plans["outbid"] > 3


@pytest.mark.slow
def test_a_preemptor_notices_that_another_has_taken_what_is_left_of_root():
    play(63)


@pytest.mark.slow
def test_devices_and_domains_keep_their_rules_in_a_market(plans, monkeypatch):
    class Story(hardware_histories.Story):
        def wish(self):
            return super().wish() | {"bid": self.rng.choice(BIDS)}

        def victims_go(self):
            ask_prices(self.engine.scheduler, self.rng, "mock")
            give_up_asking(self.engine.scheduler, Random(self.engine.scheduler.now_ns), "mock")
            super().victims_go()

    def config(rng, plain=hardware_histories._config):
        return plain(rng).replace(
            '"preemption.delay"', '"corral.market": "enabled", "preemption.delay"'
        )

    monkeypatch.setattr(hardware_histories, "Story", Story)
    monkeypatch.setattr(hardware_histories, "_config", config)
    for seed in range(3):
        hardware_histories.play(seed, rounds=20)
    assert plans["outbid"] > 3
