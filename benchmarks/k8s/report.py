"""What the shim must reach at full scale on a two-core machine, and the results as tables."""

from collections.abc import Iterator, Mapping
from typing import Any

from benchmarks.report import number, show_targets, table
from benchmarks.targets import Target

TIMES_KUBE_SCHEDULER = {"plain": 2, "constrained": 10}
SHARE_OF_BARE_BINDINGS = 0.85
FIRST_BIND_S, PEAK_MIB = 30, 1024
_FIGURES = {
    "binds": "BINDS",
    "per_s": "PER S",
    "first_bind_s": "FIRST AT S",
    "events": "EVENTS",
    "cpu_s": "CPU S",
    "peak_mib": "PEAK MIB",
}
_NOTES = """\
Medians of {repeat} run(s) at scale {scale:g}; events are the fewest of all runs.
The rate runs from the first bind to the last. CPU seconds are the scheduler's own, from its
start until its last Scheduled event. kube-scheduler has its client rate limit lifted.
bindings is bare Binding calls, 32 at a time: the limit that the API server sets.
Corral has more in flight, and so can pass it. The rate to reach is 2 times kube-scheduler's on
plain and 10 times on constrained, or 85% of that limit if it is lower."""


def targets(results: Mapping[str, Any]) -> Iterator[Target]:
    for name, result in results.items():
        ours, theirs = result["medians"]["corral"], result["medians"]["kube-scheduler"]
        if name in TIMES_KUBE_SCHEDULER:
            least = min(
                TIMES_KUBE_SCHEDULER[name] * theirs["per_s"],
                SHARE_OF_BARE_BINDINGS * result["medians"]["bindings"]["per_s"],
            )
            yield Target(name, "binds/s", ours["per_s"], f">= {least:,.0f}", ours["per_s"] >= least)
            ceilings = [("CPU seconds", ours["cpu_s"], theirs["cpu_s"])]
        else:
            ceilings = [
                ("first bind, s", ours["first_bind_s"], FIRST_BIND_S),
                ("peak memory, MiB", ours["peak_mib"], PEAK_MIB),
            ]
        for label, measured, most in ceilings:
            yield Target(name, label, measured, f"< {number(most)}", measured < most)
        events, pods = ours["events"], result["pending"]
        yield Target(name, "Scheduled events", events, f"= {pods:,}", events == pods)


def show(results: Mapping[str, Any]) -> None:
    rows = [
        [name, contender, *(number(figures.get(key)) for key in _FIGURES)]
        for name, result in results["workloads"].items()
        for contender, figures in result["medians"].items()
    ]
    if rows:
        table(["WORKLOAD", "SCHEDULER", *_FIGURES.values()], rows, range(2, 8))
        print(_NOTES.format_map(results), end="\n\n")
    show_targets(results)
