"""Short forms of faults that only long random histories reach."""

import pytest

from corral_core import messages as m
from tests.support import facts, invariants
from tests.support.driver import Driver, app, ask, config_of, node, queue, traits

HOLDS_QUOTA = {"corral.reservation.quota": "enabled", "corral.reservation.jobs": "2"}
BY_PRIORITY = {"corral.preemption.priority": "enabled", "preemption.delay": "1s"}
PLACEHOLDER = traits(role="hand", placeholder=True)


def started(*queues, **sizes):
    driver = Driver(config=config_of(*queues))
    driver.run(*(node(id, memory=size) for id, size in sizes.items()))
    return driver


def keys(allocations):
    return [allocation.key for allocation in allocations]


def held(driver):
    invariants.check(driver.core)
    holds = facts.holds(driver.partition)
    return {hold.app.id: [node.id for node in hold.needs] for hold in holds}


def test_an_ask_that_may_borrow_held_quota_but_lacks_a_node_settles():
    driver = started(queue("a", HOLDS_QUOTA, max=4), queue("b"), n1=4, n2=1, n3=1)
    driver.run(app("old", "a"), ask("old", "k", on="n1", traits=traits(limit_s=600), memory=2))
    driver.run(app("other", "b"), ask("other", "k", on="n1", memory=2))
    driver.run(app("large", "a"), ask("large", "k", memory=4))
    driver.run(app("short", "a"), ask("short", "k", traits=traits(limit_s=10), memory=2))
    driver.run(after_s=3)
    assert driver.steps < 20
    assert held(driver).keys() == {"large", "short"}


def test_an_ask_reserves_a_node_that_arrives_and_is_filled_at_once():
    driver = started(queue("a"))
    driver.run(app("first", "a"), ask("first", "k", memory=4))
    driver.run(app("second", "a"), ask("second", "k", memory=4))
    driver.run(after_s=3)
    driver.run(node("n1", memory=4))
    assert held(driver) == {"second": ["n1"]}


def test_a_holder_keeps_its_nodes_while_short_work_uses_its_quota():
    driver = started(queue("a", max=4), queue("b"), n1=4)
    driver.run(app("old", "b"), ask("old", "k", traits=traits(limit_s=100), memory=1))
    driver.run(app("gang", "a", 2), ask("gang", "k", count=2, memory=2))
    driver.run(after_s=3)
    short = ask("short", "k", count=2, traits=traits(limit_s=20), memory=1)
    assert len(driver.run(app("short", "a"), short)) == 2
    driver.run(m.Release("", "short", "k#0"))
    assert held(driver) == {"gang": ["n1"]}
    assert not driver.run(app("long", "b"), ask("long", "k", memory=1))


def test_a_hold_that_a_lowered_maximum_has_made_futile_ends_at_its_review():
    driver = started(queue("a", HOLDS_QUOTA, max=4), n1=8)
    driver.run(app("x", "a"), ask("x", "runs", memory=2), ask("x", "waits", memory=4))
    driver.run(after_s=3)
    assert held(driver) == {"x": []}
    driver.reload(config_of(queue("a", HOLDS_QUOTA, max=3)))
    driver.run(after_s=3600)
    assert held(driver) == {}


def test_placeholders_go_before_their_application_s_other_asks():
    driver = started(queue("a"))
    driver.run(app("x", "a", placeholder_ask=(("memory", 4),)), ask("x", "plain", memory=4))
    driver.run(ask("x", "placeholder", traits=PLACEHOLDER, memory=4))
    driver.core.snapshot()  # Which wakes both.
    assert keys(driver.run(node("n1", memory=4))) == ["placeholder"]


def test_a_gang_is_mended_or_released_once_its_last_placeholder_ask_is_withdrawn():
    driver = started(queue("a"), n1=4)
    driver.run(app("x", "a", 2), ask("x", "placeholder", traits=PLACEHOLDER, memory=9))
    driver.run(ask("x", "member", on="n1", memory=1))
    driver.run(m.Release("", "x", "placeholder"))
    driver.run(after_s=300)
    assert driver.evicted() == ["member"]


