"""YuniKorn's contract, through the installed command and a real API server."""

import base64
import gzip
import json
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from tests.k8s.shim.world import CONFIG_MAPS, NODES, PODS, Y, pod

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
GATE = [{"name": "example.com/wait"}]
GANG = {Y + "task-groups": '[{"name": "w", "minMember": 2, "minResource": {"cpu": "1"}}]'}


def queues(most_cpu):
    team = {"name": "team", "resources": {"max": {"vcore": most_cpu}}}
    root = {"name": "root", "submitacl": "*", "queues": [team]}
    return yaml.safe_dump({"partitions": [{"name": "default", "queues": [root]}]})


def in_team(name, **options):
    return pod(name, "1", labels={Y + "queue": "root.team"}, **options)


async def failed(world, name):
    async def status():
        found = (await world.kube.get(f"{PODS}/{name}"))["status"]
        return found["phase"] == "Failed" and found

    return await world.kube.wait_until(status)


async def test_the_example_pod_is_bound_and_only_our_pods_are(world):
    await world.add_node("a")
    shim = await world.start_shim()
    example = yaml.safe_load((ROOT / "examples/pod.yaml").read_text())
    await world.add(pod("theirs", schedulerName="default-scheduler"))
    await world.add(example, pod("old-name", schedulerName="yunikorn"))

    assert await world.bound_in_all(2) == {"hello": "a", "old-name": "a"}
    assert await world.event("hello", "Scheduled") == "Successfully assigned default/hello to a"
    assert (await world.ask("why", "hello"))[0]["node_id"] == "a"
    assert await shim.stop() == 0
    assert "predicate cache:" in shim.log
    assert shim.log.count("WARNING") == shim.log.count("WARNING no queue config") == 1


async def test_labels_and_annotations_make_applications(world):
    await world.add_node("a")
    await world.add_namespace("capped", {Y + "namespace.quota": '{"cpu": "2"}'})
    await world.add_namespace("typo", {Y + "namespace.quota": "cpu: 2"})
    await world.start_shim()
    user = {Y + "user.info": json.dumps({"user": "analyst", "groups": ["research"]})}
    await world.add(
        pod("spark", labels={"spark-app-selector": "spark-1"}, annotations=user),
        pod("bad-user", annotations={Y + "user.info": "{"}),
    )
    await world.add(*(pod(f"capped-{n}", "1") for n in range(3)), namespace="capped")
    await world.add(pod("typo"), namespace="typo")

    placed = await world.bound_in_all(5)
    apps = {app["application_id"]: (app["queue"], app["user"]) for app in await world.ask("apps")}
    assert apps == {
        "spark-1": ("root.default", "analyst"),
        "yunikorn-default-autogen": ("root.default", "nobody"),
        "yunikorn-capped-autogen": ("root.capped", "nobody"),
        "yunikorn-typo-autogen": ("root.typo", "nobody"),
    }
    await world.event("bad-user", "Scheduling", "user.info is ignored")
    await world.event("typo", "Scheduling", "namespace.quota of namespace typo is ignored")
    (over,) = {f"capped-{n}" for n in range(3)} - set(placed)
    assert "0 of 2 free" in await world.waits(over, "SchedulingSkipped", "queue root.capped")


