"""What makes the core fast, counted in steps, scans and objects rather than timed."""

import gc

import pytest
from msgspec.structs import replace

from corral_core import messages as m
from corral_core.objects.chargeback import meter
from corral_core.objects.nodes import shortlists
from corral_core.planner import gangs, packing
from corral_core.planner.holding import mending
from corral_core.planner.preemption import by_right
from corral_core.planner.room import clearing, victims
from tests.support.driver import Driver, app, ask, config_of, node, queue, traits

pytestmark = pytest.mark.slow


def nodes(count, **capacity):
    return [node(f"n{i:04}", **capacity) for i in range(count)]


BACKLOGS = {
    "one large application": lambda i: [ask("big", f"k{i}", vcore=4)],
    "many small applications": lambda i: [app(f"a{i}"), ask(f"a{i}", "k", vcore=4)],
    "no two asks alike": lambda i: [ask("big", f"k{i}", vcore=4, memory=i + 1)],
    "many gangs": lambda i: [app(f"a{i}", min_members=2), ask(f"a{i}", "k", count=2, vcore=2)],
}


@pytest.mark.parametrize("waiting", BACKLOGS.values(), ids=list(BACKLOGS))
def test_a_release_costs_the_same_however_much_waits(waiting):
    def steps(backlog):
        driver = Driver()
        driver.run(*nodes(10, vcore=4, memory=10**6), app("big"))
        driver.run(ask("big", "r", count=10, vcore=4))
        driver.run(*(item for i in range(backlog) for item in waiting(i)))
        driver.run(m.Release("", "big", "r#0"))
        assert driver.partition.queues.root.quota.used["vcore"] == 40
        return driver.steps

    assert steps(50) == steps(1000) < 10


def test_what_fits_nowhere_does_not_slow_what_does():
    driver = Driver()
    driver.run(*nodes(100, vcore=4), app("huge"), app("small"))
    driver.run(*(ask("huge", f"k{i}", vcore=5 + i % 50) for i in range(5000)))
    driver.run(after_s=3)
    scans = driver.partition.nodes.scans
    assert len(driver.run(ask("small", "k", vcore=1))) == 1
    assert (driver.steps, driver.partition.nodes.scans) == (1, scans)


def test_an_idle_core_has_no_timer_and_takes_no_step():
    driver = Driver()
    driver.run(*nodes(2, vcore=1), app("a"), ask("a", "k", count=100, vcore=1))
    driver.run(after_s=2)  # It holds a node now, and that is reviewed after an hour.
    assert driver.core.next_timer_ns() == driver.now_ns + 3600 * 10**9
    driver.run(m.ChangeCount("", "a", "k", -98))
    assert driver.core.next_timer_ns() is None
    driver.run(after_s=3600)
    assert driver.steps == 0


@pytest.mark.parametrize(("policy", "most"), [("fair", 0), ("binpacking", 8)])
def test_a_run_of_asks_needs_few_scans_of_the_nodes(policy, most):
    driver = Driver(policy)
    driver.run(*nodes(300, vcore=8), app("a"))
    assert len(driver.run(ask("a", "k", count=2400, vcore=1))) == 2400
    assert driver.partition.nodes.scans <= most


def test_jobs_that_differ_only_in_their_limit_need_few_scans_of_the_nodes():
    driver = Driver("binpacking")
    driver.run(*nodes(300, vcore=1), app("a"))
    for i in range(200):
        assert driver.run(ask("a", f"k{i}", traits=traits(limit_s=60 + i), vcore=1))
    assert driver.partition.nodes.scans <= 8


def test_finished_work_leaves_nothing_behind(monkeypatch):
    # Or the count would say how full these bounded tables happen to be.
    monkeypatch.setattr(shortlists, "_MAX_SIZES", 1)
    monkeypatch.setattr(meter, "_PENDING", 0)
    driver = Driver("binpacking")
    driver.run(*nodes(4, vcore=100, memory=10**9))

    def churn(start):
        for i in range(start, start + 300):
            id = f"a{i}"
            driver.run(app(id, queue=f"q{i}", min_members=i % 3))
            driver.run(ask(id, "k", count=3, vcore=60, memory=i + 1), ask(id, "x", **{id: 1}))
            driver.run(ask(id, "late", count=2, vcore=60), after_s=3)
            driver.run(after_s=3)
            driver.run(m.RemoveApplication("", id), after_s=11)
        driver.run(after_s=11)
        driver.partition.meter.bills.clear()  # As the server does.
        gc.collect()
        # Each collection stops tracking some more tuples, those of earlier tests too.
        return sum(type(each) is not tuple for each in gc.get_objects())

    first = churn(0)
    assert churn(300) - first < 100
    assert len(driver.partition.shapes.known) <= 1  # The latest is kept at hand.
    assert list(driver.partition.queues.by_path) == ["root"]


