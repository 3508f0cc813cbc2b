"""The same random nodes and pods go to the real kube-scheduler and to Corral.

kube-scheduler shows an extender the nodes that passed its own filters. Ours notes them and refuses
them all, so every pod is judged against the same cluster.
"""

import json
import random
import socket
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from corral_k8s.api import ApiError
from tests.k8s.control_plane import spawn
from tests.k8s.predicates import generate
from tests.k8s.predicates.builders import REQUIRED

pytestmark = pytest.mark.slow

WAITING_PODS = 150


@asynccontextmanager
async def kube_scheduler(control_plane, directory):
    """Yields a dict that fills with each pod's feasible nodes, unless it has none."""
    feasible = {}

    async def note(request):
        body = await request.json()
        feasible[body["Pod"]["metadata"]["uid"]] = set(body["NodeNames"])
        refused = dict.fromkeys(body["NodeNames"], "noted")
        return web.json_response({"NodeNames": [], "FailedAndUnresolvableNodes": refused})

    app = web.Application()
    app.router.add_post("/filter", note)
    runner = web.AppRunner(app)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    extender = {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(control_plane.kubeconfig), "qps": -1},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": 100,
        "extenders": [extender | {"httpTimeout": "60s"}],  # By default it waits only 5 s.
    }
    (directory / "config.json").write_text(json.dumps(config))
    flags = [f"--config={directory / 'config.json'}", "--secure-port=0"]
    process = spawn([control_plane.binary("kube-scheduler"), *flags], directory / "log")
    try:
        yield feasible
    finally:
        process.kill()
        process.wait()
        await runner.cleanup()


def only_excludes_namespaces(manifest):
    """kube-scheduler 1.34 lets such a term of a waiting pod match the excluded namespaces too."""
    for affinity in manifest["spec"]["affinity"].values():
        terms = affinity[REQUIRED]
        for term in terms if isinstance(terms, list) else ():
            requirements = term.get("namespaceSelector", {}).get("matchExpressions")
            if requirements and all("Not" in each["operator"] for each in requirements):
                return True
    return False


async def create_pod(kube, rng, name, on=""):
    while True:
        manifest = generate.random_pod(rng, name, on)
        if not on and only_excludes_namespaces(manifest):
            continue
        collection = f"/api/v1/namespaces/{manifest['metadata']['namespace']}/pods"
        try:
            await kube.create(collection, manifest)
        except ApiError as error:
            if "hostPort: Duplicate" not in error.message:
                raise
        else:
            return f"{collection}/{name}"


async def populate(kube, rng, placed_pods):
    for name in generate.NAMESPACES:
        labels = generate.random_labels(rng, generate.NAMESPACE_LABELS)
        await kube.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    for name in generate.NODES:
        await kube.create("/api/v1/nodes", generate.random_node(rng, name))
    for index in range(placed_pods):
        path = await create_pod(kube, rng, f"placed-{index}", rng.choice(generate.NODES))
        roll = rng.random()
        if roll < 0.15:
            await kube.delete(path, grace_s=600)
        elif roll < 0.3:
            await kube.patch(f"{path}/status", {"status": resize_status(rng)})
    for index in range(WAITING_PODS):
        await create_pod(kube, rng, f"waiting-{index}")


def resize_status(rng):
    running, allocated = ({"cpu": rng.choice(["50m", "900m"])} for _ in range(2))
    status = {"name": "main", "resources": {"requests": running}, "allocatedResources": allocated}
    reason = rng.choice(["Infeasible", "Deferred"])
    condition = {"type": "PodResizePending", "status": "True", "reason": reason}
    return {"containerStatuses": [status], "conditions": [condition]}


@pytest.mark.parametrize(("seed", "placed_pods"), [(1, 5), (2, 14), (3, 24)])
async def test_fit_verdicts_agree(kube, control_plane, cluster, tmp_path, seed, placed_pods):
    await populate(kube, random.Random(seed), placed_pods)

    async def all_judged():
        waiting = await kube.list("/api/v1/pods", fieldSelector="spec.nodeName=")
        return all(each["status"].get("conditions") for each in waiting)

    async with kube_scheduler(control_plane, tmp_path) as feasible:
        await kube.wait_until(all_judged, timeout_s=90)

    # As the server holds them, with its defaults filled in.
    for each in await kube.list("/api/v1/namespaces"):
        cluster.set_namespace(each["metadata"]["name"], each["metadata"]["labels"])
    for each in await kube.list("/api/v1/nodes"):
        cluster.set_node(each)
    manifests = {cluster.put_pod(each): each for each in await kube.list("/api/v1/pods")}

    assert len(cluster.waiting()) == WAITING_PODS
    for uid in cluster.waiting():
        manifest = manifests[uid]
        assert await cluster.fits(uid) == feasible.get(uid, set()), json.dumps(manifest["spec"])
    share = sum(map(len, feasible.values())) / (WAITING_PODS * len(generate.NODES))
    assert 0.05 < share < 0.95, "the verdicts are too one-sided to show anything"