async def test_only_pods_within_quota_call_for_a_node(world):
    await world.configure({"queues.yaml": queues(2)})
    await world.add_node("small", cpu="500m")
    await world.add_node("tainted", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    await world.add(*(in_team(f"p{n}") for n in range(3)))
    await world.start_shim()

    async def all_told():
        reasons = await world.reasons()
        return reasons if len(reasons) == 3 else None

    reasons = await world.kube.wait_until(all_told)
    assert Counter(kind for kind, _ in reasons.values()) == {
        "Unschedulable": 2,
        "SchedulingSkipped": 1,
    }
    name, message = next((n, text) for n, (kind, text) in reasons.items() if kind[0] == "U")
    assert "1 short of vcore" in message
    assert "taint" in message
    assert await world.event(name, "PodUnschedulable") == message
    assert (await world.ask("why", name))[0]["waiting"][0]["reason"]["message"] == message

    await world.add_node("bought")
    placed = await world.bound_in_all(2)
    (left,) = set(reasons) - set(placed)
    await world.waits(left, "SchedulingSkipped", "queue root.team")
    assert set(await world.reasons()) == {left}


async def test_config_maps_overlay_reload_and_survive_mistakes(world):
    await world.add_node("a", cpu="8")
    await world.configure({"queues.yaml": queues(1)}, name="yunikorn-defaults")
    await world.configure({"queues.yaml": "partitions: [{name: default, quues: []}]"})
    await world.add(*(in_team(f"p{n}") for n in range(4)))
    shim = await world.start_shim(ready=False)
    await world.event("yunikorn-configs", "InvalidConfig", "waits for a good one: queues.yaml:1")
    assert not await world.placements()

    await world.kube.delete(f"{CONFIG_MAPS}/yunikorn-configs")
    await world.bound_in_all(1)
    packed = base64.b64encode(gzip.compress(queues(3).encode())).decode()
    await world.configure({"queues.yaml": queues(2)}, binaryData={"queues.yaml.gz": packed})
    await world.bound_in_all(3)

    await world.configure({"queues.yaml": queues(9).replace("name: default", "name: other")})
    await world.event("yunikorn-configs", "InvalidConfig", "the old one stays")
    await shim.says("the old one stays.*partition named default")
    team = next(queue for queue in await world.ask("queues") if queue["path"] == "root.team")
    assert (team["max"], team["allocated"]["vcore"]) == ({"vcore": 3000}, 3000)


async def test_a_rejected_application_fails_its_pods_but_running_ones_are_booked(world):
    await world.configure({"queues.yaml": queues(4)})
    await world.add_node("a")
    lost = {Y + "queue": "root.nowhere"}
    await world.add(pod("running", labels=lost | {"applicationId": "old"}, nodeName="a"))
    await world.start_shim()
    await world.add(pod("lost", labels=lost))
    assert (await failed(world, "lost"))["reason"] == "ApplicationRejected"
    await world.event("lost", "ApplicationFailed", "root.nowhere")
    await world.add(in_team("same-id-right-queue"))
    await world.bound("same-id-right-queue")
    apps = {app["application_id"]: app["queue"] for app in await world.ask("apps")}
    assert apps == {"old@recovered": "root.@recovery@", "yunikorn-default-autogen": "root.team"}


async def test_a_rejection_spares_other_queues_and_lets_nothing_past_a_quota(world):
    await world.configure({"queues.yaml": queues(2)})
    await world.add_node("a", cpu="16")
    lost = {Y + "queue": "root.nowhere"}
    await world.add(pod("a-running", labels=lost, nodeName="a"))
    await world.add(pod("b-typo", labels=lost), *(in_team(f"p{n}") for n in range(3)))
    for _ in range(2):
        shim = await world.start_shim()
        await world.event("b-typo", "ApplicationFailed", "root.nowhere")
        await failed(world, "b-typo")
        await world.bound_in_all(3)

        async def settled():
            apps = await world.ask("apps")
            held = {app["queue"]: (app["allocations"], app["waiting"]) for app in apps}
            return held == {"root.@recovery@": (1, 0), "root.team": (2, 1)}

        await world.kube.wait_until(settled)
        await world.usage_is_exact()
        await shim.stop()
    assert [name for name, _ in await world.events("ApplicationFailed")] == ["b-typo"]


async def test_nothing_is_decided_until_a_rejected_application_is_booked_again(world):
    await world.configure({"queues.yaml": queues(1)})
    await world.add_node("a", cpu="16")
    await world.add(pod("a-old", labels={Y + "queue": "root.nowhere"}, nodeName="a"))
    running, rival = in_team("b-running"), in_team("rival")
    running["spec"]["nodeName"] = "a"
    rival["metadata"]["labels"] = rival["metadata"]["labels"] | {"applicationId": "rival"}
    await world.add(running, rival)
    await world.start_shim()
    await world.waits("rival", "SchedulingSkipped", "root.team")
    assert "rival" not in await world.placements()


async def test_what_is_not_honoured_is_told(world):
    await world.configure({"queues.yml": queues(2)})
    await world.add_node("a")
    await world.start_shim()
    await world.event("yunikorn-configs", "InvalidConfig", "'queues.yml' is ignored")
    await world.add(pod("first", labels={"queue": "root.a"}))
    await world.bound("first")
    await world.add(pod("second", labels={"queue": "root.b"}))
    assert "'root.a'" in await world.event("second", "Scheduling", "'root.b' is ignored")


async def test_a_misnamed_key_lifts_no_quota(world):
    await world.configure({"queues.yaml": queues(1)})
    await world.add_node("a", cpu="16")
    shim = await world.start_shim()
    await world.add(in_team("first"))
    await world.bound("first")
    await world.kube.wait_until(lambda: world.kube.get(f"{CONFIG_MAPS}/corral-last-config"))

    await world.configure({"my-queues.yaml": queues(9)})
    await world.event("yunikorn-configs", "InvalidConfig", "the old one stays: key 'my-queues")
    await world.add(in_team("second"))
    await world.waits("second", "SchedulingSkipped", "root.team")

    await shim.stop()
    await world.start_shim()
    await world.event("yunikorn-configs", "InvalidConfig", "the last good one is used")
    await world.add(in_team("third"))
    await world.waits("third", "SchedulingSkipped", "root.team")


async def test_room_follows_foreign_pods_resizes_and_nodes(world):
    theirs = {"schedulerName": "default-scheduler"}
    await world.add(pod("foreign", "3", nodeName="late", **theirs), pod("ours", nodeName="late"))
    await world.start_shim()
    await world.add_node("late")
    await world.add(pod("big", "2"))
    await world.waits("big", "Unschedulable", "short of vcore")

    container = {"name": "main", "resources": {"requests": {"cpu": "1"}}}
    resize = {"spec": {"containers": [container]}}
    await world.kube.patch(f"{PODS}/foreign/resize", resize, "strategic")
    assert await world.bound("big") == "late"
    await world.kube.patch(f"{PODS}/ours/resize", resize, "strategic")
    assert (await world.usage_is_exact())["late"] == {"vcore": 4000, "pods": 3}

    await world.kube.delete(f"{NODES}/late")
    await world.add_node("late", unschedulable=True)
    await world.nodes_caught_up()
    await world.kube.patch(f"{PODS}/big/status", {"status": {"phase": "Succeeded"}})
    await world.add(pod("next", "2"))
    await world.waits("next", "Unschedulable", "1 are cordoned")
    await world.kube.patch(f"{NODES}/late", {"spec": {"unschedulable": False}})
    await world.bound("next")
    assert (await world.usage_is_exact())["late"] == {"vcore": 4000, "pods": 3}


async def test_priority_daemon_sets_gates_and_what_is_unsupported(world):
    classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
    await world.kube.create(classes, {"metadata": {"name": "urgent"}, "value": 1000})
    await world.add_node("a", cpu="1300m")
    await world.add_node("b", cpu="100m")

    def daemon(name, cpu):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        made = pod(name, cpu, affinity={"nodeAffinity": required})
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1"}
        made["metadata"]["ownerReferences"] = [owner]
        return made

    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}
    await world.add(pod("early", "1"))
    await world.add(
        pod("urgent", "1", priorityClassName="urgent"),
        daemon("daemon", "100m"),
        daemon("big-daemon", "200m"),
        pod("gated", schedulingGates=GATE),
        pod("no-claim", volumes=[claim]),
    )
    await world.start_shim()

    await world.waits("big-daemon", "SchedulingSkipped", "required node b")
    await world.event("no-claim", "FailedScheduling", "absent")
    await world.event("gated", "Scheduling", "gates")
    await world.waits("early", "Unschedulable")
    assert await world.placements() == {"urgent": "a", "daemon": "b"}
    assert (await world.reasons())["gated"][0] == "SchedulingGated"

    async def explained():
        with suppress(AssertionError):  # The event can be ahead of the news to the core.
            return await world.ask("why", "gated")

    reason = (await world.kube.wait_until(explained))[0]["waiting"][0]["reason"]
    assert (reason["kind"], reason["message"]) == ("WITHHELD", "waiting on its scheduling gates")
    await world.kube.delete(f"{PODS}/early")  # By now it may hold the rest of its node.
    lifted = {"metadata": {"labels": {"applicationId": "admitted"}}}
    await world.kube.patch(f"{PODS}/gated", lifted | {"spec": {"schedulingGates": None}})
    await world.bound("gated")
    assert (await world.ask("why", "gated"))[0]["application"]["application_id"] == "admitted"


