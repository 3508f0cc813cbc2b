"""The results as tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from corral.table import Column, print_table

YUNIKORN = {
    "identical": "2,600/s",
    "packed": "870/s",
    "mixed": "3,600/s",
    "gangs": "960/s",
    "full": "idle 57%, refill 890 ms",
    "unique": "2,400/s",
}
SCHEDULERS = ("corral", "echo", "reference")
_FIGURES = {"allocations": "PLACED", "per_s": "PER S", "cpu_s": "CPU S", "peak_mib": "PEAK MIB"}
_EXTRAS = {
    "p50_ms": "median {} ms",
    "p99_ms": "p99 {} ms",
    "idle_percent": "idle {}%",
    "refill_ms": "refill {} ms",
    "preempt_ms": "releases in {} ms",
    "place_ms": "placed in {} ms",
    "victims": "{} victims",
    "start_ms": "placed {} ms after they left",
}
_TRACE_FIGURES = {
    "jobs": "JOBS",
    "started": "STARTED",
    "completed": "COMPLETED",
    "mean_bounded_slowdown": "SLOWDOWN",
    "max_wait_s": "LONGEST WAIT S",
}
_NOTES = """\
Medians of {repeat} run(s) at scale {scale:g}; a health check is the slowest of all runs.
huge has one run unless --repeat is given.
CPU seconds are the server's while the clock ran.
echo answers every ask with one node: the limit that gRPC and protobuf set.
In gangs it swaps nothing, and in preempt it only returns as many releases as there are victims.
The rate of gangs is real allocations over the whole time, holding the placeholders included.
reference is the tests' plain scheduler, in-process, on the first asks only,
and with the whole workload scaled down to 5,000 nodes if it has more than 10,000.
YuniKorn's figures are quoted, not measured here: its Go core (be3bb487, no predicates)
at full scale on a two-core machine, in 260-420 MiB, over gRPC except for full."""


def show(results: Mapping[str, Any]) -> None:
    if results["workloads"]:
        _workloads(results["workloads"])
        print(_NOTES.format_map(results), end="\n\n")
    if results["traces"]:
        rows = [
            [name, number(run["seconds"]), *map(number, map(run["report"].get, _TRACE_FIGURES))]
            for name, run in results["traces"].items()
        ]
        table(["TRACE", "SECONDS", *_TRACE_FIGURES.values()], rows, range(1, 7))
    show_targets(results)


def show_targets(results: Mapping[str, Any]) -> None:
    rows = [
        [t["workload"], t["figure"], number(t["measured"]), t["wanted"], _verdict(t["met"])]
        for t in results["targets"]
    ]
    table(["WORKLOAD", "FIGURE", "MEASURED", "TARGET", "RESULT"], rows, range(2, 3))
    if results["scale"] != 1:
        print("The workloads' targets are for scale 1, so here a miss does not fail the run.")


def _workloads(workloads: Mapping[str, Any]) -> None:
    rows = []
    for name, result in workloads.items():
        for scheduler in (each for each in SCHEDULERS if each in result):
            figures = result[scheduler]
            extras = [
                text.format(number(figures[k])) for k, text in _EXTRAS.items() if k in figures
            ]
            numbers = [number(figures.get(key)) for key in _FIGURES]
            rows.append(
                [name if scheduler == "corral" else "", scheduler, *numbers, ", ".join(extras)]
            )
        if name in YUNIKORN:
            rows.append(["", "YuniKorn", *[""] * len(_FIGURES), f"quoted: {YUNIKORN[name]}"])
    table(["WORKLOAD", "SCHEDULER", *_FIGURES.values(), "ALSO"], rows, range(2, 6))


def table(titles: Sequence[str], rows: Sequence[Sequence[str]], numeric: range) -> None:
    print_table(
        [Column(title, [row[i] for row in rows], i in numeric) for i, title in enumerate(titles)]
    )
    print()


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:.2f}"
