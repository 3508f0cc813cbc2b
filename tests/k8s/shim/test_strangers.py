"""An application's id gives no one its user's rights."""

import json

import pytest

from tests.k8s.shim.batch import job, leaf, queues
from tests.k8s.shim.world import Y


def of(user, name, queue):
    return job(name, queue, "100m", "a", annotations={Y + "user.info": json.dumps({"user": user})})


@pytest.mark.slow
async def test_only_its_user_and_its_namespaces_join_an_application(batch):
    await batch.configure(queues(leaf("hers"), leaf("his", most="100m")))
    await batch.add_node("n1")
    for name in "hers", "his":
        await batch.add_namespace(name, {})
    await batch.start()
    for count, (user, namespace) in enumerate(
        [("alice", "default"), ("spark", "default"), ("alice", "hers"), ("spark", "hers")], 1
    ):
        await batch.add(of(user, f"p{count}", "hers"), namespace=namespace)
        await batch.bound_in_all(count)
    await batch.add(of("bob", "b1", "his"), namespace="his")
    await batch.event("b1", "Scheduling", "the pod's application is his/a: a is another user's")
    await batch.bound("b1")
    await batch.add(of("spark", "b2", "hers"), namespace="his")
    await batch.waits("b2", "SchedulingSkipped", "root.his")
