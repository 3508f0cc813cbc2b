"""Preemption on a real API server. No kubelet runs, so a victim stays until the test ends it."""

import time
from functools import partial
from operator import eq

import pytest

from tests.k8s.shim import accounts
from tests.k8s.shim.batch import CLASSES, job, leaf, members, names, queues
from tests.k8s.shim.proxy import proxy, refusal
from tests.k8s.shim.world import NODES, PODS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("volcano")]

BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
ROUNDS = "corral.io/preemption-rounds"
SOON = {"preemption_delay": "1ms"}


async def full_cluster(batch, nodes, guaranteed=1, **options):
    """One pod of queue `default` on each one-CPU node, and a queue `vip` that may preempt."""
    await batch.configure(queues(leaf("default"), leaf("vip", guaranteed, **SOON)))
    await batch.add_nodes(nodes)
    pods = [job(f"low{n}", nodeName=f"n{n}", **options) for n in range(nodes)]
    await batch.add(*pods)
    await batch.set_phase("Running", *names(pods))  # The server guards only pods that are ready.


async def add_budget(batch, name, app, allowed):
    selector = {"matchLabels": {"yunikorn.apache.org/app-id": app}}
    await batch.kube.create(BUDGETS, {"metadata": {"name": name}, "spec": {"selector": selector}})
    await allow(batch, name, allowed)


async def allow(batch, name, allowed):
    """What the disruption controller would write."""
    status = {"observedGeneration": 1, "disruptionsAllowed": allowed, "expectedPods": 9}
    status |= {"currentHealthy": 9, "desiredHealthy": 9 - allowed}
    await batch.kube.patch(f"{BUDGETS}/{name}/status", {"status": status})


async def disruption_of(batch, name):
    conditions = (await batch.kube.get(f"{PODS}/{name}"))["status"].get("conditions", ())
    return next((each for each in conditions if each["type"] == "DisruptionTarget"), None)


async def test_one_eviction_for_the_queue_below_its_guarantee_held_across_a_restart(batch):
    await batch.configure(queues(leaf("a", 3, **SOON), leaf("b", 3, **SOON), leaf("default")))
    await batch.add_nodes(6)
    grace = {"terminationGracePeriodSeconds": 77}
    await batch.add(*(job(f"a{n}", "a", nodeName=f"n{n}", **grace) for n in range(5)))
    await batch.add(job("c", nodeName="n5", **grace), job("a-more", "a"))
    await batch.start()
    await batch.waits("a-more", "Unschedulable")
    assert not await batch.evicted()

    await batch.add(job("b", "b"))
    (victim,) = await batch.evicted(1)
    note = await batch.event(victim, "Preempted", "root.b")
    assert "default/b" in note
    condition = await disruption_of(batch, victim)
    assert (condition["status"], condition["reason"]) == ("True", "PreemptionByScheduler")
    assert condition["message"] == note
    stopping = (await batch.pods())[victim]
    assert stopping["metadata"]["deletionGracePeriodSeconds"] == 77
    assert "pods/eviction" not in batch.caplog.text
    node = stopping["spec"]["nodeName"]
    await batch.status(f"{PODS}/b", nominatedNodeName=node)
    assert await batch.annotation("b", ROUNDS) == "1"
    await batch.waits("b", "SchedulingSkipped")

    await batch.start()
    await batch.add(job("resubmitted", "a"))
    await batch.caught_up()
    assert await batch.evicted() == {victim}
    await batch.stop()
    await batch.delete(victim)
    await batch.start()
    assert await batch.bound("b") == node
    await batch.status(f"{PODS}/b", nominatedNodeName=None)
    await batch.caught_up()
    assert not await batch.evicted()
    assert len(await batch.events("Preempted")) == 1
    await batch.usage_is_exact()


