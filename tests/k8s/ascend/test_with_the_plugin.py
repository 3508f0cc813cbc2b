"""Each family on a real API server, with a stand-in for the device plugin."""

import json

import pytest

from tests.k8s.ascend.plugin import (
    A310,
    A310P,
    CORES,
    PER_NODE,
    RANK,
    TIME,
    B,
    Plugin,
    apply,
    chips_of,
    device_info,
    npu_job,
    npu_node,
    npu_pod,
    shard,
    sliced_node,
)
from tests.k8s.ascend.test_examples import DUO, LARGE, P, racks
from tests.k8s.shim import accounts
from tests.k8s.shim.world import NODES, PODS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("volcano")]


async def start(batch, settings=PER_NODE):
    batch.scheduler_names = ("corral", "volcano")
    await batch.configure(settings)
    kubeconfig = await accounts.the_charts(batch, ascend=True, ascendJobNamespaces=["default"])
    await batch.start(kubeconfig)
    return kubeconfig


async def test_whole_chips_of_each_family_in_bind_order_and_through_a_restart(batch):
    kube, plugin = batch.kube, Plugin(batch.kube, "a")
    kubeconfig = await start(batch)  # Before there is any NPU.
    duo = {"infer-card-type": "card-300i-duo"}
    for node in npu_node("a"), npu_node("b", 4, "", A310), npu_node("c", 4, "", A310P, labels=duo):
        await kube.create(NODES, node)
    for each in plugin, Plugin(kube, "b", 4, A310), Plugin(kube, "c", 4, A310P):
        await each.look()
    await batch.add(npu_pod("of-310", 3, A310), npu_pod("duo", 2, A310P, labels=DUO))
    await batch.add(*(npu_pod(f"p{n}", schedulerName="volcano") for n in range(6)))
    await batch.bound_in_all(8)
    pods = await batch.pods()
    assert (chips_of(pods.pop("of-310")), chips_of(pods.pop("duo"))) == ([0, 1, 2], [0, 1])
    notes = sorted(pods.values(), key=lambda each: int(each["metadata"]["resourceVersion"]))
    times = [int(each["metadata"]["annotations"][TIME]) for each in notes]
    assert times == sorted(set(times))

    await batch.start(kubeconfig)  # The free list still has all eight.
    await batch.add(npu_pod("pair", 2), npu_pod("late", 4))
    await batch.waits("late", "Unschedulable")
    async with plugin.running():
        await kube.wait_until(lambda: "pair" in plugin.mounted)
        assert plugin.mounted["pair"] == [6, 7]
        for name in [name for name, chips in plugin.mounted.items() if chips[0] < 4]:
            await kube.delete(f"{PODS}/{name}")
        await kube.wait_until(lambda: plugin.mounted.get("late") == [0, 1, 2, 3])


async def test_slices_are_cut_one_template_at_a_time_and_a_failed_one_is_deleted(batch):
    kube, plugin = batch.kube, Plugin(batch.kube, "s", 2, A310P)
    await kube.create(NODES, sliced_node("s", 2))
    await start(batch)
    await batch.add_group("job", minMember=2)
    first, second = (
        npu_job("job", 1, 4, resource=CORES, labels=P)[0],
        npu_job("job", 2, 1, resource=CORES, labels=P)[1],
    )
    async with plugin.running():
        await batch.add(first, second)
        await kube.wait_until(lambda: len(plugin.mounted) == 2)
    pods = await batch.pods()
    assert [chips_of(pods[f"job-{n}"]) for n in (0, 1)] == ["0-vir04_3c", "0-vir01"]

    about = {"kind": "Pod", "namespace": "default", "name": "job-1"}
    event = {
        "metadata": {"name": "failed"},
        "involvedObject": about | {"uid": pods["job-1"]["metadata"]["uid"]},
        "type": "Warning",
        "reason": "UnexpectedAdmissionError",
        "message": "Allocate failed due to rpc error: NPUSegmentFailed",
    }
    await kube.create("/api/v1/namespaces/default/events", event)

    async def deleted():
        return "job-1" not in await batch.pods()

    await kube.wait_until(deleted)


async def test_a_job_spans_tors_and_their_state_is_published(batch):
    kube = batch.kube
    await kube.create("/api/v1/namespaces", {"metadata": {"name": "volcano-system"}})
    for item in racks("01", "01", width=2):
        await (apply(kube, item) if "data" in item else kube.create(NODES, item))
    await start(batch, PER_NODE | {"ascend.nslb-version": "2.0", "ascend.shared-tor-num": "1"})
    await batch.add_group("job", labels=LARGE, minMember=3)
    await batch.add(*npu_job("job", 3))
    assert await batch.bound_in_all(3) == {"job-0": "t0s0", "job-1": "t0s1", "job-2": "t1s0"}
    notes = (await batch.pods())["job-2"]["metadata"]["annotations"]
    keys = "isSharedTor", "isHealthy", "sharedTorIp"
    assert [notes[key] for key in keys] == ["1", "0", "10.0.1.254"]

    async def published():
        found = await kube.get("/api/v1/namespaces/volcano-system/configmaps/tor-share-cm")
        tors = json.loads(found["data"]["global-tor-info"]) if found else {}
        return [each["IsSharedTor"] for each in tors.values()] == [2, 1] and tors

    assert (await kube.wait_until(published))["10.0.1.254"]["nodes"] == [
        {"NodeIp": "10.0.1.1", "NodeName": "t1s0", "JobName": ["job"]},
        {"NodeIp": "10.0.1.2", "NodeName": "t1s1", "JobName": []},
    ]


async def test_a_deployment_takes_a_block_and_an_invalid_group_is_told(batch):
    kube, pods = batch.kube, {"a": 0, "b": 1, "c": 1}
    for name in pods:
        await kube.create(NODES, npu_node(name, 16, base=True))
    entries = {name: device_info(range(16)) | {"SuperPodID": id} for name, id in pods.items()}
    await apply(kube, shard("device", 0, **entries))
    await start(batch, {})

    template = npu_pod("", 16, labels=B)
    spec = {"replicas": 2, "selector": {"matchLabels": B}, "template": template}
    body = {"metadata": {"name": "serve", "annotations": {"sp-block": "32"}}, "spec": spec}
    made = await kube.create("/apis/apps/v1/namespaces/default/replicasets", body)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "serve", "controller": True}
    await batch.add_group("serve", minMember=1)
    for n in range(2):
        each = npu_pod(f"r{n}", 16, labels=B, annotations={"scheduling.k8s.io/group-name": "serve"})
        each["metadata"]["ownerReferences"] = [owner | {"uid": made["metadata"]["uid"]}]
        await batch.add(each)
        if not n:
            await batch.waits("r0", "SchedulingSkipped", "all the pods of its ReplicaSet")
    assert sorted((await batch.bound_in_all(2)).values()) == ["b", "c"]
    ranks = [each["metadata"]["annotations"][RANK] for each in (await batch.pods()).values()]
    assert sorted(ranks) == ["0", "1"]

    path = await batch.add_group("bad", minMember=1)
    await batch.add(*npu_job("bad", 1, 6))
    message = await batch.waits("bad-0", "Unschedulable", "1, 2, 4 or 8")

    async def conditions():
        found = (await kube.get(path)).get("status", {}).get("conditions", ())
        return [(each["type"], each["status"], each["message"]) for each in found]

    assert await kube.wait_until(conditions) == [("Unschedulable", "True", message)]
