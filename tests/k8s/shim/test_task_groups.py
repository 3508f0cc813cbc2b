"""YuniKorn's task groups, on a real API server."""

import asyncio
import re

import pytest

from tests.k8s.shim import accounts
from tests.k8s.shim.batch import CLASSES, PLACEHOLDER, job, leaf, names, queues, task_group, tasks
from tests.k8s.shim.proxy import proxy
from tests.k8s.shim.world import NODES, PODS, Y

pytestmark = pytest.mark.slow

DRIVER, WORKERS = task_group("driver", 1), task_group("w", 2)
HARD = "placeholderTimeoutInSeconds=100 gangSchedulingStyle=Hard"
MENDING = {"corral.io/gang-mending": "true"}


async def actions(batch, name):
    events = await batch.kube.list("/api/v1/events", fieldSelector=f"involvedObject.name={name}")
    return {each["action"] for each in events if each["reason"] == "GangScheduling"}


async def noted(batch, words):
    """Waits for gangs' events with these words, on whichever pods, and returns their notes."""

    async def notes():
        return [note for _, note in await batch.events("GangScheduling") if words in note]

    return await batch.kube.wait_until(notes)


async def test_placeholders_hold_room_for_pods_that_come_later(batch):
    settings = {"service.placeholderImage": "example.com/pause", "service.placeholderFsGroup": "7"}
    await batch.configure(settings)
    await batch.kube.create(CLASSES, {"metadata": {"name": "high"}, "value": 10})
    await batch.add_nodes(3)
    await batch.start()
    tolerations = [{"Key": "gpu", "OPERATOR": "Exists"}]
    workers = task_group("Big_W", 2, labels={"team": "x"}, Tolerations=tolerations)
    options = {"priorityClassName": "high", "imagePullSecrets": [{"name": "key"}]}
    (driver,) = tasks("App_1", "driver", 1, DRIVER, workers, **options)
    driver["metadata"]["name"] = "driver"
    (driver,) = await batch.add(driver)

    await batch.bound("driver")
    held = await batch.placeholders(2)
    meta, spec = held[0]["metadata"], held[0]["spec"]
    assert re.fullmatch("tg-app-1-big-w-[a-z0-9]{10}", meta["name"])
    assert meta["labels"] == {"team": "x", Y + "app-id": "App_1", Y + "queue": "root.default"}
    assert meta["annotations"].pop("corral.io/bound-by").startswith("default/")
    assert meta["annotations"] == {
        PLACEHOLDER: "true",
        Y + "task-group-name": "Big_W",
        Y + "task-groups": driver["metadata"]["annotations"][Y + "task-groups"],
    }
    (owner,) = meta["ownerReferences"]
    assert (owner["uid"], owner["controller"]) == (driver["metadata"]["uid"], False)
    assert spec["containers"][0]["image"] == "example.com/pause"
    assert spec["containers"][0]["resources"] == {"requests": {"cpu": "1"}, "limits": {"cpu": "1"}}
    assert spec["securityContext"] == {
        "runAsNonRoot": True,
        "fsGroup": 7,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    assert {"key": "gpu", "operator": "Exists"} in spec["tolerations"]
    assert options.items() <= spec.items()

    await batch.add(job("rival"))
    await batch.waits("rival", "Unschedulable")
    role = {Y + "task-group-name": "Big_W"}
    await batch.add(*(job(f"w{n}", app="App_1", annotations=role) for n in range(2)))
    placed = await batch.all_bound("w0", "w1")
    assert set(placed.values()) == {each["spec"]["nodeName"] for each in held}
    await batch.placeholders(0)
    await batch.usage_is_exact()
    await noted(batch, "placeholders are bound")
    assert await actions(batch, "driver") == {
        "TaskGroupMatch",
        "CreatingPlaceholders",
        "GangReservationComplete",
    }

    # It has started, so it may shrink: nothing is deleted, and nothing is held for it.
    await batch.delete("w0")
    await batch.bound("rival")
    batch.skip(3600)
    await batch.caught_up()
    assert not await batch.evicted()


async def test_of_two_interleaved_gangs_one_gets_all_and_the_other_runs_next(batch):
    await batch.add_nodes(4)
    a, b = (tasks(app, "w", 4, task_group("w", 4)) for app in "ab")
    await batch.add(*(each for pair in zip(a, b, strict=True) for each in pair))
    await batch.start()

    async def started():  # Until then, placeholders come and go.
        return set(await batch.placements()) & {*names(a), *names(b)}

    winner, loser = (a, b) if await batch.kube.wait_until(started) & {*names(a)} else (b, a)
    await batch.all_bound(*names(winner))
    waiting = await batch.placeholders(4, bound=False)
    assert set(await batch.placements()) == set(names(winner))
    for name in names(waiting):
        await batch.waits(name, "Unschedulable")
    await batch.waits(names(loser)[0], "SchedulingSkipped", "placeholders")

    # A restart makes no second set, and one that is deleted is made again.
    await batch.start()
    await batch.delete(names(waiting)[0])
    assert set(names(await batch.placeholders(4, bound=False))) > set(names(waiting)[1:])
    await batch.delete(*names(winner))
    await batch.all_bound(*names(loser))
    await batch.placeholders(0)
    await batch.usage_is_exact()


async def test_timeouts_fail_a_hard_gang_and_break_up_a_soft_one(batch):
    await batch.add_nodes(1)
    await batch.start(await accounts.yunikorns(batch))
    soft = tasks("soft", "w", 2, WORKERS, policy="placeholderTimeoutInSeconds=100")
    await batch.add(*tasks("hard", "w", 2, WORKERS, policy=HARD), *soft)
    for name in names(await batch.placeholders(4, bound=False)):
        await batch.waits(name, "Unschedulable")

    batch.skip(101)
    for name in "hard-w0", "hard-w1":
        await batch.status(f"{PODS}/{name}", phase="Failed", reason="ResourceReservationTimeout")
    await batch.placeholders(0)
    assert set(await batch.bound_in_all(1)) < set(names(soft))
    cause = "the gang was not placed within 100 s"

    async def both_told():
        return {cause, f"{cause}; its pods are placed one by one"} <= {*await noted(batch, cause)}

    await batch.kube.wait_until(both_told)

    # Under the same id, the job is a gang again.
    await batch.delete("hard-w0", "hard-w1", *names(soft))
    await batch.add(*tasks("hard", "w", 2, WORKERS))
    await batch.placeholders(2, bound=False)
    await batch.add_node("second", "1")
    await batch.all_bound("hard-w0", "hard-w1")


async def test_unused_placeholders_go_at_the_timeout_or_with_their_job(batch):
    await batch.add_nodes(1, cpu="8")
    await batch.start()
    await batch.add(*tasks("slow", "driver", 1, DRIVER, WORKERS, policy=HARD))
    await batch.add(*tasks("short", "driver", 1, DRIVER, WORKERS))
    await batch.add(*tasks("unseen", "driver", 1, DRIVER, task_group("w", 1)))
    await batch.all_bound("slow-driver0", "short-driver0", "unseen-driver0")
    await batch.placeholders(5)

    await batch.set_phase("Succeeded", "short-driver0")
    await batch.placeholders(3)
    await batch.stop()
    await batch.delete("unseen-driver0")
    await batch.start()
    left = await batch.placeholders(2)
    await batch.set_phase("Failed", names(left)[0])  # As a kubelet that has no room would.
    await batch.placeholders(1)
    batch.skip(101)
    await batch.placeholders(0)
    assert (await batch.usage_is_exact())["n0"] == {"vcore": 1000, "pods": 1}


async def test_a_pod_larger_than_its_placeholder_is_placed_and_told(batch):
    await batch.add_nodes(1, cpu="8")
    await batch.start()
    await batch.add(*tasks("big", "w", 1, task_group("w", 1, cpu="5"), cpu="7"))
    await batch.bound("big-w0")
    await batch.placeholders(0)
    assert re.search(
        r"\b7\b.*\b5\b|\b5\b.*\b7\b", await batch.event("big-w0", "GangScheduling", "given up")
    )


async def test_what_cannot_be_a_gang_runs_without_one_or_is_rejected(batch):
    await batch.configure(queues(leaf("default"), leaf("small", most=1)))
    await batch.add_nodes(1, cpu="8")
    await batch.start()
    invalid = task_group("bad", 1, labels={"not a key": "x"})
    await batch.add(
        *tasks("refused", "w", 2, WORKERS, invalid, policy=HARD),
        *tasks("typo", "w", 1, task_group("w", 0)),
        *tasks("large", "w", 1, WORKERS, queue="small"),
        job("plain"),
    )
    await batch.all_bound("refused-w0", "refused-w1", "typo-w0", "plain")
    await batch.event("typo-w0", "GangScheduling", "minMember must be 1 or more")
    await batch.status(f"{PODS}/large-w0", phase="Failed", reason="ApplicationRejected")
    await batch.add(*tasks("plain", "w", 1, WORKERS))
    await batch.event("plain-w0", "GangScheduling", "was created without a gang")
    await batch.bound("plain-w0")
    await batch.placeholders(0)
    assert len(await noted(batch, "could not be created: 422")) == 1
    await batch.usage_is_exact()


async def test_restarts_amid_the_placeholders_binds_and_amid_a_swap(batch, tmp_path):
    tries = []

    async def bind_only_one(name, subresource, forward):
        if subresource == "binding":
            tries.append(name)
            if name != tries[0]:  # Its first try may cross with the write of a condition.
                await asyncio.Event().wait()
        return await forward()

    # Early, as the server's admission takes a moment to hear of it.
    await batch.kube.create(CLASSES, {"metadata": {"name": "high"}, "value": 10})
    await batch.add_nodes(3)
    await batch.add(*tasks("job", "driver", 1, DRIVER, WORKERS))
    async with proxy(batch.kube.account, tmp_path, bind_only_one) as kubeconfig:
        await batch.start(kubeconfig)
        await batch.bound_in_all(1)
        await batch.stop()
    await batch.start()
    await batch.bound("job-driver0")
    held = names(await batch.placeholders(2))
    await batch.add(job("rival", priorityClassName="high"))

    for name in held:
        await batch.kube.patch(f"{PODS}/{name}", {"metadata": {"finalizers": ["example.com/slow"]}})
    workers = tasks("job", "w", 2)
    await batch.add(workers[0])
    await batch.evicted(1)
    await batch.start()
    await batch.add(workers[1])
    await batch.evicted(2)
    assert not {"job-w0", "job-w1"} & set(await batch.placements())

    # They go while nobody looks, and the rival is first in line.
    await batch.stop()
    for name in held:
        await batch.kube.patch(f"{PODS}/{name}", {"metadata": {"finalizers": None}})
    await batch.start()
    await batch.all_bound("job-w0", "job-w1")
    await batch.placeholders(0)
    await batch.usage_is_exact()


async def test_a_job_made_again_while_its_old_pods_stop_is_a_new_gang(batch):
    await batch.add_nodes(3)
    await batch.start()
    await batch.add(*tasks("job", "old", 2, task_group("old", 2)))
    await batch.all_bound("job-old0", "job-old1")
    for name in "job-old0", "job-old1":
        await batch.kube.delete(f"{PODS}/{name}", grace_s=30)
    await batch.add(*tasks("job", "w", 2, WORKERS))
    await batch.placeholders(2, bound=False)
    await batch.app("job@recovered", lambda app: app.allocated["vcore"] == 2000)
    await batch.start()
    await batch.app("job@recovered", lambda app: app.allocated["vcore"] == 2000)
    await batch.placeholders(2, bound=False)
    await batch.delete("job-old0")
    await batch.all_bound("job-w0", "job-w1")
    await batch.usage_is_exact()


async def test_a_gang_whose_placeholders_are_preempted_before_it_starts_waits_again(batch):
    await batch.configure(queues(leaf("default"), leaf("vip", 1, preemption_delay="1ms")))
    await batch.add_nodes(2)
    await batch.start()
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "late"}}
    await batch.add(*tasks("job", "w", 1, WORKERS, volumes=[claim]))
    await batch.event("job-w0", "GangScheduling", "all 2 placeholders are bound")
    await batch.add(job("vip", "vip"))
    await batch.bound("vip")
    await batch.event("job-w0", "Preempted", "default/vip")
    await batch.placeholders(2, bound=False)
    await batch.delete("vip")
    await batch.placeholders(2)