async def test_a_gang_evicts_only_if_all_of_it_would_fit_and_then_waits_for_slow_victims(batch):
    await full_cluster(batch, 5, guaranteed=4, terminationGracePeriodSeconds=3600)
    label = {"metadata": {"labels": {"pool": "x"}}}
    for n in range(3):
        await batch.kube.patch(f"{NODES}/n{n}", label)
    await batch.add_group("g", minMember=4, queue="vip")
    await batch.add(*members("g", 4, nodeSelector={"pool": "x"}))
    await batch.start()
    await batch.waits("g-0", "Unschedulable")
    assert not await batch.evicted()

    await batch.kube.patch(f"{NODES}/n3", label)
    assert await batch.evicted(4, hurry_s=5) == {f"low{n}" for n in range(4)}
    await batch.delete("low0", "low1")
    await batch.add(job("rival"))
    await batch.waits("rival", "Unschedulable")
    batch.skip(300)
    await batch.caught_up()
    assert set(await batch.placements()) == {"low2", "low3", "low4"}
    await batch.delete("low2", "low3")
    await batch.all_bound(*(f"g-{n}" for n in range(4)))
    for n in range(4):
        await batch.event(f"low{n}", "Preempted")
    assert len(await batch.events("Preempted")) == 4


async def test_an_elastic_gang_loses_only_an_extra(batch):
    await batch.configure(queues(leaf("default"), leaf("vip", 1, **SOON)))
    await batch.add_nodes(1, cpu="11")
    await batch.add_group("g", minMember=1)
    await batch.add(*members("g", 11, nodeName="n0"), job("vip", "vip"))
    await batch.start()
    await batch.delete(*await batch.evicted(1))
    await batch.bound("vip")
    assert len(await batch.placements()) == 11


async def test_a_gang_goes_whole_and_its_late_member_frees_only_its_own_room(batch):
    await batch.configure(queues(leaf("default"), leaf("vip", 1, **SOON)))
    await batch.add_nodes(1, cpu="3")
    group = await batch.add_group("g", minMember=3)
    await batch.add(*members("g", 3))
    await batch.start()
    await batch.bound_in_all(3)
    await batch.add(job("vip", "vip"))
    assert await batch.evicted(3) == {"g-0", "g-1", "g-2"}

    await batch.delete("g-0", "g-1")
    await batch.bound("vip")
    await batch.kube.delete(group)
    await batch.add_group("g", minMember=3)
    again = [*members("g", 2), *members("g", 1, first=3)]
    await batch.add(*again)
    await batch.add_node("more", "2")
    await batch.all_bound(*names(again))
    await batch.delete("g-2")
    assert sum(each["vcore"] for each in (await batch.usage_is_exact()).values()) == 4000
    assert not await batch.evicted()


async def test_priority_in_a_queue_takes_44_pods_in_one_plan(batch):
    await batch.configure(queues(leaf("default", corral_preemption_priority="enabled", **SOON)))
    await batch.kube.create(CLASSES, {"metadata": {"name": "high"}, "value": 10})
    await batch.add_nodes(11, cpu="4")
    await batch.add(*(job(f"low{n}", nodeName=f"n{n // 4}") for n in range(44)))
    await batch.add_group("g", minMember=11, priorityClassName="high")
    await batch.add(*members("g", 11, cpu="4"))
    await batch.start()
    victims = await batch.evicted(44)
    assert await batch.annotation("g-0", ROUNDS) == "1"
    await batch.delete(*victims)
    await batch.all_bound(*(f"g-{n}" for n in range(11)))


async def test_a_victim_that_never_exits_is_given_up_on_and_still_counts(batch):
    await full_cluster(batch, 2)
    await batch.add(job("vip", "vip"))
    await batch.start()
    (stuck,) = await batch.evicted(1)
    await batch.event(stuck, "Preempted")
    batch.skip(91)
    (second,) = await batch.evicted(2) - {stuck}
    node = (await batch.placements())[second]
    await batch.status(f"{PODS}/vip", nominatedNodeName=node)
    await batch.delete(second)
    assert await batch.bound("vip") == node
    assert [each["vcore"] for each in (await batch.usage_is_exact()).values()] == [1000, 1000]


async def test_evictions_are_capped_when_another_scheduler_takes_the_room(batch):
    await full_cluster(batch, 5)
    await batch.add(job("vip", "vip"))
    await batch.start()
    for round_ in range(1, 4):
        (victim,) = await batch.evicted(1)
        await batch.event(victim, "Preempted")
        await batch.annotation("vip", ROUNDS, partial(eq, str(round_)))
        node = (await batch.placements())[victim]
        await batch.stop()
        await batch.delete(victim)
        await batch.add(job(f"theirs{round_}", nodeName=node, schedulerName="other"))
        await batch.start()
        batch.skip(2)
    await batch.app("vip", lambda app: "3" in app.reason.preemption)
    await batch.status(f"{PODS}/vip", nominatedNodeName=None)
    assert not await batch.evicted()
    await batch.usage_is_exact()


