"""PodGroups, and the binding of gangs, on a real API server."""

import json

import pytest

from tests.k8s.shim.batch import (
    CLASSES,
    PLUGINS,
    define,
    job,
    leaf,
    members,
    names,
    queues,
    undefine,
)
from tests.k8s.shim.proxy import proxy, refusal
from tests.k8s.shim.world import NODES, PODS, Y, pod

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("volcano")]

NOTE = "corral.io/gang-state"
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"


async def noted(batch, key, wanted=None):
    """Waits for some pod to carry this in its gang's note, and returns the value."""

    async def value():
        pods = (await batch.pods()).values()
        annotations = (each["metadata"].get("annotations", {}) for each in pods)
        found = [json.loads(each[NOTE])[key] for each in annotations if key in each.get(NOTE, "")]
        return [each for each in found if wanted in (None, each)]

    return (await batch.kube.wait_until(value))[0]


async def test_a_volcano_group_is_one_application_and_gets_its_phases(batch):
    await batch.configure(queues(leaf("default"), leaf("research")))
    await batch.kube.create(CLASSES, {"metadata": {"name": "high"}, "value": 10})
    await batch.add_nodes(3)
    await batch.start()
    await batch.add(*members("g", 3, annotations={"volcano.sh/task-spec": "worker"}))
    await batch.waits("g-0", "SchedulingSkipped", "waiting for Volcano PodGroup default/g")

    await batch.status(await batch.add_group("podless", minMember=2), phase="Inqueue")
    group = await batch.add_group(
        "g",
        minMember=3,
        minTaskMember={"chief": 1, "worker": 2},
        minResources={"cpu": "3", "requests.cpu": "3", "limits.cpu": "9", "count/pods": "3"},
        queue="research",
        priorityClassName="high",
    )
    await batch.status(group, phase="Inqueue")
    app = await batch.app("default/g@", lambda app: app.waiting == 3)
    assert (app.queue, app.min_members) == ("root.research", 3)
    await batch.caught_up()
    assert not await batch.placements()  # It has three pods, and no chief.

    await batch.add(*members("g", 1, first=9, annotations={"volcano.sh/task-spec": "chief"}))
    placed = await batch.bound_in_all(3)
    assert "g-9" in placed
    await batch.set_phase("Running", *placed)
    await batch.status(group, phase="Running", running=3)

    # The group's priority puts its extra pod ahead of an older one.
    (extra,) = {"g-0", "g-1", "g-2"} - set(placed)
    (late,) = members("g", 1, first=5)
    await batch.add(job("older", "research"))
    await batch.delete(extra)
    await batch.add(late)
    await batch.app("default/g@", lambda app: app.waiting == 1)
    await batch.waits("g-5", "Unschedulable")
    await batch.add_node("more", "1")
    await batch.bound("g-5")

    await batch.set_phase("Succeeded", "g-5", *placed)
    await batch.status(group, phase="Completed", succeeded=4, running=0)


async def test_groups_without_pods_are_left_to_a_volcano_that_runs(batch):
    theirs = await batch.add_group("theirs", minMember=1)
    condition = {"type": "Unschedulable", "status": "True", "transitionID": "1"}
    await batch.kube.patch(theirs, {"status": {"phase": "Pending", "conditions": [condition]}})
    await batch.add_nodes(1)
    await batch.start()
    ours = await batch.add_group("ours", minMember=1)
    await batch.add(*members("ours", 1))
    await batch.status(ours, phase="Running")
    assert (await batch.kube.get(theirs))["status"]["phase"] == "Pending"