def test_a_shortlist_outlives_a_node_that_returns_under_its_old_id():
    driver = Driver("binpacking")
    driver.run(*nodes(3, vcore=4), app("a"), ask("a", "full", on="n0000", vcore=4))
    driver.run(ask("a", "k", count=1, vcore=3))
    driver.run(m.ChangeNode("", "n0001", m.NodeAction.REMOVE), node("n0001", vcore=4))
    assert [a.node_id for a in driver.run(m.ChangeCount("", "a", "k", 1))] == ["n0001"]


@pytest.fixture
def calls(monkeypatch):
    """`calls(owner, name)` returns a list that gets the first argument of each call."""

    def watch(owner, name):
        real, seen = getattr(owner, name), []
        monkeypatch.setattr(owner, name, lambda *args: (seen.append(args[0]), real(*args))[1])
        return seen

    return watch


HELD_BACKLOGS = BACKLOGS | {
    "gangs with run-time limits": lambda i: [
        app(f"a{i}", min_members=2),
        ask(f"a{i}", "k", count=2, traits=traits(limit_s=60 + i % 5), vcore=4),
    ],
    "gangs of mixed members": lambda i: [
        app(f"a{i}", min_members=2),
        ask(f"a{i}", "small", vcore=1),
        ask(f"a{i}", "large", vcore=3),
    ],
}


@pytest.mark.parametrize("waiting", HELD_BACKLOGS.values(), ids=list(HELD_BACKLOGS))
def test_a_release_costs_the_same_once_the_backlog_holds_room(waiting):
    def work(backlog):
        driver = Driver()
        driver.run(*nodes(10, vcore=4, memory=10**6), app("big"))
        driver.run(ask("big", "r", count=10, traits=traits(limit_s=100), vcore=4))
        driver.run(*(item for i in range(backlog) for item in waiting(i)))
        driver.run(after_s=3)
        scans = driver.partition.nodes.scans
        driver.run(m.Release("", "big", "r#0"))
        return driver.steps, driver.partition.nodes.scans - scans

    assert work(30) == work(300)


@pytest.mark.parametrize("members", [0, 2])
def test_a_release_looks_at_the_nodes_once_for_a_size_however_many_classes_want_it(members):
    def scans(classes):
        driver = Driver()
        driver.run(*nodes(10, vcore=4), node("side", vcore=100), app("big"))
        driver.run(m.SetAttributes("", "side", {"pool": "side"}))
        for i in range(classes):
            avoiding = m.Selector(m.SelectorKind.NOT_IN_SET, "pool", ("side", f"z{i}"))
            where = m.Constraints(selectors=(avoiding,))
            driver.run(app(f"a{i}", min_members=members))
            driver.run(ask(f"a{i}", "k", count=2, where=where, vcore=4))
        driver.run(*(ask("big", key, on="side", vcore=1) for key in "qr"))
        driver.run(m.Release("", "big", "q"))  # Each class is looked at once.
        before = driver.partition.nodes.scans
        driver.run(m.Release("", "big", "r"))
        return driver.partition.nodes.scans - before

    assert scans(20) == scans(200)


@pytest.mark.parametrize("members", [0, 2])
@pytest.mark.parametrize("freed", [{"memory": 1}, {"vcore": 4}], ids=["by size", "by class"])
def test_room_that_no_sleeper_can_use_costs_the_same_however_many_queues_wait(members, freed):
    def steps(queues):
        driver = Driver()
        driver.run(*nodes(100, vcore=4), node("side", vcore=100, memory=1), app("big"))
        driver.run(m.SetAttributes("", "side", {"pool": "side"}))
        where = m.Constraints(selectors=(m.Selector(m.SelectorKind.NOT_IN_SET, "pool", ("side",)),))
        driver.run(ask("big", "full", count=100, where=where, vcore=4))
        driver.run(ask("big", "r", on="side", **freed))
        for i in range(queues):
            driver.run(app(f"a{i}", f"q{i}", members), ask(f"a{i}", "k", 2, where=where, vcore=4))
        driver.run(m.Release("", "big", "r"))
        return driver.steps

    assert steps(2) == steps(40) == 0


def test_a_gang_that_holds_room_sleeps_on_when_other_holds_move(calls):
    driver, turns = Driver(), calls(gangs, "take_held_turn")
    driver.run(*nodes(4, vcore=4), node("side", memory=9), app("big"), app("g", "other", 2))
    driver.run(ask("big", "r", count=4, vcore=4), ask("big", "s", count=9, memory=1))
    driver.run(ask("g", "k", count=2, vcore=4))
    driver.run(after_s=3)
    driver.partition.apps["g"].gang_hold.planned_ns = driver.now_ns + 10**12  # After a long plan.
    driver.run(m.Release("", "big", "s#0"))
    turns.clear()
    for index in range(1, 9):
        driver.run(m.Release("", "big", f"s#{index}"))
    assert not turns
    assert len(driver.run(m.Release("", "big", "r#0"), m.Release("", "big", "r#1"))) == 2


