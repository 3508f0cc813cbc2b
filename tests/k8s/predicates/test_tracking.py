"""What is evaluated, reported, refused and freed as things change."""

import pytest

from corral_k8s.predicates import index
from tests.k8s.predicates.builders import (
    HOST,
    apart,
    container,
    expressions,
    named,
    near,
    node,
    node_affinity,
    pod,
    port,
    requirement,
    spread,
    taint,
    term,
)
from tests.k8s.predicates.cluster import Ledger

WEB = {"app": "web"}
LONER = {"affinity": apart(term(HOST, WEB))}
LISTENER = {"containers": [container(ports=[port(80)])]}


@pytest.fixture
def ledger():
    ledger = Ledger()
    for name in "abc":
        ledger.set_node(node(name, {"zone": name}))
    return ledger


def test_replicas_share_their_rules_until_the_last_is_placed(ledger):
    replicas = [pod(WEB, name=name, **LONER) for name in "abc"]
    for each in replicas:
        ledger.put_pod(each)
    held = ledger.predicates._holdings._held
    assert [holding.users for holding in held.values()] == [3]
    for name in "abc":
        ledger.put_pod(pod(WEB, name=name, on=name, **LONER))
    assert held == {}


def test_heartbeats_and_replicas_cause_no_evaluation(ledger):
    ledger.put_pod(pod(name="first", nodeSelector={"zone": "a"}))
    ledger.predicates.flush()
    before = ledger.predicates.stats.evaluations
    ledger.set_node(node("a", {"zone": "a"}, room={"cpu": "3"}))
    ledger.put_pod(pod(WEB, name="second", nodeSelector={"zone": "a"}))
    assert (ledger.predicates.stats.evaluations, ledger.predicates.flush()) == (before, [])


def test_a_pod_is_reported_only_if_its_constraints_change(ledger):
    ledger.put_pod(pod(WEB, name="old", on="a"))
    ledger.put_pod(pod(WEB, name="plain"))
    ledger.put_pod(pod(name="other"))
    assert ledger.catch_up() == {"old", "plain", "other"}
    ledger.put_pod(pod(name="new", **LONER))
    assert ledger.catch_up() == {"old", "plain", "new"}
    ledger.put_pod(pod({"unread": "label"}, name="new", **LONER))
    assert ledger.catch_up() == set()
    ledger.remove_pod("new")
    assert ledger.catch_up() == {"old", "plain"}


def test_replicas_that_arrive_one_by_one_leave_the_earlier_ones_alone(ledger):
    for name in "abc":
        ledger.put_pod(pod(WEB, name=name, **LONER))
        assert ledger.catch_up() == {name}
        ledger.put_pod(pod(WEB, name=name, on=name, **LONER))
        assert ledger.catch_up() == set()


def test_a_class_goes_when_its_last_pod_is_placed(ledger):
    ledger.put_pod(pod(name="p"))
    [made] = ledger.predicates.flush()
    ledger.put_pod(pod(name="p", on="a"))
    [dropped] = ledger.predicates.flush()
    assert dropped.predicate_class.id == made.predicate_class.id
    assert dropped.predicate_class.drop


def test_selectors_and_pods_find_each_other_without_a_scan(ledger, monkeypatch):
    for number in range(300):
        labels = {"tier": "web", "app": str(number)}
        ledger.put_pod(pod(labels, name=f"p{number}", on="a", affinity=apart(term(HOST, labels))))
        ledger.put_pod(pod(labels, name=f"q{number}", affinity=apart(term(HOST, labels))))
    tried = []
    all_hold = index.all_hold
    monkeypatch.setattr(index, "all_hold", lambda *args: tried.append(1) or all_hold(*args))
    labels = {"tier": "web", "app": "7"}
    ledger.put_pod(pod(labels, name="new", topologySpreadConstraints=[spread("zone", labels)]))
    assert ledger.predicates.refusal("new", "a")
    assert len(tried) < 20


def test_a_daemon_set_pod_is_evaluated_on_its_node_alone(ledger):
    pinned = node_affinity({"matchFields": [requirement("metadata.name", "In", "b")]})
    owner = {"ownerReferences": [{"kind": "DaemonSet"}]}
    ledger.put_pod(pod(name="daemon", meta=owner, affinity=pinned))
    evaluations = ledger.predicates.stats.evaluations
    ledger.set_node(node("d"))
    assert ledger.predicates.stats.evaluations == evaluations
    assert [name for name in "abcd" if not ledger.predicates.refusal("daemon", name)] == ["b"]
    ledger.put_pod(pod(name="plain", affinity=pinned))
    assert [ledger.predicates.required_node(uid) for uid in ("daemon", "plain")] == ["b", ""]


# What changes after the core has chosen node a: the node, or a pod that lands there.
STALE = {
    "are cordoned": ({}, node("a", unschedulable=True), None),
    "have taint gpu:NoSchedule": ({}, node("a", taints=[taint("gpu", "yes")]), None),
    "lack label zone=a": ({"nodeSelector": {"zone": "a"}}, node("a"), None),
    "lack label zone": ({"topologySpreadConstraints": [spread("zone", WEB)]}, node("a"), None),
    "do not match the pod's node affinity": (
        {"affinity": node_affinity(expressions(requirement("zone", "Exists")))},
        node("a"),
        None,
    ),
    "have host port 80/TCP in use": (LISTENER, None, pod(on="a", **LISTENER)),
    f"share their {HOST} with a pod that matches app=web": (LONER, None, pod(WEB, on="a")),
    f"share their {HOST} with a pod that has anti-affinity to app=web": (
        {},
        None,
        pod(on="a", **LONER),
    ),
    "share their zone with no pod that matches app=web": (
        {"affinity": near(term("zone", WEB))},
        None,
        pod(WEB, on="b"),
    ),
    "would spread app=web over zone with a skew above 1": (
        {"topologySpreadConstraints": [spread("zone", WEB)]},
        None,
        pod(WEB, on="a"),
    ),
}


@pytest.mark.parametrize("refusal", STALE)
def test_a_stale_decision_is_refused_with_the_cause(ledger, refusal):
    spec, changed_node, rival = STALE[refusal]
    ledger.put_pod(pod(WEB, name="p", **spec))
    assert ledger.predicates.refusal("p", "a") == ""
    if changed_node:
        ledger.set_node(changed_node)
    else:
        ledger.put_pod(named(rival, "rival"))
    assert ledger.predicates.refusal("p", "a") == refusal


def test_a_decision_for_a_removed_node_is_refused(ledger):
    ledger.put_pod(pod(name="p"))
    ledger.remove_node("a")
    assert ledger.predicates.refusal("p", "a") == "are gone"


UNSUPPORTED = {
    "toleration operator 'Gt'": {"tolerations": [{"key": "k", "operator": "Gt", "value": "1"}]},
    "node selector operator 'Near'": {
        "affinity": node_affinity(expressions(requirement("k", "Near")))
    },
    "label selector operator 'Near'": {
        "affinity": apart(term(HOST, labelSelector=expressions(requirement("k", "Near"))))
    },
    "whenUnsatisfiable 'Later'": {
        "topologySpreadConstraints": [spread("zone", WEB, whenUnsatisfiable="Later")]
    },
}


@pytest.mark.parametrize("what", UNSUPPORTED)
def test_an_unsupported_field_blocks_the_pod_and_is_named(ledger, what):
    ledger.put_pod(pod(name="p", **UNSUPPORTED[what]))
    assert what in ledger.predicates.blocked("p")
    assert what in ledger.predicates.refusal("p", "a")
    assert ledger.predicates.flush() == []
