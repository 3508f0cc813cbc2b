"""The packing experiment of Weng and others, "Beware of Fragmentation" (USENIX ATC 2023)."""

import dataclasses
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from msgspec.structs import replace

from corral_mock.outcome import Allocation
from corral_mock.simulator.capacity import Capacity
from corral_mock.simulator.cluster import Cluster, connect
from corral_mock.simulator.gpus import enforceable
from corral_mock.simulator.report import Fate, Report, Tally
from corral_mock.simulator.session import Setup, SimulationError
from corral_mock.traces.model import GPU_MILLI, Job, Node

MAX_OFFERS = 1_000_000

# The clock stands still, so a stateaware queue would wait for ever on its first pod.
_TAGS = {"application.stateaware.disable": "true"}


async def fill(
    setup: Setup, jobs: Sequence[Job], percent: int, seed: int = 0, batch: int = 1
) -> Report:
    """Offers jobs, `batch` at a time, until they ask for `percent` of the GPUs. Nothing ends.

    Raises SimulationError.
    """
    capacity = Capacity(setup.nodes)
    gpus = capacity.total[GPU_MILLI]
    if not gpus:
        raise SimulationError(f"--fill packs GPUs, and no node has any ({GPU_MILLI})")
    jobs, notes = enforceable(setup.nodes, jobs)
    offers = draw_offers(jobs, gpus * percent // 100, seed)
    setup = dataclasses.replace(setup, nodes=_in_random_order(setup.nodes, seed))
    tally = Tally()
    used: Counter[str] = Counter()
    arrived = 0
    ratios = []
    if timeline := setup.timeline:
        timeline.begin(setup.nodes, offers, gpus * percent // 100)
    async with connect(setup) as cluster:
        for start in range(0, len(offers), batch):
            # A job may be drawn many times.
            some = {
                f"{j.id}~{n}": j for n, j in enumerate(offers[start : start + batch], start + 1)
            }
            fates, placed = await _offer(cluster, some, capacity)
            # In the order of their arrival, so a job counts from its own step on and no sooner.
            for id, job in some.items():
                if id in fates:
                    tally.give_up(job.id, *fates[id])
                else:
                    tally.start(wait_ns=0, run_ns=0)
                    used.update({name: n * job.members for name, n in job.resources.items()})
                arrived += _demand(job)
                if timeline:
                    for allocation in () if id in fates else placed[id]:
                        timeline.placed(allocation)
                    timeline.advance(arrived, tally.fates.total())
                if round(100 * arrived / gpus) == percent:
                    ratios.append(used[GPU_MILLI] / gpus)
            setup.progress(start + len(some), len(offers))
    fractions = {name: used[name] / total for name, total in capacity.total.items() if total}
    report = tally.report(len(setup.nodes), len(offers), 0, fractions, {}, notes)
    # On a small cluster one pod can step over the whole last percent.
    report.gpu_allocation_percent = round(100 * fmean(ratios or [fractions[GPU_MILLI]]), 3)
    return report


async def _offer(
    cluster: Cluster, jobs: Mapping[str, Job], capacity: Capacity
) -> tuple[dict[str, tuple[Fate, str]], dict[str, list[Allocation]]]:
    """Offers them together. Returns what became of those that were not placed, and of the rest."""
    fates: dict[str, tuple[Fate, str]] = {}
    for id, job in jobs.items():
        if reason := capacity.why_too_large(job):
            fates[id] = "too_large", reason
        else:
            cluster.submit(replace(job, id=id), may_preempt=False, tags=_TAGS)
    news = await cluster.sync()
    started, placed = set(news.started), defaultdict(list)
    for allocation in news.allocated:
        placed[allocation.application].append(allocation)
    for id in [id for id in jobs if id not in fates]:
        if id in news.rejected:
            fates[id] = "rejected", news.rejected[id]
        elif id not in started:
            fates[id] = "unplaced", "no room or no quota when it was offered"
        if id in fates:  # With it goes any room that is held for it, ahead of the next offer.
            cluster.remove(id)
    return fates, placed


def draw_offers(jobs: Sequence[Job], demand_limit: int, seed: int) -> list[Job]:
    """The shuffled list, then draws from it, up to the job that would pass the limit."""
    if not any(map(_demand, jobs)):
        raise SimulationError(f"--fill packs GPUs, and no job asks for any ({GPU_MILLI})")
    offers: list[Job] = []
    demand = 0
    for job in _shuffled_then_drawn(jobs, random.Random(seed)):
        demand += _demand(job)
        if demand > demand_limit:
            break
        if len(offers) == MAX_OFFERS:
            raise SimulationError(f"--fill would have to offer more than {MAX_OFFERS:,} jobs")
        offers.append(job)
    return offers


def _in_random_order(nodes: Sequence[Node], seed: int) -> list[Node]:
    """The core breaks ties by name, and a list's names often go with its kinds of node."""
    shuffled = random.Random(f"nodes {seed}").sample(nodes, len(nodes))
    return [replace(node, id=f"{place:06}~{node.id}") for place, node in enumerate(shuffled)]


def _shuffled_then_drawn(jobs: Sequence[Job], generator: random.Random) -> Iterator[Job]:
    yield from generator.sample(jobs, len(jobs))
    while True:
        yield generator.choice(jobs)


def _demand(job: Job) -> int:
    return job.resources.get(GPU_MILLI, 0) * job.members
