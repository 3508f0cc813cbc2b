"""The same objects, judged by the real kube-scheduler."""

import asyncio
import random

import pytest

from tests.k8s.control_plane import spawn
from tests.k8s.volumes import builders as b
from tests.k8s.volumes.cases import CASES, NODES, random_case
from tests.k8s.volumes.world import World

# Checked after the volume filters and never met. So it shows who passed them, and nothing is bound.
NEVER = {"topologyKey": b.HOST, "labelSelector": {"matchLabels": {"never": "met"}}}
AFFINITY = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [NEVER]}}


def renamed(value, names, prefix):
    """Lets all cases share one cluster."""
    if isinstance(value, dict):
        return {key: renamed(each, names, prefix) for key, each in value.items()}
    if isinstance(value, list):
        return [renamed(each, names, prefix) for each in value]
    return prefix + value if value in names else value


async def install(kube, prefix, objects, volumes):
    probes = [b.pod(f"probe-{name}", *volumes, scheduler="default-scheduler") for name in "abc"]
    for name, probe in zip("abc", probes, strict=True):
        probe["spec"] |= {"nodeSelector": {b.HOST: name}, "affinity": AFFINITY}
    everything = [*NODES, *objects, *probes]
    names = {each["metadata"]["name"] for each in everything} | {"x", "local"}
    await b.create(kube, *renamed(everything, names, prefix))


@pytest.mark.slow
async def test_verdicts_agree(kube, control_plane, tmp_path):
    cases = {name: case[:2] for name, case in CASES.items()}
    cases |= {f"seed {seed}": random_case(random.Random(seed)) for seed in range(6)}
    await asyncio.gather(*(install(kube, f"c{i}-", *each) for i, each in enumerate(cases.values())))

    async def messages():
        pods = [each for each in await kube.list(b.PODS) if "probe" in each["metadata"]["name"]]
        return all(each["status"].get("conditions") for each in pods) and {
            each["metadata"]["name"]: each["status"]["conditions"][0]["message"] for each in pods
        }

    config = tmp_path / "scheduler.yaml"
    config.write_text(
        "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
        "leaderElection: {leaderElect: false}\n"
        f"clientConnection: {{kubeconfig: '{control_plane.kubeconfig}', qps: 1000, burst: 1000}}\n"
    )
    command = [control_plane.binary("kube-scheduler"), f"--config={config}", "--secure-port=0"]
    with spawn(command, tmp_path / "scheduler.log") as scheduler:
        try:
            said = await kube.wait_until(messages, timeout_s=120)
        finally:
            scheduler.kill()

    theirs, ours = {}, {}
    for index, (name, (objects, volumes)) in enumerate(cases.items()):
        theirs[name] = {n for n in "abc" if "pod affinity rules" in said[f"c{index}-probe-{n}"]}
        ours[name] = World(*NODES, *objects, b.pod("p", *volumes)).fitting("p")
    assert ours == theirs
