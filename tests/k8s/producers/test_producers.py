"""The jobs in examples/kubernetes, as their producers would create them."""

import pytest

from tests.k8s.producers.job import EXAMPLES, PLUGINS, VOLCANO, YUNIKORN
from tests.k8s.producers.kubeflow import PyTorchJob, TrainJob
from tests.k8s.producers.ray import RayJob
from tests.k8s.producers.site import node_of, reason_of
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
    await site.start_corral((EXAMPLES / "queues.yaml").read_text())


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
    await site.until(lambda: any(reason_of(pod) for pod in site.pods.values() if second.owns(pod)))

    await first.proceed()
    await site.until(lambda: not any(map(first.owns, site.placeholders())))
    assert [each.queue for each in await site.core_applications()] == ["root.research"] * 2
    assert not [pod for pod in site.history if second.owns(pod) and node_of(pod)]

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
    await site.until(site.waiting)

    await brief.finish()
    await next_one.proceed()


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
    await site.until(lambda: site.waiting().total() == 2)

    lost = job.pods.pop()
    await job.delete_pods([lost])

    async def core_knows():
        return sum(each.allocations for each in await site.core_applications()) == 2

    await site.until(core_knows)
    await job.make_missing_pods()
    await job.proceed()
    assert not [pod for pod in site.history if waiting.owns(pod) and node_of(pod)]
