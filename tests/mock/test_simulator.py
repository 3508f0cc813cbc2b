import random

import pytest

from corral_core.config import parse_config
from corral_core.server import Core, engine, slices
from corral_mock.simulator import Setup, SimulationError, VirtualClock, fill, replay
from corral_mock.simulator.fill import draw_offers
from corral_mock.traces import Job, Node, slot_nodes

S = 10**9
SLOT = {"vcore": 1000}


def job(name, submit_s, run_s, members=1, resources=SLOT, **more):
    return Job(name, submit_s * S, run_s * S, resources, members, **more)


def pod(name, gpu_milli, **more):
    return Job(name, 0, 0, {"gpu_milli": gpu_milli}, gang=False, **more)


def config(leaf, delay):
    return f"""
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties: {{corral.reservation.delay: "{delay}"}}
        queues: [{leaf}]
"""


async def run(experiment, nodes, *arguments, leaf=None, delay="2s"):
    clock = VirtualClock()
    nodes = slot_nodes(nodes).items if isinstance(nodes, int) else nodes
    async with Core(parse_config(config(leaf, delay)) if leaf else None, clock=clock) as core:
        return await experiment(Setup(core.connect, clock, nodes), *arguments)


# Jobs on four slots; then the longest wait, mean bounded slowdown, makespan and utilisation.
REPLAYS = {
    "time counts from the first job": ([job("a", 500, 100, 2)], (0, 1, 100, 50)),
    "a gang waits for all its room": (
        [job("a", 0, 100, 1), job("b", 0, 100, 4)],
        (100, 1.5, 200, 62.5),
    ),
    "a job with no limit does not pass a blocked one": (
        [job("a", 0, 100, 3, limit_s=100), job("b", 10, 100, 4), job("c", 20, 20, 1)],
        (180, 4.3, 220, 81.818),
    ),
    "one passes whose limit ends in time": (
        [job("a", 0, 100, 3, limit_s=100), job("b", 10, 100, 4), job("c", 20, 20, limit_s=80)],
        (90, 1.3, 200, 90),
    ),
    "a job that overruns goes on to its true end": (
        [job("a", 0, 100, 3, limit_s=100), job("b", 10, 100, 4), job("c", 20, 180, limit_s=80)],
        (190, 1.633, 300, 73.333),
    ),
    "rows need not be in order": (
        [job("b", 50, 100, 4), job("a", 0, 100, 4)],
        (50, 1.25, 200, 100),
    ),
    "a short job counts as ten seconds": (
        [job("a", 0, 100, 4), job("b", 0, 0, 4), job("c", 0, 0, 4)],
        (100, 7, 100, 100),
    ),
    "priority goes first": (
        [job("a", 0, 10, 4), job("b", 0, 30, 4, priority=1)],
        (30, 2.5, 40, 100),
    ),
}


@pytest.mark.parametrize(("jobs", "want"), REPLAYS.values(), ids=list(REPLAYS))
async def test_replay(jobs, want):
    report = await run(replay, 4, jobs)
    assert report.completed == len(jobs)
    figures = (report.max_wait_s, report.mean_bounded_slowdown, report.makespan_s)
    assert (*figures, report.utilization_percent["vcore"]) == want


QUOTA = "{name: default, resources: {max: {vcore: 2}}}"
NEVER = {
    "too many members": (job("x", 0, 1, 5), None, "too_large", "more members than the 4"),
    "too large a member": (job("x", 0, 1, 1, {"vcore": 2000}), None, "too_large", "more vcore"),
    "an unknown resource": (job("x", 0, 1, 1, {"tpu": 1}), None, "too_large", "has any tpu"),
    "a bad user": (job("x", 0, 1, user="no spaces"), None, "rejected", "user"),
    "more than the quota": (job("x", 0, 1, 3), QUOTA, "unplaced", "still waiting"),
}


