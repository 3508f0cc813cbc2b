"""A Corral that is kept to some namespaces and nodes."""

import pytest

from corral_k8s.scope import Scope, read_selector
from tests.k8s.shim.batch import CLASSES, VOLCANO, job, leaf, queues
from tests.k8s.shim.world import NODES, pod

LABELS = {"pool": "a", "example.com/rack": "r1", "empty": ""}
SELECTORS = {
    "pool=a": True,
    " pool == a , example.com/rack=r1 ": True,
    "pool=b": False,
    "pool!=a": False,
    "absent!=a": True,
    "pool in (b, a),empty=": True,
    "pool notin (b,a)": False,
    "pool": True,
    "!pool": False,
    "pool,!absent": True,
}
MISTAKES = ["", " ", "pool=a,", "=a", "pool=a b", "pool in a", "pool in (a;b)", "n1 n2", "a>1"]


@pytest.mark.parametrize(("text", "want"), SELECTORS.items())
def test_selectors_are_kubectls(text, want):
    assert Scope(nodes=read_selector(text)).has_node(LABELS) == want


@pytest.mark.parametrize("text", MISTAKES)
def test_a_bad_selector_is_refused(text):
    with pytest.raises(ValueError, match="is not a selector"):
        read_selector(text)


PATHS = {
    "/api/v1/namespaces/inside/pods/p/binding": False,
    "/api/v1/namespaces/own/configmaps/corral-usage": False,
    "/api/v1/namespaces/volcano-system/configmaps/tor-share-cm": True,
    "/apis/resource.k8s.io/v1/namespaces/outside/resourceclaims/c": True,
    "/apis/events.k8s.io/v1/namespaces/default/events": False,
    "/api/v1/nodes/n1": False,
}


def test_writes_to_other_namespaces_are_fenced():
    scope = Scope(frozenset({"inside"}))
    assert {path: scope.excludes_path("own", path) for path in PATHS} == PATHS


async def label(batch, node, value):
    await batch.kube.patch(f"{NODES}/{node}", {"metadata": {"labels": {"canary": value}}})


@pytest.mark.slow
async def test_what_is_outside_takes_room_and_is_never_touched(batch, volcano):
    kube, urgent = batch.kube, {"priorityClassName": "urgent"}
    scope = Scope(frozenset({"default"}), read_selector("canary=yes"))
    eager = {"corral_preemption_priority": "enabled", "preemption_delay": "1ms"}
    await batch.configure(queues(leaf("default", **eager)))
    await kube.create(CLASSES, {"metadata": {"name": "urgent"}, "value": 9})
    await batch.add_nodes(3, cpu="2")
    await label(batch, "n0", "yes")
    await label(batch, "n1", "yes")
    await batch.add_namespace("other", {})
    bad = {"corral.io/run-limit": "soon"}
    await batch.add(job("runs", nodeName="n0", annotations=bad), pod("waits"), namespace="other")
    groups = f"/apis/{VOLCANO}/namespaces/other/podgroups"
    group = {"apiVersion": VOLCANO, "kind": "PodGroup", "metadata": {"name": "g"}, "spec": {}}
    await kube.create(groups, group)
    await batch.add(job("strayed", cpu="2", nodeName="n1"))

    async def outside():
        pods = await batch.pods()
        return [pods["runs"], pods["waits"], pods["strayed"], await kube.list(groups)]

    before = await outside()
    await batch.start(scope=scope)
    await batch.add(job("low"))
    assert await batch.bound("low") == "n0"
    await label(batch, "n1", None)
    await batch.nodes_caught_up()
    await batch.add(job("wide", cpu="2", nodeSelector={"kubernetes.io/hostname": "n2"}))
    await batch.waits("wide", "Unschedulable", "outside --only-nodes")
    # Only the eviction of "runs" or "strayed" could make room for the first.
    await batch.add(job("big", cpu="2", **urgent))
    await batch.waits("big", "Unschedulable")
    await batch.add(job("small", priorityClassName="system-cluster-critical"))
    assert await batch.evicted(1, hurry_s=20) == {"low"}
    await batch.delete("low")
    assert await batch.bound("small") == "n0"
    await label(batch, "n2", "yes")
    assert await batch.bound("big") == "n2"
    await batch.usage_is_exact()
    await batch.stop()
    assert await outside() == before
    assert not await kube.list("/api/v1/namespaces/other/events")


@pytest.mark.slow
async def test_a_lowered_maximum_takes_nothing_from_a_node_outside(batch):
    scope = Scope(nodes=read_selector("canary"))
    config = queues(leaf("default", most=1, quota_preemption_delay="1s"))["queues.yaml"]
    config += "  preemption: {quotapreemptionenabled: true}\n"
    await batch.configure({"queues.yaml": config})
    await batch.add_nodes(2, cpu="4")
    await label(batch, "n0", "yes")
    await batch.add(job("in", nodeName="n0"), *(job(f"out{n}", nodeName="n1") for n in range(3)))
    await batch.start(scope=scope)
    assert await batch.evicted(1, hurry_s=20) == {"in"}
    await batch.stop()
    assert await batch.evicted() == {"in"}
