"""What the core must reach at full scale on a two-core machine."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

RATES = {
    "identical": 50_000,
    "packed": 50_000,
    "identical-counts": 100_000,
    "packed-counts": 100_000,
    "mixed": 35_000,
    "gangs": 15_000,
    "unique": 15_000,
    "chips": 5_000,
}
# Each must reach half of the other's rate.
RELATIVE = {"large": "identical", "huge": "mixed"}
KTH_JOBS = 28_475
# With examples/batch.yaml.
KTH_SLOWDOWN = 60
KTH_LONGEST_WAIT_H = 85
_LARGE_JOBS = ("rows", "sharing", "blocks", "tightest")
# The workload (None for all), the figure, its name, and what it must stay under.
_CEILINGS = (
    ("preempt", "preempt_ms", "asks to releases, ms", 250),
    ("preempt-cpu", "preempt_ms", "asks to releases, ms", 250),
    *((name, "place_ms", "asks to allocations, ms", 500) for name in _LARGE_JOBS),
    ("trickle", "p99_ms", "p99, ms", 2),
    ("full", "idle_percent", "idle CPU, % of a core", 1),
    ("full", "refill_ms", "refill, ms", 100),
    ("large", "peak_mib", "peak memory, MiB", 1024),
    ("huge", "peak_mib", "peak memory, MiB", 2048),
    (None, "health_ms", "slowest health check, ms", 250),
)


@dataclass(frozen=True)
class Target:
    workload: str
    figure: str
    measured: float
    wanted: str
    met: bool


def under(workload: str, figure: str, measured: float, most: float) -> Target:
    return Target(workload, figure, measured, f"< {most:,}", measured < most)


def at_least(workload: str, figure: str, measured: float, least: float) -> Target:
    return Target(workload, figure, measured, f">= {least:,}", measured >= least)


def exactly(workload: str, figure: str, measured: int, wanted: int) -> Target:
    return Target(workload, figure, measured, f"= {wanted:,}", measured == wanted)


def for_workloads(results: Mapping[str, Any]) -> Iterator[Target]:
    for name, result in results.items():
        figures = result["corral"]
        rate = figures.get("per_s")
        if name in RATES:
            yield at_least(name, "allocations/s", rate, RATES[name])
        if other := RELATIVE.get(name):
            percent = 100 * rate / results[other]["corral"]["per_s"]
            yield at_least(name, f"% of {other}'s rate", percent, 50)
        for workload, key, label, most in _CEILINGS:
            if workload in (name, None):
                yield under(name, label, figures[key], most)


def for_traces(runs: Mapping[str, Any]) -> Iterator[Target]:
    for name, run in runs.items():
        report = run["report"]
        if name == "kth batch":
            for figure, value, most in (
                ("mean bounded slowdown", report["mean_bounded_slowdown"], KTH_SLOWDOWN),
                ("longest wait, h", report["max_wait_s"] / 3600, KTH_LONGEST_WAIT_H),
            ):
                yield Target(name, figure, value, f"<= {most}", value <= most)
        if name in ("kth", "kth batch"):
            done, outputs = report["completed"], 1 if run["same_output"] else 2
            yield under(name, "seconds", run["seconds"], 20)
            yield exactly(name, "jobs completed", done, KTH_JOBS)
            yield exactly(name, "distinct outputs of two runs", outputs, 1)
        else:
            ended = sum(report[fate] for fate in ("completed", "too_large", "rejected"))
            jobs = report["jobs"]
            yield exactly(name, "jobs seen to the end", ended, jobs)
