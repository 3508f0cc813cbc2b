"""Measures `corral k8s` on a real API server, beside kube-scheduler and bare Binding calls.

Exits with 1 if a placement is wrong, or if a target is missed at full scale.
"""

import argparse
import json
import signal
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

import uvloop

from benchmarks.k8s import failover, faults, measure, memory, report
from benchmarks.k8s.cluster import Cluster, connect
from benchmarks.k8s.workloads import NAMES, Workload, workload
from benchmarks.verify import BenchmarkError
from corral_k8s.api import ApiError, UnreachableError
from tests.k8s.control_plane import ControlPlane, ControlPlaneError

_NAMES = (*NAMES, failover.NAME)
_LONG = (memory.NAME, faults.NAME)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench-k8s", description=__doc__)
    add, known = parser.add_argument, ", ".join((*_NAMES, *_LONG))
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"{known} (default: all but the last two)")
    add("--repeat", type=int, default=3, metavar="N", help="take the median of N runs (default: 3)")
    add("--scale", type=float, default=1.0, metavar="F", help="multiply nodes and pods by F")
    add("--seed", type=int, default=1, metavar="N", help="of the fault run (default: 1)")
    add("--json", action="store_true", help="print only JSON on standard output")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.workloads) - {*_NAMES, *_LONG}:
        parser.error(f"no workload {min(unknown)!r}; choose from {known}")
    if arguments.repeat < 1 or not 0.01 <= arguments.scale <= 10:
        parser.error("--repeat must be at least 1, and --scale from 0.01 to 10")
    return arguments


async def _run_all(plane: ControlPlane, works: list[Workload], repeat: int) -> dict[str, Any]:
    async with connect(plane) as cluster:
        await cluster.add_nodes(works[0].nodes)
        return {work.name: await _run(cluster, work, repeat) for work in works}


async def _run(cluster: Cluster, work: Workload, repeat: int) -> dict[str, Any]:
    runs: dict[str, list[measure.Figures]] = {"corral": [], "kube-scheduler": []}
    if work.running:  # They stay, which is why this workload comes last.
        print(f"{work.name}: storing {work.running:,} running pods", file=sys.stderr)
        await cluster.add_running_pods(work)
    else:
        runs["bindings"] = []
    for turn in range(1, repeat + 1):
        for contender, results in runs.items():
            results.append(await measure.run(cluster, work, contender))
            said = ", ".join(f"{key} {value:.5g}" for key, value in results[-1].items())
            print(f"{work.name}, {contender}, run {turn} of {repeat}: {said}", file=sys.stderr)
    medians = {
        contender: {
            key: (min if key == "events" else median)([run[key] for run in results])
            for key in results[0]
        }
        for contender, results in runs.items()
    }
    return asdict(work) | {"medians": medians, "runs": runs}


def main() -> int:
    arguments = _arguments()
    for number in (signal.SIGTERM, signal.SIGHUP):  # Ending as on Ctrl-C removes etcd's data.
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    names, workloads, takeovers = arguments.workloads or _NAMES, {}, {}
    if works := [workload(name, arguments.scale) for name in NAMES if name in names]:
        with tempfile.TemporaryDirectory() as directory, ControlPlane(Path(directory)) as plane:
            workloads = uvloop.run(_run_all(plane, works, arguments.repeat))
    if failover.NAME in names:
        with tempfile.TemporaryDirectory() as directory, ControlPlane(Path(directory)) as plane:
            takeovers = uvloop.run(failover.run(plane, workload("restart", arguments.scale)))
    targets = list(map(asdict, (*report.targets(workloads), *failover.targets(takeovers))))
    settings = {"scale": arguments.scale, "repeat": arguments.repeat}
    if memory.NAME in names:
        with tempfile.TemporaryDirectory() as directory, ControlPlane(Path(directory)) as plane:
            settings[memory.NAME] = sampled = uvloop.run(memory.run(plane, arguments.scale))
        targets += map(asdict, memory.targets(sampled))
        if not arguments.json:
            memory.show(sampled)
    if faults.NAME in names:
        settings[faults.NAME] = outcome = faults.run(arguments.seed, arguments.scale)
        targets += map(asdict, faults.targets(outcome))
        if not arguments.json:
            faults.show(outcome)
    results = settings | {"workloads": workloads, "targets": targets}
    if arguments.json:
        print(json.dumps(results, indent=2))
    else:
        report.show(results)
    return int(arguments.scale == 1 and not all(target["met"] for target in targets))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchmarkError, ControlPlaneError, ApiError, UnreachableError) as failure:
        sys.exit(f"error: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
