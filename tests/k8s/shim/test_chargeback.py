import signal
import time

import pytest

from tests.cli.process import corral
from tests.k8s.control_plane import fake_node
from tests.k8s.shim.world import CONFIG_MAPS, NODES, PODS, pod
from tests.support.driver import ANY_QUEUE

pytestmark = pytest.mark.slow


def stamp(time_s):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time_s))


async def test_totals_outlive_the_core_the_shim_and_both(world):
    kube, start_s, ends = world.kube, int(time.time()) - 1000, {}
    cores = {"stays": 1, "no-core": 2, "no-shim": 3, "last-moment": 4}

    async def set_status(name, **status):
        await kube.client.request(
            "PATCH",
            f"{PODS}/{name}/status",
            {"status": status},
            content_type="application/merge-patch+json",
        )

    async def delete(name):
        before_s = time.time()
        await kube.delete(f"{PODS}/{name}")
        # It ends when the shim sees that. This comes behind it in the watch, and needs no core.
        await kube.patch(f"{PODS}/stays", {"metadata": {"annotations": {"corral.io/bid": name}}})
        await world.event("stays", "Scheduling", name)
        ends[name] = before_s, time.time()

    async def check():
        """Each pod has a queue of its own, and has been running since `start_s`."""
        result = await corral("usage", "--by", "queue,model", "--core", world.core, "--json")
        now_s = result.json()["to_ns"] / 1e9
        rows = [row for row in result.json()["rows"] if row["resource"] == "vcore"]
        assert {(row["queue"], row["model"]) for row in rows} == {
            (f"root.{n}", "T4") for n in cores
        }
        for row in rows:
            name = row["queue"].removeprefix("root.")
            earliest, latest = ends.get(name, (now_s, now_s))
            assert earliest - 0.01 <= start_s + row["used"] / 1000 / cores[name] <= latest + 0.01

    node = fake_node("n", "zone-0")
    node["metadata"]["labels"]["nvidia.com/gpu.product"] = "T4"
    await kube.create(NODES, node)
    await world.configure({"queues.yaml": ANY_QUEUE % "fair"})
    for name, count in cores.items():
        await world.add(pod(name, str(count), {"applicationId": name, "queue": name}, nodeName="n"))
        await set_status(name, phase="Running", startTime=stamp(start_s))
    core = await world.start_core()
    shim = await world.start_shim("--core", world.core)
    await kube.wait_until(lambda: kube.get(f"{CONFIG_MAPS}/corral-charges"))
    await check()

    await core.stop(signal.SIGKILL)
    await delete("no-core")
    core = await world.start_core(world.core)
    await shim.says("scheduling, with", times=2)
    await check()

    await delete("last-moment")
    await kube.wait_until(lambda: holds_nothing(world, "last-moment"))
    ends["last-moment"] = ends["last-moment"][0], time.time()  # A core goes by its own clock.
    await shim.stop()
    await core.stop(signal.SIGKILL)
    ends["no-shim"] = [int(time.time()) + 1] * 2
    state = {"terminated": {"exitCode": 0, "finishedAt": stamp(ends["no-shim"][0])}}
    main = {"name": "main", "image": "busybox", "imageID": "", "ready": False, "restartCount": 0}
    await set_status("no-shim", phase="Succeeded", containerStatuses=[main | {"state": state}])
    await kube.wait_until(lambda: time.time() > ends["no-shim"][0])
    shim = await world.start_shim()
    await check()

    await shim.stop(signal.SIGKILL)
    await world.start_shim()
    await check()


async def holds_nothing(world, name):
    return not any(a["application_id"] == name and a["allocated"] for a in await world.ask("apps"))
