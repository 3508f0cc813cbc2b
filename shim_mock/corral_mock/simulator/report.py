"""The figures of one experiment. None of them depends on the wall clock."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from corral_mock.traces.model import SECOND_NS

# The usual bound, which keeps very short jobs from dominating the mean.
SLOWDOWN_BOUND_NS = 10 * SECOND_NS
MAX_REASONS = 20
MAX_EXAMPLES = 3

Fate = Literal["too_large", "rejected", "unplaced"]


@dataclass
class Reason:
    """Why some jobs never started."""

    fate: Fate
    reason: str
    jobs: int = 0
    examples: list[str] = field(default_factory=list)


@dataclass
class Report:
    nodes: int
    jobs: int
    started: int
    completed: int
    # Each job that did not start is in one of these three.
    too_large: int
    rejected: int
    unplaced: int
    # Over the jobs that started; None if none did.
    mean_wait_s: float | None
    max_wait_s: float | None
    mean_bounded_slowdown: float | None
    # From the first submission to the last end.
    makespan_s: float
    utilization_percent: dict[str, float]
    # Jobs that ran past their requested time.
    overran: int
    # How often a job was stopped to start again, and for how long those attempts had run.
    evictions: int
    lost_run_s: float
    # The part of utilization_percent that those attempts took.
    lost_work_percent: dict[str, float]
    # The commonest.
    reasons: list[Reason]
    # What the figures do not take into account.
    notes: list[str]
    gpu_allocation_percent: float | None = None


class Tally:
    """Running totals, so that a finished job takes no memory."""

    def __init__(self) -> None:
        self.started = self.completed = self.overran = 0
        self._evictions = self._lost_ns = 0
        self.fates: Counter[Fate] = Counter()
        self._wait_ns = self._max_wait_ns = 0
        self._slowdown = 0.0
        self._reasons: dict[tuple[Fate, str], Reason] = {}

    def start(self, wait_ns: int, run_ns: int) -> None:
        self.started += 1
        self._wait_ns += wait_ns
        self._max_wait_ns = max(self._max_wait_ns, wait_ns)
        self._slowdown += max(1.0, (wait_ns + run_ns) / max(run_ns, SLOWDOWN_BOUND_NS))

    def evict(self, ran_ns: int) -> None:
        self._evictions += 1
        self._lost_ns += ran_ns

    def give_up(self, job_id: str, fate: Fate, reason: str) -> None:
        self.fates[fate] += 1
        entry = self._reasons.setdefault((fate, reason), Reason(fate, reason))
        entry.jobs += 1
        if len(entry.examples) < MAX_EXAMPLES:
            entry.examples.append(job_id)

    def report(
        self,
        nodes: int,
        jobs: int,
        makespan_ns: int,
        used: Mapping[str, float],
        lost: Mapping[str, float],
        notes: list[str],
    ) -> Report:
        """`used` is the fraction of each resource that was allocated, and `lost` a part of it."""
        started = self.started
        return Report(
            nodes=nodes,
            jobs=jobs,
            started=started,
            completed=self.completed,
            too_large=self.fates["too_large"],
            rejected=self.fates["rejected"],
            unplaced=self.fates["unplaced"],
            mean_wait_s=round(self._wait_ns / started / SECOND_NS, 3) if started else None,
            max_wait_s=round(self._max_wait_ns / SECOND_NS, 3) if started else None,
            mean_bounded_slowdown=round(self._slowdown / started, 3) if started else None,
            makespan_s=round(makespan_ns / SECOND_NS, 3),
            utilization_percent={name: round(100 * used[name], 3) for name in sorted(used)},
            overran=self.overran,
            evictions=self._evictions,
            lost_run_s=round(self._lost_ns / SECOND_NS, 3),
            lost_work_percent={name: round(100 * lost.get(name, 0.0), 3) for name in sorted(used)},
            reasons=sorted(self._reasons.values(), key=lambda entry: -entry.jobs)[:MAX_REASONS],
            notes=notes,
        )
