"""Each case is set up twice in one cluster, for the real kube-scheduler and for Corral."""

import asyncio
import json
import os
import random
import re

import pytest

from tests.k8s.control_plane import spawn
from tests.k8s.dra import builders as b
from tests.k8s.dra.cases import CASES, random_case

SEEDS = range(int(os.environ.get("CORRAL_DRA_SEEDS", "8")))
SCHEDULERS = {"k": "default-scheduler", "c": "corral"}
_NAMES = re.compile(r'(?<=")(?=(?:na|nb|net|east|west|big|tuned|gpu|here)["-]|gpu\.example)')


def claims_in(objects):
    names = [each["metadata"]["name"] for each in objects if each["kind"] == "ResourceClaim"]
    return sorted(name for name in names if name.startswith("c"))


async def install(kube, prefix, objects):
    """The prefix keeps cases apart. Returns the pod, which has yet to be made."""
    nodes = [b.node("na", "east"), b.node("nb", "west")]
    for each in nodes:
        each["metadata"]["labels"]["case"] = "here"
    renamed = json.loads(_NAMES.sub(prefix, json.dumps([*nodes, b.device_class(), *objects])))
    for each in renamed:
        if each["kind"] == "ResourceClaim":
            each["metadata"]["name"] = prefix + each["metadata"]["name"]
    await b.create(kube, *renamed)
    spec = {"schedulerName": SCHEDULERS[prefix[0]], "nodeSelector": {"case": prefix + "here"}}
    return b.pod(prefix + "p", *(prefix + name for name in claims_in(objects)), **spec)


def outcome(prefix, pod, claims):
    """The pod's node, or why it has none, and what is written on its claims."""
    written = []
    for name in (each["resourceClaimName"] for each in pod["spec"]["resourceClaims"]):
        status = claims[name]["status"]
        allocation = status.get("allocation", {})
        reserved = {"resource": "pods", "name": prefix + "p", "uid": pod["metadata"]["uid"]}
        written.append(
            {
                "results": allocation.get("devices", {}).get("results", []),
                "config": allocation.get("devices", {}).get("config", []),
                "nodeSelector": allocation.get("nodeSelector"),
                "reserved": reserved in status.get("reservedFor", ()),
                "finalizers": claims[name]["metadata"].get("finalizers"),
            }
        )
    said = pod["spec"].get("nodeName"), pod["status"]["conditions"][0].get("message"), written
    return json.loads(json.dumps(said).replace(prefix, ""))


def summary(node, written):
    results = (each["results"] for each in written)
    return node, *([f"{r['request']}={r['pool']}/{r['device']}" for r in each] for each in results)


@pytest.mark.slow
async def test_both_write_the_same(site, control_plane, tmp_path):
    kube = site.kube
    cases = CASES | {f"seed {seed}": random_case(random.Random(seed)) for seed in SEEDS}
    label = {"resource.kubernetes.io/admin-access": "true"}
    await kube.patch("/api/v1/namespaces/default", {"metadata": {"labels": label}})
    pods = await asyncio.gather(
        *(
            install(kube, f"{side}{index}-", objects)
            for index, (objects, _) in enumerate(cases.values())
            for side in SCHEDULERS
        )
    )
    await b.create(kube, *pods)

    async def judged():
        found = await site.pods()
        return all(each["status"].get("conditions") for each in found.values()) and found

    config = tmp_path / "scheduler.json"
    connection = {"kubeconfig": str(control_plane.kubeconfig), "qps": 1000, "burst": 1000}
    kind = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    settings = {"leaderElection": {"leaderElect": False}, "clientConnection": connection}
    config.write_text(json.dumps(kind | settings))
    command = [control_plane.binary("kube-scheduler"), f"--config={config}", "--secure-port=0"]
    with spawn(command, tmp_path / "scheduler.log") as scheduler:
        try:
            await site.start()
            found = await kube.wait_until(judged, timeout_s=120)
        finally:
            scheduler.kill()
    claims = {each["metadata"]["name"]: each for each in await kube.list(b.CLAIMS)}

    wrong = {}
    for index, (name, (_, expected)) in enumerate(cases.items()):
        theirs, ours = (outcome(p, found[p + "p"], claims) for p in (f"k{index}-", f"c{index}-"))
        node, message, written = ours
        if expected is None:  # Several answers may be right.
            right = node == theirs[0]
        elif isinstance(expected, str):
            right = node is None and expected in message and theirs[::2] == ours[::2]
        else:
            for each in theirs[2] if "two slices" in name else ():
                each["results"].sort(key=lambda result: result["device"])
            right = summary(node, written) == expected and theirs[::2] == ours[::2]
        if not right:
            wrong[name] = {"kube-scheduler": theirs, "corral": ours}
    assert not wrong, "\n".join(f"{name}: {json.dumps(each)}" for name, each in wrong.items())
