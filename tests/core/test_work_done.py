"""What makes the core fast, counted in steps, scans and objects rather than timed."""

import gc

import pytest

from corral_core import messages as m
from tests.support.driver import Driver, app, ask, node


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
    assert driver.core.next_timer_ns() is None
    driver.run(after_s=3600)
    assert driver.steps == 0


@pytest.mark.parametrize(("policy", "most"), [("fair", 0), ("binpacking", 8)])
def test_a_run_of_asks_needs_few_scans_of_the_nodes(policy, most):
    driver = Driver(policy)
    driver.run(*nodes(300, vcore=8), app("a"))
    assert len(driver.run(ask("a", "k", count=2400, vcore=1))) == 2400
    assert driver.partition.nodes.scans <= most


def test_finished_work_leaves_nothing_behind():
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
        gc.collect()
        return len(gc.get_objects())

    first = churn(0)
    assert churn(300) - first < 100
    assert not driver.partition.shapes.known
    assert list(driver.partition.queues.by_path) == ["root"]


def test_a_shortlist_outlives_a_node_that_returns_under_its_old_id():
    driver = Driver("binpacking")
    driver.run(*nodes(3, vcore=4), app("a"), ask("a", "full", on="n0000", vcore=4))
    driver.run(ask("a", "k", count=1, vcore=3))
    driver.run(m.ChangeNode("", "n0001", m.NodeAction.REMOVE), node("n0001", vcore=4))
    assert [a.node_id for a in driver.run(m.ChangeCount("", "a", "k", 1))] == ["n0001"]
