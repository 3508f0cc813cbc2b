"""The worker process, and what happens when its answer is late, missing, wrong or stale."""

import asyncio
import sys
from pathlib import Path

import psutil
import pytest

from corral_core.config import parse_config
from corral_core.objects.flow import TRIVIAL
from corral_core.server import listen
from corral_core.server.solver import WorkerSolver
from tests.cli.process import ANY_PORT, corral
from tests.flow.conftest import flow_config, flow_of, on
from tests.support.solvers import InProcess, least_cost

EXAMPLES = Path(__file__).parents[2] / "examples"


class Held(InProcess):
    """Answers a round when it is told to, and what it is told to."""

    def __init__(self):
        super().__init__()
        self.asked, self.answers = asyncio.Event(), asyncio.Queue()

    async def solve(self, network, deadline_s):
        flows = await super().solve(network, deadline_s)
        if network is TRIVIAL:
            return flows
        self.asked.set()
        return (await self.answers.get())(flows)


async def in_mid_round(start):
    """Flow would put `any` on y. The returned task ends when all is placed."""
    cluster = await start(flow_config("backlog"), Held(), x=1, y=1)
    cluster.job("any", 1)
    cluster.job("picky", 1, **on("x"))
    placing = asyncio.create_task(cluster.placements())
    await cluster.solver.asked.wait()
    return cluster, placing


@pytest.mark.parametrize(
    ("answer", "counted"),
    [(lambda _: "late", "late"), (lambda _: "failed", "failed"), (lambda f: f + 1, "failed")],
)
async def test_ordinary_placement_carries_on_and_flow_returns_after_a_rest(start, answer, counted):
    cluster, placing = await in_mid_round(start)
    cluster.solver.answers.put_nowait(answer)
    assert await placing == {"any": "x"}
    cluster.job("meanwhile", 1)
    assert await cluster.placements(within=10) == {"meanwhile": "y"}
    counts = flow_of(cluster).counts
    assert (counts.rounds, getattr(counts, counted)) == (1, 1)
    cluster.solver.answers.put_nowait(lambda flows: flows)
    cluster.release("meanwhile", "meanwhile")
    cluster.job("later", 1)
    assert (await cluster.placements(), counts.rounds) == ({"later": "y"}, 2)


async def test_a_plan_for_a_node_that_has_closed_is_not_followed(start):
    cluster, placing = await in_mid_round(start)
    nodes = cluster.scheduler.tenants["mock"].partition("").nodes
    nodes.by_id["y"].schedulable = False
    nodes.changed(nodes.by_id["y"])
    cluster.solver.answers.put_nowait(lambda flows: flows)
    assert await placing == {"picky": "x"}
    counts = flow_of(cluster).counts
    assert (counts.planned, counts.placed) == (2, 1)


async def test_a_reload_makes_the_round_stale_and_starts_another(start):
    cluster, placing = await in_mid_round(start)
    cluster.scheduler.reconfigure(cluster.clock(), "mock", parse_config(flow_config("fcfs")))
    for _ in range(2):
        cluster.solver.answers.put_nowait(lambda flows: flows)
    assert await placing == {"any": "y", "picky": "x"}
    counts = flow_of(cluster).counts
    assert (counts.rounds, counts.stale, counts.failed) == (2, 1, 0)


@pytest.mark.slow
async def test_a_worker_that_hangs_or_dies_is_replaced():
    solver = WorkerSolver()
    for harm, outcome in ("suspend", "late"), ("kill", "failed"):
        assert (await solver.solve(TRIVIAL, 30)).tolist() == [1]
        worker = psutil.Process(solver.process.pid)
        getattr(worker, harm)()
        assert await solver.solve(TRIVIAL, 0.1 if harm == "suspend" else 30) == outcome
        assert not worker.is_running()
    assert await WorkerSolver([sys.executable + "-missing"]).solve(TRIVIAL, 30) == "failed"


@pytest.mark.slow
async def test_the_example_with_the_real_worker_and_the_command(start):
    class Patient(WorkerSolver):
        async def solve(self, network, deadline_s):
            return await super().solve(network, 60 * deadline_s)

    cluster = await start((EXAMPLES / "flow.yaml").read_text(), Patient(), x=1, y=1)
    await cluster.sync()
    async with listen(cluster.core, ANY_PORT) as address:
        assert "no flow round" in (await corral("flow", "--dimacs", "--core", address)).err
        cluster.job("any", 1, queue="default")
        cluster.job("picky\nline", {"vcore": "1"}, queue="default", **on("x"))
        assert await cluster.placements() == {"any": "y", "picky\nline": "x"}
        rows = (await corral("flow", "--core", address)).rows()
        assert rows[1] == ["default", "backlog", "1", "0", "0", "0", "2", "2", "2"]
        info = (await corral("flow", "--json", "--core", address)).json()["partitions"][0]
        text = (await corral("flow", "--dimacs", "--core", address)).out
    assert text.startswith(f"p min {info['vertices']} {info['arcs']}\n")
    assert least_cost(text) > 0
