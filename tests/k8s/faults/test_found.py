"""Small forms of what fault runs, and reading the libraries' sources, have brought to light."""

import asyncio
import re
from contextlib import asynccontextmanager

import pytest

from corral_k8s.api import Client, load_credentials
from corral_k8s.failover import lease
from tests.k8s.conftest import PATIENCE_S
from tests.k8s.faults.history import LEASES
from tests.k8s.faults.rig import way_in
from tests.k8s.faults.wire import Trap
from tests.k8s.shim.batch import CLASSES, job, leaf, queues, task_group, tasks
from tests.k8s.shim.conftest import batch

__all__ = ["batch"]

pytestmark = pytest.mark.slow


@pytest.fixture
async def wire(control_plane, account, tmp_path):
    async with way_in(control_plane, account, tmp_path / "wired") as wire:
        wire.kubeconfig = tmp_path / "wired"
        yield wire


def trap(wire, action, pattern, times=1):
    wire.traps.append(Trap(action, re.compile(pattern), times))
    return wire.traps[-1]


async def allow_preemption(batch):
    await batch.kube.create(CLASSES, {"metadata": {"name": "high"}, "value": 9})
    await batch.configure(
        queues(leaf("default", corral_preemption_priority="enabled", preemption_delay="1ms"))
    )


@asynccontextmanager
async def candidate(kubeconfig, name, duration_s):
    async with Client(load_credentials(kubeconfig)) as client:
        yield lease.Election(client, "default", name, duration_s)


async def test_a_renewal_that_hangs_does_not_cost_the_lease(kube, wire, monkeypatch):
    assert lease._RENEW_EVERY + lease._ANSWER_WITHIN < lease._WRITE_FOR
    # The lease outlasts any stall of the machine. Its waits are those of one of 3 s.
    for wait in "_RENEW_EVERY", "_ANSWER_WITHIN":
        monkeypatch.setattr(lease, wait, getattr(lease, wait) / 100)
    async with candidate(wire.kubeconfig, "hangs", 300) as election:
        await election.acquire()
        trap(wire, "hold", b"PATCH")
        taken = await kube.get(f"{LEASES}/hangs")
        holding = asyncio.create_task(election.hold())

        async def renewed():
            assert not holding.done()
            return await kube.get(f"{LEASES}/hangs") != taken

        await kube.wait_until(renewed)
        holding.cancel()
    await kube.delete(f"{LEASES}/hangs")


async def test_a_standby_whose_watch_stalls_still_takes_over(kube, wire):
    held = {"holderIdentity": "other", "leaseDurationSeconds": 1}
    await kube.create(LEASES, {"metadata": {"name": "stalls"}, "spec": held})
    watch = trap(wire, "hold", rb"GET \S+watch=true")
    async with candidate(wire.kubeconfig, "stalls", 3) as election, asyncio.timeout(PATIENCE_S):
        acquiring = asyncio.create_task(election.acquire())
        await watch.sprung.wait()
        await kube.patch(f"{LEASES}/stalls", {"spec": {"leaseTransitions": 7}})
        await acquiring


@pytest.mark.parametrize("lost", ["shim", "core"])
async def test_a_swap_is_carried_through_if_its_placeholder_is_still_there(batch, wire, lost):
    await allow_preemption(batch)
    await batch.add_nodes(3)
    await batch.add(job("bystander"))
    await batch.start(wire.kubeconfig)
    await batch.bound("bystander")
    deletes = trap(wire, "hold", b"DELETE", 2)
    await batch.add(*tasks("job", "w", 2, task_group("w", 2), priorityClassName="high"))
    await batch.kube.wait_until(lambda: not deletes.left)

    await (batch.start() if lost == "shim" else batch.cut_the_link())
    if lost == "core":
        await batch.caught_up()
        deletes.release.set()
    await batch.all_bound("job-w0", "job-w1")
    await batch.placeholders(0)
    assert not await batch.evicted()


async def test_a_watch_that_falls_silent_is_opened_again(batch, wire, monkeypatch):
    monkeypatch.setattr("corral_k8s.api.informer.SILENT_WATCH_S", 2)
    trap(wire, "hold", rb"GET /api/v1/nodes\?\S*watch=true")
    await batch.start(wire.kubeconfig)
    await batch.add_nodes(1)
    await batch.add(job("pod"))
    await batch.bound("pod")


async def test_a_long_outage_costs_no_second_victim(batch, wire, monkeypatch):
    monkeypatch.setattr("corral_k8s.preemption.eviction_requests.RETRY_FOR_S", 0)
    await allow_preemption(batch)
    await batch.add_nodes(2)
    await batch.add(job("a"), job("b"))
    await batch.start(wire.kubeconfig)
    await batch.all_bound("a", "b")
    outage = trap(wire, "drop", rb"POST \S+/eviction", 1000)
    await batch.add(job("vip", priorityClassName="high"))
    await batch.kube.wait_until(lambda: "leaving the core" in batch.caplog.text)
    batch.skip(600)
    outage.left = 0
    await batch.delete(*await batch.evicted(1))
    await batch.bound("vip")
    assert len(await batch.placements()) == 2
    assert not await batch.evicted()
