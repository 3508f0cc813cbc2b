"""One preemption on a small full cluster: it keeps the laws, and is enough."""

import json
from collections import Counter

import pytest

from corral_core import messages as m
from corral_core.objects.resource import Shape
from corral_core.planner.preemption import survey
from corral_core.planner.room import clearing
from tests.support import brute_force, facts, invariants, laws
from tests.support.driver import Driver, app, ask, config_of, queue, traits
from tests.support.histories import History


class Case(History):
    def __init__(self, seed):
        super().__init__(seed)
        rng = self.rng
        self.nodes = [f"n{i}" for i in range(rng.randint(1, 4))]
        self.picky, self.gangs = rng.choice([0, 0, 0.6]), rng.choice([0, 0, 0.6])
        self.protected = self.maybe(0.5)  # Whether anything but priority may protect a victim.
        self.by_priority = self.maybe(0.3)
        self.properties = {"corral.preemption.priority": "enabled"} if self.by_priority else {}
        self.driver = Driver(rng.choice(["fair", "binpacking"]), self.text())
        self.partition = self.driver.partition
        self.driver.run(*(self._node(id, m.NodeAction.CREATE) for id in self.nodes))
        self.driver.run(*(self._class(id, fresh=True) for id in (1, 2, 3)))
        self.driver.run(m.ChangeBudget("", 1, rng.randrange(4)))
        for i in range(4 * len(self.nodes)):
            self.run_job(f"old{i}")

    def text(self, **limits):
        own = {"max": self.rng.randint(6, 16)} if self.by_priority and self.maybe(0.5) else {}
        kept = {"guaranteed": self.rng.randint(1, 5)} if self.protected else {}
        parent = queue("p", {"quota.preemption.delay": "1s"}, **limits)
        parent["queues"] = [queue("x", **kept), queue("y")]
        own["guaranteed"] = own.get("max", 99)
        config = json.loads(config_of(queue("a", self.properties, **own), parent))
        config["partitions"][0]["preemption"] = {"quotapreemptionenabled": True}
        return json.dumps(config)

    def size(self, most):
        return {"memory": self.rng.randint(1, most), "vcore": self.rng.randint(1, most)}

    def run_job(self, id):
        rng = self.rng
        count, leaves = rng.randint(1, 3), ["root.p.x", "root.p.y", *["root.a"] * self.by_priority]
        minimum = rng.randint(1, count) if self.maybe(self.gangs) else 0
        its = traits(budgets=(1,)) if self.protected and self.maybe(0.3) else traits()
        where, priority = self._some_constraints(), rng.choice([0, 0, 0, 1, 2])
        job = ask(id, "k", count, priority=priority, where=where, traits=its, **self.size(3))
        self.driver.run(app(id, rng.choice(leaves), minimum), job, after_s=rng.randrange(2))
        self.driver.run(m.Release("", id, "k"))

    def members(self):
        kinds = [(self.size(5), self._some_constraints()) for _ in range(self.rng.randint(1, 3))]
        chosen = self.rng.choices(kinds, k=self.rng.randint(1, 4))
        return [
            ask("new", f"k{i}", priority=1, where=where, traits=traits(), **size)
            for i, (size, where) in enumerate(chosen)
        ]

    def fits_without_victims(self, members):
        """If nothing protects them, and the rules are met both with and without them."""
        partition, room = self.partition, facts.unused(self.partition)
        victims = [
            each
            for old in partition.apps.values()
            for each in old.allocations.values()
            if each.priority < (1 if old.queue.path == "root.a" else 2)
        ]
        for victim in victims:
            room[victim.node_id].update(dict(victim.amounts))
        shapes = [Shape(each.amounts, "", each.constraints) for each in members]
        return all(
            brute_force.fit(shapes, room, list(room), facts.rules(partition, gone))
            for gone in ((), {victim.seq for victim in victims})
        )

    def confirm(self):
        leaving = [each.allocation for each in facts.leaving(self.partition)]
        return self.driver.run(*(m.Release("", a.app_id, a.key, True) for a in leaving))


def preempt(seed):
    with pytest.MonkeyPatch.context() as monkeypatch:
        plans, case = laws.enforce(monkeypatch), Case(seed)
        driver, members = case.driver, case.members()
        limited = case.protected or case.partition.queues.by_path["root.a"].config.max
        possible = not limited and case.fits_without_victims(members)
        placed = driver.run(app("new", "root.a", len(members) * (len(members) > 1)), *members)
        placed += driver.run(after_s=30)
        evicted = driver.evicted()
        invariants.check(driver.core)
        placed += case.confirm()
        assert len(placed) == len(members) or not (placed or evicted or possible)
        assert not driver.evicted(), "one round was not enough"

        driver.reload(case.text(max=case.rng.randint(5, 12)))
        driver.run(after_s=1)
        invariants.check(driver.core)
    return plans


def test_a_plan_keeps_the_laws_and_starts_its_work():
    assert sum(map(preempt, range(30)), Counter())["guarantee"] > 5


@pytest.mark.parametrize("may_go", [0, 1])
@pytest.mark.parametrize("protection", ["budget", "guarantee"])
def test_a_set_takes_dearer_victims_where_the_cheapest_are_protected(protection, may_go):
    kept = {"guaranteed": 7 - 2 * may_go} if protection == "guarantee" else {}
    cheap = traits(budgets=(1,)) if protection == "budget" else traits()
    queues = queue("a", guaranteed=99), queue("cheap", **kept), queue("dear")
    driver = Driver(config=config_of(*queues))
    driver.run(app("cheap", "root.cheap"), app("dear", "root.dear"), m.ChangeBudget("", 1, may_go))
    for id in "n1", "n2":
        driver.run(
            m.ChangeNode("", id, m.NodeAction.CREATE, (("memory", 6),), {"rack": "r"}),
            *(ask("cheap", f"cheap-{id}{i}", on=id, traits=cheap, memory=2) for i in range(2)),
            ask("dear", f"dear-{id}", on=id, priority=1, traits=traits(), memory=2),
        )
    rack = m.Constraints(topology=m.Topology(levels=("rack",), required="rack"))
    members = ask("new", "k", 2, priority=2, where=rack, traits=traits(), memory=2)
    driver.run(app("new", "root.a", 2), members)
    driver.run(after_s=30)
    owners = sorted(key.partition("-")[0] for key in driver.evicted())
    assert owners == ["cheap"] * may_go + ["dear"] * (2 - may_go)
    invariants.check(driver.core)


@pytest.mark.slow
def test_the_supply_rules_out_no_node_that_a_plan_needs(monkeypatch):
    seeds = range(400, 480)
    plans = sum(map(preempt, seeds), Counter())
    monkeypatch.setattr(survey, "_SURVEY_STEPS", 0)
    monkeypatch.setattr(clearing, "_SHORT_STEPS", -1)
    monkeypatch.setattr(clearing, "_NODES_PER_STEP", -1)
    assert sum(map(preempt, seeds), Counter()) == plans


@pytest.mark.slow
def test_many_plans():
    plans = sum(map(preempt, range(100, 400)), Counter())
    assert min(plans[kind] for kind in ("guarantee", "priority", "maximum", "for a gang")) > 5
