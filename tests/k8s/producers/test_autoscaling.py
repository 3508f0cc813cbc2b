"""Gangs make an autoscaler buy the nodes that they can use, and no others."""

import pytest

from tests.k8s.producers.autoscaler import GPU, Autoscaler
from tests.k8s.producers.job import PLUGINS, VOLCANO, YUNIKORN
from tests.k8s.producers.kubeflow import TrainJob
from tests.k8s.producers.spark import SparkOperator
from tests.k8s.shim.batch import leaf, queues
from tests.k8s.shim.world import pod

pytestmark = pytest.mark.slow

NODE = {"cpu": "4", "memory": "16Gi"}
GPU_NODE = NODE | {GPU: "8"}


def research(**limits):
    return queues(leaf("default"), leaf("research", **limits))


def gang_of(count, site, form, size=NODE):
    resources = {"requests": size, "limits": size}
    return TrainJob(site, "gang", form, numNodes=count, resourcesPerNode=resources)


@pytest.mark.parametrize("form", [YUNIKORN, VOLCANO])
async def test_only_the_executor_that_quota_admits_calls_for_a_node(site, form):
    await site.world.add_node("small", cpu="1")
    await site.start_corral(research(most=5))
    autoscaler = Autoscaler(site, NODE, others={"small": NODE | {"cpu": "1"}})
    job = SparkOperator(site, "spark", form, instances=0, cores=4)
    job.executors = 5  # By dynamic allocation.
    await job.submit()
    await job.ask_for_executors()

    await site.until(lambda: site.waiting() == {"Unschedulable": 1, "SchedulingSkipped": 4})
    await autoscaler.deliver()
    await site.until(lambda: site.on("bought-0") and site.waiting() == {"SchedulingSkipped": 4})
    assert autoscaler.bought == ["bought-0"]


async def test_placeholders_buy_nodes_for_executors_that_do_not_exist_yet(site):
    await site.world.add_node("small", cpu="1")
    await site.start_corral(research(most=5))
    autoscaler = Autoscaler(site, NODE, others={"small": NODE | {"cpu": "1"}})
    job = SparkOperator(site, "spark", YUNIKORN, instances=1, cores=4)
    job.executors = 5
    await job.submit()

    await autoscaler.deliver()
    await job.ask_for_executors()
    await site.until(lambda: not site.placeholders() and site.on("bought-0"))
    await site.until(lambda: site.waiting() == {"SchedulingSkipped": 4})
    assert autoscaler.bought == ["bought-0"]


@pytest.mark.parametrize("form", [YUNIKORN, VOLCANO])
async def test_a_gang_that_waits_for_quota_calls_for_no_node(site, form):
    await site.world.add_node("small", cpu="1")
    await site.start_corral(research(most=8))
    autoscaler = Autoscaler(site, NODE, others={"small": NODE | {"cpu": "1"}})
    await site.world.add(pod("earlier", "1", labels={"queue": "research"}))
    await site.running("earlier")
    await gang_of(2, site, form).submit()

    # One member would be within the quota, and a node for it would be wasted.
    pods = 4 if form == YUNIKORN else 2  # With the placeholders.
    await site.until(lambda: site.waiting().total() == pods)
    assert not site.ever_marked()
    await site.succeed("earlier")
    await site.until(lambda: len(autoscaler.bought) == 2)


@pytest.mark.parametrize("form", [YUNIKORN, VOLCANO])
async def test_a_gang_whose_victims_are_leaving_calls_for_no_node(site, form):
    await site.world.add_node("a")
    await site.world.add_node("b")
    await site.start_corral(research(guaranteed=8))
    victims = ["victim-0", "victim-1"]
    site.stuck.update(victims)
    await site.world.add(*(pod(name, "4") for name in victims))
    await site.running(*victims)
    gang = gang_of(2, site, form)
    await gang.submit()

    # Until the preemption delay is over it does lack nodes, so the autoscaler joins afterwards.
    await site.until(lambda: site.waiting()["Unschedulable"] == 2)
    site.world.skip(31)
    await site.until(lambda: all("deletionTimestamp" in site.pods[v]["metadata"] for v in victims))
    await site.until(lambda: set(site.waiting()) == {"SchedulingSkipped"})
    autoscaler = Autoscaler(site, NODE, others={"a": NODE, "b": NODE})
    await site.world.delete(*victims)
    await gang.proceed()
    assert not autoscaler.bought


@pytest.mark.parametrize("form", [YUNIKORN, VOLCANO, PLUGINS])
async def test_a_gang_that_is_one_node_short_gets_exactly_one(site, form):
    await site.world.add_node("a")
    await site.start_corral(research())
    autoscaler = Autoscaler(site, NODE, others={"a": NODE})
    gang = gang_of(2, site, form)
    await gang.submit()

    await site.until(lambda: site.waiting()["Unschedulable"] == 2)
    assert not site.on("a")
    await autoscaler.deliver()
    await gang.proceed()
    assert autoscaler.bought == ["bought-0"]
    assert len(site.ever_marked()) == 2


@pytest.mark.parametrize("form", [YUNIKORN, VOLCANO])
async def test_a_large_gang_outlasts_nodes_that_arrive_one_by_one(site, form):
    await site.start_corral(research())
    autoscaler = Autoscaler(site, GPU_NODE)
    gang = gang_of(16, site, form, GPU_NODE)
    gang.policy = "gangSchedulingStyle=Hard placeholderTimeoutInSeconds=3600"
    await gang.submit()
    await site.until(lambda: site.waiting()["Unschedulable"] == 16)

    site.world.skip(2 * 3600)  # The placeholders' hour starts only with the first node.
    for _ in range(16):
        site.world.skip(180)
        assert not any(site.on(name) for name in autoscaler.bought)
        await autoscaler.scale_down()
        await autoscaler.deliver()
    await gang.proceed()
    assert (len(autoscaler.bought), autoscaler.removed) == (16, [])
    assert len(site.ever_marked()) == 16

    await gang.finish()
    await site.until(lambda: not site.pods)
    await autoscaler.scale_down()
    await autoscaler.scale_down()
    assert sorted(autoscaler.removed) == sorted(autoscaler.bought)