async def test_settings_and_scheduler_names(world):
    await world.configure(
        {
            "service.disableGangScheduling": "true",
            "service.clusterId": "east",
            "service.policyGroup": "plan",
            "plan.yaml": queues(4),
            "admissionController.filtering.generateUniqueAppId": "true",
        }
    )
    await world.add_node("a")
    await world.add(in_team("not-ours"))
    (member,) = await world.add(in_team("member", annotations=GANG, schedulerName="batch"))
    await world.start_shim("--scheduler-name", "batch")

    assert await world.bound_in_all(1) == {"member": "a"}
    apps = [(app["rm_id"], app["application_id"], app["queue"]) for app in await world.ask("apps")]
    assert apps == [("east", f"default-{member['metadata']['uid']}", "root.team")]


async def test_rules_hold_within_one_batch(world):
    for n in range(6):
        await world.add_node(f"n{n}", zone=f"zone-{n % 3}")
    mine = {"labelSelector": {"matchLabels": {"app": "web"}}}
    apart = [mine | {"topologyKey": "kubernetes.io/hostname"}]
    even = {"topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule"}
    spec = {
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}},
        "topologySpreadConstraints": [mine | even | {"maxSkew": 1}],
    }
    await world.add(*(pod(f"web-{n}", labels={"app": "web"}, **spec) for n in range(7)))
    await world.start_shim()

    placed = await world.bound_in_all(6)
    assert len(set(placed.values())) == 6
    (left,) = {f"web-{n}" for n in range(7)} - set(placed)
    await world.waits(left, "Unschedulable", "6 share their kubernetes.io/hostname")
    gone, node = placed.popitem()
    await world.kube.delete(f"{PODS}/{gone}")
    assert await world.bound(left) == node
    assert not await world.events("AssumePodFailed")


