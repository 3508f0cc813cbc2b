"""Bindings that reach the API server long after they were sent."""

import asyncio

import pytest

from corral_k8s.failover.terms import Replica
from tests.k8s.dra import builders as dra
from tests.k8s.gpu_sharing import hami
from tests.k8s.shim.accounts import the_charts
from tests.k8s.shim.batch import job, leaf, queues
from tests.k8s.shim.proxy import proxy, refusal
from tests.k8s.shim.world import NODES, PODS

pytestmark = pytest.mark.slow


async def test_a_bind_that_had_no_answer_cannot_land_once_its_room_is_given_away(
    batch, monkeypatch
):
    monkeypatch.setattr("corral_k8s.bind_requests.RETRY_FOR_S", 0)
    held, landed = [], []

    async def intercept(name, subresource, forward):
        if (name, subresource) == ("stray", "binding"):
            held.append(forward)
            if len(held) == 1:  # Its rest may be over before the core has heard of the rival.
                await batch.add(job("rival"))
            return refusal(504, "timed out")
        if (name, subresource) == ("rival", "binding"):
            landed.append(await held[0]())
        return await forward()

    monkeypatch.setattr("corral_k8s.term.write_conditions", lambda *_: asyncio.sleep(0))
    await batch.add_nodes(1)
    await batch.add(job("stray"))
    async with proxy(batch.kube.account, batch.directory, intercept) as kubeconfig:
        await batch.start(kubeconfig)
        await batch.bound("rival")
    assert [reply.status for reply in landed] == [409]
    assert await batch.placements() == {"rival": "n0"}


async def test_a_pod_that_changes_just_before_its_bind_is_bound_with_no_setback(batch):
    changes = iter("ab")

    async def intercept(name, subresource, forward):
        if subresource == "binding" and (label := next(changes, None)):
            await batch.kube.patch(f"{PODS}/{name}", {"metadata": {"labels": {label: "1"}}})
        return await forward()

    await batch.add_nodes(1)
    await batch.add(job("busy"))
    async with proxy(batch.kube.account, batch.directory, intercept) as kubeconfig:
        await batch.start(kubeconfig)
        await batch.event("busy", "Scheduled")
    assert "could not bind" not in batch.caplog.text


async def test_a_former_leaders_bind_is_evicted_only_if_it_does_harm(batch):
    kube, tolerant = batch.kube, {"tolerations": [{"operator": "Exists"}]}
    share = {hami.ALLOCATED: "A,NVIDIA,6000,0:;"}
    node = hami.shared_node("n", hami.gpu("A", 12000), hami.gpu("B"))
    node["spec"] = {"taints": [{"key": "k", "effect": "NoSchedule"}]}  # The late ones wait.
    await kube.create(NODES, node)
    await dra.create(kube, dra.device_class(), dra.pool("n", dra.gpus(1)), dra.claim("freed"))
    await batch.configure(queues(leaf("default"), leaf("small", most=2)))
    late = {
        "fits": (job("fits", "small"), {}),
        "over-quota": (job("over-quota", "small"), {}),
        "too-large": (job("too-large", cpu="31"), {}),
        "shares": (hami.user("shares", hami.box(mib=6000)), share),
        "overshares": (hami.user("overshares", hami.box(mib=6000)), share),
        "claimless": (dra.using(job("claimless"), "freed"), {}),
    }
    await batch.add(job("rival", "small", **tolerant), *(pod for pod, _ in late.values()))
    await batch.add(hami.user("sharer", hami.box(mib=6000), notes={"use-gpuuuid": "A"}, **tolerant))
    leader = Replica("late-binds", duration_s=600)
    await batch.start(await the_charts(batch, sharedGpus=True), replica=leader)
    await batch.all_bound("rival", "sharer")
    for name, (_, notes) in late.items():
        metadata = {"name": name, "annotations": {"corral.io/epoch": "1", **notes}}
        await kube.create(f"{PODS}/{name}/binding", {"metadata": metadata, "target": {"name": "n"}})
    await batch.cut_the_link()  # That must not lose a verdict.
    causes = {
        "over-quota": "takes queue root.small over its maximum",
        "too-large": "no vcore left",
        "overshares": "A has too little of its memory_mib left",
        "claimless": "claim freed is no longer reserved",
    }
    for name, cause in causes.items():
        await batch.event(name, "Preempted", cause)
    await batch.event("fits", "LateBind")
    assert await batch.evicted() == set(causes)