async def test_a_kind_is_picked_up_when_it_appears_and_dropped_when_it_goes(batch):
    def member(name):
        return pod(name, "1", labels={"scheduling.x-k8s.io/pod-group": "g"})

    await batch.configure(queues(leaf("default"), leaf("team")))
    await batch.add_nodes(3)
    await batch.add(member("a"))
    await batch.start()
    await batch.waits("a", "SchedulingSkipped", "scheduler-plugins PodGroup default/g")
    definition = await define(batch.kube, PLUGINS)
    group = await batch.add_group("g", PLUGINS, labels={Y + "queue": "root.team"}, minMember=2)
    await batch.status(group, phase="Pending")
    await batch.add(member("b"))
    await batch.status(group, phase="Running")
    assert (await batch.app("default/g@")).queue == "root.team"

    # What is left of a group that has gone is not evicted for being short.
    await undefine(batch.kube, definition)
    await batch.app("default/g@", lambda app: app.min_members == 0)
    await batch.add(member("c"))
    await batch.waits("c", "SchedulingSkipped", "does not exist")
    await batch.delete("a")
    await batch.app("default/g@", lambda app: app.allocations == 1)
    batch.skip(3600)
    await batch.caught_up()
    assert not await batch.evicted()


async def test_kubernetes_own_gangs_through_a_stand_in(batch, tmp_path):
    """The server is too old for them: custom resources and annotations take their place."""
    old, new = "stand-in.example.com/v1alpha1", "newer.example.com/v1alpha2"
    paths = {"scheduling.k8s.io/v1alpha1": old, "scheduling.k8s.io/v1alpha2": new}

    def edit(item):
        if text := item.get("metadata", {}).get("annotations", {}).get("spec"):
            item["spec"] |= json.loads(text)

    def member(name, **spec):
        return pod(name, "1", annotations={"spec": json.dumps(spec)})

    def replica(name, key, part="workers"):
        return member(name, workloadRef={"name": "w", "podGroup": part, "podGroupReplicaKey": key})

    def grouped(name, group):
        return member(name, schedulingGroup={"podGroupName": group})

    kinds = [await define(batch.kube, old, "Workload"), await define(batch.kube, new)]
    pair = {"gang": {"minCount": 2}}
    parts = [{"name": "workers", "policy": pair}, {"name": "solo", "policy": {"basic": {}}}]
    await batch.add_group("w", old, "Workload", podGroups=parts)
    group = await batch.add_group("g", new, schedulingPolicy=pair)
    racked = {"topology": [{"key": "rack"}]}
    await batch.add_group("racked", new, schedulingConstraints=racked)
    await batch.add_nodes(1, cpu="16")
    await batch.add(replica("a0", "a"), replica("a1", "a"), replica("b0", "b"), grouped("g0", "g"))
    await batch.add(replica("solo", "", "solo"), replica("lost", "", "x"), grouped("r0", "racked"))
    async with proxy(batch.kube.client, tmp_path, paths=paths, edit=edit) as kubeconfig:
        await batch.start(kubeconfig)
        await batch.waits("lost", "SchedulingSkipped", "has no pod group 'x'")
        await batch.waits("r0", "Unschedulable", "lack rack")
        assert set(await batch.bound_in_all(3)) == {"a0", "a1", "solo"}
        await batch.add(replica("b1", "b"), grouped("g1", "g"))
        await batch.all_bound("b0", "b1", "g0", "g1")

        async def conditions():
            return (await batch.kube.get(group)).get("status", {}).get("conditions")

        (condition,) = await batch.kube.wait_until(conditions)
        assert (condition["type"], condition["status"]) == ("PodGroupScheduled", "True")
        await batch.stop()
    await undefine(batch.kube, *kinds)


async def test_a_driver_starts_only_with_room_for_its_jobs_minimum(batch):
    await batch.add_nodes(1, cpu="3")
    for name in "ab":
        await batch.add_group(name, minMember=1, minResources={"cpu": "3"})
        await batch.add(*members(name, 1))
    await batch.start()
    for _ in range(2):
        (driver,) = await batch.bound_in_all(1)
        await batch.caught_up()
        assert list(await batch.placements()) == [driver]
        (executor,) = await batch.add(*members(driver[0], 1, first=1, cpu="2"))
        await batch.all_bound(*names([executor]))
        await batch.delete(*names([executor]), driver)


