"""What `replay` prints."""

from collections.abc import Callable
from datetime import UTC, datetime
from importlib.metadata import version

from msgspec import to_builtins

from corral.table import Column, print_table
from corral.terminal import out, plain
from corral.wording import count, span
from corral_core.server.recording.comparison import Comparison, Figures
from corral_core.server.recording.reader import Recording
from corral_core.server.recording.replay import Replay

_RUNS = ("RECORDED", "SAME CONFIG", "NEW CONFIG")
_ROWS: dict[str, Callable[[Figures], str]] = {
    "tasks started": lambda figures: f"{figures.started:,}",
    "finished": lambda figures: f"{figures.finished:,}",
    "still waiting": lambda figures: f"{figures.waiting:,}",
    "rejected": lambda figures: f"{figures.rejected:,}",
    "mean wait": lambda figures: _span(figures.mean_wait_s),
    "longest wait": lambda figures: _span(figures.max_wait_s),
    "evictions": lambda figures: f"{figures.evictions:,}",
    "work lost": lambda figures: _span(figures.lost_s),
}


def moment(time_ns: int) -> str:
    """In a form that --at takes. It is rounded up, so as to include what happened then."""
    seconds, milliseconds = divmod(-(-time_ns // 10**6), 1000)
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{milliseconds:03}Z"
    except (ValueError, OverflowError, OSError):
        return str(seconds)


def _span(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 60 else span(seconds)


def replay_json(recording: Recording, done: Replay) -> dict[str, object]:
    return {
        "identical": done.difference is None,
        "start_ns": done.start_ns,
        "end_ns": done.now_ns,
        "calls": done.calls,
        "decisions": done.decisions.total(),
        "allocations": done.decisions["placed"],
        "cut_short": recording.cut_short,
        "release": recording.release,
        "internal_errors": done.faults,
        "difference": to_builtins(done.difference),
    }


def print_replay(recording: Recording, done: Replay) -> None:
    decisions, length = count(done.decisions.total(), "decision"), done.now_ns - done.start_ns
    out.out(
        f"Replayed {count(done.calls, 'call')}, from {moment(done.start_ns)} "
        f"to {moment(done.now_ns)} ({_span(length / 1e9)})."
    )
    if recording.cut_short:
        out.out("The file is cut short, and its last, incomplete entry is left out.")
    for fault in done.faults:
        out.out(f"The recorded core had the same internal error, at {plain(fault)}")
    if not (difference := done.difference):
        placed = count(done.decisions["placed"], "allocation")
        out.out(f"Every decision is identical: {decisions}, with {placed}.", style="bold")
        return
    whose = f", for {plain(difference.rm_id)}" if difference.rm_id else ""
    out.out(f"After {decisions}, one differs at line {difference.line}{whose}:", style="bold")
    out.out(f"  recorded  {plain(difference.recorded)}")
    out.out(f"  replayed  {plain(difference.replayed)}")
    if recording.release != (ours := version("corral-scheduler")):
        out.out(f"Corral {plain(recording.release)} recorded it, and this is {ours}.")


def print_comparison(comparison: Comparison) -> None:
    outcomes = comparison.recorded, comparison.same_config, comparison.new_config
    out.line()
    columns = [
        Column(title, [cell(outcome.total) for cell in _ROWS.values()], right=True)
        for title, outcome in zip(_RUNS, outcomes, strict=True)
    ]
    print_table([Column("", list(_ROWS)), *columns])
    if (more := comparison.new_config.total.rejected - comparison.same_config.total.rejected) > 0:
        out.out(
            f"\nThe new config rejects {count(more, 'more task')}. Those do not wait,\n"
            "so the waits look better than they are.",
            style="bold",
        )
    if paths := sorted({path for outcome in outcomes for path in outcome.queues}):
        out.line()
        columns = [
            Column(title, [_queue_cell(outcome.queues.get(path)) for path in paths], right=True)
            for title, outcome in zip(_RUNS, outcomes, strict=True)
        ]
        print_table([Column("MEAN WAIT IN", list(map(plain, paths))), *columns])
    if moved := comparison.moved:
        out.line()
        print_table(
            [
                Column("LONGEST WAIT OF", [plain(each.application_id) for each in moved]),
                Column(_RUNS[1], [_span(each.same_config_s) for each in moved], right=True),
                Column(_RUNS[2], [_span(each.new_config_s) for each in moved], right=True),
            ]
        )
    out.line()
    out.out(
        "In both reruns, work arrives when it did and runs for as long as it did. Waits include\n"
        "those that had not ended. The gap between the first two columns is this model's error."
    )


def _queue_cell(figures: Figures | None) -> str:
    return _span(figures.mean_wait_s) if figures else "-"
