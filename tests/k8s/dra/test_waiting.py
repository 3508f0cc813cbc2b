"""Why a pod with claims waits, and how much work it makes."""

import asyncio

import pytest

from corral_k8s.dra import offers, sweep
from tests.k8s.dra import builders as b
from tests.k8s.dra.offline import offline

ALPHA = "an alpha feature that Corral does not support"
PLAIN = b.pool("x", b.gpus(1))


def with_field(**field):
    return [b.pool("x", [b.device("g") | field]), b.claim("c")]


CASES = {
    "tolerations": [PLAIN, b.claim("c", b.request(tolerations=[{"operator": "Exists"}]))],
    "capacity": [PLAIN, b.claim("c", b.request(capacity={"requests": {"memory": "1Gi"}}))],
    "distinctAttribute": [PLAIN, b.claim("c", constraints=[{"distinctAttribute": "a.org/b"}])],
    "taints": with_field(taints=[{"key": "broken", "effect": "NoSchedule"}]),
    "consumesCounters": with_field(consumesCounters=[{"counterSet": "s"}]),
    "bindingConditions": with_field(bindingConditions=["attached"]),
    "bindsToNode": with_field(bindsToNode=True),
    "allowMultipleAllocations": with_field(allowMultipleAllocations=True),
    "perDeviceNodeSelection": [
        b.pool("x", b.gpus(1), where={"perDeviceNodeSelection": True}),
        b.claim("c"),
    ],
}


@pytest.mark.parametrize("field", CASES)
async def test_an_alpha_field_is_named(field):
    async with offline(b.node("x"), *CASES[field], b.pod("p", "c")) as site:
        assert not await site.settle()
        assert f"{field}, {ALPHA}" in site.reason("p")


async def test_a_class_as_an_extended_resource_is_named():
    pod = b.pod("p")
    pod["spec"]["containers"][0]["resources"]["requests"]["example.com/gpu"] = "1"
    named = b.device_class(name="named", extendedResourceName="example.com/gpu")
    async with offline(b.node("x"), PLAIN, named, pod) as site:
        assert not await site.settle()
        assert f"DeviceClass named as an extended resource, {ALPHA}" in site.reason("p")


async def test_a_pod_starts_when_the_last_of_what_it_needs_has_come():
    async with offline(b.node("x"), b.pod("p", "c")) as site:
        for item, words in [
            (b.claim("c", b.request(of="late")), "claim c does not exist"),
            (b.device_class(name="late"), "needs the DeviceClass late"),
            (PLAIN, ""),
        ]:
            assert not await site.settle()
            assert words in site.reason("p")
            site.add(item)
        assert await site.settle() == {"p": "x"}


@pytest.fixture
def described(monkeypatch):
    nodes, describe = [], offers.describe
    monkeypatch.setattr(offers, "describe", lambda n, *rest: nodes.append(n) or describe(n, *rest))
    return nodes


async def test_a_pod_makes_work_for_its_own_node_alone(described):
    items = [each for n in range(40) for each in (b.node(f"n{n}"), b.pool(f"n{n}", b.gpus(2)))]
    async with offline(*items, b.pod("plain")) as site:
        await site.settle()
        assert not described
        assert not any(change.HasField("devices") for change in site.sent)
        site.add(b.claim("c"), b.pod("p", "c"))
        site.dra.synced()
        await site.settle()
        described.clear()
        site.add(b.claim("d"), b.pod("q", "d"))
        assert {(await site.settle())["q"]} == set(described)


async def test_many_nodes_hear_in_turns_of_a_device_that_they_all_reach(monkeypatch):
    monkeypatch.setattr(sweep, "NODES_PER_TURN", 2)
    monkeypatch.setattr(sweep, "TURN_EVERY_S", 0.001)
    nodes = [b.node(f"n{n}") for n in range(9)]
    async with offline(*nodes, b.pool("net", b.gpus(6), where={"allNodes": True})) as site:

        async def placed(count):
            async with asyncio.timeout(30):
                while len(await site.settle()) != count:
                    await asyncio.sleep(0.001)

        for n in range(7):
            site.add(b.claim(f"c{n}"), b.pod(f"p{n}", f"c{n}"))
        await placed(6)
        site.delete(next(iter(site.placements())))
        await placed(6)
        assert sorted(site.given().values()) == [[f"net/g{n}"] for n in range(6)]
