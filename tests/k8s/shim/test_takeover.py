"""Taking work over from YuniKorn and Volcano, and handing it back."""

from operator import not_
from pathlib import Path

import pytest

from corral.volcano.convert import convert
from corral.volcano.source import read_files
from tests.k8s.shim import yunikorn
from tests.k8s.shim.batch import job, leaf, members, names, queues, task_group, tasks
from tests.k8s.shim.world import PODS, Y

pytestmark = pytest.mark.slow

GROUP = task_group("w", 3)
NEW, OLD = (1, 9), (1, 5)
# For each node: "held" by a placeholder, "swapped" for a real pod, or with its placeholder
# "deleted", still "leaving" or "unbound". Then how many placeholders Corral has to make.
MOMENTS = {
    "two have been swapped, and one is held": (NEW, ["swapped", "swapped", "held"], 0),
    "a placeholder has gone, and its heir waits": (NEW, ["swapped", "deleted", "held"], 0),
    "the last has gone": (NEW, ["swapped", "swapped", "deleted"], 0),
    "the first has gone, and no heir is bound": (NEW, ["deleted", "held", "held"], 1),
    "one was not placed yet": (NEW, ["held", "held", "unbound"], 0),
    "1.5's are held": (OLD, ["held", "held", "held"], 0),
    "one of 1.5's takes its time to leave": (OLD, ["swapped", "leaving", "held"], 0),
}


async def submit(batch):
    batch.scheduler_names = ("yunikorn",)
    await batch.configure(queues(leaf("ml", most=3), leaf("default")))
    await batch.add_nodes(3)
    user = {Y + "user.info": '{"user": "ann"}'}
    options = {"queue": "ml", "schedulerName": "yunikorn", "annotations": user}
    pods = tasks("train", "w", 3, GROUP, policy="gangSchedulingStyle=Hard", **options)
    return await batch.add(*pods)


async def creations(batch):
    return [note for _, note in await batch.events("GangScheduling") if "creating" in note]


@pytest.mark.parametrize(("release", "states", "made"), MOMENTS.values(), ids=list(MOMENTS))
async def test_a_swap_that_yunikorn_began_is_finished(batch, release, states, made):
    kube, real = batch.kube, await submit(batch)
    theirs = names(
        await batch.add(*(yunikorn.placeholder(real[0], GROUP, release) for _ in states))
    )
    for n, state in enumerate(states):
        if state != "unbound":
            await yunikorn.bind(kube, theirs[n], f"n{n}")
        if state in ("swapped", "deleted", "leaving"):
            await kube.delete(f"{PODS}/{theirs[n]}", grace_s=30 if state == "leaving" else 0)
        if state == "swapped":
            await yunikorn.bind(kube, f"train-w{n}", f"n{n}")
    before = await batch.placements()
    rest = []
    if "swapped" in states:  # Else it has not begun, and waits its turn like any gang.
        rest = names(await batch.add(job("later", schedulerName="yunikorn")))

    await batch.start()
    placed = await batch.all_bound(*names(real))
    for name in rest:
        await batch.waits(name, "Unschedulable")
    await batch.usage_is_exact()
    assert sorted(placed.values()) == ["n0", "n1", "n2"]
    assert all(placed[name] == before[name] for name in placed.keys() & before.keys())
    assert set(await batch.pods()) == {*names(real), *rest}
    app = await batch.app("train")
    assert (app.queue, app.user) == ("root.ml", "ann")
    if made:
        await kube.wait_until(lambda: creations(batch))
    assert await creations(batch) == ["creating 1 placeholders"] * made
    assert not await batch.events("RivalScheduler")


async def test_yunikorn_can_recover_what_corral_leaves_in_mid_swap(batch):
    batch.scheduler_names = ("yunikorn",)
    await batch.add_nodes(3)
    options = {"policy": "placeholderTimeoutInSeconds=600", "schedulerName": "yunikorn"}
    (first,) = await batch.add(*tasks("train", "w", 1, GROUP, **options))
    await batch.start()
    await batch.bound("train-w0")
    ours = await batch.placeholders(2)
    await batch.annotation("train-w0", "corral.io/replaces", not_)  # It goes after the bind.
    await batch.stop()

    theirs = yunikorn.placeholder(first, GROUP, NEW)
    assert [yunikorn.recovered(each) for each in ours] == [yunikorn.recovered(theirs)] * 2
    pods = await batch.pods()
    assert len(pods) == 3
    assert not [each for each in pods.values() if each["metadata"].get("finalizers")]
    now = pods["train-w0"]["metadata"]
    assert now["labels"] == first["metadata"]["labels"]
    added = now["annotations"].items() - first["metadata"]["annotations"].items()
    assert {key for key, _ in added} == {"corral.io/bound-by"}


async def test_volcanos_jobs_find_their_imported_queues(batch, volcano):
    examples = sorted(map(str, (Path(__file__).parents[3] / "examples/volcano").iterdir()))
    await batch.configure(convert(read_files(examples), {})["data"])
    await batch.add_nodes(1, cpu="100")
    for name in ("vision", "default"):
        await batch.add_group(name, minMember=1, queue=name)
    await batch.add(*members("vision", 2, cpu="30"), *members("default", 1))
    await batch.start()
    await batch.bound_in_all(2)
    assert (await batch.app("default/default")).queue == "root.default"
    vision = await batch.app("default/vision")
    assert (vision.queue, vision.allocated["vcore"]) == ("root.research.vision", 30_000)