def test_asks_replace_placeholders_in_order_of_arrival_even_after_a_resize():
    driver = started(queue("a"), n1=4)
    real = [ask("x", key, traits=traits(role="hand"), memory=2) for key in ("first", "second")]
    resized = ask("x", "first", traits=traits(role="hand"), memory=1)
    driver.run(app("x", "a"), ask("x", "p", traits=PLACEHOLDER, memory=2), *real, resized)
    assert driver.partition.apps["x"].asks["first"].swapping


def test_a_replayed_plan_that_has_failed_is_given_up_though_its_ask_may_not_preempt():
    driver = started(queue("a"), n1=4)
    driver.run(app("old", "a"), ask("old", "k", memory=3), app("new", "a"))
    nominated = m.Traits(disruption=m.Disruption(nominated_nodes=("n1",)))
    driver.run(ask("new", "k", traits=nominated, memory=4))
    assert held(driver) == {}


SETBACKS = {
    "refused": ([m.RefuseEviction("", "old", "young")], 1),
    "overdue": ([], 600),
    "its quota is taken": ([ask("old", "reported", on="n2", priority=9, memory=1)], 1),
}


@pytest.mark.parametrize(("inputs", "after_s"), SETBACKS.values(), ids=list(SETBACKS))
def test_a_preemptor_that_waits_for_quota_plans_again_after_a_setback(inputs, after_s):
    driver = started(queue("a", BY_PRIORITY, max=2), n1=1, n2=9)
    driver.run(app("old", "a"), m.ChangeNode("", "n2", m.NodeAction.DRAIN))
    driver.run(*(ask("old", key, on="n2", traits=traits(), memory=1) for key in ("old", "young")))
    driver.run(app("new", "a"), ask("new", "k", priority=1, traits=traits(), memory=1))
    driver.run(after_s=1)
    assert (driver.evicted(), held(driver)) == (["young"], {"new": ["n1"]})
    driver.run(*inputs, after_s=after_s)
    assert driver.evicted() == ["old"]


def test_an_ask_for_a_required_node_evicts_nothing_on_another():
    driver = started(queue("a"), n1=2, n2=2)
    driver.run(app("old", "a"), ask("old", "k", on="n1", memory=1), app("agent", "a"))
    driver.run(ask("old", "overfills", on="n2", memory=4))
    driver.run(ask("agent", "k", traits=traits(required="n1"), memory=2))
    assert "overfills" not in driver.evicted()


def test_an_eviction_can_be_refused_after_a_restart():
    driver = started(queue("a"), n1=4)
    driver.run(app("x", "a"), ask("x", "k", on="n1", traits=traits(leaving=True), memory=1))
    driver.run(m.RefuseEviction("", "x", "k"))
    assert list(driver.partition.apps["x"].allocations) == ["k"]


def test_a_job_s_other_asks_hold_nodes_once_it_is_among_the_first_blocked():
    driver = started(queue("a", {"corral.reservation.jobs": "1"}), n1=4, n2=4, n3=3)
    driver.run(app("old", "a"), *(ask("old", id, on=id, memory=2) for id in ("n1", "n2", "n3")))
    driver.run(app("first", "a"), ask("first", "k", memory=3))
    driver.run(app("next", "a"), ask("next", "runs", on="n3", memory=1))
    driver.run(ask("next", "k", memory=3), ask("next", "l", memory=4), after_s=1)
    driver.run(after_s=3)
    driver.run(m.RemoveApplication("", "first"))
    assert len(facts.holds(driver.partition)) == 2


