"""Costs that must not grow with the cluster, counted rather than timed."""

import gc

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


def test_full_collections_are_put_off_in_step_with_the_cluster(monkeypatch):
    driver, set_to = cluster(1000), []
    monkeypatch.setattr(gc, "set_threshold", lambda *limits: set_to.append(limits))
    monkeypatch.setattr(gc, "get_threshold", lambda: (700, 10, 10))
    collector.allow_for(driver.core)
    assert not set_to  # A program that has not asked for tuning keeps its own settings.
    monkeypatch.setattr(gc, "get_threshold", lambda: (20_000, 2, 60))
    collector.allow_for(driver.core)
    driver.core.register(driver.now_ns, "rm")
    collector.allow_for(driver.core)
    assert set_to == [(20_000, 2, 61), (20_000, 2, 60)]
