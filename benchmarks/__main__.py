"""Measures `corral serve` over gRPC, beside an echo server and the plain reference scheduler.

Exits with 1 if an answer is wrong, or if a target is missed at full scale.
"""

import argparse
import asyncio
import gc
import json
import signal
import sys
from dataclasses import asdict
from pathlib import Path
from statistics import median
from types import ModuleType
from typing import Any

import uvloop

from benchmarks import (
    chargeback,
    dashboard,
    flow,
    measure,
    observe,
    ordered,
    packing,
    quote,
    record,
    report,
    steady,
    targets,
    traces,
    whatif,
)
from benchmarks.hardware import measure as hardware_measure
from benchmarks.hardware.workloads import WORKLOADS as HARDWARE
from benchmarks.memory import core as memory
from benchmarks.verify import BenchmarkError
from benchmarks.workloads import WORKLOADS, Workload

REFERENCE_S = 2.0
REFERENCE_NODES = 10_000  # With more, one of its decisions could take minutes.
RUNS = {"huge": 1}  # Where not three.
# Each has a NAME, `async run(scale)`, and `targets` and `show` for what that returns.
SUITES = (quote, flow, chargeback, record, whatif, observe, dashboard, memory, steady)
NAMES = [*WORKLOADS, *HARDWARE, *(suite.NAME for suite in SUITES)]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add, known = parser.add_argument, ", ".join(NAMES)
    add(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=f"{known} (default: all but huge, memory and steady, unless a trace is given)",
    )
    add("--repeat", type=int, metavar="N", help="take the median of N runs (default: 3, huge 1)")
    add("--scale", type=float, default=1.0, metavar="F", help="multiply nodes and work by F")
    add("--json", action="store_true", help="print only JSON on standard output")
    add("--kth", type=Path, metavar="FILE", help="simulate KTH-SP2-1996-2.1-cln.swf")
    add("--openb", type=Path, metavar="DIR", help="simulate the openb CSVs in DIR")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.workloads if name not in NAMES]:
        parser.error(f"no workload {unknown[0]!r}; choose from {known}")
    if arguments.repeat is not None and arguments.repeat < 1:
        parser.error("--repeat must be at least 1")
    if not 0.01 <= arguments.scale <= 100:
        parser.error("--scale must be from 0.01 to 100")
    files = [arguments.kth] if arguments.kth else []
    if arguments.openb:
        files += [arguments.openb / n for n in (traces.OPENB_NODES, *traces.OPENB_PODS.values())]
    if missing := [str(path) for path in files if not path.is_file()]:
        parser.error(f"no file {missing[0]!r}")
    return arguments


def _end_as_on_ctrl_c() -> None:
    """That takes the servers with us."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, signal.raise_signal, signal.SIGINT)


async def _run_suite(suite: ModuleType, scale: float) -> dict[str, Any]:
    _end_as_on_ctrl_c()
    print(f"{suite.NAME}: one run", file=sys.stderr)
    return await suite.run(scale)


async def _run(name: str, scale: float, repeat: int | None) -> dict[str, Any]:
    _end_as_on_ctrl_c()
    repeat = repeat or RUNS.get(name, 3)
    work = WORKLOADS[name](scale) if name in WORKLOADS else HARDWARE[name](scale)
    runs: dict[str, list[measure.Figures]] = {scheduler: [] for scheduler in report.SCHEDULERS}
    for turn in range(repeat):
        print(f"{name}: run {turn + 1} of {repeat}", file=sys.stderr)
        # The client's own collections would count as the server's time.
        gc.collect()
        gc.disable()
        if not isinstance(work, Workload):
            runs["corral"].append(await hardware_measure.core(work))
        elif work.counted or work.classes:
            runs["corral"].append(await ordered.core(work))
        else:
            runs["corral"].append(await measure.core(work))
            runs["echo"].append(await measure.echo(work))
        gc.enable()
        if isinstance(work, Workload) and _suits_reference(work):
            runs["reference"].append(_reference(name, work, scale))
    medians = {scheduler: _medians(figures) for scheduler, figures in runs.items() if figures}
    asks = work.every_ask() if isinstance(work, Workload) else work.asks
    sizes = {"nodes": len(work.nodes), "asks": len(asks)}
    return {**sizes, **medians, "yunikorn_quoted": report.YUNIKORN.get(name), "runs": runs}


def _reference(name: str, work: Workload, scale: float) -> measure.Figures:
    if len(work.nodes) > REFERENCE_NODES:
        work = WORKLOADS[name](scale * REFERENCE_NODES / 2 / len(work.nodes))
    return measure.reference(work, REFERENCE_S * min(1, scale))


def _suits_reference(work: Workload) -> bool:
    """It is run on a fixed list of si.v1 asks, and answers no release."""
    return not (work.placeholders or work.preemptors or work.counted or work.classes)


def _medians(runs: list[measure.Figures]) -> measure.Figures:
    figures = {key: median(run[key] for run in runs) for key in runs[0]}
    if "health_ms" in figures:  # One slow answer is one too many.
        figures["health_ms"] = max(run["health_ms"] for run in runs)
    return figures


def main() -> int:
    arguments = _arguments()
    scale, repeat, names = arguments.scale, arguments.repeat, set(arguments.workloads)
    if not (names or arguments.kth or arguments.openb):
        names = set(NAMES) - {"huge", memory.NAME, steady.NAME}
    names |= {other for name, other in targets.RELATIVE.items() if name in names}
    suites = {each: uvloop.run(_run_suite(each, scale)) for each in SUITES if each.NAME in names}
    names -= {each.NAME for each in SUITES}
    workloads = {name: uvloop.run(_run(name, scale, repeat)) for name in NAMES if name in names}
    simulated: dict[str, traces.Run] = {}
    packed: dict[str, Any] = {}
    if arguments.kth:
        print("kth: four runs", file=sys.stderr)
        simulated |= traces.kth(arguments.kth)
    if arguments.openb:
        print("openb: two replays, and then the packing runs", file=sys.stderr)
        simulated |= traces.openb(arguments.openb)
        packed = packing.run(arguments.openb)
    scaled, unscaled = list(targets.for_workloads(workloads)), list(targets.for_traces(simulated))
    scaled += [target for suite, result in suites.items() for target in suite.targets(result)]
    unscaled += packing.targets(packed)
    results = {
        "scale": scale,
        "repeat": repeat or 3,
        "workloads": workloads,
        **{suite.NAME: result for suite, result in suites.items()},
        "packing": packed,
        "traces": simulated,
        "targets": [asdict(target) for target in scaled + unscaled],
    }
    if arguments.json:
        print(json.dumps(results, indent=2))
    else:
        for suite, result in suites.items():
            suite.show(result)
        packing.show(packed)
        report.show(results)
    binding = scaled + unscaled if scale == 1 else unscaled
    return 0 if all(target.met for target in binding) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
