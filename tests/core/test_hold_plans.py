"""Which node a hold gets, when it is planned again, and how much work that takes."""

import random

import pytest

from corral_core import messages as m
from corral_core.objects import endings
from corral_core.planner.holding import plans
from corral_core.planner.outlook import coming, promise
from corral_core.planner.trial import Trial
from corral_core.scheduler import Scheduler
from tests.support.driver import Driver, app, ask, node, traits
from tests.support.histories import SECOND


def busy(limits_by_node):
    """Each node is full of allocations of one core, and there is room elsewhere in the cluster."""
    driver = Driver()
    driver.run(app("old"), *(node(f"side{i}", vcore=1) for i in range(4)))
    for index, limits in enumerate(limits_by_node):
        id, pool = f"n{index:03}", m.Selector(m.SelectorKind.IN_SET, "id", (f"n{index:03}",))
        driver.run(node(id, vcore=len(limits), memory=9), m.SetAttributes("", id, {"id": id}))
        where = m.Constraints(selectors=(pool,))
        for at, limit_s in enumerate(limits):
            driver.run(
                ask("old", f"{id}-{at}", where=where, traits=traits(limit_s=limit_s), vcore=1)
            )
    return driver


@pytest.mark.parametrize("seed", range(3))
def test_each_ask_holds_the_node_that_has_room_first(seed):
    rng = random.Random(seed)
    limits = [[rng.choice([None, *range(100, 900, 100)]) for _ in range(4)] for _ in range(20)]
    driver = busy(limits)
    start_ns, unheld = driver.now_ns, dict(enumerate(limits))
    for index in range(8):
        size = rng.randint(1, 3)
        driver.run(app(f"a{index}"), ask(f"a{index}", "k", vcore=size, memory=1))
        driver.run(after_s=2)
        ends = {row: sorted(filter(None, each)) for row, each in unheld.items()}
        first_s, row = min((each[size - 1], r) for r, each in ends.items() if len(each) >= size)
        (hold,) = driver.partition.apps[f"a{index}"].all_holds()
        assert [each.id for each in hold.needs] == [f"n{row:03}"]
        assert hold.start_ns == start_ns + first_s * SECOND
        del unheld[row]


@pytest.mark.parametrize("together", [False, True], ids=["ends differ", "all end together"])
def test_a_rush_of_asks_weighs_each_node_once(monkeypatch, together):
    weighed, weigh = [], endings.first_room
    monkeypatch.setattr(endings, "first_room", lambda *a: weighed.append(a) or weigh(*a))
    driver = busy([[100, 100] if together else [100 + i, 900 - i] for i in range(60)])
    driver.run(app("new"), ask("new", "k", count=40, vcore=2, memory=1))
    driver.run(after_s=3)
    assert len(driver.partition.apps["new"].all_holds()) == 40
    assert len(weighed) == (40 if together else 60)


@pytest.fixture
def costly(monkeypatch):
    """A gang that waits 3,000 s for two nodes, and whose plans count as long."""
    monkeypatch.setattr(plans, "_QUICK_STEPS", 0)
    monkeypatch.setattr(plans, "_PAUSE_PER_STEP_NS", 10 * SECOND)
    driver = busy([[1000, 3000], [1000, 2000], [5000] * 2, [None] * 2])
    anywhere = m.Constraints(selectors=(m.Selector(m.SelectorKind.EXISTS_KEY, "id"),))
    driver.run(app("g", min_members=2), ask("g", "k", count=2, where=anywhere, vcore=2))
    driver.run(after_s=2)
    return driver


def wait_s(driver):
    return (driver.partition.apps["g"].gang_hold.start_ns - driver.now_ns) // SECOND


def test_a_gang_with_a_distant_start_is_slow_to_look_elsewhere(costly):
    costly.run(m.Release("", "old", "n002-0"), m.Release("", "old", "n002-1"), after_s=98)
    assert wait_s(costly) == 2900
    costly.run(after_s=90)  # A sixteenth of the wait has passed.
    assert wait_s(costly) == 1810


def test_it_plans_again_at_once_when_the_last_work_that_it_waits_for_ends(costly):
    costly.run(m.Release("", "old", "n000-1"), after_s=8)
    assert wait_s(costly) == 1990