@pytest.mark.parametrize(("odd", "leaf", "fate", "cause"), NEVER.values(), ids=list(NEVER))
async def test_a_job_that_never_starts_is_explained(odd, leaf, fate, cause):
    report = await run(replay, 4, [odd, job("ok", 5, 10)], leaf=leaf)
    assert (report.jobs, report.completed, getattr(report, fate)) == (2, 1, 1)
    [reason] = report.reasons
    assert (reason.fate, reason.examples) == (fate, ["x"])
    assert cause in reason.reason


async def test_no_start_gives_no_mean():
    report = await run(replay, 1, [job("a", 0, 1), job("b", 0, 1)], leaf="{name: other}")
    assert (report.rejected, report.mean_wait_s) == (2, None)
    assert [reason.jobs for reason in report.reasons] == [2]


async def test_the_cores_timers_run_in_virtual_time():
    leaf = "{name: default, properties: {application.sort.policy: stateaware}}"
    report = await run(replay, 4, [job("a", 0, 1000), job("b", 0, 1000)], leaf=leaf)
    assert report.max_wait_s == 300


async def test_the_core_is_not_told_run_times():
    async def requests(run_s):
        clock, sent = VirtualClock(), []
        async with Core(clock=clock) as core:

            async def connect():
                connection = await core.connect()
                send = connection.send
                connection.send = lambda request: sent.append(request) or send(request)
                return connection

            await replay(
                Setup(connect, clock, slot_nodes(1).items), [job("a", 0, run_s, limit_s=60)]
            )
        return sent

    sent = await requests(10)
    assert sent == await requests(9999)
    asks = [change.ask for request in sent for change in request.changes if change.HasField("ask")]
    assert [dict(ask.allocation.allocationTags) for ask in asks] == [{"corral.io/run-limit": "60"}]


async def test_overruns_are_counted():
    jobs = [job(f"j{run_s}", 0, run_s, limit_s=60) for run_s in (59, 60, 61)]
    assert (await run(replay, 4, [*jobs, job("unlimited", 0, 99)])).overran == 1


OWNER = """{name: borrower},
    {name: owner, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 10s}}"""


@pytest.mark.parametrize("gang", [True, False])
async def test_an_evicted_job_runs_again_from_its_start(gang):
    jobs = [job("a", 0, 100, 4, queue="borrower", gang=gang), job("b", 30, 60, 2, queue="owner")]
    report = await run(replay, 4, jobs, leaf=OWNER)
    assert (report.started, report.completed, report.evictions) == (2, 2, 1)
    # a runs from 0 to 40 and from 100 to 200, and b in between.
    assert (report.lost_run_s, report.max_wait_s, report.makespan_s) == (40, 100, 200)
    assert (report.utilization_percent, report.lost_work_percent) == ({"vcore": 85}, {"vcore": 20})


async def test_centuries_are_refused():
    with pytest.raises(SimulationError, match="years"):
        await run(replay, 1, [job(name, 0, 4 * 10**9) for name in "abc"], leaf=QUOTA, delay="off")


def waits_if_whatever_fits_starts(jobs, free):
    arrivals, waiting, running, waits = list(jobs), [], [], []
    while arrivals or running:
        now = min([end for end, _ in running] + [j.submit_ns for j in arrivals[:1]])
        free += sum(members for end, members in running if end <= now)
        running = [(end, members) for end, members in running if end > now]
        while arrivals and arrivals[0].submit_ns <= now:
            waiting.append(arrivals.pop(0))
        for candidate in list(waiting):
            if candidate.members <= free:
                free -= candidate.members
                waiting.remove(candidate)
                running.append((now + candidate.run_ns, candidate.members))
                waits.append((now - candidate.submit_ns) / S)
    return waits


