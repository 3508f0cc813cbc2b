"""Placeholders hold no volumes, so a task group can start in part. Mending ends that."""

import pytest

from tests.k8s.shim.batch import task_group, tasks
from tests.k8s.volumes import builders as b

pytestmark = pytest.mark.slow

MENDING = {"corral.io/gang-mending": "true"}


async def test_a_start_in_part_is_undone_and_the_gang_then_waits_whole(batch):
    await b.create(batch.kube, b.storage_class(), b.claim("data"))
    await batch.add_nodes(2)
    await batch.start()
    lucky, needy = tasks("job", "w", 2, task_group("w", 2), annotations=MENDING)
    needy["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    await batch.add(lucky, needy)
    await batch.bound("job-w0")

    async def undone():
        return "job-w0" in await batch.evicted(hurry_s=100)

    await batch.kube.wait_until(undone)
    await batch.placeholders(0)
    await batch.delete("job-w0")
    await batch.add(lucky)
    await batch.waits("job-w0", "Unschedulable")
    await batch.caught_up()
    assert await batch.placements() == {}
