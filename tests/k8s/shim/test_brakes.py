"""Brakes and the last good config, on a real API server."""

import asyncio
import base64
import gzip
import json
import signal

import pytest

from corral_core.planner import singles
from corral_core.server.brake_service import ControlService
from corral_core.server.engine import StreamError
from corral_core.server.http.queries import call
from corral_k8s.preemption import evictor
from tests.brakes.switches import request
from tests.brakes.test_exceptions import poison
from tests.cli.process import corral
from tests.k8s.shim.batch import job, leaf, queues
from tests.k8s.shim.proxy import proxy, refusal
from tests.k8s.shim.test_failover import replica  # noqa: F401
from tests.k8s.shim.test_preemption import SOON, full_cluster
from tests.k8s.shim.world import CONFIG_MAPS

pytestmark = pytest.mark.slow


def brake(batch, *what, **more):
    return call(ControlService(batch._core.engine).SetBrake, request(*what, **more))


def keys_of(copy):
    packed = base64.b64decode(copy["binaryData"]["config.json.gz"])
    return json.loads(gzip.decompress(packed))["keys"]


async def stored(world):
    found = await world.kube.get(f"{CONFIG_MAPS}/corral-brakes")
    return [each["kind"] for each in json.loads(found["data"]["brakes.json"])["brakes"]]


async def test_a_standby_takes_over_the_brakes_and_the_last_good_config(world, replica):  # noqa: F811
    good = queues(leaf("default"), leaf("vip", 1, **SOON), leaf("slow"))
    good["queues.yaml"] += "\n# password: hunter2\n"
    await world.configure(good | {"service.clusterId": "ours", "ldap.bind": "hunter2"})
    await world.add_node("n0", cpu="1")
    await world.add(job("low", nodeName="n0"))
    one = await replica("one")
    for what in ["evictions"], ["queue", "slow", "--note", "repairs"]:
        done = await corral("brake", *what, "--core", world.core)
        assert done.out.startswith("The brake is on, and that is stored.\n"), done.err
    assert await stored(world) == ["evictions", "queue"]
    await replica("two")
    copy = await world.kube.wait_until(lambda: world.kube.get(f"{CONFIG_MAPS}/corral-last-config"))
    assert "hunter2" not in str(keys_of(copy))
    await one.stop(signal.SIGKILL)

    await world.configure({"queues.yaml": "partitions: ["})
    await world.add(job("vip", "vip"), job("later", "slow", cpu="0"))
    await replica.lasts(1)
    await world.event("yunikorn-configs", "InvalidConfig", "the last good one is used")
    await world.waits("vip", "Unschedulable", "a brake has stopped all evictions")
    await world.waits("later", "SchedulingSkipped", "has stopped queue root.slow: repairs")
    assert not await world.events("Preempted")
    (state,) = await world.ask("brakes")
    assert (state["rm_id"], len(state["brakes"])) == ("ours", 2)

    assert (await corral("release", "evictions", "--core", world.core)).code == 0
    await world.event("low", "Preempted")
    await world.kube.delete(f"{CONFIG_MAPS}/corral-brakes")
    await world.bound("later")


async def test_the_copy_is_of_the_queues_in_force_though_another_group_has_been_named(batch):
    good = queues(leaf("kept"))
    await batch.configure(good)
    await batch.start()
    await batch.configure(good | {"service.policyGroup": "new", "new.yaml": "[", "gpu.x": "1"})

    async def copied():
        found = await batch.kube.get(f"{CONFIG_MAPS}/corral-last-config")
        return found and "gpu.x" in (keys := keys_of(found)) and keys

    keys = await batch.kube.wait_until(copied)
    assert keys == good | {"service.policyGroup": "queues", "gpu.x": "1"}


async def test_evictions_that_the_shim_has_queued_or_is_retrying_are_called_off(batch, monkeypatch):
    monkeypatch.setattr(evictor, "_AT_ONCE", 1)
    tried, go = [], asyncio.Event()

    async def overloaded(name, subresource, forward):
        if subresource != "eviction":
            return await forward()
        tried.append(name)
        await go.wait()
        return refusal(503, "later")

    await full_cluster(batch, 3, guaranteed=3)
    await batch.add(*(job(f"vip{n}", "vip") for n in range(3)))
    async with proxy(batch.kube.account, batch.directory, overloaded) as kubeconfig:
        await batch.start(kubeconfig)
        await batch.kube.wait_until(lambda: tried)
        await brake(batch, "evictions")
        go.set()
        for n in range(3):
            await batch.event(f"low{n}", "EvictionRefused", "a brake has stopped all evictions")
        await batch.stop()
    assert len(tried) == 1
    await batch.start()
    await batch.waits("vip0", "Unschedulable", "a brake has stopped all evictions")
    assert not await batch.evicted()


async def test_stored_brakes_that_cannot_be_read_stop_evictions(batch):
    await full_cluster(batch, 1)
    await batch.configure({"brakes.json": '{"version": 2}'}, "corral-brakes")
    await batch.add(job("vip", "vip"))
    await batch.start()
    await batch.event("corral-brakes", "InvalidBrakes", "version 2")
    await batch.waits("vip", "Unschedulable", "a brake has stopped all evictions")
    with pytest.raises(StreamError, match="left alone"):
        await brake(batch, "evictions", off=True)
    await batch.configure({"brakes.json": '{"version": 1, "brakes": [}'}, "corral-brakes")
    await brake(batch, "evictions", off=True)
    assert await stored(batch) == []
    assert await batch.evicted(1) == {"low0"}


async def test_a_pod_that_breaks_the_planner_stops_no_other(batch, containing, monkeypatch):
    poison(monkeypatch, singles, "take_turn", lambda _, run: run.app.id)
    await batch.configure(queues(leaf("default")))
    await batch.add_nodes(2)
    await batch.add(job("x"), job("other"))
    await batch.start()
    await batch.bound("other")
    await batch.event("x", "PodUnschedulable", "set aside after an internal error")
    assert batch._starts() == 1
    batch.caplog.clear()
