"""What a history's work waited and lost: as recorded, and when it is run again."""

from collections import defaultdict
from collections.abc import Collection
from heapq import nlargest

from msgspec import Struct

from corral_core.config import Config
from corral_core.config.model import SECOND_NS
from corral_core.server.recording.history import History
from corral_core.server.recording.reader import Recording
from corral_core.server.recording.rerun import Rerun
from corral_core.server.recording.tasks import Fate, Job, Run

_MOVED = 10


class Figures(Struct):
    tasks: int
    started: int
    finished: int
    waiting: int
    rejected: int
    mean_wait_s: float
    max_wait_s: float
    evictions: int
    lost_s: float


class Outcome(Struct):
    total: Figures
    queues: dict[str, Figures]


class Moved(Struct):
    """The longest wait of an application's tasks."""

    rm_id: str
    application_id: str
    same_config_s: float
    new_config_s: float


class Comparison(Struct):
    recorded: Outcome
    same_config: Outcome  # How far this is from `recorded` shows how far to trust the model.
    new_config: Outcome
    moved: list[Moved]


def compare(recording: Recording, past: History, config: Config) -> Comparison:
    """`past` has been run."""
    runs = [Rerun(past, recording.start()[1], each).play() for each in (None, config)]
    outcomes = [_outcome(run, past.now_ns) for run in (past.recorded, *runs)]
    same, new = (_longest_waits_s(run) for run in runs)
    changed = [job for job in same if abs(new[job] - same[job]) >= 1]
    moved = [
        Moved(job.rm_id, job.add.app_id, same[job], new[job])
        for job in nlargest(_MOVED, changed, key=lambda job: abs(new[job] - same[job]))
    ]
    return Comparison(outcomes[0], outcomes[1], outcomes[2], moved)


def _outcome(run: Run, end_ns: int) -> Outcome:
    fates = [fate for fate in run.fates.values() if not fate.put.traits.placeholder]
    by_queue = defaultdict(list)
    for fate in fates:
        fate.move(fate.stage, end_ns)  # Or a config that starves work would look the better.
        by_queue[fate.queue].append(fate)
    return Outcome(_figures(fates), {path: _figures(by_queue[path]) for path in sorted(by_queue)})


def _figures(fates: Collection[Fate]) -> Figures:
    waits_ns = [fate.waited_ns for fate in fates if fate.stage != "rejected"] or [0]
    return Figures(
        tasks=len(fates),
        started=sum(fate.started for fate in fates),
        finished=sum(fate.stage == "finished" for fate in fates),
        waiting=sum(fate.stage == "waiting" for fate in fates),
        rejected=sum(fate.stage == "rejected" for fate in fates),
        mean_wait_s=_seconds(sum(waits_ns) / len(waits_ns)),
        max_wait_s=_seconds(max(waits_ns)),
        evictions=sum(fate.evictions for fate in fates),
        lost_s=_seconds(sum(fate.lost_ns for fate in fates)),
    )


def _longest_waits_s(run: Run) -> dict[Job, float]:
    longest: dict[Job, float] = defaultdict(float)
    for task, fate in run.fates.items():
        if not fate.put.traits.placeholder:
            longest[task.job] = max(longest[task.job], _seconds(fate.waited_ns))
    return longest


def _seconds(span_ns: float) -> float:
    return round(span_ns / SECOND_NS, 3)
