"""The jobs in examples/kubernetes, as their producers would create them."""

import pytest

from tests.k8s.producers.job import EXAMPLES, PLUGINS, VOLCANO, YUNIKORN
from tests.k8s.producers.kubeflow import PyTorchJob, TrainJob
from tests.k8s.producers.ray import RayJob
from tests.k8s.producers.spark import SparkOperator, SparkSubmit

pytestmark = pytest.mark.slow

FORMS = (YUNIKORN, VOLCANO, PLUGINS)
JOBS = [
    (SparkSubmit, YUNIKORN),
    (SparkSubmit, VOLCANO),
    *((kind, form) for kind in (SparkOperator, RayJob, PyTorchJob, TrainJob) for form in FORMS),
]


@pytest.fixture(autouse=True)
async def two_nodes(site):
    """Eight CPUs. Each example needs five or six, which leaves room for a part of another."""
    await site.world.add_node("a", cpu="4")
    await site.world.add_node("b", cpu="4")
    await site.start_corral({"queues.yaml": (EXAMPLES / "queues.yaml").read_text()})


async def nothing_is_held(site):
    async def empty():
        nodes = (await site.core_nodes()).values()
        return not any(node.allocations or node.reservations for node in nodes)

    await site.until(lambda: not site.pods)
    await site.until(empty)


@pytest.mark.parametrize(("kind", "form"), JOBS)
async def test_two_jobs_that_cannot_both_fit_run_in_turn(site, kind, form):
    first, second = kind(site, "first", form), kind(site, "second", form)
    await first.submit()
    await site.running(*first.pods)
    # Spark's executors and Ray's submitter do not exist yet, so their room looks free.
    await second.submit()
    await second.refused()

    await first.proceed()
    await site.until(lambda: not any(map(first.owns, site.placeholders())))
    assert [each.queue for each in (await site.world.apps()).values()] == ["root.research"] * 2
    assert not second.ever_bound()

    await first.finish()
    await second.proceed()
    await second.finish()
    await nothing_is_held(site)


@pytest.mark.parametrize("form", [YUNIKORN, VOLCANO])
async def test_a_driver_that_ends_without_executors_gives_back_their_room(site, form):
    brief, next_one = SparkSubmit(site, "brief", form), TrainJob(site, "next", form)
    brief.executors = 0
    await brief.submit()
    await brief.proceed()
    await next_one.submit()
    await next_one.refused()

    await brief.finish()
    await next_one.proceed()


@pytest.mark.parametrize("form", [YUNIKORN, VOLCANO])
async def test_the_executors_room_is_still_kept_after_a_restart(site, form):
    spark, rival = SparkOperator(site, "spark", form), TrainJob(site, "rival", form)
    await spark.submit()
    await site.running(*spark.pods)
    await rival.submit()
    await rival.refused()

    await site.world.start()
    await site.world.caught_up()
    await spark.proceed()
    assert not rival.ever_bound()


@pytest.mark.parametrize("least", [0, 1])
async def test_ray_workers_beyond_the_minimum_come_and_go_alone(site, least):
    job = RayJob(site, "ray", YUNIKORN, minReplicas=least)
    await job.submit()
    await job.proceed()
    head, *workers, submitter = job.pods
    await job.delete_pods(workers)

    # It fits only if nothing is held for the workers that went.
    other = TrainJob(site, "other", PLUGINS, numNodes=2)
    await other.submit()
    await other.proceed()
    assert set(site.pods) == {head, submitter, *other.pods}


async def test_the_training_operator_is_allowed_to_replace_a_lost_worker(site):
    job, waiting = PyTorchJob(site, "job", VOLCANO), TrainJob(site, "waiting", VOLCANO, numNodes=2)
    await job.submit()
    await job.proceed()
    await waiting.submit()
    await waiting.refused()

    lost = job.pods.pop()
    await job.delete_pods([lost])
    await site.until(lambda: lost not in site.pods)  # Its successor takes its name.

    async def core_knows():
        return sum(each.allocations for each in (await site.world.apps()).values()) == 2

    await site.until(core_knows)
    await job.make_missing_pods()
    await job.proceed()
    assert not waiting.ever_bound()
