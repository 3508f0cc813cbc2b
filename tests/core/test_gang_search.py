"""A gang starts exactly when some choice of its members fits in some arrangement."""

from collections import Counter
from itertools import combinations, permutations

import pytest
from msgspec.structs import replace

from corral_core import messages as m
from corral_core.objects.resource import Shape
from tests.support import brute_force, facts
from tests.support.driver import Driver, app, ask, node, traits
from tests.support.histories import History


class Case(History):
    """A few nodes that are partly in use, and members that they have about enough room for."""

    def __init__(self, seed):
        super().__init__(seed)
        rng = self.rng
        self.nodes = [f"n{i}" for i in range(rng.randint(2, 4))]
        self.picky, self.policy = rng.choice([0, 0.4, 0.9]), rng.choice(["fair", "binpacking"])
        self.cluster = [self._node(id, m.NodeAction.CREATE) for id in self.nodes]
        self.cluster += [self._class(id, fresh=True) for id in (1, 2, 3)]
        self.cluster += [self._foreign() for _ in range(rng.randrange(4))]
        sizes = [self._amounts(5) for _ in range(rng.randint(2, 5))]
        self.asks = [self._member(f"k{i}", rng.choice(sizes)) for i in range(rng.randint(3, 6))]
        self.minimum = min(5, len(self.asks) - rng.choice([0, 0, 1, 2]))
        bosses = sum(each.traits.task_group == "boss" for each in self.asks)
        self.bosses = rng.choice([0, rng.randint(0, min(bosses, self.minimum))])

    def _member(self, key, amounts):
        required = self._node_id() if self.maybe(0.08) else None
        its = traits(role=self.rng.choice(["boss", "hand"]), required=required)
        return ask("gang", key, where=self._some_constraints(), traits=its, **dict(amounts))

    def driver(self):
        driver = Driver(self.policy)
        terms = m.GangTerms(role_minimums=(("boss", self.bosses),) * bool(self.bosses))
        driver.run(*self.cluster, app("gang", min_members=self.minimum, terms=terms))
        return driver

    def fits(self, partition, asks, nodes=None):
        """With `nodes`, each ask on the node that its key has there."""
        shapes = [
            Shape(
                each.amounts,
                nodes[each.key] if nodes else each.traits.tags.get(m.REQUIRED_NODE_TAG, ""),
                each.constraints,
            )
            for each in asks
        ]
        bosses = sum(each.traits.task_group == "boss" for each in asks)
        room, open_ids = facts.unused(partition), facts.open_ids(partition)
        return bosses >= self.bosses and brute_force.fit(
            shapes, room, open_ids, facts.rules(partition)
        )


def compare(seed):
    case = Case(seed)
    before = case.driver().partition
    possible = any(case.fits(before, asks) for asks in combinations(case.asks, case.minimum))
    for one_by_one in (False, True):
        case.rng.shuffle(case.asks)
        driver, effects = case.driver(), []
        for batch in [[each] for each in case.asks] if one_by_one else [case.asks]:
            driver.run(*batch)
            effects += driver.effects
        gangs = [effect.members for effect in effects if isinstance(effect, m.GangAllocated)]
        assert len(gangs) == possible, seed
        for members in gangs:
            nodes = {member.key: member.node_id for member in members}
            assert len(nodes) == case.minimum
            assert case.fits(before, [each for each in case.asks if each.key in nodes], nodes)
    return {"fits" if possible else "does not fit": 1}


def test_against_brute_force():
    assert len(sum((Counter(compare(seed)) for seed in range(40)), Counter())) == 2


@pytest.mark.slow
def test_against_brute_force_in_many_cases():
    outcomes = sum((Counter(compare(seed)) for seed in range(100, 450)), Counter())
    assert min(outcomes["fits"], outcomes["does not fit"]) > 100


@pytest.mark.parametrize("policy", ["fair", "binpacking"])
def test_an_exact_fit_that_largest_first_misses_is_found_in_any_order(policy):
    for sizes in set(permutations([3, 3, 2, 2, 2])):
        driver = Driver(policy)
        driver.run(node("n1", vcore=6), node("n2", vcore=6), app("gang", min_members=5))
        assert len(driver.run(*(ask("gang", f"k{i}", vcore=n) for i, n in enumerate(sizes)))) == 5


def test_a_role_is_filled_by_a_later_ask_if_its_first_does_not_fit():
    driver, boss = Driver(), ask("gang", "large", traits=traits(role="boss"), vcore=4)
    terms = m.GangTerms(role_minimums=(("boss", 1), ("hand", 1)))
    driver.run(node("n1", vcore=4), app("gang", terms=terms))
    small = replace(boss, key="small", amounts=(("vcore", 1),))
    placed = driver.run(boss, small, ask("gang", "hand", traits=traits(role="hand"), vcore=2))
    assert {each.key for each in placed} == {"small", "hand"}
