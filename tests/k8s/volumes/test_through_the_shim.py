"""Pods with volumes, through the installed command."""

import asyncio
import signal
from collections import Counter

import pytest

from tests.k8s.shim.world import World
from tests.k8s.volumes import builders as b
from tests.k8s.volumes.cases import FAST, LOCAL, NODES

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("controllers")]


@pytest.fixture
def world(kube, account, tmp_path):
    world = World(kube, account, tmp_path)
    yield world
    world.close()


async def test_pods_compete_for_local_volumes(kube, world):
    volumes = [
        b.volume(f"v-{name}{i}", on=name) for name, n in (("a", 7), ("b", 2)) for i in range(n)
    ]
    claims = [b.claim(f"x{index}") for index in range(10)]
    pods = [b.pod(f"p{index}", f"x{index}") for index in range(10)]
    await b.create(kube, LOCAL)  # The controller would itself bind claims whose class it lacks.
    for objects in (*NODES, *volumes), (*claims, *pods):
        await asyncio.gather(*(b.create(kube, each) for each in objects))
    await world.start_shim()

    placed = await world.bound_in_all(9)
    assert Counter(placed.values()) == {"a": 7, "b": 2}
    (left,) = {f"p{index}" for index in range(10)} - set(placed)
    await world.waits(left, "Unschedulable", "3 lack a free volume of class local")

    await b.create(kube, b.volume("v-c0", on="c"))
    placed = await world.bound_in_all(10)
    got = {
        each["metadata"]["name"]: each["spec"]["volumeName"] for each in await kube.list(b.CLAIMS)
    }
    assert len(set(got.values())) == 10
    assert {f"p{claim[1:]}": volume[2] for claim, volume in got.items()} == placed


async def test_provisioning_outlasts_a_failure_and_a_restart(kube, world):
    await b.create(kube, *NODES, FAST, b.pod("p", b.ephemeral("fast")))
    shim = await world.start_shim()
    failed = await b.selected_node(kube, "p-v0")
    await b.give_up(kube, "p-v0")
    await world.event("p", "PodVolumesBindFailure", "the provisioner gave up on claim p-v0")

    selected = await b.selected_node(kube, "p-v0")
    assert selected != failed
    await shim.stop(signal.SIGKILL)
    await world.start_shim()
    assert await world.placements() == {}
    assert await b.provision(kube, "p-v0") == selected
    assert await world.bound("p") == selected


async def test_attach_limits_and_sole_use_hold_within_a_batch(kube, world):
    await b.create(kube, b.node("a"), b.csi_node("a", 2), b.attachment("pv-left", "a"))
    await b.create(kube, b.volume("pv-left", storage_class="other"))
    await b.create(kube, *(b.volume(f"pv-{name}", storage_class="") for name in "xy"))
    await b.create(kube, *(b.claim(name, 1, "", volumeName=f"pv-{name}") for name in "xy"))
    sole = {"accessModes": ["ReadWriteOncePod"]}
    await b.create(
        kube, b.volume("pv-z", storage_class="", source={"hostPath": {"path": "/z"}}, **sole)
    )
    await b.create(kube, b.claim("z", 1, "", volumeName="pv-z", **sole))
    await b.create(kube, b.pod("x", "x"), b.pod("y", "y"), b.pod("z1", "z"), b.pod("z2", "z"))
    await world.start_shim()

    placed = await world.bound_in_all(2)
    (slotless,), (second,) = {"x", "y"} - set(placed), {"z1", "z2"} - set(placed)
    await world.waits(slotless, "Unschedulable", "cannot attach more volumes of csi.test")
    await world.waits(second, "Unschedulable", "ReadWriteOncePod claim z")

    await kube.delete(f"{b.STORAGE}/volumeattachments/pv-left-at-a")
    await kube.delete(f"{b.PODS}/{'z2' if second == 'z1' else 'z1'}")
    assert [await world.bound(name) for name in (slotless, second)] == ["a", "a"]
