"""The figures by which runs are compared, in the terminal and on the page."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from corral.wording import in_order, label, span

if TYPE_CHECKING:
    from corral_mock.simulator import Report, Timeline
    from corral_mock.traces import Job, Node, Trace

FATES = {"too_large": "too large", "rejected": "rejected", "unplaced": "not placed"}


@dataclass(frozen=True)
class Experiment:
    """What the runs have in common."""

    nodes: "Trace[Node]"
    jobs: "Trace[Job]"
    seed: int
    fill: int | None
    batch: int

    @property
    def skipped(self) -> int:
        return self.nodes.skipped + self.jobs.skipped


@dataclass(frozen=True)
class Run:
    name: str  # Of its config.
    report: "Report"
    timeline: "Timeline | None"


@dataclass(frozen=True)
class Figure:
    title: str
    values: Sequence[float | None]
    show: Callable[[float], str] = "{:,}".format
    better: int = 0  # 1 if more is, and -1 if less is.

    def cells(self) -> list[str]:
        return ["-" if value is None else self.show(value) for value in self.values]

    def best(self) -> str | None:
        """The cell to point out, if they differ."""
        known = [value for value in self.values if value is not None]
        if not self.better or len(set(map(self.show, known))) < 2:
            return None
        return self.show(max(known, key=lambda value: self.better * value))


def figures(runs: Sequence[Run], *, filled: bool) -> Iterator[Figure]:
    def of(field: str) -> list[float | None]:
        return [getattr(run.report, field) for run in runs]

    percent = "{:.1f}%".format
    if filled:
        yield Figure("GPUs allocated", of("gpu_allocation_percent"), "{:.2f}%".format, 1)
    yield Figure("Placed" if filled else "Completed", of("started"), better=1)
    for fate, words in FATES.items():
        if any(of(fate)):
            yield Figure(words.capitalize(), of(fate), better=-1)
    if not filled:
        yield Figure("Mean wait", of("mean_wait_s"), span, -1)
        yield Figure("Longest wait", of("max_wait_s"), span, -1)
        yield Figure("Mean bounded slowdown", of("mean_bounded_slowdown"), "{:,.2f}".format, -1)
        yield Figure("Simulated time", of("makespan_s"), span, -1)
    for name in in_order(runs[0].report.utilization_percent):
        shares = [run.report.utilization_percent[name] for run in runs]
        yield Figure(f"Utilisation of {resource_name(name)}", shares, percent, 1)
    if timelines := [run.timeline for run in runs if run.timeline]:
        shares = [100 * timeline.mean_stranded() for timeline in timelines]
        yield Figure("Mean fragmentation", shares, percent, -1)
    if any(of("evictions")):
        yield Figure("Evictions", of("evictions"), better=-1)
        yield Figure("Work lost", of("lost_run_s"), span, -1)


def resource_name(name: str) -> str:
    return "GPU" if name == "gpu_milli" else label(name)


def notes_of(runs: Sequence[Run]) -> list[str]:
    """One that does not hold for all the runs names its own."""
    notes = [
        note if all(note in other.report.notes for other in runs) else f"{run.name}: {note}"
        for run in runs
        for note in run.report.notes
    ]
    return list(dict.fromkeys(notes))