async def test_budgets_are_known_beforehand(batch):
    await full_cluster(batch, 3, guaranteed=3, app="web", terminationGracePeriodSeconds=3600)
    await add_budget(batch, "web", "web", 0)
    await batch.add(job("vip0", "vip"), job("vip1", "vip"))
    await batch.start()
    await batch.waits("vip0", "Unschedulable")
    assert not await batch.evicted()

    await allow(batch, "web", 1)
    (victim,) = await batch.evicted(1, hurry_s=5)
    # The server has drawn on the budget, and news of the victim's end could overtake that.
    await add_budget(batch, "marker", "nobody", 7)
    (tenant,) = batch._core.engine.scheduler.tenants.values()
    await batch.kube.wait_until(lambda: 7 in tenant.partitions["default"].budgets.values())
    await batch.delete(victim)
    await batch.app("vip", lambda app: app.allocations)
    batch.skip(20)
    await batch.caught_up()
    assert not await batch.evicted()
    await batch.kube.delete(f"{BUDGETS}/web")
    await batch.evicted(1, hurry_s=5)
    assert not await batch.events("EvictionRefused")


async def test_evictions_that_are_refused_throttled_or_overtaken(batch, tmp_path):
    tries = []

    async def intercept(name, subresource, forward):
        if subresource == "eviction":
            tries.append(name)
            if len(tries) == 1:  # A budget that the shim cannot have known of.
                await add_budget(batch, "late", name, 0)
            elif len(tries) == 2:
                return refusal(429, "too many requests")
            elif len(tries) == 3:  # Another pod takes the name.
                await batch.delete(name)
                await batch.add(job(name, cpu="0", nodeName="n0"))
        return await forward()

    await full_cluster(batch, 2)
    await batch.add(job("vip", "vip"))
    async with proxy(batch.kube.account, tmp_path, intercept) as kubeconfig:
        await batch.start(kubeconfig)
        await batch.kube.wait_until(lambda: tries)
        await batch.event(tries[0], "EvictionRefused", "disruption budget")
        batch.skip(20)
        await batch.bound("vip")
        await batch.stop()
    assert tries[0] != tries[1] == tries[2]
    assert not await batch.evicted()
    assert await disruption_of(batch, tries[0]) is None


async def test_with_yunikorns_permissions_victims_are_deleted(batch):
    kubeconfig = await accounts.yunikorns(batch)
    await full_cluster(batch, 2, guaranteed=2)
    await add_budget(batch, "kept", "low0", 0)
    await batch.add(job("vip0", "vip"), job("vip1", "vip"))
    await batch.start(kubeconfig)
    await batch.event("low1", "Preempted")
    assert await batch.evicted() == {"low1"}
    assert (await disruption_of(batch, "low1"))["reason"] == "PreemptionByScheduler"
    assert "may not create pods/eviction" in batch.caplog.text


async def test_a_pod_that_is_stopping_anyway_spares_the_others(batch):
    await full_cluster(batch, 2)
    await batch.kube.delete(f"{PODS}/low0", grace_s=30)
    await batch.add(job("vip", "vip"))
    await batch.start()
    await batch.status(f"{PODS}/vip", nominatedNodeName="n0")
    await batch.delete("low0")
    await batch.bound("vip")
    assert not await batch.evicted()
    assert not await batch.events("Preempted")


async def test_the_victim_is_the_one_with_the_least_work_to_lose(batch):
    await full_cluster(batch, 3, guaranteed=2)
    for name, hours in ("low0", 9), ("low1", 1), ("low2", 5):
        started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 3600 * hours))
        await batch.kube.patch(f"{PODS}/{name}/status", {"status": {"startTime": started}})
    await batch.start()
    for name, value in ("low0", str(int(time.time()))), ("low2", "yesterday"):
        annotations = {"corral.io/checkpoint": value}
        await batch.kube.patch(f"{PODS}/{name}", {"metadata": {"annotations": annotations}})
    await batch.event("low2", "Scheduling", "corral.io/checkpoint is ignored")
    await batch.add(job("vip0", "vip"))
    assert await batch.evicted(1) == {"low0"}
    await batch.add(job("vip1", "vip"))
    assert await batch.evicted(2) == {"low0", "low1"}