@pytest.mark.parametrize("seed", range(5))
async def test_waits_equal_a_plain_simulation(seed):
    rng = random.Random(seed)
    times = sorted(rng.sample(range(3000), 80))
    jobs = [job(f"j{time}", time, rng.randrange(200), rng.randint(2, 8)) for time in times]
    waits = waits_if_whatever_fits_starts(jobs, 8)
    report = await run(replay, 8, jobs, leaf="{name: default}", delay="off")
    assert report.max_wait_s == max(waits)
    assert report.mean_wait_s == pytest.approx(sum(waits) / len(waits), abs=0.001)


GPU_NODES = [Node(f"n{number}", {"gpu_milli": 1000}) for number in range(10)]
# The one pod in the list and the percent to ask for; then offered, placed and percent allocated.
FILLS = {
    "all that is offered fits": (500, 50, (10, 10, 50)),
    "the rest is withdrawn": (500, 130, (26, 20, 100)),
    "scraps are lost": (600, 120, (20, 10, 60)),
    "no step ends in the last percent": (700, 10, (1, 1, 7)),
    "the steps in the last percent are averaged": (20, 2, (10, 10, 1.8)),
}


@pytest.mark.parametrize(("share", "percent", "want"), FILLS.values(), ids=list(FILLS))
async def test_fill(share, percent, want):
    report = await run(fill, GPU_NODES, [pod("p", share)], percent)
    assert (report.jobs, report.started, report.gpu_allocation_percent) == want
    assert report.unplaced == report.jobs - report.started


# Pods that come together to one node of two GPUs; then how many run at once.
SHARES = {
    "a share does not span two GPUs": ([(600, 1)] * 3, 2),
    "shares fill one GPU and leave the other whole": ([(500, 1), (500, 1), (1000, 1)], 3),
    "two halves are not a whole": ([(1000, 2), (1000, 1)], 1),
    "a pod's shares are on different GPUs": ([(1000, 1), (200, 2)], 1),
    "without a count it takes as few as hold it": ([(1400, 0), (300, 0), (300, 0), (1, 0)], 3),
}


@pytest.mark.parametrize(("wants", "at_once"), SHARES.values(), ids=list(SHARES))
async def test_a_share_is_of_one_gpu(wants, at_once):
    pods = [
        job(f"p{number}", 0, 100, 1, {"gpu_milli": milli}, gpus=gpus)
        for number, (milli, gpus) in enumerate(wants)
    ]
    report = await run(replay, [Node("n", {"gpu_milli": 2000})], pods)
    assert report.completed == len(pods)
    assert report.mean_wait_s == pytest.approx(100 * (1 - at_once / len(pods)), abs=0.001)


@pytest.mark.parametrize(
    ("members", "milli", "gpus", "reason"),
    [
        (1, 300, 3, "a member needs more GPUs than the largest node has"),
        (3, 600, 1, "more members than the 2 of that size that the empty cluster holds"),
    ],
)
async def test_too_large_counts_gpus_one_by_one(members, milli, gpus, reason):
    jobs = [job("j", 0, 1, members, {"gpu_milli": milli}, gpus=gpus)]
    report = await run(replay, [Node("n", {"gpu_milli": 2000})], jobs)
    assert [(entry.fate, entry.reason) for entry in report.reasons] == [("too_large", reason)]


async def test_the_seed_orders_equal_nodes():
    nodes = [Node("a", {"gpu_milli": 1000}), Node("b", {"gpu_milli": 2000})]
    # Both are offered, the small one first. The large one then fits only if that went to a.
    pods = [pod("small", 1000), pod("large", 2000)]
    seeds = [seed for seed in range(16) if draw_offers(pods, 3000, seed) == pods]
    assert {(await run(fill, nodes, pods, 100, seed)).started for seed in seeds} == {1, 2}


async def test_packing_neither_reserves_nor_evicts():
    leaf = "{name: default, properties: {corral.preemption.priority: enabled}}"
    pods = [pod(f"p{share}", share, priority=share) for share in (100, 300, 1000)]
    eager = await run(fill, GPU_NODES, pods, 200, leaf=leaf, delay="0s")
    assert eager == await run(fill, GPU_NODES, pods, 200, leaf="{name: default}", delay="off")
    assert eager.unplaced > eager.evictions == 0


