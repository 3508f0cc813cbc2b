"""Which changes reach the sleepers that lack a node, counted in steps."""

import pytest

from corral_core import messages as m
from corral_core.objects.order.vacancies import Vacancies
from tests.support.driver import Driver, app, ask, node
from tests.support.histories import SECOND

AWAY = m.Selector(m.SelectorKind.NOT_IN_SET, "pool", ("side",))
IN_GROUP = m.Constraints(memberships=((7, ()),))


def backlog(members, where):
    """Five queues wait for full nodes. The node on the side is of no use to them."""
    driver = Driver()
    driver.run(*(node(f"n{i}", vcore=4) for i in range(4)), node("side", vcore=100, memory=9))
    driver.run(m.SetAttributes("", "side", {"pool": "side"}), app("big"))
    driver.run(ask("big", "full", 4, where=m.Constraints(selectors=(AWAY,)), vcore=4))
    driver.run(ask("big", "plain", memory=1), ask("big", "grouped", where=IN_GROUP, memory=1))
    for i in range(5):
        driver.run(app(f"a{i}", f"q{i}", members), ask(f"a{i}", "k", 2, where=where, vcore=4))
    return driver


CHANGES = {
    "a class that none of them has": m.ChangeClass("", 3, m.Verdict()),
    "a member of a group ends": m.Release("", "big", "grouped"),
}


@pytest.mark.parametrize("members", [0, 2])
@pytest.mark.parametrize("change", CHANGES.values(), ids=list(CHANGES))
def test_a_change_that_means_nothing_to_the_sleepers_takes_no_step(members, change):
    driver = backlog(members, m.Constraints(selectors=(AWAY,)))
    assert (driver.run(change), driver.steps) == ([], 0)


@pytest.mark.parametrize("members", [0, 2])
def test_announced_maintenance_does_not_make_every_release_their_concern(members):
    driver = backlog(members, m.Constraints(selectors=(AWAY,)))
    start = str(driver.now_ns // SECOND + 3600)
    driver.run(m.SetAttributes("", "n0", {m.MAINTENANCE_ATTRIBUTE: start}))
    assert driver.partition.nodes.windows == 1
    assert (driver.run(m.Release("", "big", "plain")), driver.steps) == ([], 0)


@pytest.mark.parametrize("members", [0, 2])
@pytest.mark.parametrize("after_s", [0, 5], ids=["asleep", "holding"])
def test_a_change_to_their_own_class_wakes_them(members, after_s):
    driver = backlog(members, m.Constraints(class_id=3))
    driver.run(m.ChangeClass("", 3, m.Verdict(), ((m.Verdict("no"), ("side",)),)))
    driver.run(after_s=after_s)
    assert len(driver.run(m.ChangeClass("", 3, m.Verdict()))) == 10


def test_room_for_a_small_hold_is_not_offered_to_all_the_larger_ones_first(monkeypatch):
    def looks(large):
        driver = Driver()
        driver.run(*(node(f"n{i}", vcore=8) for i in range(large + 1)), app("big"))
        driver.run(node("side", vcore=1), m.SetAttributes("", "side", {"pool": "side"}))
        driver.run(ask("big", "r", on="side", vcore=1), ask("big", "full", large + 1, vcore=8))
        driver.run(node("spare", vcore=1000), m.SetAttributes("", "spare", {"pool": "spare"}))
        for i, size in enumerate([8] * large + [1]):
            avoiding = m.Selector(m.SelectorKind.NOT_IN_SET, "pool", ("spare", f"z{i}"))
            driver.run(ask("big", f"k{i}", where=m.Constraints(selectors=(avoiding,)), vcore=size))
        driver.run(after_s=3)
        assert len(driver.partition.turns.holds()) == large + 1
        asked.clear()
        assert len(driver.run(m.Release("", "big", "r"))) == 1
        return len(asked)

    asked, ask_for = [], Vacancies.nodes_for
    monkeypatch.setattr(Vacancies, "nodes_for", lambda *a: asked.append(a) or ask_for(*a))
    assert looks(3) == looks(30)