async def test_mending_comes_first_and_ends_at_a_deadline_that_a_restart_does_not_move(batch):
    await batch.add_nodes(2)
    await batch.add_group("g", minMember=2)
    await batch.add(*members("g", 2))
    await batch.start()
    node = f"{NODES}/{(await batch.bound_in_all(2))['g-0']}"
    await batch.add(job("rival"))

    async def drain():
        await batch.kube.patch(node, {"spec": {"unschedulable": True}})
        await batch.nodes_caught_up()
        await batch.kube.delete(f"{PODS}/g-0", grace_s=30)
        await batch.delete("g-0")
        await batch.add(*members("g", 1))
        await batch.app("default/g@", lambda app: (app.allocations, app.waiting) == (1, 1))

    await drain()
    await batch.kube.patch(node, {"spec": {"unschedulable": False}})
    await batch.bound("g-0")

    await drain()
    earlier = {"shortSince": await noted(batch, "shortSince") - 290}
    await batch.stop()
    await batch.kube.patch(
        f"{PODS}/g-1", {"metadata": {"annotations": {NOTE: json.dumps(earlier)}}}
    )
    await batch.start()
    batch.skip(10)
    assert await batch.evicted(1) == {"g-1"}
    await batch.event("g-1", "Preempted")
    await batch.delete("g-1")
    await batch.bound("rival")
    assert "g-0" not in await batch.placements()


async def test_members_that_succeeded_still_count_and_one_that_was_stopped_does_not(batch):
    await batch.add_nodes(4)
    group = await batch.add_group("g", minMember=4)
    await batch.add(*members("g", 4))
    await batch.start()
    await batch.bound_in_all(4)

    async def nothing_is_evicted(succeeded):
        await batch.status(group, phase="Running", succeeded=succeeded)
        await batch.app("default/g@", lambda app: app.allocations == 4 - succeeded)
        batch.skip(600)
        await batch.caught_up()
        assert not await batch.evicted()

    await batch.set_phase("Succeeded", "g-3")
    await nothing_is_evicted(1)
    await batch.stop()
    await batch.set_phase("Succeeded", "g-2")
    await batch.start()
    await nothing_is_evicted(2)
    await noted(batch, "succeeded", {"": 2})
    await batch.delete("g-3")  # As a clean-up of finished pods would.
    await batch.start()
    await nothing_is_evicted(2)

    await batch.kube.delete(f"{PODS}/g-1", grace_s=30)
    await batch.set_phase("Succeeded", "g-1")
    await batch.status(group, phase="Inqueue", failed=1)
    assert "g-0" in await batch.evicted(2, hurry_s=100)


async def test_raising_the_minimum_of_a_running_gang_evicts_nothing(batch):
    await batch.add_nodes(2)
    group = await batch.add_group("g", minMember=2)
    await batch.add(*members("g", 3))
    await batch.start()
    await batch.status(group, phase="Running")
    await batch.kube.patch(group, {"spec": {"minMember": 3}})
    await noted(batch, "minimum", 2)
    await batch.start()
    batch.skip(600)
    await batch.caught_up()
    assert not await batch.evicted()
    await batch.add_node("more", "1")
    await batch.app("default/g@", lambda app: app.min_members == 3)