async def test_a_gang_that_opts_in_is_mended_or_else_evicted_whole(batch):
    await batch.add_nodes(3)
    await batch.start()
    pods = tasks("job", "w", 3, task_group("w", 3), annotations=MENDING)
    await batch.add(*pods)
    placed = await batch.all_bound(*names(pods))
    await batch.placeholders(0)
    await batch.start()
    await batch.add(job("rival"))
    await batch.waits("rival", "Unschedulable")

    await batch.delete("job-w0")
    await batch.app("job", lambda app: app.allocations == 2)
    await batch.add(pods[0])
    assert await batch.bound("job-w0") == placed["job-w0"]

    await batch.kube.delete(f"{NODES}/{placed['job-w0']}")
    await batch.app("job", lambda app: app.allocations == 2)
    await batch.delete("job-w0")
    assert await batch.evicted(2, hurry_s=100) == {"job-w1", "job-w2"}


async def test_with_gangs_turned_off_placeholders_are_cleared_away(batch):
    await batch.add_nodes(1)
    await batch.add(*tasks("job", "w", 1, WORKERS))
    await batch.start()
    await batch.placeholders(2, bound=False)
    await batch.configure({"service.disableGangScheduling": "true"})
    await batch.start()
    await batch.bound("job-w0")
    await batch.placeholders(0)
