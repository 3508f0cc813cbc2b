"""Another scheduler that serves one of our names."""

import aiohttp
import msgspec
import pytest

from corral_k8s import intake, rivals
from corral_k8s.cluster import Cluster
from corral_k8s.events import Events
from corral_k8s.failover.lease import EPOCH
from corral_k8s.objects import Pod
from corral_k8s.rivals import BOUND_BY, Rivals
from corral_k8s.scope import Scope
from corral_k8s.settings import Settings
from tests.cli.process import corral
from tests.http.site import samples
from tests.k8s.shim import yunikorn
from tests.k8s.shim.world import pod

LATER = rivals.PREDECESSOR_S + 1
# Our Lease, the second of each bind, how they are made, and whether the name is given up.
CASES = {
    "three binds by another": ("", [0, 1, 2], {}, True),
    "two might be by hand": ("", [0, 1], {}, False),
    "so might three that are far apart": ("", [0, 400, 800], {}, False),
    "our own former leader, however late": ("l", [LATER] * 3, {"mark": "ns/l"}, False),
    "the process that we have replaced": ("", [0, 1, 2], {"mark": "ns/~0"}, False),
    "the same, before it wrote marks": ("l", [0, 1, 2], {"key": EPOCH, "mark": "7"}, False),
    "a twin that runs on": ("", [LATER] * 3, {"mark": "ns/~0"}, True),
    "a Corral with another Lease": ("l", [LATER] * 3, {"mark": "ns/m"}, True),
    "a Corral in another namespace": ("l", [0, 1, 2], {"mark": "other/l"}, True),
    "pods that came with a node, or had one at the start": ("", [0] * 3, {"waited": False}, False),
    "pods outside the canary": ("", [0, 1, 2], {"namespace": "outside"}, False),
    "pods of another name": ("", [0, 1, 2], {"name": "volcano"}, False),
}


def show(cluster, uid, mark="", waited=True, namespace="inside", name="corral", key=BOUND_BY):
    body = pod(uid, schedulerName=name)
    body["metadata"] |= {"uid": uid, "namespace": namespace}
    if waited:
        intake.put_pod(cluster, msgspec.json.decode(msgspec.json.encode(body), type=Pod))
    body["spec"]["nodeName"] = "n1"
    body["metadata"]["annotations"] = {key: mark} if mark else {}
    intake.put_pod(cluster, msgspec.json.decode(msgspec.json.encode(body), type=Pod))


@pytest.mark.parametrize(("lease", "seconds", "how", "want"), CASES.values(), ids=list(CASES))
async def test_what_counts_as_a_rival(lease, seconds, how, want):
    names, now = frozenset({"corral", "yunikorn"}), 0
    cluster = Cluster(names, Settings(), Events(client=None), Scope(frozenset({"inside"})))
    cluster.rivals = Rivals(names, "ns", lease)
    cluster.rivals.clock = lambda: now
    cluster.rivals.begin()
    for n, second in enumerate(seconds):
        now = second
        show(cluster, f"p{n}", **how)
    assert cluster.rivals.found.is_set() == want
    assert cluster.rivals.begin() == ({"yunikorn"} if want else names)


@pytest.mark.slow
async def test_a_contested_name_is_left_alone_until_a_restart(world):
    await world.add_node("n1")
    canary = "--only-namespace", "default", "--only-nodes", "kubernetes.io/hostname=n1"
    await world.add_node("n2", cpu="32")
    shim = await world.start_shim(*canary)
    await shim.says("no queue config")
    theirs = {"schedulerName": "yunikorn"}
    await world.add(*(pod(f"t{n}", nodeSelector={"no": "such"}, **theirs) for n in range(3)))
    for n in range(3):
        await world.waits(f"t{n}", "Unschedulable")
        await yunikorn.bind(world.kube, f"t{n}", "n1")
    await world.event("t2", "RivalScheduler", "restart Corral")
    await shim.says("scheduling, with", times=2)

    (left,) = await world.add(pod("left", **theirs))
    await world.add(pod("ours"))
    assert await world.bound("ours") == "n1"
    await world.event("left", "RivalScheduler", "another scheduler serves the name yunikorn")
    assert (await world.pods())["left"]["metadata"] == left["metadata"]
    assert "another scheduler serves" in (await corral("why", "left", "--core", world.core)).out
    async with aiohttp.ClientSession(await shim.says(r"HTTP at (\S+)")) as client:
        assert samples(await (await client.get("/metrics")).text())["corral_rival_scheduler"] == 1
    # Its running pods are foreign now, and so no victims.
    assert (await world.usage_is_exact())["n1"]["pods"] == 4
    assert (await world.ask("nodes"))[0]["occupied"]["pods"] == 3

    assert await shim.stop() == 0
    await world.start_shim()
    await world.bound("left")
