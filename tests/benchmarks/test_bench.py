"""The benchmarks run, count right and notice wrong answers. Nothing here asserts a speed."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import (
    chargeback,
    dashboard,
    observe,
    ordered,
    quote,
    record,
    report,
    targets,
    whatif,
)
from benchmarks.hardware import verify as hardware
from benchmarks.hardware.workloads import WORKLOADS as HARDWARE
from benchmarks.hardware.workloads import Running
from benchmarks.stream import exchange, requests_for
from benchmarks.verify import BenchmarkError, verify
from benchmarks.workloads import GIB, WORKLOADS, Ask, NodeSet, Workload
from corral_core.server import Core
from corral_proto import si
from tests.cli.process import corral

ROOT = Path(__file__).parents[2]
# Nodes, asks and allocations, of one workload for each way of running.
COUNTS = {
    "gangs": (50, 320, 320),
    "preempt": (50, 403, 403),
    "full": (10, 800, 320 + 10),
    "trickle": (50, 820, 820),
    "blocks": (50, 10, 10),
    "chips": (50, 200, 200),
}


async def bench(*names):
    arguments = "-m", "benchmarks", "--scale", "0.01", "--repeat", "1", "--json", *names
    done = await corral(*arguments, program=sys.executable, env={"PYTHONPATH": str(ROOT)})
    assert done.code == 0, done.err
    return done.json()


def test_the_sizes_of_the_other_workloads():
    built = {name: make(0.01) for name, make in (WORKLOADS | HARDWARE).items()}
    assert {n: (len(w.nodes), len(w.asks)) for n, w in built.items() if n not in COUNTS} == {
        **dict.fromkeys(("identical", "packed", "mixed", "unique", "odd-nodes"), (50, 500)),
        **dict.fromkeys(("identical-counts", "packed-counts"), (50, 500)),
        "huge": (1000, 10_000),
        "one-app": (100, 1000),
        "tiny-apps": (50, 1000),
        "own-classes": (50, 200),
        "preempt-cpu": (50, 1600),
        "large": (500, 5000),
        **dict.fromkeys(("rows", "sharing", "tightest"), (50, 10)),
    }


@pytest.mark.slow
async def test_workloads_run_at_a_small_scale(capsys):
    results = await bench(*COUNTS)
    workloads = results["workloads"]
    assert {
        name: (result["nodes"], result["asks"], result["corral"]["allocations"])
        for name, result in workloads.items()
    } == COUNTS
    assert workloads["preempt"]["corral"]["victims"] == 24
    for name in WORKLOADS.keys() & COUNTS:
        result = workloads[name]
        assert result["echo"]["allocations"] == result["asks"] - (3 if name == "preempt" else 0)
        if name not in ("gangs", "preempt"):
            assert 0 < result["reference"]["allocations"] <= result["corral"]["allocations"]
        assert result["corral"]["health_checks"] > 0
    report.show(results)
    assert capsys.readouterr().out.count("slowest health check") == len(COUNTS)


@pytest.mark.slow
async def test_quotes_and_flow_run_at_a_small_scale(capsys):
    results = await bench("quote", "flow")
    quote.show(results["quote"])
    assert "All 50 small mixed cases equal brute force" in capsys.readouterr().out
    overlap = results["flow"]["overlap"]
    assert overlap["ordinary"]["placed"] < overlap["flow"]["placed"] == 500
    assert overlap["no solver"]["fallbacks"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("suite", [chargeback, dashboard, observe, record, whatif])
async def test_a_suite_runs_at_a_small_scale(suite, capsys):
    result = await suite.run(0.01)
    suite.show(result)
    assert capsys.readouterr().out
    assert {target.workload for target in suite.targets(result)} == {suite.NAME}


@pytest.mark.parametrize("name", ["packed-counts", "own-classes"])
async def test_what_needs_the_ordered_stream_runs(name):
    work = WORKLOADS[name](0.01)
    async with Core() as core:
        changes = [*ordered.cluster(work), *ordered.asks(work)]
        updates = await exchange(await core.connect(), requests_for(changes))
    verify(work, [ordered.allocations(updates)], len(work.asks), core=True)


def placed(key, node="n1", cpu_milli=20_000):
    amounts = {"vcore": si.Quantity(value=cpu_milli), "memory": si.Quantity(value=GIB)}
    size = si.Resource(resources=amounts)
    new = si.Allocation(applicationID="app", allocationKey=key, nodeID=node, resourcePerAlloc=size)
    return si.AllocationResponse(new=[new])


WRONG = {
    "placed twice": [placed("a"), placed("a", "n2")],
    "never asked for": [placed("a"), placed("c", "n2")],
    "n1 was overfilled": [placed("a"), placed("b")],
    "unknown node": [placed("a"), placed("b", "n3")],
    "wrong size": [placed("a"), placed("b", "n2", 1)],
    "its class refuses": [placed("a"), placed("b", "small")],
    "small was overfilled": [placed("a", "small")],
    "1 asks were placed, not 2": [placed("a")],
}


@pytest.mark.parametrize(("message", "responses"), WRONG.items(), ids=list(WRONG))
def test_a_wrong_answer_is_noticed(message, responses):
    work = Workload("", ["n1", "n2", "small"], {}, [Ask("app", key, 20_000, GIB) for key in "ab"])
    work.node_sizes["small"], work.classes["b"] = (1000, GIB), NodeSet(["small"], only=False)
    with pytest.raises(BenchmarkError, match=message):
        verify(work, responses, 2, core=True)


def released(key, cause):
    release = si.AllocationRelease(applicationID="app", allocationKey=key, terminationType=cause)
    return si.AllocationResponse(released=[release])


SWAPPED, EVICTED = released("a", si.PLACEHOLDER_REPLACED), released("a", si.PREEMPTED_BY_SCHEDULER)
WRONG_SWAPS = {
    "replaced no placeholder on n2": [placed("a"), SWAPPED, placed("b", "n2")],
    "replaced no placeholder on n1": [placed("a"), placed("b")],
    "1 were evicted, not 0": [placed("a"), EVICTED, placed("b")],
}


@pytest.mark.parametrize(("message", "responses"), WRONG_SWAPS.items(), ids=list(WRONG_SWAPS))
def test_a_wrong_swap_or_eviction_is_noticed(message, responses):
    real = Ask("app", "b", 20_000, GIB, task_group="workers")
    placeholder = real._replace(key="a", placeholder=True)
    work = Workload("", ["n1", "n2"], {}, [real], placeholders=[placeholder])
    with pytest.raises(BenchmarkError, match=message):
        verify(work, responses, 2, core=True)


ALL = tuple(range(8))
# The workload, and the node, chips and rank of its two answers. Half of node 0 is in use, by a set
# that spans racks.
WRONG_SEATS = {
    "1 allocations do not answer 2": ("rows", [(1, ALL, 0)]),
    r"node-0, which had \{4, 5, 6, 7\} free": ("blocks", [(0, ALL, 0), (1, ALL, 1)]),
    r"node-1, which had set\(\) free": ("blocks", [(1, ALL, 0), (1, ALL, 1)]),
    "did not get its rank": ("blocks", [(1, ALL, 1), (2, ALL, 0)]),
    "chunk from rank 0 is split": ("tightest", [(11, ALL, 0), (12, ALL, 1)]),
    "two sets that span racks are in rack-0": ("sharing", [(11, ALL, 0), (12, ALL, 1)]),
    "has a slot twice": ("rows", [(12, ALL, 0), (24, ALL, 1)]),
    "'chip-1' could have had a better ring": ("chips", [(0, (4,), 0), (1, (0,), 0)]),
}


@pytest.mark.parametrize(("message", "case"), WRONG_SEATS.items(), ids=list(WRONG_SEATS))
def test_a_wrong_device_or_domain_is_noticed(message, case):
    work = HARDWARE[case[0]](0.01)
    work = replace(work, asks=work.asks[:2], running=[Running(0, ALL[:4], spans=True)])
    answers = [
        hardware.Answer(ask.key, f"node-{node}", *seat)
        for ask, (node, *seat) in zip(work.asks, case[1], strict=False)
    ]
    with pytest.raises(BenchmarkError, match=message):
        hardware.verify(work, answers)


def test_only_the_batch_config_is_held_to_the_waiting_targets():
    figures = {"completed": targets.KTH_JOBS, "mean_bounded_slowdown": 60, "max_wait_s": 86 * 3600}
    run = {"seconds": 19, "same_output": True, "report": figures}
    missed = [t for t in targets.for_traces({"kth": run, "kth batch": run}) if not t.met]
    assert [(t.workload, t.figure) for t in missed] == [("kth batch", "longest wait, h")]


def test_targets_tell_met_from_missed():
    results = {
        "identical": {"corral": {"per_s": 50_000, "health_ms": 251}},
        "large": {"corral": {"per_s": 19_000, "health_ms": 249, "peak_mib": 1000}},
    }
    assert [(t.workload, t.figure) for t in targets.for_workloads(results) if not t.met] == [
        ("identical", "slowest health check, ms"),
        ("large", "% of identical's rate"),
    ]
