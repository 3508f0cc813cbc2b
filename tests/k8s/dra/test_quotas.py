"""Devices in a queue's limits, and claims that several pods or a task group share."""

import pytest

from corral_k8s.dra.placeholders import HELD
from tests.k8s.dra import builders as b
from tests.k8s.dra.offline import offline
from tests.k8s.shim.batch import PLACEHOLDER, job, members, queues
from tests.k8s.shim.world import Y

NODES = [each for n in "xyz" for each in (b.node(n), b.pool(n, b.gpus(4)))]


def limited(most):
    return queues({"name": "default", "resources": {"max": {b.GPUS: most}}})["queues.yaml"]


def user(name, *claims, **options):
    return b.using(job(name, cpu="10m", **options), *claims)


def counted(site):
    return sum(dict(site.record(name).demand.amounts).get(b.GPUS, 0) for name in site.placements())


CASES = {
    "a count": (b.request(2), 5, 2, 4),
    "a list waits for room for its largest": (b.first_available(b.option(5), b.option()), 7, 3, 3),
    "all waits for room for 32": (b.request("all"), 39, 2, 8),
    "admin access is free": (b.request(2, adminAccess=True), 1, 4, 0),
}


@pytest.mark.parametrize(("wanted", "most", "pods", "devices"), CASES.values(), ids=list(CASES))
async def test_a_maximum_holds_through_a_restart(wanted, most, pods, devices):
    async with offline(*NODES, queues=limited(most)) as site:
        for n in range(4):
            site.add(b.claim(f"c{n}", wanted), user(f"p{n}", f"c{n}"))
        for _ in range(2):
            assert (len(await site.settle()), counted(site)) == (pods, devices)
            await site.restart()
        site.delete(next(iter(site.placements())))
        assert len(await site.settle()) == min(pods, 3)


@pytest.mark.parametrize("gang", [False, True])
async def test_a_shared_claim_counts_once_for_as_long_as_any_pod_has_it(gang):
    async with offline(*NODES, b.claim("shared", b.request(2)), queues=limited(2)) as site:
        site.put_group("g", minMember=3 if gang else 1, queue="default")
        site.add(*(b.using(each, "shared") for each in members("g", 3, cpu="10m")))
        placements = await site.settle()
        assert (len(placements), len(set(placements.values()))) == (3, 1)
        site.add(b.claim("own"), user("other", "own"))
        for name in placements:
            assert "other" not in await site.settle()
            assert counted(site) == 2
            site.delete(name)
        assert list(await site.settle()) == ["other"]


async def test_a_placeholder_that_is_bound_keeps_the_devices_that_its_binding_named():
    held = ",".join(f"{b.DRIVER}/x/g{n}" for n in (0, 1, 3))
    notes = {PLACEHOLDER: "true", Y + "task-group-name": "w", HELD: held}
    holder = job("holder", annotations=notes, nodeName="x") | {"kind": "Pod"}
    holder["spec"]["containers"][0]["resources"]["requests"][b.GPUS] = "3"
    async with offline(b.node("x"), b.pool("x", b.gpus(4)), holder) as site:
        site.add(b.claim("c"), user("p", "c"), b.claim("d"), user("q", "d"))
        await site.settle()
        assert list(site.given().values()) == [["x/g2"]]
        site.delete("holder")
        assert sorted(await site.settle()) == ["p", "q"]
