"""Two replicas of `corral k8s --leader-elect` on one API server."""

import asyncio
import signal
from itertools import count

import pytest

from corral.client import connect
from tests.k8s.shim.proxy import proxy
from tests.k8s.shim.world import PODS, pod

pytestmark = pytest.mark.slow

LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
A_BRAKE = '{"version": 1, "brakes": [{"kind": "evictions"}]}'
LONG_S = 600
_names = count()


@pytest.fixture
def replica(world):
    """`await replica("one")` leads or stands by. Each test has a Lease of its own.

    So that no stall of the machine changes the leader, it lasts long until `replica.lasts(1)`.
    """
    lease = f"lease-{next(_names)}"

    async def start(name, duration_s=LONG_S, **options):
        await world.add(pod(name, schedulerName="other"))
        flags = "--lease", lease, "--lease-duration", str(duration_s), "--pod-name", name
        shim = await world.start_shim("--leader-elect", *flags, ready=False, **options)
        await shim.says("scheduling, with|standing by")
        return shim

    def lasts(seconds):
        return world.kube.patch(start.lease, {"spec": {"leaseDurationSeconds": seconds}})

    start.lease, start.lasts = f"{LEASES}/{lease}", lasts
    return start


async def labelled(world, name):
    async def only_that():
        pods = await world.kube.list(PODS, labelSelector="corral.io/leader")
        return [each["metadata"]["name"] for each in pods] == [name]

    await world.kube.wait_until(only_that)


async def test_a_paused_leader_is_replaced_writes_nothing_and_leads_again_later(world, replica):
    await world.add_node("n1", cpu="2")
    await world.configure({"brakes.json": A_BRAKE}, "corral-brakes")
    one, its_core = await replica("one", 4), world.core
    await replica.lasts(LONG_S)  # For the standby. The leader goes by its own four seconds.
    two = await replica("two")
    await world.add(pod("first", "1"))
    await world.bound("first")
    await labelled(world, "one")

    one.process.send_signal(signal.SIGSTOP)
    await replica.lasts(4)
    await world.add(pod("second", "1"), pod("third", "1"))
    await world.bound_in_all(2)
    await labelled(world, "two")
    one.process.send_signal(signal.SIGCONT)
    await one.says("lost lease")
    await one.says("standing by")
    async with connect(its_core) as client:  # What is left there would raise alerts for ever.
        assert [list(each.brakes) for each in (await client.list_brakes()).states] == [[]]
    world.core = its_core
    assert await world.ask("nodes") == []
    epochs = {
        name: int(each["metadata"]["annotations"]["corral.io/epoch"])
        for name, each in (await world.pods()).items()
        if each["spec"].get("nodeName")
    }
    assert sorted(epochs, key=epochs.get) in (["first", "second"], ["first", "third"])
    assert len(set(epochs.values())) == 2

    terms = one.log.count("scheduling, with")
    await two.stop(signal.SIGKILL)
    await replica.lasts(1)
    await world.kube.delete(f"{PODS}/first")
    await one.says("scheduling, with", times=terms + 1)
    await world.bound("second")
    await world.bound("third")
    await labelled(world, "one")


async def test_a_graceful_stop_finishes_its_binds_and_hands_over(world, replica):
    asked, go = asyncio.Event(), asyncio.Event()

    async def slowly(name, subresource, forward):
        if subresource == "binding":
            asked.set()
            await go.wait()
        return await forward()

    await world.add_node("n1", cpu="1")
    async with proxy(world.kube.account, world.directory, slowly) as kubeconfig:
        one = await replica("one", kubeconfig=kubeconfig)
        two = await replica("two")
        await world.add(pod("last", "1"))
        await asked.wait()
        await world.add(pod("next", "1"))
        stopping = asyncio.create_task(one.stop())
        await one.says("finishing")
        assert "leading" not in two.log
        go.set()
        assert await stopping == 0
    await world.waits("next", "Unschedulable")
    assert await world.placements() == {"last": "n1"}
    await world.event("last", "Scheduled")
    assert (await world.kube.get(replica.lease))["spec"]["leaseTransitions"] == 1
