"""Shared GPUs on a real API server, with a stand-in for HAMi's device plugin."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from corral_k8s.gpu_sharing import node_lock
from tests.k8s.gpu_sharing.hami import (
    ALLOCATED,
    LOCK,
    Plugin,
    box,
    gpu,
    overuse,
    plain_node,
    shared_node,
    user,
)
from tests.k8s.producers.job import EXAMPLES
from tests.k8s.shim import accounts
from tests.k8s.shim.batch import task_group, tasks
from tests.k8s.shim.world import NODES, PODS

pytestmark = pytest.mark.slow

GPUS = {"A": gpu("A"), "B": gpu("B", type="NVIDIA A100")}


async def lock_of(batch):
    return (await batch.kube.get(f"{NODES}/n"))["metadata"]["annotations"].get(LOCK, "")


async def lock(batch, text):
    await batch.kube.patch(f"{NODES}/n", {"metadata": {"annotations": {LOCK: text}}})


async def test_the_plugin_starts_each_pod_with_its_own_share_through_a_restart(batch):
    kube, kubeconfig = batch.kube, await accounts.the_charts(batch, sharedGpus=True)
    await kube.create(NODES, shared_node("n", *GPUS.values()))
    await kube.create(NODES, plain_node("plain", 1))
    plugin = Plugin(kube, "n")

    async def started(*names):
        await kube.wait_until(lambda: set(names) <= set(plugin.given))
        assert not overuse((await batch.pods()).values(), GPUS)
        return [plugin.given[name] for name in names]

    async with asyncio.TaskGroup() as group:
        kubelet = group.create_task(plugin.run())
        await batch.start(kubeconfig)
        a100 = {"use-gputype": "A100"}
        await batch.add(yaml.safe_load((EXAMPLES / "kubernetes/shared-gpu.yaml").read_text()))
        await batch.bound("notebook")  # Its "A10" matches an A100 too, if that is the fuller.
        await batch.add(
            user("pair", box(mib=3000), box(None), box(percent=25), init=[box(mib=9)], notes=a100),
            user("third", box(mib=5000), notes=a100),
        )
        assert await started("notebook", "pair", "third") == [
            [[("A", 4000, 25)]],
            [[("B", 9, 0)], [("B", 3000, 0)], [("B", 4000, 0)]],
            [[("B", 5000, 0)]],
        ]

        await batch.start(kubeconfig)
        await batch.add(user("whole"), user("large", box(mib=12001)))
        assert await batch.bound("whole") == "plain"
        assert list((await batch.pods())["whole"]["metadata"]["annotations"]) == [
            "corral.io/bound-by"
        ]
        await batch.waits("large", "Unschedulable", "lack 1 GPU with 12001 MiB")
        await batch.delete("notebook")
        assert await started("large") == [[[("A", 12001, 0)]]]

        # Placeholders are pods like any other to the plugin, and hand their shares on.
        share = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 3500}
        members = tasks("job", "w", 2, task_group("w", 2) | {"minResource": share})
        for each in members:
            each["spec"]["containers"] = [box(mib=3500) | {"name": "main"}]
        await batch.add(*members)
        given = await started("job-w0", "job-w1")
        assert sorted(given) == [[[("A", 3500, 0)]], [[("B", 3500, 0)]]]
        kubelet.cancel()
    assert plugin.most_at_once == 1
    assert not await lock_of(batch)


async def test_a_lock_is_waited_for_unless_it_is_stale_and_is_released_if_the_bind_fails(
    batch, monkeypatch
):
    monkeypatch.setattr(node_lock, "_LOOK_EVERY_S", 0.05)
    monkeypatch.setattr(node_lock, "_TELL_AFTER_S", 0)
    monkeypatch.setattr(node_lock, "_GONE_S", 0.1)
    now = datetime.now(UTC)
    fresh, old = (f"{each:%FT%T}Z" for each in (now, now - timedelta(minutes=6)))
    await batch.kube.create(NODES, shared_node("n", GPUS["A"]))
    await batch.add(user("theirs", box(mib=1), schedulerName="hami-scheduler"))
    await lock(batch, f"{fresh},default,theirs")
    await batch.start(await accounts.the_charts(batch, sharedGpus=True))

    await batch.add(user("first", box(mib=1)))
    await batch.event("first", "Scheduling", "waiting for the GPU lock of node n")
    assert not await batch.placements()
    await lock(batch, f"{old},default,theirs")
    await batch.bound("first")

    # No plugin runs here, so each lock stays until its pod has gone or has started.
    await batch.add(user("second", box(mib=1)))
    await batch.event("second", "Scheduling", ",default,first")
    await batch.delete("first")
    await batch.bound("second")
    await batch.set_phase("Running", "second")
    for n, text in enumerate([None, "nonsense", f"{fresh},default,p2"]):
        if text:
            await lock(batch, text)
        await batch.add(user(f"p{n}", box(mib=1)))
        await batch.bound(f"p{n}")
        assert (await lock_of(batch)).endswith(f"Z,default,p{n}")

    await batch.stop()
    await lock(batch, None)
    await batch.start(await accounts.the_charts(batch, without="pods/binding", sharedGpus=True))
    await batch.add(user("refused", box(mib=1)))
    await batch.waits("refused", "SchedulingSkipped", "403")

    async def unlocked():
        return not await lock_of(batch)

    await batch.kube.wait_until(unlocked)
    assert ALLOCATED not in (await batch.kube.get(f"{PODS}/refused"))["metadata"].get(
        "annotations", {}
    )
