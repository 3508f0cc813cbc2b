"""Answers that are kept up to date under random changes equal answers worked out afresh."""

import copy
import random
from collections import Counter

import pytest

from tests.k8s.predicates import generate
from tests.k8s.predicates.cluster import Ledger

pytestmark = pytest.mark.slow

# Room is the core's business alone, so here it never decides.
ROOMY = {"cpu": "1k", "memory": "1Ti", "pods": "1k", "example.com/chip": "1k"}


class History:
    """Makes random changes to a ledger, and remembers the facts."""

    def __init__(self, ledger, seed):
        self.ledger, self.rng = ledger, random.Random(seed)
        self.nodes, self.namespaces, self.pods = {}, {}, {}
        self._count = 0

    def step(self):
        changes = [self.change_node, self.change_namespace, self.add_pod, self.change_pod]
        self.rng.choices(changes, [3, 1, 4, 6 if self.pods else 0])[0]()

    def change_node(self):
        name = self.rng.choice(generate.NODES)
        if name in self.nodes and self.rng.random() < 0.25:
            del self.nodes[name]
            self.ledger.remove_node(name)
        else:
            self.nodes[name] = generate.random_node(self.rng, name)
            self.nodes[name]["status"]["allocatable"] = ROOMY
            self.ledger.set_node(self.nodes[name])

    def change_namespace(self):
        name = self.rng.choice(generate.NAMESPACES)
        if self.rng.random() < 0.2:
            self.namespaces.pop(name, None)
            self.ledger.predicates.remove_namespace(name)
        else:
            self.namespaces[name] = generate.random_labels(self.rng, generate.NAMESPACE_LABELS)
            self.ledger.set_namespace(name, self.namespaces[name])

    def add_pod(self):
        self._count += 1
        on = self.rng.choice(["", self.rng.choice(generate.NODES)])
        self.put(generate.random_pod(self.rng, f"p{self._count}", on))

    def change_pod(self):
        rng = self.rng
        uid = rng.choice(list(self.pods))
        meta, spec = self.pods[uid]["metadata"], self.pods[uid]["spec"]
        match rng.choice(["remove", "relabel", "move", "move", "terminate", "respecify"]):
            case "remove":
                del self.pods[uid]
                self.ledger.remove_pod(uid)
                return
            case "relabel":
                meta["labels"] = generate.random_labels(rng, generate.POD_LABELS)
            case "move":
                spec["nodeName"] = "" if spec["nodeName"] else rng.choice(generate.NODES)
            case "terminate":
                meta["deletionTimestamp"] = "2026-01-01T00:00:00Z"
            case "respecify" if not spec["nodeName"]:
                self.pods[uid]["spec"] = generate.random_pod(rng, uid)["spec"]
        self.put(self.pods[uid])

    def put(self, manifest):
        self.pods[self.ledger.put_pod(manifest)] = manifest

    def afresh(self):
        ledger = Ledger()
        for name, labels in self.namespaces.items():
            ledger.set_namespace(name, labels)
        for manifest in self.nodes.values():
            ledger.set_node(manifest)
        for manifest in self.rng.sample(list(self.pods.values()), len(self.pods)):
            ledger.put_pod(manifest)
        return ledger


def meaning(ledger):
    """Each waiting pod's rules with members in place of ids, and its refusal on each node."""
    ledger.catch_up()
    members = {}
    for uid, constraints in ledger.constraints.items():
        for membership in constraints.memberships:
            members.setdefault(membership.group, set()).add(uid)

    def describe(rule):
        group = frozenset(members.get(rule.group, ()))
        return group, rule.kind, rule.key, rule.limit, rule.weight, rule.refusal

    return {
        uid: (
            Counter(map(describe, ledger.constraints[uid].rules)),
            {node: bool(ledger.predicates.refusal(uid, node)) for node in ledger.nodes},
        )
        for uid in ledger.waiting()
    }


@pytest.mark.parametrize("seed", range(6))
def test_kept_answers_equal_fresh_ones(seed):
    history = History(Ledger(), seed)
    for _ in range(35):
        for _ in range(history.rng.randint(1, 4)):
            history.step()
        assert meaning(history.ledger) == meaning(history.afresh())


@pytest.mark.parametrize("seed", range(4))
async def test_the_core_and_the_check_before_a_bind_agree(cluster, seed):
    history = History(cluster, seed)
    for _ in range(20):
        for _ in range(5):
            history.step()
            # This simple shim tells the core of a node's removal only when it asks something.
            await cluster.choices()
        fresh = history.afresh().predicates
        for uid in history.rng.sample(cluster.waiting(), min(3, len(cluster.waiting()))):
            passing = {node for node in cluster.nodes if not fresh.refusal(uid, node)}
            assert await cluster.fits(uid) == passing


@pytest.mark.parametrize("seed", range(10))
async def test_each_decision_of_a_batch_holds_given_the_earlier_ones(cluster, seed):
    history = History(cluster, seed)
    for _ in range(20):
        history.change_node()
    for index in range(12):
        template = generate.random_pod(history.rng, "")
        for replica in range(4):
            manifest = copy.deepcopy(template)
            manifest["metadata"]["uid"] = f"p{index}-{replica}"
            history.put(manifest)
    choices = await cluster.choices(*cluster.waiting())
    assert choices
    for uid, node in choices:
        assert cluster.predicates.refusal(uid, node) == ""
        history.pods[uid]["spec"]["nodeName"] = node
        history.put(history.pods[uid])
    for uid in cluster.waiting():
        assert all(cluster.predicates.refusal(uid, node) for node in cluster.nodes)


@pytest.mark.parametrize("seed", range(5))
def test_nothing_outlives_the_pods(seed):
    ledger = Ledger()
    history = History(ledger, seed)
    for _ in range(300):
        history.step()
    for uid in history.pods:
        ledger.remove_pod(uid)
    assert ledger.predicates.replay() == []
    assert ledger.predicates.take_changed() == set()
    groups = ledger.predicates._groups
    assert groups._by_key == ledger.predicates._holdings._held == {}
    for index in groups._all, groups._waiting:
        assert (index._pods, index._watchers, index._anchors) == ({}, {}, {})
