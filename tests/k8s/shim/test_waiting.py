"""Starvation, maintenance, usage history and restarts, on a real API server."""

import json
import time

import pytest

from tests.k8s.shim.batch import job, leaf, queues
from tests.k8s.shim.proxy import proxy, refusal
from tests.k8s.shim.world import CONFIG_MAPS, NODES

pytestmark = pytest.mark.slow

LIMIT = "corral.io/run-limit"


async def test_small_pods_pass_a_large_one_only_if_they_cannot_delay_it(batch):
    await batch.add_nodes(1, cpu="8")
    await batch.add(
        job("running", nodeName="n0", activeDeadlineSeconds=3600), job("large", cpu="8")
    )
    await batch.start()
    batch.skip(5)
    await batch.app("large", lambda app: app.reservations)

    await batch.add(
        job("endless"),
        job("long", annotations={LIMIT: "2h"}),
        job("typo", annotations={LIMIT: "soon"}),
    )
    await batch.add(
        job("brief", annotations={LIMIT: "600"}),
        job("capped", annotations={LIMIT: "2h"}, activeDeadlineSeconds=600),
    )
    await batch.event("typo", "Scheduling", "run-limit is ignored: 'soon' is not a duration")
    await batch.all_bound("brief", "capped")
    await batch.delete("running", "brief", "capped")
    assert await batch.bound_in_all(1) == {"large": "n0"}


async def test_a_pod_whose_binds_are_all_refused_lets_the_next_one_run(batch, tmp_path):
    async def intercept(name, subresource, forward):
        refused = (name, subresource) == ("a", "binding")
        return refusal(403, "a webhook says no") if refused else await forward()

    await batch.add_nodes(1)
    await batch.add(job("a"))
    async with proxy(batch.kube.account, tmp_path, intercept) as kubeconfig:
        await batch.start(kubeconfig)
        await batch.waits("a", "SchedulingSkipped", "a webhook says no")
        await batch.add(job("b"))
        await batch.bound("b")
        await batch.stop()


async def test_before_maintenance_a_node_takes_only_what_ends_in_time(batch):
    async def announce(value):
        annotations = {"corral.io/maintenance": value}
        await batch.kube.patch(f"{NODES}/n0", {"metadata": {"annotations": annotations}})

    def in_hours(hours):
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 3600 * hours))

    await batch.add_nodes(1, cpu="8")
    await announce(f"{in_hours(1)}/{in_hours(2)}")
    await batch.add(job("brief", activeDeadlineSeconds=60), job("endless"))
    await batch.start()
    await batch.waits("endless", "Unschedulable", "maintenance")
    assert await batch.bound_in_all(1) == {"brief": "n0"}
    await announce("Friday")
    await batch.event("n0", "InvalidMaintenance", "'Friday'")
    await batch.bound("endless")


async def test_usage_history_outlives_a_restart(batch):
    await batch.configure(queues(leaf("a"), leaf("b"), corral_fairness_halflife="1h"))
    await batch.add_nodes(1)
    await batch.add(job("earlier", "a"))
    await batch.start()
    await batch.bound("earlier")
    batch.skip(600)
    await batch.delete("earlier")
    await batch.app("earlier", lambda app: not app.allocations)
    batch.skip(11)

    async def kept():
        stored = await batch.kube.get(f"{CONFIG_MAPS}/corral-usage")
        history = json.loads(stored["data"]["usage.json"]) if stored else {"partitions": {}}
        used = history["partitions"].get("default", {}).get("queues", {})
        return used.get("root.a", {}).get("vcore", 0) > 500 * 1000 and history

    assert (await batch.kube.wait_until(kept))["version"] == 1
    await batch.stop()
    await batch.add(job("first", "a"))
    await batch.add(job("second", "b"))
    await batch.start()
    assert list(await batch.bound_in_all(1)) == ["second"]


@pytest.mark.parametrize("text", ['{"version": 2, "partitions": 7}', '{"version": 1}', "{"])
async def test_a_history_that_cannot_be_read_stops_nothing(batch, text):
    await batch.configure({"usage.json": text}, name="corral-usage")
    await batch.start()
    assert "usage history in ConfigMap corral-usage is ignored" in batch.caplog.text


async def test_after_a_restart_nothing_finished_returns_and_nothing_running_is_dropped(batch):
    await batch.add_nodes(1, cpu="3")
    await batch.add(job("succeeded"), job("failed"), job("running"))
    await batch.start()
    await batch.bound_in_all(3)
    await batch.add(job("waiting", cpu="3"))
    await batch.set_phase("Succeeded", "succeeded")
    await batch.set_phase("Failed", "failed")
    before = await batch.usage_is_exact()

    await batch.stop()
    await batch.kube.delete(f"{NODES}/n0")
    await batch.start()
    await batch.add_nodes(1, cpu="3")  # After its pods.
    await batch.app("running", lambda app: app.allocations)
    assert await batch.usage_is_exact() == before
    apps = {name: (app.allocations, app.waiting) for name, app in (await batch.apps()).items()}
    assert apps == {"running": (1, 0), "waiting": (0, 1)}