async def test_a_volume_is_provisioned(world):
    kube, claims = world.kube, "/api/v1/namespaces/default/persistentvolumeclaims"
    late = {"provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer"}
    await kube.create("/apis/storage.k8s.io/v1/storageclasses", {"metadata": {"name": "s"}} | late)
    size, common = {"storage": "1Gi"}, {"storageClassName": "s", "accessModes": ["ReadWriteOnce"]}
    wanted = {"metadata": {"name": "data"}, "spec": common | {"resources": {"requests": size}}}
    claim = await kube.create(claims, wanted)
    await world.add_node("a")
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    await world.add(pod("user", "3", volumes=[volume]))
    shim = await world.start_shim()

    async def selected():
        return (await kube.get(f"{claims}/data"))["metadata"].get("annotations")

    assert await kube.wait_until(selected) == {"volume.kubernetes.io/selected-node": "a"}
    await world.add(pod("small"))
    await world.bound("small")  # First, as the large one will hold what is left of the node.
    await world.add(pod("large", "3"))
    await world.waits("large", "Unschedulable")
    assert await world.placements() == {"small": "a"}

    # What a provisioner and the volume controller would do.
    reference = {"namespace": "default", "name": "data", "uid": claim["metadata"]["uid"]}
    spec = common | {"capacity": size, "hostPath": {"path": "/data"}, "claimRef": reference}
    await kube.create("/api/v1/persistentvolumes", {"metadata": {"name": "disk"}, "spec": spec})
    done = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    await kube.patch(f"{claims}/data", {"metadata": done, "spec": {"volumeName": "disk"}})
    assert await world.bound("user") == "a"
    await world.event("user", "Scheduled")
    assert shim.log.count("WARNING") == shim.log.count("WARNING no queue config") == 1
