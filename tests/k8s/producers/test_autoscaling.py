"""Gangs make an autoscaler buy the nodes that they can use, and no others."""

import pytest
import yaml

from tests.k8s.producers.autoscaler import GPU, Autoscaler
from tests.k8s.producers.job import PLUGINS, VOLCANO, YUNIKORN
from tests.k8s.producers.kubeflow import TrainJob
from tests.k8s.producers.spark import SparkOperator
from tests.k8s.shim.world import PODS, pod

pytestmark = pytest.mark.slow

NODE = {"cpu": "4", "memory": "16Gi"}
GPU_NODE = NODE | {GPU: "8"}


def queues(**research):
    children = [{"name": "default"}, {"name": "research", **research}]
    root = {"name": "root", "submitacl": "*", "queues": children}
    return yaml.safe_dump({"partitions": [{"name": "default", "queues": [root]}]})


def gang_of(count, site, form, size=NODE):
    resources = {"requests": size, "limits": size}
    return TrainJob(site, "gang", form, numNodes=count, resourcesPerNode=resources)


@pytest.mark.parametrize("form", [YUNIKORN, VOLCANO])
async def test_only_the_executor_that_quota_admits_calls_for_a_node(site, form):
    await site.world.add_node("small", cpu="1")
    await site.start_corral(queues(resources={"max": {"vcore": 5}}))
    autoscaler = Autoscaler(site, NODE, others={"small": NODE | {"cpu": "1"}})
    job = SparkOperator(site, "spark", form, instances=0, cores=4)
    job.executors = 5  # By dynamic allocation.
    await job.submit()
    await job.ask_for_executors()

    await site.until(lambda: site.waiting() == {"Unschedulable": 1, "SchedulingSkipped": 4})
    await autoscaler.deliver()
    await site.until(lambda: site.on("bought-0") and site.waiting() == {"SchedulingSkipped": 4})
    assert autoscaler.bought == ["bought-0"]


@pytest.mark.parametrize("form", [YUNIKORN, VOLCANO])
async def test_a_gang_that_waits_for_quota_calls_for_no_node(site, form):
    await site.world.add_node("small", cpu="1")
    await site.start_corral(queues(resources={"max": {"vcore": 8}}))
    autoscaler = Autoscaler(site, NODE, others={"small": NODE | {"cpu": "1"}})
    await site.world.add(pod("earlier", "1", labels={"queue": "research"}))
    await site.running("earlier")
    await gang_of(2, site, form).submit()

    # One member would be within the quota, and a node for it would be wasted.
    await site.until(lambda: site.waiting()["SchedulingSkipped"] >= 2)
    assert not site.ever_marked()
    await site.succeed("earlier")
    await site.until(lambda: len(autoscaler.bought) == 2)


@pytest.mark.parametrize("form", [YUNIKORN, VOLCANO])
async def test_a_gang_whose_victims_are_leaving_calls_for_no_node(site, form):
    await site.world.add_node("a")
    await site.world.add_node("b")
    guaranteed = {"guaranteed": {"vcore": 8}}
    await site.start_corral(queues(resources=guaranteed, properties={"preemption.delay": "100ms"}))
    victims = ["victim-0", "victim-1"]
    site.stuck.update(victims)
    await site.world.add(*(pod(name, "4") for name in victims))
    await site.running(*victims)
    gang = gang_of(2, site, form)
    await gang.submit()

    # Until the delay is over it does lack nodes, so the autoscaler joins only afterwards.
    await site.until(lambda: all("deletionTimestamp" in site.pods[v]["metadata"] for v in victims))
    await site.until(lambda: site.waiting()["SchedulingSkipped"] >= 2)
    assert not site.waiting()["Unschedulable"]
    autoscaler = Autoscaler(site, NODE, others={"a": NODE, "b": NODE})
    for name in victims:
        await site.kube.delete(f"{PODS}/{name}")
    await gang.proceed()
    assert not autoscaler.bought


@pytest.mark.parametrize("form", [YUNIKORN, VOLCANO, PLUGINS])
async def test_a_gang_that_is_one_node_short_gets_exactly_one(site, form):
    await site.world.add_node("a")
    await site.start_corral(queues())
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
    # With so short a delay, the gang holds what it can of each node that arrives.
    config = yaml.safe_load(queues())
    config["partitions"][0]["queues"][0]["properties"] = {"corral.reservation.delay": "1ms"}
    await site.start_corral(yaml.safe_dump(config))
    autoscaler = Autoscaler(site, GPU_NODE)
    gang = gang_of(16, site, form, GPU_NODE)
    await gang.submit()
    await site.until(lambda: site.waiting()["Unschedulable"] == 16)

    for _ in range(16):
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
