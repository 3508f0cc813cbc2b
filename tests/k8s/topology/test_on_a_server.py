"""Both kinds of gang in racks, on a real API server."""

import asyncio

import pytest
import yaml

from tests.k8s.producers.job import EXAMPLES
from tests.k8s.shim.batch import DEFINITIONS, names, task_group, tasks, undefine
from tests.k8s.shim.world import NODES
from tests.k8s.topology.racks import BLOCK, INDEX, LEVELS, RACK, racks, racks_of, required, slices

pytestmark = pytest.mark.slow


async def add_racks(batch, **sizes):
    await asyncio.gather(*(batch.kube.create(NODES, node) for node in racks(**sizes)))


async def add_kueues_tree(kube):
    """Returns the path of the definition."""
    group, version = "kueue.x-k8s.io", "v1beta1"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Cluster",
        "names": {"plural": "topologies", "kind": "Topology"},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    await kube.create(DEFINITIONS, {"metadata": {"name": f"topologies.{group}"}, "spec": spec})
    path = f"/apis/{group}/{version}/topologies"
    await kube.wait_until(lambda: kube.get(path))
    tree = {
        "metadata": {"name": "t"},
        "spec": {"levels": [{"nodeLabel": BLOCK}, {"nodeLabel": RACK}]},
    }
    await kube.create(path, {"apiVersion": f"{group}/{version}", "kind": "Topology", **tree})
    return f"{DEFINITIONS}/topologies.{group}"


@pytest.mark.usefixtures("volcano")
async def test_a_pod_group_gets_one_block_and_is_mended_there_after_a_restart(batch):
    group, job = yaml.safe_load_all((EXAMPLES / "kubernetes/racked-job.yaml").read_text())

    def worker(n):
        template = job["spec"]["template"]
        own = {"name": f"w{n}", "labels": {INDEX: str(n)}}
        return template | {"metadata": template["metadata"] | own}

    definition = await add_kueues_tree(batch.kube)
    await add_racks(batch, a1=3, a2=1, b1=2, b2=3)  # Block a has four nodes, but only one pair.
    await batch.start()
    await batch.add_group(group["metadata"]["name"], **group["spec"])
    await batch.add(*map(worker, range(4)))
    before = await batch.all_bound("w0", "w1", "w2", "w3")
    found = racks_of(before, before)
    assert found in (["b1", "b1", "b2", "b2"], ["b2", "b2", "b1", "b1"])

    await batch.stop()
    lost = found.index("b1")
    await batch.delete(f"w{lost}")
    await batch.add(worker(lost))
    await batch.start()
    assert await batch.all_bound(*before) == before
    await batch.stop()
    await undefine(batch.kube, definition)


async def test_placeholders_hold_a_domain_and_the_real_pods_stay_in_it(batch):
    await batch.configure(LEVELS)
    await add_racks(batch, a1=1, a2=3, b1=2, b2=2)
    await batch.start()
    # The workers' topology is in the definition alone. The drivers' is only on their pods.
    workers = task_group("w", 4, annotations=required(BLOCK) | slices(RACK, 2))
    drivers = tasks("job", "d", 3, task_group("d", 3), workers, annotations=required(RACK))
    await batch.add(*drivers)
    assert racks_of(await batch.all_bound(*names(drivers)), names(drivers)) == ["a2"] * 3
    held = {each["spec"]["nodeName"] for each in await batch.placeholders(4)}
    assert held == {"b1-0", "b1-1", "b2-0", "b2-1"}

    await add_racks(batch, c1=4)
    await batch.start()
    real = tasks("job", "w", 4)
    for n, each in enumerate(real):
        each["metadata"]["labels"][INDEX] = str(n)
    for n in (2, 0, 3, 1):
        await batch.add(real[n])
        await batch.bound(f"job-w{n}")
    placed = await batch.all_bound(*names(real))
    assert set(placed.values()) == held
    assert racks_of(placed, placed) in (["b1", "b1", "b2", "b2"], ["b2", "b2", "b1", "b1"])
