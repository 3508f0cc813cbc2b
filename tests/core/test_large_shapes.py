"""Costs that must not grow with the cluster, counted rather than timed."""

import gc
from itertools import count

import pytest

from corral_core import messages as m
from corral_core.config import parse_config
from corral_core.objects.application import Application
from corral_core.objects.queue import Queue
from corral_core.server import collector
from tests.support.driver import Driver, app, ask, config_of, node, queue, traits

NO, YES = m.Verdict("do not match"), m.Verdict()


def cluster(nodes):
    driver = Driver()
    driver.run(*(node(f"n{i}", vcore=2) for i in range(nodes)), app("a"))
    return driver


def placed(driver, id, otherwise, *verdicts, count=1):
    made = driver.run(
        m.ChangeClass("", id, otherwise, verdicts, False),
        ask("a", f"k{id}", count=count, where=m.Constraints(id), vcore=1),
    )
    return [allocation.node_id for allocation in made]


def test_a_class_of_a_few_nodes_needs_no_scan():
    driver, liked = cluster(100), m.Verdict("", 5)
    driver.run(m.ChangeNode("", "n6", m.NodeAction.DRAIN, None, {}))
    named = (YES, ("n9", "n8", "n6", "gone")), (liked, ("n7",)), (m.Verdict("are off"), ("n5",))
    assert placed(driver, 1, NO, *named, count=6) == ["n7", "n7", "n8", "n9", "n8", "n9"]
    assert driver.partition.nodes.scans == 0


def test_a_class_keeps_only_what_was_said_of_single_nodes():
    driver = cluster(100)
    assert placed(driver, 1, YES, (NO, ("n0", "n1"))) == ["n10"]
    known = driver.partition.nodes.filters.classes[1]
    assert max(getattr(getattr(known, name), "size", 0) for name in known.__slots__) == 2


def test_classes_of_one_size_share_their_scans():
    driver = cluster(50)
    driver.run(node("best, but too small", memory=1))
    for id in range(1, 41):
        assert len(placed(driver, id, YES)) == 1
    assert driver.partition.nodes.scans == 2


def test_the_meter_looks_at_no_node_until_something_is_placed(monkeypatch):
    driver = cluster(10)
    meter, now_ns = driver.partition.meter, driver.core.now_ns
    for number in (1, 2):
        driver.run(ask("a", f"k{number}", vcore=1))
        meter.read(now_ns)
        assert len(meter._open) == number
    monkeypatch.setattr(meter, "_notice", pytest.fail)
    meter.read(now_ns)


def test_a_new_queue_is_set_up_once(monkeypatch):
    seen, reset = [], Queue.reset
    monkeypatch.setattr(Queue, "reset", lambda self: seen.append(self.path) or reset(self))
    Driver().core.register(1, "other", parse_config(config_of(queue("one"), queue("two"))))
    assert seen.count("root.one") == 1


GANGS = {
    "a minimum": [app("g", min_members=2), ask("g", "k", count=2, vcore=1)],
    "a minimum that waits": [app("g", min_members=9), ask("g", "k", count=9, vcore=1)],
    "placeholders": [
        app("g"),
        ask("g", "k", count=2, traits=traits(role="w", placeholder=True), vcore=1),
    ],
}


@pytest.mark.parametrize("inputs", GANGS.values(), ids=list(GANGS))
def test_a_removed_gang_is_freed_without_a_collection(inputs):
    driver = cluster(2)
    gc.disable()
    try:
        driver.run(*inputs)
        address = id(driver.partition.apps["g"])
        driver.run(m.RemoveApplication("", "g"))
        driver.run(after_s=5)  # A timer may still know it.
        assert address not in [id(each) for each in gc.get_objects() if type(each) is Application]
    finally:
        gc.enable()


@pytest.fixture
def collections(monkeypatch):
    """A tuned collector, and the generation of each collection since."""
    monkeypatch.setattr(collector, "_GARBAGE", 1000)
    monkeypatch.setattr(collector, "process_time", count().__next__)  # A second at each look.
    limits, callbacks, seen = gc.get_threshold(), gc.callbacks[:], []
    gc.callbacks[:] = [lambda phase, info: phase == "start" and seen.append(info["generation"])]
    tuned = collector.Collector()
    tuned.tune()
    seen.clear()
    yield tuned, seen
    gc.callbacks[:] = callbacks
    gc.set_threshold(*limits)


def test_a_full_collection_is_for_growth_that_the_cluster_does_not_explain(collections):
    (tuned, seen), driver = collections, cluster(1)

    def work(round):
        driver.run(*(app(f"a{round}-{i}") for i in range(100)))
        tuned.allow_for(driver.core)
        tuned.keep_up()

    for round in range(5):
        work(round)
    assert seen == [1] * 5  # Though too few objects have come for Python to look.
    for _ in range(100_000):
        cycle = []
        cycle.append(cycle)
    work(5)
    assert 2 in seen


def test_what_a_long_step_builds_is_left_to_a_full_collection(collections):
    tuned, seen = collections
    with tuned.building():
        built = [[] for _ in range(50_000)]
    assert (seen, gc.isenabled()) == ([], True)
    assert any(each is built for each in gc.get_objects(2))
    tuned.keep_up()
    assert seen == [2]  # It still counts as growth, and here there is no cluster to explain it.


def test_a_process_that_was_not_tuned_is_left_alone(monkeypatch):
    monkeypatch.setattr(gc, "collect", pytest.fail)
    collector.Collector().keep_up()
