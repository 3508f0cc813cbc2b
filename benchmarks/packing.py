"""The packing experiment on the openb trace, by the method of "Beware of Fragmentation"."""

import json
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from benchmarks import report, traces
from benchmarks.processes import CORRAL
from benchmarks.targets import Target, at_least, under

SEEDS = range(42, 52)
_EXAMPLES = Path(__file__).parent.parent / "examples"
_NO_SOLVER = (sys.executable, "-m", "benchmarks.cheapest_first")


class Experiment(NamedTuple):
    pods: str
    config: str
    fill: int
    batch: int = 1
    target: float = 0
    program: tuple[str, ...] = (CORRAL,)


EXPERIMENTS = {
    "default": Experiment("default", "gpu", 130, target=96),
    "default, best fit": Experiment("default", "best-fit", 130),
    "gpuspec33": Experiment("gpuspec33", "gpu", 130, target=94.6),
    "gpuspec33, best fit": Experiment("gpuspec33", "best-fit", 130),
    "batches, flow": Experiment("gpuspec33", "flow", 100, 500, target=93.5),
    "batches, no solver": Experiment("gpuspec33", "flow", 100, 500, program=_NO_SOLVER),
    "batches, ordinary": Experiment("gpuspec33", "gpu", 100, 500),
}


def _once(directory: Path, experiment: Experiment, seed: int) -> tuple[float, float]:
    options = {
        "nodes": directory / traces.OPENB_NODES,
        "jobs": directory / traces.OPENB_PODS[experiment.pods],
        "config": _EXAMPLES / f"{experiment.config}.yaml",
        "fill": experiment.fill,
        "batch": experiment.batch,
        "seed": seed,
    }
    arguments = [f"--{name}={value}" for name, value in options.items()]
    seconds, output = traces.simulate(arguments, program=experiment.program)
    return seconds, json.loads(output)["gpu_allocation_percent"]


def run(directory: Path) -> dict[str, Any]:
    result = {}
    with ThreadPoolExecutor(2) as pool:
        for name, experiment in EXPERIMENTS.items():
            runs = pool.map(partial(_once, directory, experiment), SEEDS)
            seconds, percents = zip(*runs, strict=True)
            result[name] = {
                "percent": fmean(percents),
                "deviation": stdev(percents),
                "lowest": min(percents),
                "slowest_s": max(seconds),
            }
    return result


def targets(result: Mapping[str, Any]) -> Iterator[Target]:
    for name, figures in result.items():
        experiment, percent, seconds = EXPERIMENTS[name], figures["percent"], figures["slowest_s"]
        if least := experiment.target:
            yield at_least(name, "GPUs allocated, %", percent, least)
        if least and experiment.batch == 1:
            yield under(name, "the slowest run, s", seconds, 20)


def show(result: Mapping[str, Any]) -> None:
    rows = [[name, *map(report.number, figures.values())] for name, figures in result.items()]
    if rows:
        report.table(["PACKING", "GPU %", "DEVIATION", "LOWEST", "SLOWEST S"], rows, range(1, 5))
