"""No pod is lost or bound twice, no node is overfilled, and usage ends up exact."""

import asyncio
import signal
from collections import Counter

import pytest

from corral_k8s.binder import IN_FLIGHT
from tests.k8s.shim.proxy import proxy, refusal
from tests.k8s.shim.world import NODES, PODS, pod

pytestmark = pytest.mark.slow


def binding(name, node):
    return {"metadata": {"name": name}, "target": {"kind": "Node", "name": node}}


async def test_binds_that_go_wrong(world, tmp_path):
    kube, tries, allowed = world.kube, Counter(), asyncio.Event()

    async def intercept(name, subresource, forward):
        if subresource != "binding":
            return await forward()
        tries[name] += 1
        if name == "denied" and not allowed.is_set():
            return refusal(403, "a webhook says no")
        if tries[name] > 1:
            return await forward()
        match name:
            case "reply-lost":
                await forward()
                return None
            case "request-lost":
                return None
            case "deleted":
                await kube.delete(f"{PODS}/{name}")
            case "replaced":
                await kube.delete(f"{PODS}/{name}")
                await world.add(pod(name, "700m"))
            case "taken":
                await kube.create(f"{PODS}/{name}/binding", binding(name, "cordoned"))
        return await forward()

    await world.add_node("a", cpu="8")
    await world.add_node("cordoned", unschedulable=True)
    names = ["reply-lost", "request-lost", "deleted", "replaced", "taken", "denied"]
    await world.add(*(pod(name, "1") for name in names))
    async with proxy(kube.account, tmp_path, intercept) as kubeconfig:
        await world.start_shim(kubeconfig=kubeconfig)
        await world.waits("denied", "SchedulingSkipped", "a webhook says no")
        await world.event("denied", "PodBindFailure", "403")
        allowed.set()

        ours = ["denied", "replaced", "reply-lost", "request-lost"]
        assert await world.bound_in_all(5) == dict.fromkeys(ours, "a") | {"taken": "cordoned"}
        assert (await world.usage_is_exact())["a"]["vcore"] == 3700
        for name in ours:
            await world.event(name, "Scheduled")
        assert sorted(name for name, _ in await world.events("Scheduled")) == ours


async def test_binds_that_get_5xx_keep_their_room_and_let_others_by(world, tmp_path):
    mended = asyncio.Event()

    async def intercept(name, subresource, forward):
        if subresource == "binding" and name != "fine" and not mended.is_set():
            return refusal(500, "a webhook is down")
        return await forward()

    await world.add_node("a", cpu="8")
    await world.add(*(pod(f"p{n}") for n in range(IN_FLIGHT + 8)))
    async with proxy(world.kube.account, tmp_path, intercept) as kubeconfig:
        shim = await world.start_shim(kubeconfig=kubeconfig)
        await world.add(pod("fine"))
        await world.bound("fine")
        assert "could not bind" not in shim.log
        mended.set()
        await world.bound_in_all(IN_FLIGHT + 9)
        await world.usage_is_exact()


async def test_a_late_condition_does_not_land_on_a_bound_pod(world, tmp_path):
    answers = []

    async def intercept(name, subresource, forward):
        if subresource == "binding":
            return await forward()
        await world.add_node("a")
        await world.bound(name)
        answers.append(await forward())
        return answers[-1]

    await world.add_node("small", cpu="1m")
    await world.add(pod("late"))
    async with proxy(world.kube.account, tmp_path, intercept) as kubeconfig:
        await world.start_shim(kubeconfig=kubeconfig)
        await world.kube.wait_until(lambda: answers)
    assert [answer.status for answer in answers] == [409]
    assert await world.reasons() == {}


async def test_decisions_that_go_stale_behind_slow_binds_are_made_again(world, tmp_path):
    held, go = [], asyncio.Event()

    async def intercept(name, subresource, forward):
        held.append(name)
        await go.wait()
        return await forward()

    await world.add_node("a", cpu="8")
    await world.add(*(pod(f"p{n}") for n in range(IN_FLIGHT + 8)))
    async with proxy(world.kube.account, tmp_path, intercept) as kubeconfig:
        await world.start_shim(kubeconfig=kubeconfig)
        await world.kube.wait_until(lambda: len(held) == IN_FLIGHT)
        await world.kube.patch(f"{NODES}/a", {"spec": {"unschedulable": True}})
        await world.add_node("b")

        async def seen():  # Nodes arrive in order, so the cordon has too.
            return len(await world.ask("nodes")) == 2

        await world.kube.wait_until(seen)
        go.set()
        placed = await world.bound_in_all(IN_FLIGHT + 8)
        assert Counter(placed.values()) == {"a": IN_FLIGHT, "b": 8}
        await world.usage_is_exact()


async def test_the_shim_the_core_and_the_api_server_are_killed(world, control_plane):
    for n in range(10):
        await world.add_node(f"n{n}", cpu="4")  # Room for 400 pods.

    def wave(number):
        labels = {"applicationId": f"job-{number}"}
        return world.add(*(pod(f"w{number}-{n}", labels=labels) for n in range(140)))

    core = await world.start_core()
    shim = await world.start_shim("--core", world.core)

    arriving = asyncio.create_task(wave(1))
    await world.bound_in_all(1)
    await shim.stop(signal.SIGKILL)
    shim = await world.start_shim("--core", world.core)
    await arriving

    arriving = asyncio.create_task(wave(2))
    await world.bound_in_all(141)
    await core.stop(signal.SIGKILL)
    await arriving
    await world.kube.delete(f"{PODS}/w1-0")
    await world.start_core(world.core)
    await shim.says("scheduling, with", times=2)

    await wave(3)
    control_plane.restart_apiserver()
    await world.kube.delete(f"{PODS}/w1-1")

    async def full():
        placed = await world.placements()
        return len(placed) >= 400 and len(await world.reasons()) == 418 - len(placed) and placed

    placed = await world.kube.wait_until(full, timeout_s=90)
    assert Counter(placed.values()) == {f"n{n}": 40 for n in range(10)}
    await world.usage_is_exact()

    async def all_asked_for():  # A pod whose bind has failed rests first.
        apps = await world.ask("apps")
        return [sum(app[key] for app in apps) for key in ("allocations", "waiting")] == [400, 18]

    await world.kube.wait_until(all_asked_for)
    scheduled = Counter(name for name, _ in await world.events("Scheduled"))
    assert max(scheduled.values()) == 1