def unpackable(driver, pairs):
    """A gang that counting cannot refuse: no node has room for three of its members."""
    driver.run(*(node(f"n{i}", vcore=1000 + i) for i in range(pairs)), node("side", memory=9))
    members = [ask("gang", f"k{i}", vcore=350 + i) for i in range(2 * pairs + 1)]
    return [app("other"), app("gang", min_members=len(members)), *members]


def test_a_search_for_an_arrangement_is_bounded(calls):
    driver, placements = Driver(), calls(packing.Trial, "place")
    assert not driver.run(*unpackable(driver, 20))
    assert 41 < len(placements) < packing.SEARCH_STEPS / 20


def test_a_gang_that_did_not_fit_is_tried_again_only_when_room_comes_free(calls):
    driver, tries = Driver(), calls(packing, "pack")
    driver.run(*unpackable(driver, 2))
    driver.run(ask("other", "k", memory=1), after_s=3)
    assert len(tries) == 2  # To start it, and then to hold room for it.
    driver.run(ask("other", "l", memory=1), after_s=3600)
    assert len(tries) == 2
    assert len(driver.run(node("more", vcore=1000))) == 5
    assert len(tries) == 3


def contended(node_count, **protection):
    """Queue b fills the cluster, all of which is guaranteed to queue a."""
    queues = queue("a", guaranteed=4 * node_count), queue("b")
    driver = Driver(config=config_of(*queues))
    driver.run(*nodes(node_count, memory=4), app("old", "b"))
    driver.run(ask("old", "r", count=4 * node_count, traits=traits(**protection), memory=1))
    return driver


def test_victims_are_compared_on_a_bounded_number_of_nodes(calls):
    looks = calls(victims.Victims, "candidates")

    def nodes_looked_at(node_count):
        driver = contended(node_count)
        looks.clear()
        driver.run(app("new", "a", 4), ask("new", "k", count=4, traits=traits(), memory=4))
        driver.run(after_s=30)
        assert len(driver.evicted()) == 16
        return len(looks)

    assert nodes_looked_at(1000) == nodes_looked_at(2000) < 300


def test_a_rush_of_preemptors_compares_fewer_nodes(calls):
    driver, looks = contended(1000), calls(victims.Victims, "candidates")
    counts = []
    for i in range(10):
        looks.clear()
        driver.run(app(f"a{i}", "a"), ask(f"a{i}", "k", traits=traits(), memory=4))
        driver.run(after_s=30)
        assert len(driver.evicted()) == 4
        counts.append(len(looks))
    assert 6 * counts[9] < min(counts[:9])


def test_a_failed_search_for_victims_stands_for_its_like_until_something_changes(calls):
    driver, searches = contended(2, budgets=(1,)), calls(by_right.ByRight, "plan")
    for i in range(50):
        driver.run(app(f"a{i}", "a"), ask(f"a{i}", "k", traits=traits(), memory=4))
    driver.run(after_s=3)
    driver.run(after_s=27)
    assert len(searches) == 1
    driver.run(after_s=3000)
    assert len(searches) == 1

    for _ in range(30):
        driver.run(m.ChangeBudget("", 1, 3), after_s=1)
    assert len(searches) == 1 + 2, "it looks at most every 15 seconds"
    assert not driver.evicted()
    driver.run(m.ChangeBudget("", 1, 4), after_s=15)
    assert len(driver.evicted()) == 4


def test_asks_with_reservations_do_not_each_search_the_whole_cluster(calls):
    leaf = queue("a", {"corral.preemption.priority": "enabled"})
    driver, opened = Driver(config=config_of(leaf)), calls(clearing.Clearing, "open")
    driver.run(*nodes(100, memory=3), app("old", "a"), app("new", "a"))
    driver.run(*(ask("old", f"r{i}", on=f"n{i:04}", traits=traits(), memory=2) for i in range(99)))
    driver.run(ask("old", "low", on="n0099", priority=-1, traits=traits(budgets=(1,)), memory=2))
    driver.run(m.ChangeBudget("", 1, 0))
    driver.run(*(ask("new", f"k{i}", traits=traits(), memory=2) for i in range(100)))
    driver.run(after_s=3)
    driver.run(after_s=27)
    assert 100 <= len(opened) < 400
    driver.run(m.ChangeBudget("", 1, 1), after_s=60)
    assert driver.evicted() == ["low"]