def test_a_job_takes_over_a_hold_in_a_queue_with_more_holders_than_it_now_allows():
    driver = started(queue("a", {"corral.reservation.jobs": "2"}), n1=3, n2=4)
    driver.run(
        app("old", "a"), ask("old", "k", on="n1", memory=3), ask("old", "l", on="n2", memory=4)
    )
    for id, size in (("small", 3), ("large", 4)):
        driver.run(app(id, "a"), ask(id, "k", memory=size))
        driver.run(after_s=3)
    driver.reload(config_of(queue("a", {"corral.reservation.jobs": "1"})))
    driver.run(app("urgent", "a"), ask("urgent", "k", priority=1, memory=4))
    driver.run(after_s=3)
    assert held(driver) == {"small": ["n1"], "urgent": ["n2"]}


def test_a_gang_loses_only_extras_if_a_later_victim_makes_that_enough():
    driver = started(queue("a", BY_PRIORITY), n1=7)
    driver.run(app("gang", "a", 1), ask("gang", "k", count=3, traits=traits(), memory=1))
    driver.run(app("other", "a"), ask("other", "large", priority=1, traits=traits(), memory=4))
    driver.run(app("new", "a", 2), ask("new", "k", 2, priority=2, traits=traits(), memory=3))
    driver.run(after_s=1)
    assert sorted(driver.evicted()) == ["k#1", "k#2", "large"]


def test_a_gang_whose_members_rule_each_other_out_holds_nothing():
    driver, alone = started(queue("a"), n1=4), m.Rule(m.RuleKind.AT_MOST, 1, m.Scope.PARTITION)
    where = m.Constraints(0, (alone,), ((1, ()),))
    driver.run(app("x", "a", 2), *(ask("x", f"k{n}", where=where, memory=n) for n in (1, 2)))
    driver.run(after_s=3)
    assert held(driver) == {}


def test_nothing_is_evicted_for_an_ask_whose_rule_needs_work_that_is_leaving():
    driver, near = started(queue("a", BY_PRIORITY), n1=4, n2=1), m.RuleKind.AT_LEAST_ONE
    member = m.Constraints(memberships=((1, ()),))
    partner = ask("old", "partner", on="n2", where=member, traits=traits(leaving=True), memory=1)
    driver.run(app("old", "a"), ask("old", "k", on="n1", traits=traits(), memory=4), partner)
    where = m.Constraints(0, (m.Rule(near, 1, m.Scope.PARTITION),))
    driver.run(app("new", "a"), ask("new", "k", priority=1, where=where, traits=traits(), memory=4))
    driver.run(after_s=1)
    assert driver.evicted() == []


def test_a_gang_does_not_count_on_the_run_time_limit_of_pinned_work():
    driver = started(queue("a"), n1=8)
    driver.run(
        app("agent", "a"), ask("agent", "k", traits=traits(required="n1", limit_s=60), memory=3)
    )
    driver.run(app("gang", "a", 2), ask("gang", "k", count=2, memory=3), after_s=1)
    driver.core.snapshot()  # Which wakes it.
    driver.run(after_s=3)
    assert held(driver) == {}


def test_a_preemptor_s_plan_does_not_outlive_a_node_that_returns_under_its_old_id():
    driver = started(queue("a"), n1=4)
    driver.run(app("old", "a"), ask("old", "k", memory=4), app("gang", "a", 1))
    driver.run(ask("gang", "k", traits=traits(required="n1"), memory=4))
    assert driver.evicted() == ["k"]
    assert driver.run(m.ChangeNode("", "n1", m.NodeAction.REMOVE), node("n1", memory=4))
    invariants.check(driver.core)


def test_an_ask_s_rule_is_met_as_soon_as_its_partner_begins_to_replace_a_placeholder():
    driver, near = started(queue("a"), n1=4), m.Rule(m.RuleKind.AT_LEAST_ONE, 1, m.Scope.NODE)
    driver.run(app("x", "a"), ask("x", "p", traits=PLACEHOLDER, memory=1))
    driver.run(app("y", "a"), ask("y", "near", where=m.Constraints(0, (near,)), memory=1))
    member = m.Constraints(memberships=((1, ()),))
    real = ask("x", "real", where=member, traits=traits(role="hand"), memory=1)
    assert keys(driver.run(real)) == ["near"]
