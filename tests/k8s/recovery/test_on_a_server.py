"""Recovery on a real API server, with the manual's permissions. Tests act as controllers."""

import json

import pytest

from tests.k8s.ascend.plugin import (
    PER_NODE,
    Plugin,
    apply,
    config_map,
    npu_job,
    npu_node,
    npu_pod,
)
from tests.k8s.ascend.test_with_the_plugin import start
from tests.k8s.recovery.test_ascend import BY_POD, GRACE, LEDGER, RESET, RETRY
from tests.k8s.shim.batch import members
from tests.k8s.shim.world import NODES

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("volcano")]


async def stored(kube, namespace, name, key, condition=bool):
    async def value():
        found = await kube.get(f"/api/v1/namespaces/{namespace}/configmaps/{name}")
        text = found and found["data"].get(key)
        return text and condition(json.loads(text)) and json.loads(text)

    return await kube.wait_until(value)


async def npu_cluster(batch, names):
    kube, plugins = batch.kube, {name: Plugin(batch.kube, name) for name in names}
    for namespace in "volcano-system", "mindx-dl":
        await kube.create("/api/v1/namespaces", {"metadata": {"name": namespace}})
    for name, plugin in plugins.items():
        await kube.create(NODES, npu_node(name))
        await plugin.look()

    async def look():
        for plugin in plugins.values():
            await plugin.look()

    return plugins, look, await start(batch, PER_NODE)


async def test_a_gang_is_mended_when_its_node_stays_down(batch):
    await batch.add_nodes(3)
    await batch.configure({"recovery.notReadyFor": "1s", "recovery.forceAfter": "1s"})
    await batch.start()
    await batch.add_group("job", minMember=2)
    pods = members("job", 2, terminationGracePeriodSeconds=1)
    await batch.add(*pods)
    before = await batch.bound_in_all(2)
    down = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    await batch.kube.patch(f"{NODES}/{before['job-1']}/status", down)
    await batch.event("job-1", "FaultRecovery", "NodeUnhealthy")

    async def forced():
        return list(await batch.pods()) == ["job-0"]

    await batch.kube.wait_until(forced)
    await batch.add(pods[1])
    assert await batch.bound("job-1") not in before.values()


async def test_18_one_rank_is_replaced_and_the_records_are_written(batch):
    kube, (plugins, look, kubeconfig) = batch.kube, await npu_cluster(batch, "abcd")
    await apply(kube, config_map("default", RESET, **{"reset.json": '{"RetryTime":7}'}))
    group = await batch.add_group("job", labels=GRACE | BY_POD, minMember=3)
    pods = npu_job("job", 3)
    await batch.add(*pods)
    before = await batch.bound_in_all(3)
    await stored(kube, "default", RESET, "reset.json", lambda each: each["RetryTime"] == 0)
    plugins[before["job-2"]].options["unhealthy"] = [5]
    await look()
    assert await batch.evicted(1) == {"job-2"}
    assert (await kube.get(group))["metadata"]["annotations"]["job-2"] == before["job-2"]
    (node,) = await stored(kube, "volcano-system", LEDGER, "fault-node")
    assert (node["NodeName"], node["UnhealthyNPU"]) == (before["job-2"], ["Ascend910-5"])
    reasons = await stored(kube, "mindx-dl", "job-reschedule-reason", "recent-reschedule-records")
    assert reasons["default/job"]["TotalRescheduleTimes"] == 1

    await batch.start(kubeconfig)
    await batch.delete("job-2")
    await batch.add(pods[2])
    assert await batch.bound("job-2") not in before.values()
    await stored(kube, "default", RESET, "reset.json", lambda each: each["RetryTime"] == 1)
    assert await batch.evicted() == set()


async def test_19_the_retry_and_the_held_nodes_outlive_a_restart(batch):
    kube, (_, look, kubeconfig) = batch.kube, await npu_cluster(batch, "ab")
    await batch.add_group("job", labels=RETRY, minMember=2)
    await batch.add(*npu_job("job", 2))
    await batch.bound_in_all(2)
    await look()
    await batch.add(npu_pod("rival", 8))
    await batch.set_phase("Failed", "job-1")

    async def all_gone():
        return list(await batch.pods()) == ["rival"]

    await kube.wait_until(all_gone)
    await look()
    await batch.start(kubeconfig)
    await batch.caught_up()
    await batch.add(*npu_job("job", 2))
    assert sorted(await batch.bound_in_all(2)) == ["job-0", "job-1"]

    await batch.set_phase("Failed", "job-1")
    await batch.event("job-1", "RetriesExhausted")
    assert len(await batch.pods()) == 3
    left = "volcano-system", LEDGER, "remain-retry-times"
    await stored(kube, *left, lambda each: each["default/job"]["Times"] == 0)