def test_offers_are_the_whole_list_and_then_draws():
    pods = [pod(f"p{number}", 100) for number in range(20)]
    offers = draw_offers(pods, 3050, seed=1)
    assert len(offers) == 30
    assert offers[:20] != pods
    assert {offer.id for offer in offers[:20]} == {each.id for each in pods}
    assert offers == draw_offers(pods, 3050, seed=1) != draw_offers(pods, 3050, seed=2)


async def test_what_is_not_modelled_is_said():
    report = await run(fill, GPU_NODES, [pod("p", 500, gpu_models=("T4",))], 10)
    assert "gpu_spec is not enforced" in report.notes[0]
    assert report.started == report.jobs


MODEL_NODES = [Node("a", {"gpu_milli": 1000}, "T4"), Node("b", {"gpu_milli": 4000}, "A10")]


async def test_a_pod_waits_for_its_gpu_model():
    pods = [job(name, 0, 100, 1, {"gpu_milli": 1000}, gpu_models=("T4", "G2")) for name in "pq"]
    report = await run(replay, MODEL_NODES, pods)
    assert (report.completed, report.max_wait_s, len(report.notes)) == (2, 100, 0)


async def test_so_does_a_job_whose_gpus_are_only_counted():
    one, four = {"nvidia.com/gpu": 1}, {"nvidia.com/gpu": 4}
    jobs = [job(name, 0, 100, 1, one, gpu_models=("T4", "G2")) for name in "pq"]
    report = await run(replay, [Node("a", one, "T4"), Node("b", four, "A10")], jobs)
    assert (report.completed, report.max_wait_s) == (2, 100)


async def test_packing_keeps_to_the_gpu_model():
    report = await run(fill, MODEL_NODES, [pod("p", 500, gpu_models=("T4",))], 100)
    assert (report.started, report.unplaced, report.gpu_allocation_percent) == (2, 8, 20)


@pytest.mark.parametrize(
    ("gpu_milli", "models", "reason"),
    [
        (500, ("G2", "G3"), "no node has model G2 or G3"),
        (2000, ("T4",), "no node of model T4 is large enough"),
        (5000, ("T4",), "a member needs more gpu_milli than the largest node has"),
    ],
)
async def test_a_pod_that_no_node_of_its_model_holds_is_too_large(gpu_milli, models, reason):
    report = await run(replay, MODEL_NODES, [pod("p", gpu_milli, gpu_models=models)])
    assert [(entry.fate, entry.reason) for entry in report.reasons] == [("too_large", reason)]


@pytest.mark.parametrize(("nodes", "jobs"), [(4, [pod("p", 1)]), (GPU_NODES, [job("j", 0, 1)])])
async def test_fill_needs_gpus(nodes, jobs):
    with pytest.raises(SimulationError, match="packs GPUs"):
        await run(fill, nodes, jobs, 100)


async def test_real_time_brings_no_step_between_the_arrivals_of_one_instant(monkeypatch):
    clock, in_the_midst = VirtualClock(), []
    async with Core(clock=clock) as core:
        step = core.engine.scheduler.step

        def watched_step(now_ns, budget, paused):
            in_the_midst.append(bool(paused))
            return step(now_ns, budget, paused)

        async def ring_between_slices():
            core.engine._ring()
            await slices.let_others_run()

        monkeypatch.setattr(core.engine.scheduler, "step", watched_step)
        monkeypatch.setattr(engine, "let_others_run", ring_between_slices)
        jobs = [job(f"j{i}", 0, 10) for i in range(150)]
        report = await replay(Setup(core.connect, clock, slot_nodes(150).items), jobs)
    assert report.completed == 150
    assert set(in_the_midst) == {False}