def test_a_restored_gang_fills_its_nodes_in_the_same_order():
    driver = busy([[100, 100]] * 2)
    driver.run(app("g", min_members=2), ask("g", "k", count=2, vcore=2))
    driver.run(after_s=2)
    driver.partition.apps["g"].gang_hold.planned_ns = driver.now_ns + 50 * SECOND
    driver.run(m.Release("", "old", "n001-0"))
    driver.run(m.Release("", "old", "n000-0"))
    original = driver.core
    for driver.core in original, Scheduler.restore(original.snapshot()):
        placed = driver.run(m.RemoveApplication("", "old"))
        assert [each.node_id for each in placed] == ["n000", "n001"]


def test_a_gang_with_a_topology_ends_work_on_a_trial_only_where_a_member_would_fit(monkeypatch):
    ended, evict = [], Trial.evict
    monkeypatch.setattr(Trial, "evict", lambda *a: ended.append(a[1].id) or evict(*a))
    driver = busy([[100, 100, 900]] * 30 + [[100, 200, 300]] * 2)
    where = m.Constraints(topology=m.Topology(levels=("id",)))
    driver.run(app("g", min_members=2), ask("g", "k", count=2, where=where, vcore=3))
    driver.run(after_s=2)
    assert wait_s(driver) == 298
    assert sorted(set(ended)) == ["n030", "n031"]


@pytest.mark.parametrize("topology", [None, m.Topology(levels=("id",))], ids=["sums", "trial"])
def test_beyond_the_horizon_a_gang_still_learns_when_its_nodes_are_free(monkeypatch, topology):
    monkeypatch.setattr(promise, "HORIZON", 2)
    monkeypatch.setattr(promise, "_HORIZON_PER_MEMBER", 0)
    driver = busy([[100 + i, 900] for i in range(4)] + [[200, 300]] * 2 + [[None]] * 9)
    where = m.Constraints(topology=topology)
    driver.run(app("g", min_members=2), ask("g", "k", count=2, where=where, vcore=2))
    driver.run(after_s=2)
    assert wait_s(driver) == 898


def test_a_plan_that_has_come_out_the_same_again_stands_for_longer(costly):
    hold = costly.partition.apps["g"].gang_hold
    first_ns = hold.planned_ns - costly.now_ns
    costly.run(m.Release("", "old", "n003-0"), after_s=first_ns // SECOND + 1)
    assert hold.planned_ns - costly.now_ns == (hold.start_ns - costly.now_ns) // 4


def test_holds_that_come_and_go_on_a_node_do_not_have_it_weighed_again(monkeypatch):
    weighed, weigh = [], endings.first_room
    monkeypatch.setattr(endings, "first_room", lambda *a: weighed.append(a) or weigh(*a))
    driver = busy([[100 + i, 900 - i] for i in range(5)])
    driver.run(m.Release("", "old", "n004-0"))
    for index in range(3):
        driver.run(app(f"a{index}"), ask(f"a{index}", "k", vcore=2, memory=1))
        driver.run(after_s=2)
        assert driver.partition.nodes.by_id["n004"].kept
        driver.run(m.RemoveApplication("", f"a{index}"))
    assert len(weighed) == 5


@pytest.mark.parametrize("topology", [None, m.Topology(levels=("id",))], ids=["sums", "trial"])
def test_of_many_nodes_that_come_free_together_a_gang_weighs_a_few(monkeypatch, topology):
    weighed, weigh = [], endings.first_room
    monkeypatch.setattr(endings, "first_room", lambda *a: weighed.append(a) or weigh(*a))
    monkeypatch.setattr(coming, "_NODES_AT_ONCE", 4)
    driver = busy([[100, 900]] * 3 + [[100, 100]] * 20 + [[None]] * 30)
    where = m.Constraints(topology=topology)
    driver.run(app("g", min_members=2), ask("g", "k", count=2, where=where, vcore=2))
    driver.run(after_s=2)
    assert wait_s(driver) == 98
    assert len(weighed) <= 12


def test_members_of_different_shapes_do_not_share_out_the_room_of_pinned_work():
    driver = Driver()
    driver.run(node("n", vcore=4), app("old"))
    driver.run(ask("old", "agent", on="n", traits=traits(limit_s=50, required="n"), vcore=2))
    driver.run(ask("old", "job", traits=traits(limit_s=60), vcore=2))
    members = [ask("gang", f"k{s}", traits=traits(limit_s=s), vcore=2) for s in (100, 200)]
    driver.run(app("gang", min_members=2), *members)
    driver.run(after_s=3)
    assert driver.partition.apps["gang"].all_holds() == []