async def test_attempts_under_one_name_are_told_apart(batch):
    def run(group, uid, first, count):
        pods = members(group, count, first)
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": group, "uid": uid}
        for each in pods:
            each["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        return batch.add(*pods)

    await batch.add_nodes(1, cpu="8")
    groups = [await batch.add_group(name, minMember=2) for name in ("regrouped", "rerun")]
    await batch.start()
    await run("regrouped", "1", 0, 2)
    await run("rerun", "2", 0, 2)
    await batch.bound_in_all(4)
    await batch.set_phase("Succeeded", "regrouped-0", "rerun-0", "rerun-1")
    await batch.status(groups[1], phase="Completed")

    # Neither a new group nor a new job may count the old pods, running or succeeded.
    await batch.kube.delete(groups[0])
    await batch.add_group("regrouped", minMember=2)
    await batch.status(groups[0], phase="Inqueue")  # Or news of a pod could overtake it.
    await run("regrouped", "1", 2, 1)
    await run("rerun", "3", 2, 1)
    for _ in range(2):
        await batch.app("default/regrouped@", lambda app: (app.allocations, app.waiting) == (0, 1))
        await batch.app("default/rerun@", lambda app: app.waiting == 1)
        await batch.caught_up()
        assert len(await batch.placements()) == 4
        await batch.start()
    await run("regrouped", "1", 3, 1)
    await run("rerun", "3", 3, 1)
    await batch.bound_in_all(8)
    await batch.usage_is_exact()


async def test_a_gang_whose_bind_fails_part_way_is_mended_or_rolled_back(batch, tmp_path):
    refused = []

    async def intercept(name, subresource, forward):
        if subresource == "binding" and name in {"broken-0", *({"ok-0"} - set(refused))}:
            refused.append(name)
            return refusal(403, "a webhook says no")
        return await forward()

    await batch.configure(queues(leaf("default", corral_gang_mend_timeout="200s")))
    await batch.add_nodes(1, cpu="6")
    for name in "ok", "broken":
        await batch.add_group(name, minMember=3)
        await batch.add(*members(name, 3))
    async with proxy(batch.kube.account, tmp_path, intercept) as kubeconfig:
        await batch.start(kubeconfig)
        await batch.all_bound("ok-0", "ok-1", "ok-2")
        await batch.kube.wait_until(lambda: "broken-0" in refused)
        batch.skip(100)
        tries = refused.count("broken-0")
        await batch.kube.wait_until(lambda: refused.count("broken-0") > tries)
        assert not await batch.evicted()
        batch.skip(100)  # Being placed again did not restart the clock.
        assert await batch.evicted(2) == {"broken-1", "broken-2"}
        await batch.stop()


async def test_no_member_is_bound_until_all_have_their_volumes_and_still_fit(batch):
    kube = batch.kube
    late = {"provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer"}
    await kube.create("/apis/storage.k8s.io/v1/storageclasses", {"metadata": {"name": "s"}} | late)
    size, common = {"storage": "1Gi"}, {"storageClassName": "s", "accessModes": ["ReadWriteOnce"]}
    wanted = {"metadata": {"name": "data"}, "spec": common | {"resources": {"requests": size}}}
    claim = await kube.create(CLAIMS, wanted)
    await batch.add_nodes(2)
    await batch.add_group("g", minMember=2)
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    await batch.add(*members("g", 1, volumes=[volume]), *members("g", 1, first=1))
    await batch.start()

    async def selected():
        return (await kube.get(f"{CLAIMS}/data"))["metadata"].get("annotations")

    (node,) = (await kube.wait_until(selected)).values()
    (other,) = {"n0", "n1"} - {node}
    await kube.patch(f"{NODES}/{other}", {"spec": {"unschedulable": True}})
    await batch.nodes_caught_up()
    reference = {"namespace": "default", "name": "data", "uid": claim["metadata"]["uid"]}
    spec = common | {"capacity": size, "hostPath": {"path": "/data"}, "claimRef": reference}
    await kube.create("/api/v1/persistentvolumes", {"metadata": {"name": "disk"}, "spec": spec})
    done = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    await kube.patch(f"{CLAIMS}/data", {"metadata": done, "spec": {"volumeName": "disk"}})

    await batch.waits("g-0", "Unschedulable")
    assert not await batch.placements()
    await batch.add_node("spare", "1")
    assert set((await batch.bound_in_all(2)).values()) == {node, "spare"}
