"""Binding on a real API server, with the real volume controller."""

import asyncio

import pytest

from corral_k8s.api import UnreachableError
from corral_k8s.volumes import VolumeBindError
from tests.k8s.volumes import builders as b
from tests.k8s.volumes.cases import FAST, LOCAL, NODES
from tests.k8s.volumes.world import World

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("controllers")]

STATIC = [LOCAL, b.claim("x"), b.volume("v", on="a")]
DYNAMIC = [FAST, b.claim("x", 1, "fast")]


@pytest.fixture
async def start(kube):
    """Starts a world that watches the server's storage objects. Its pod `p` uses claim x."""
    tasks = []

    async def start(pod=None):
        world = World(*NODES, pod or b.pod("p", "x"))
        informers = world.volumes.informers(kube.client, lambda: None)
        tasks.extend(asyncio.create_task(each.run()) for each in informers)
        await asyncio.gather(*(each.synced.wait() for each in informers))
        return world

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


class Meddling:
    """A client whose first write goes through `meddle(send)`."""

    def __init__(self, client, meddle):
        self.client, self.meddle = client, meddle

    async def request(self, method, *args, **options):
        def send():
            return self.client.request(method, *args, **options)

        if method == "PATCH" and self.meddle:
            meddle, self.meddle = self.meddle, None
            return await meddle(send)
        return await send()


def bind(world, client, node="a", timeout_s=30):
    assert world.place("p", node) == ""
    return asyncio.create_task(world.volumes.bind(client, "p", timeout_s))


async def volume_of(kube, claim="x"):
    return (await kube.get(f"{b.CLAIMS}/{claim}"))["spec"].get("volumeName")


async def test_each_claim_gets_the_smallest_volume_on_the_node(kube, start):
    sizes = {"huge": 9, "large": 4, "small": 2, "tiny": 1}
    await b.create(kube, LOCAL, b.claim("x", 2), b.claim("y", 3), b.volume("far", 3, "b"))
    await b.create(kube, *(b.volume(name, size, "a") for name, size in sizes.items()))
    await bind(await start(b.pod("p", "y", "x")), kube.client)
    assert [await volume_of(kube, name) for name in "xy"] == ["small", "large"]
    annotations = (await kube.get(f"{b.VOLUMES}/small"))["metadata"]["annotations"]
    assert annotations["pv.kubernetes.io/bound-by-controller"] == "yes"


@pytest.mark.parametrize("objects", [STATIC, DYNAMIC], ids=["volume", "claim"])
@pytest.mark.parametrize("fault", ["lost reply", "harmless conflict"])
async def test_a_write_survives(kube, start, objects, fault):
    async def meddle(send):
        if fault == "lost reply":
            await send()
        else:
            path = f"{b.VOLUMES}/v" if objects is STATIC else f"{b.CLAIMS}/x"
            await kube.patch(path, {"metadata": {"labels": {"seen": "yes"}}})
        return await send()

    await b.create(kube, *objects)
    binding = bind(await start(), Meddling(kube.client, meddle))
    if objects is DYNAMIC:
        assert await b.provision(kube, "x") == "a"
    await binding
    assert await volume_of(kube) == ("v" if objects is STATIC else "pv-x")


async def test_two_schedulers_cannot_give_one_volume_to_two_claims(kube, start):
    await b.create(kube, *STATIC, b.claim("y"))
    worlds = [await start(b.pod("p", name)) for name in "xy"]
    results = await asyncio.gather(*[bind(w, kube.client) for w in worlds], return_exceptions=True)
    assert sorted(map(str, results)) == ["None", "volume v was taken by another claim"]
    got = [await volume_of(kube, name) for name in "xy"]
    assert got == ["v" if result is None else None for result in results]


async def test_a_claim_that_names_another_node_is_left_alone(kube, start):
    async def meddle(send):
        await kube.patch(f"{b.CLAIMS}/x", {"metadata": {"annotations": {b.SELECTED: "b"}}})
        return await send()

    await b.create(kube, *DYNAMIC)
    with pytest.raises(VolumeBindError, match="claim x is being provisioned on b"):
        await bind(await start(), Meddling(kube.client, meddle))
    assert await b.selected_node(kube, "x") == "b"


async def test_when_the_provisioner_gives_up_another_node_can_be_tried(kube, start):
    await b.create(kube, *DYNAMIC)
    world = await start()
    binding = bind(world, kube.client)
    await b.give_up(kube, "x")
    with pytest.raises(VolumeBindError, match="the provisioner gave up on claim x on a"):
        await binding
    world.take_back("p")
    await kube.wait_until(lambda: "b" in world.fitting("p"))
    binding = bind(world, kube.client, "b")
    assert await b.provision(kube, "x") == "b"
    await binding


@pytest.mark.parametrize("objects", [STATIC, DYNAMIC], ids=["volume", "claim"])
async def test_a_restart_after_the_write_keeps_the_choice(kube, start, objects):
    async def meddle(send):
        await send()
        raise UnreachableError("gone")

    await b.create(kube, *objects, b.volume("w", on="b"))
    with pytest.raises(VolumeBindError, match="gone"):
        await bind(await start(), Meddling(kube.client, meddle))
    world = await start()
    await kube.wait_until(lambda: world.fitting("p") == {"a"})
    binding = bind(world, kube.client)
    if objects is DYNAMIC:
        await b.provision(kube, "x")
    await binding
    assert "claimRef" not in (await kube.get(f"{b.VOLUMES}/w"))["spec"]


ENDINGS = {
    "claim x got volume pv-x, out of": lambda kube, world: b.provision(kube, "x", on="b"),
    "claim x is being deleted": lambda kube, world: kube.delete(f"{b.CLAIMS}/x"),
    "node a was removed": lambda kube, world: world.delete("Node", "a"),
    "the pod no longer waits": lambda kube, world: world.delete("Pod", "p"),
}


@pytest.mark.parametrize(("message", "event"), ENDINGS.items(), ids=list(ENDINGS))
async def test_the_wait_ends_as_soon_as_it_is_in_vain(kube, start, message, event):
    await b.create(kube, *DYNAMIC)
    world = await start()
    binding = bind(world, kube.client)
    await b.selected_node(kube, "x")
    if request := event(kube, world):
        await request
    with pytest.raises(VolumeBindError, match=message):
        await binding


async def test_the_wait_has_a_time_limit(kube, start):
    await b.create(kube, *DYNAMIC)
    with pytest.raises(VolumeBindError, match=r"not bound after 0\.1 s: claim x"):
        await bind(await start(), kube.client, timeout_s=0.1)
