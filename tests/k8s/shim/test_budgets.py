"""What the core is told of disruption budgets."""

import msgspec

from corral_k8s.objects import Meta, PodDisruptionBudget
from corral_k8s.preemption.budgets import Budgets

WEB = Meta(namespace="ns", labels={"app": "web"})


def budget(name, allowed, selector, generation=1):
    metadata = {"name": name, "uid": name, "namespace": "ns", "generation": generation}
    status = {"observedGeneration": 1, "disruptionsAllowed": allowed}
    item = {"metadata": metadata, "spec": {"selector": selector}, "status": status}
    return msgspec.convert(item, PodDisruptionBudget)


def told(budgets):
    return {change.budget.id: change.budget.allowed for change in budgets.flush()}


def test_an_update_does_not_give_back_what_victims_are_about_to_use():
    budgets = Budgets()
    budgets.put(budget("b", 2, {}))
    ids = budgets.covering(WEB)
    budgets.owe("evicted", ids)
    budgets.owe("spared", ids)
    budgets.put(budget("b", 2, {}))
    assert told(budgets) == {ids[0]: 0}

    budgets.owe("evicted", ids, evicted=True)
    budgets.put(budget("b", 1, {}))
    budgets.settle("spared", ids)
    assert told(budgets) == {ids[0]: 1}
    assert not budgets.refusal(ids)
    budgets.owe("deleted", ids, evicted=True)
    assert budgets.refusal(ids) == "PodDisruptionBudget b allows no disruption"


def test_a_status_that_is_behind_allows_nothing():
    budgets = Budgets()
    budgets.put(budget("b", 5, {}, generation=2))
    assert list(told(budgets).values()) == [0]


def test_a_pod_under_two_budgets_draws_on_one_that_the_core_does_not_know():
    budgets = Budgets()
    budgets.put(budget("absent selector", 5, None))
    assert budgets.covering(WEB) == ()
    budgets.put(budget("all", 5, {}))
    budgets.put(budget("web", 5, {"matchLabels": {"app": "web"}}))
    assert budgets.covering(Meta(namespace="other", labels=WEB.labels)) == ()
    (both,) = budgets.covering(WEB)
    assert both not in told(budgets)
    assert "more than one" in budgets.refusal((both,))
