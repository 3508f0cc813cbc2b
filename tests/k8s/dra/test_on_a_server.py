"""Claims on a real API server, with the real controller that makes and frees them."""

import pytest
import yaml

from corral_k8s.dra.placeholders import HELD
from tests.cli.process import corral
from tests.k8s.dra import builders as b
from tests.k8s.producers.job import EXAMPLES
from tests.k8s.shim import accounts
from tests.k8s.shim.batch import job, members, names, queues, task_group, tasks
from tests.k8s.shim.proxy import proxy, refusal
from tests.k8s.shim.world import PODS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("controller")]


async def claims(site):
    return await site.kube.list(b.CLAIMS)


async def in_use(site, count):
    """Waits for so many devices to be allocated, and returns them."""

    async def found():
        ids = [id for each in await claims(site) for id in b.devices_of(each)]
        assert len(ids) == len(set(ids))
        return len(ids) == count and [sorted(ids)]

    return (await site.kube.wait_until(found))[0]


async def cluster(site, count, **pools):
    """With a template named `t` for `count` devices."""
    nodes = [each for n, devices in pools.items() for each in (b.node(n), b.pool(n, devices))]
    await b.create(site.kube, *nodes, b.device_class(), b.template("t", b.request(count)))


async def test_the_command_gives_explains_and_gives_again_after_a_restart(site, world):
    large = [b.device(f"g{n}", "80Gi", numa=numa) for n, numa in enumerate([0, 1, 1, 2])]
    await cluster(site, 1, x=large, y=b.gpus(2, numa=0))
    template, first = yaml.safe_load_all((EXAMPLES / "kubernetes/claimed-gpus.yaml").read_text())
    await b.create(site.kube, template, first)
    shim = await world.start_shim()
    assert await world.bound("trainer") == "x"
    assert await in_use(site, 2) == ["x/g1", "x/g2"]

    await shim.stop()
    await b.create(site.kube, first | {"metadata": {"name": "second"}}, b.pod("lost", "absent"))
    await world.start_shim()
    words = "lack 2 free devices of class gpu for request gpus, with the same gpu.example.com/numa"
    await world.waits("second", "Unschedulable", words)
    await world.waits("lost", "SchedulingSkipped", "claim absent does not exist")
    assert words in " ".join((await corral("why", "second", "--core", world.core)).out.split())
    await site.set_phase("Succeeded", "trainer")
    assert await world.bound("second") == "x"
    assert await in_use(site, 2) == ["x/g1", "x/g2"]


@pytest.mark.usefixtures("volcano")
async def test_a_gang_has_all_its_claims_or_none_and_a_failed_bind_frees_them(site):
    await cluster(site, 2, x=b.gpus(4), y=b.gpus(2))
    at_binds = {}

    async def intercept(name, subresource, forward):
        if subresource == "binding":
            if name == "refused":
                return refusal(403, "a webhook says no")
            own = [each for each in await claims(site) if each["metadata"]["name"].startswith("g-")]
            # A bind is sent again if it crosses with a write of the pod's condition.
            at_binds.setdefault(name, [len(c["status"].get("reservedFor", ())) for c in own])
        return await forward()

    async with proxy(site.kube.account, site.directory, intercept) as kubeconfig:
        await site.start(kubeconfig)
        await b.create(site.kube, b.claim("named", b.request(4)), b.pod("refused", "named"))
        await site.waits("refused", "SchedulingSkipped", "a webhook says no")
        await in_use(site, 0)
        await site.delete("refused")
        await site.kube.delete(f"{b.CLAIMS}/named")

        await site.add_group("g", minMember=4)
        gang = [b.using(each, template="t") for each in members("g", 4)]
        await site.add(*gang)
        await site.waits("g-3", "Unschedulable", "2 free devices")
        assert not await in_use(site, 0)
        await b.create(site.kube, b.node("z"), b.pool("z", b.gpus(2)))
        await site.all_bound(*names(gang))
        await site.stop()
    assert at_binds == {name: [1] * 4 for name in names(gang)}
    await in_use(site, 8)


async def test_placeholders_hold_devices_for_their_pods(site):
    await cluster(site, 2, x=b.gpus(2))
    await site.start()
    group = task_group("w", 2) | {"minResource": {"cpu": "1", b.GPUS: 2}}
    gang = [b.using(each, template="t") for each in tasks("job", "w", 2, group)]
    await site.add(*gang)
    first, _ = await site.placeholders(2, bound=False)
    await site.waits(first["metadata"]["name"], "Unschedulable", "2 free devices of class gpu")
    gate = {"metadata": {"finalizers": ["example.com/keep"]}}  # So that it can be looked at.
    path = f"{PODS}/{first['metadata']['name']}"
    await site.kube.patch(path, gate)
    await b.create(site.kube, b.node("y"), b.pool("y", b.gpus(2)))
    node = await site.bound(first["metadata"]["name"])
    held = await site.annotation(first["metadata"]["name"], HELD)
    assert held == f"{b.DRIVER}/{node}/g0,{b.DRIVER}/{node}/g1"
    await site.kube.patch(path, {"metadata": {"finalizers": None}})
    assert sorted((await site.all_bound(*names(gang))).values()) == ["x", "y"]
    await in_use(site, 4)
    assert "without its placeholder" not in str(await site.kube.list("/api/v1/events"))


async def test_a_guarantee_evicts_only_the_pod_whose_device_is_of_use(site):
    soon = {"preemption.delay": "1ms"}
    leaves = [
        {"name": name, "resources": {"guaranteed": {b.GPUS: 1}}, "properties": soon}
        for name in "ab"
    ]
    await site.configure(queues(*leaves))
    await cluster(site, 1, x=b.gpus(3))
    await site.start()
    await site.add(*(b.using(job(f"a{n}", "a"), template="t") for n in range(3)))
    await site.bound_in_all(3)
    (holder,) = (each for each in await claims(site) if b.devices_of(each) == ["x/g1"])
    victim = holder["status"]["reservedFor"][0]["name"]

    await b.create(site.kube, b.claim("c", b.request(1, b.attribute("index == 1"))))
    await site.add(b.using(job("b", "b"), "c"))
    assert await site.evicted(1, hurry_s=1) == {victim}
    await site.delete(victim)
    await site.bound("b")
    assert await in_use(site, 3) == ["x/g0", "x/g1", "x/g2"]
    assert not await site.evicted()


async def test_other_pods_are_scheduled_without_the_permission_or_the_api(site):
    await cluster(site, 1, x=b.gpus(1))
    await b.create(site.kube, b.claim("c"), b.pod("p", "c"))
    await site.start(await accounts.the_charts(site, without="resourceclaims"))
    await site.waits("p", "SchedulingSkipped", "may not list and watch resourceclaims")
    await site.caught_up()
    paths = {b.API: "/apis/resource.k8s.io/v0"}
    async with proxy(site.kube.account, site.directory, paths=paths) as kubeconfig:
        await site.start(kubeconfig)
        await site.waits("p", "SchedulingSkipped", "does not serve resource.k8s.io/v1")
        await site.caught_up()
        await site.stop()


async def test_a_claim_left_by_a_crash_does_not_tie_its_pod_to_a_node_that_is_gone(site):
    await cluster(site, 1, x=b.gpus(1))
    (pod,) = await b.create(site.kube, b.pod("p", "c"))
    reserved = {"resource": "pods", "name": "p", "uid": pod["metadata"]["uid"]}
    await b.create(site.kube, b.allocated("c", "gone", "g0", reserved_for=[reserved]))
    await site.start()
    assert await site.bound("p") == "x"
    assert await in_use(site, 1) == ["x/g0"]