def by_priority(node_count, **properties):
    """Only the first node's work has a lower priority than that which will ask."""
    leaf = queue("a", {"corral.preemption.priority": "enabled", **properties})
    driver = Driver(config=config_of(leaf))
    driver.run(*nodes(node_count, memory=16), app("old", "a"), app("new", "a"))
    driver.run(ask("old", "low", on="n0000", priority=-1, traits=traits(), memory=16))
    driver.run(ask("old", "r", count=8 * (node_count - 1), traits=traits(), memory=2))
    return driver


def test_nodes_with_nothing_to_give_are_not_all_weighed(calls):
    looks = calls(victims.Victims, "candidates")

    def nodes_looked_at(node_count):
        driver = by_priority(node_count)
        looks.clear()
        driver.run(ask("new", "k", count=2, traits=traits(), memory=16))
        driver.run(after_s=30)
        assert driver.evicted() == ["low"]
        return len(looks)

    assert nodes_looked_at(2500) < 1.2 * nodes_looked_at(1000)


def test_a_victim_on_a_node_that_was_not_weighed_is_taken_once_it_is_old_enough():
    driver = by_priority(1000, **{"corral.preemption.minruntime": "100s"})
    driver.run(ask("new", "k", traits=traits(), memory=16))
    driver.run(after_s=30)
    assert driver.partition.apps["new"].no_victims.endswith("given minimum run times")
    driver.run(after_s=70)
    assert driver.evicted() == ["low"]


def test_work_with_no_right_to_preempt_does_not_put_off_the_next_search():
    driver = contended(800, budgets=(1,))
    driver.reload(config_of(queue("a", guaranteed=3), queue("b")))
    sizes = [ask("greedy", f"k{i}", traits=traits(), memory=4, priority=i) for i in range(20)]
    driver.run(app("greedy", "a"), *sizes)
    driver.run(after_s=30)
    assert driver.partition.apps["greedy"].no_victims.startswith("it does not fit in a guarantee")
    assert driver.partition.thwarted.retried_ns == driver.now_ns


def test_a_gang_finds_the_one_rack_that_it_can_clear_among_hundreds():
    driver = Driver(config=config_of(queue("a", guaranteed=8), queue("b")))
    plain = enumerate(nodes(2400, memory=4))
    driver.run(*(replace(each, attributes={"rack": f"r{i // 4}"}) for i, each in plain))
    kept = traits(budgets=(1,))
    running = [
        ask("old", f"r{i}", on=f"n{i:04}", traits=kept if i < 2398 else traits(), memory=4)
        for i in range(2400)
    ]
    in_one_rack = m.Constraints(topology=m.Topology(levels=("rack",), required="rack"))
    gang = ask("new", "k", count=2, where=in_one_rack, traits=traits(), memory=4)
    driver.run(app("old", "b"), *running, app("new", "a", 2), gang)
    driver.run(after_s=30)
    assert sorted(driver.evicted()) == ["r2398", "r2399"]


def test_a_gang_does_not_open_the_nodes_whose_work_a_guarantee_keeps(calls):
    """Queue b can spare 3. Only the last rack has work so small."""
    opened = calls(clearing.Clearing, "open")

    def nodes_opened(count):
        queues = queue("a", guaranteed=2), queue("b", guaranteed=4 * count - 3)
        driver, plain = Driver(config=config_of(*queues)), enumerate(nodes(count, memory=4))
        driver.run(*(replace(each, attributes={"rack": f"r{i // 20}"}) for i, each in plain))
        sizes = [(i, 4) for i in range(count - 1)] + [(count - 1, 1)] * 4
        running = [
            ask("old", f"r{key}", on=f"n{i:04}", traits=traits(), memory=size)
            for key, (i, size) in enumerate(sizes)
        ]
        in_one_rack = m.Constraints(topology=m.Topology(levels=("rack",), required="rack"))
        gang = ask("new", "k", count=2, where=in_one_rack, traits=traits(), memory=1)
        driver.run(app("old", "b"), *running, app("new", "a", 2), gang)
        opened.clear()
        driver.run(after_s=30)
        assert len(driver.evicted()) == 2
        return len(opened)

    assert nodes_opened(2000) < 1.2 * nodes_opened(1000)


def test_a_gang_that_is_deleted_member_by_member_keeps_each_ones_room_once(monkeypatch):
    driver, searches, search = Driver(), [], mending._keep_more
    driver.run(*nodes(400, gpu=8), app("g", min_members=200), ask("g", "k", count=200, gpu=8))
    monkeypatch.setattr(
        mending, "_keep_more", lambda *a, **k: searches.append(a) or search(*a, **k)
    )
    for index in range(199):
        driver.run(m.Release("", "g", f"k#{index}"))
    assert len(driver.partition.apps["g"].gang_hold.kept) == 199
    assert len(searches) < 4 * 199
