import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.k8s import report
from benchmarks.k8s.verify import verify
from benchmarks.k8s.workloads import Workload, named
from benchmarks.verify import BenchmarkError

SPREAD = Workload("constrained", nodes=10, pending=5, running=0, per_application=5)
CROWDED = Workload("restart", nodes=1, pending=41, running=28, per_application=41)
WRONG = {
    "4 of 5 pods": (SPREAD, [0, 1, 2, 3]),
    "does not exist": (SPREAD, [0, 1, 2, 3, 14]),
    "share a node": (SPREAD, [0, 1, 2, 3, 3]),
    "skewed": (SPREAD, [0, 1, 2, 3, 5]),
    "overcommitted": (CROWDED, [0] * 41),
}


@pytest.mark.parametrize(("message", "case"), WRONG.items(), ids=list(WRONG))
def test_a_wrong_placement_fails_the_benchmark(message, case):
    work, nodes = case
    with pytest.raises(BenchmarkError, match=message):
        verify(work, {named("pod", pod): named("node", node) for pod, node in enumerate(nodes)})


@pytest.mark.parametrize(("bare", "met"), [(1000, False), (400, True)])
def test_the_rate_to_beat_is_capped_by_bare_bindings(bare, met):
    medians = {
        "corral": {"per_s": 400, "cpu_s": 1, "events": 9},
        "kube-scheduler": {"per_s": 300, "cpu_s": 2},
        "bindings": {"per_s": bare},
    }
    targets = report.targets({"plain": {"pending": 10, "medians": medians}})
    assert {target.figure: target.met for target in targets} == {
        "binds/s": met,
        "CPU seconds": True,
        "Scheduled events": False,
    }


@pytest.mark.slow
def test_every_contender_binds_every_pod():
    arguments = ["constrained", "restart", "--scale", "0.01", "--repeat", "1", "--json"]
    command = [sys.executable, "-m", "benchmarks.k8s", *arguments]
    results = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[3]))
    medians = {name: result["medians"] for name, result in results["workloads"].items()}
    assert {name: [run["binds"] for run in runs.values()] for name, runs in medians.items()} == {
        "constrained": [50, 50, 50],
        "restart": [50, 50],
    }
    assert [runs["corral"]["events"] for runs in medians.values()] == [50, 50]
