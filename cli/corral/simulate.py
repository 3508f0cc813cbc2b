"""`corral simulate`: a trace through the real core, in virtual time."""

import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from corral.options import AsJson, Seed, file_option
from corral.report.figures import FATES, Experiment, Run, figures, notes_of
from corral.report.writing import check_target, write_report
from corral.table import Column, print_table
from corral.terminal import UserError, err, out, plain, print_json, run
from corral.wording import count, in_order, label, span

if TYPE_CHECKING:
    from corral_core.config.model import Config
    from corral_core.server import Core
    from corral_mock.simulator import Report
    from corral_mock.traces import Job, Node, Trace

PROBLEMS_SHOWN = 20
MAX_CONFIGS = 8  # The page has a colour for each.
_PLACEMENT_HINT = (
    "A job is submitted to its own queue if the trace names one, with that queue or 'default' "
    "as its namespace tag. The config needs a placement rule or a root.default queue that "
    "takes it, and a submitacl that admits its user."
)


def simulate(
    nodes: Annotated[
        str,
        typer.Option(
            metavar="FILE|N",
            help="A CSV of nodes (openb's or Corral's), or a number of one-slot nodes.",
        ),
    ],
    jobs: Annotated[
        Path,
        file_option(
            help="An SWF log, the output of Slurm's sacct, or a CSV of jobs (openb's or Corral's). "
            "It may be gzipped."
        ),
    ],
    config: Annotated[
        list[Path] | None,
        file_option(
            help="A queues.yaml, or a ConfigMap that holds one. Repeat it to compare several."
        ),
    ] = None,
    report: Annotated[Path | None, file_option(help="Also write a page of plots, as HTML.")] = None,
    seed: Seed = 0,
    fill: Annotated[
        int | None,
        typer.Option(
            metavar="PERCENT",
            min=1,
            max=1000,
            help="Pack instead of replaying: offer jobs in random order, with nothing ending, "
            "until they ask for this share of the GPUs.",
        ),
    ] = None,
    batch: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, max=1_000_000, help="With --fill, offer N jobs at a time."
        ),
    ] = 1,
    as_json: AsJson = False,
) -> None:
    """Schedule a list of jobs in virtual time, and report waits and utilisation."""
    from corral_core.server import tune_garbage_collector

    if batch > 1 and fill is None:
        raise UserError("--batch needs --fill: a replay offers each job at its own time")
    configs = _read_configs(config or [])
    if report:
        check_target(report, [Path(nodes), jobs, *(config or [])])
    tune_garbage_collector()
    node_trace, job_trace = _read_traces(nodes, jobs)
    if fill is None and not job_trace.timed:
        raise UserError(f"{jobs}: it has no creation_time and deletion_time, so it needs --fill")
    experiment = Experiment(node_trace, job_trace, seed, fill, batch)
    runs = [run(_simulate(experiment, *each, plotted=bool(report))) for each in configs]
    if as_json:
        results = [_result(experiment, each.report) for each in runs]
        named = [{"config": each.name} | result for each, result in zip(runs, results, strict=True)]
        print_json({"runs": named} if runs[1:] else results[0])
    elif runs[1:]:
        _print_comparison(runs, experiment)
    else:
        _print_summary(runs[0].report, experiment.skipped, fill)
    if report:
        write_report(report, jobs.name, experiment, runs)


def _read_configs(paths: list[Path]) -> "list[tuple[str, Config | None]]":
    """All at the start, so that a mistake in the last does not waste the other runs."""
    from corral_core.server.config_file import read_config

    if len(paths) > MAX_CONFIGS:
        raise UserError(f"at most {MAX_CONFIGS} configs can be compared at once")
    short = len({path.name for path in paths}) == len(set(paths))
    configs = [(path.name if short else str(path), read_config(path)) for path in paths]
    for warning in [warning for _, config in configs for warning in config.warnings]:
        err.out(f"warning: {plain(warning)}")
    return [*configs] or [("default config", None)]


def _result(experiment: Experiment, report: "Report") -> dict[str, Any]:
    result = asdict(report) | {
        "skipped_rows": experiment.skipped,
        "problems": experiment.nodes.problems + experiment.jobs.problems,
    }
    if experiment.fill is None:
        del result["gpu_allocation_percent"]
    return result


def _read_traces(nodes: str, jobs: Path) -> "tuple[Trace[Node], Trace[Job]]":
    from corral_mock.traces import TraceError, read_jobs, read_nodes, slot_nodes

    try:
        is_number = re.fullmatch(r"[+-]?[0-9]{1,30}", nodes)
        node_trace = slot_nodes(int(nodes)) if is_number else read_nodes(Path(nodes))
        _print_problems(node_trace)
        job_trace = read_jobs(jobs, node_trace.items)
        _print_problems(job_trace)
    except TraceError as error:
        raise UserError(str(error)) from None
    return node_trace, job_trace


def _print_problems(trace: "Trace[Any]") -> None:
    for problem in trace.problems[:PROBLEMS_SHOWN]:
        err.out(f"skipped {plain(problem)}")
    if trace.skipped > PROBLEMS_SHOWN:
        err.out(f"skipped {count(trace.skipped - PROBLEMS_SHOWN, 'more row')}")


async def _simulate(
    experiment: Experiment, name: str, config: "Config | None", *, plotted: bool
) -> Run:
    from corral_core.server import Core
    from corral_mock import simulator

    nodes, jobs, seed = experiment.nodes.items, experiment.jobs.items, experiment.seed
    clock, timeline = simulator.VirtualClock(), simulator.Timeline() if plotted else None
    async with Core(config, clock=clock, seed=seed) as core, _explainer(core) as explain:
        with _progress_bar() as progress:
            setup = simulator.Setup(core.connect, clock, nodes, explain, progress, timeline)
            try:
                if experiment.fill is None:
                    report = await simulator.replay(setup, jobs)
                else:
                    report = await simulator.fill(
                        setup, jobs, experiment.fill, seed, experiment.batch
                    )
            except simulator.SimulationError as error:
                raise UserError(plain(str(error))) from None
        report.notes += experiment.jobs.notes + _solver_notes(core)
        return Run(name, report, timeline)


def _solver_notes(core: "Core") -> list[str]:
    tenants = core.engine.scheduler.tenants.values()
    flows = [p.flow for tenant in tenants for p in tenant.partitions.values() if p.flow]
    lost = sum(flow.counts.late + flow.counts.failed for flow in flows)
    text = f"The flow solver was late or failed in {count(lost, 'round')}. Another run may differ."
    return [text] if lost else []


@asynccontextmanager
async def _explainer(core: "Core") -> AsyncIterator[Callable[[str], Awaitable[str]]]:
    """Questions go over gRPC, and most runs have none, so it listens only once there is one."""
    from corral.client import Client, connect
    from corral_core.server import listen

    client: Client | None = None

    async def explain(application: str) -> str:
        nonlocal client
        if client is None:
            address = await stack.enter_async_context(listen(core, "127.0.0.1:0"))
            client = await stack.enter_async_context(connect(address))
        answers = await client.why(application)
        return answers[0].application.reason.message if answers else ""

    async with AsyncExitStack() as stack:
        yield explain


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=err, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("Simulating", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _print_comparison(runs: list[Run], experiment: Experiment) -> None:
    _print_heading(runs[0].report, experiment.fill)
    rows = list(figures(runs, filled=experiment.fill is not None))
    columns = [
        Column(plain(each.name), [row.cells()[index] for row in rows], right=True)
        for index, each in enumerate(runs)
    ]
    print_table([Column("", [row.title for row in rows]), *columns])
    for each in runs:
        _print_reasons(each.report, f" with {plain(each.name)}")
    _print_notes(notes_of(runs), any(each.report.rejected for each in runs))


def _print_heading(report: "Report", fill: int | None) -> None:
    verb = "Replayed" if fill is None else "Offered"
    out.out(f"{verb} {count(report.jobs, 'job')} on {count(report.nodes, 'node')}", style="bold")


def _print_summary(report: "Report", skipped: int, fill: int | None) -> None:
    _print_heading(report, fill)
    for title, value in _summary_rows(report, skipped, fill):
        out.out(f"  {title:<23}{value}")
    _print_reasons(report)
    _print_notes(report.notes, bool(report.rejected))


def _print_reasons(report: "Report", whose: str = "") -> None:
    if report.reasons:
        out.out(f"\nWhy jobs did not start{whose}", style="bold")
    for entry in report.reasons:
        examples = ", ".join(entry.examples) + (", ..." if entry.jobs > len(entry.examples) else "")
        out.out(plain(f"  {entry.jobs:,} {FATES[entry.fate]}: {entry.reason} ({examples})"))
    if rest := report.jobs - report.started - sum(entry.jobs for entry in report.reasons):
        out.out(f"  {rest:,} more, for other reasons")


def _print_notes(notes: list[str], rejected: bool) -> None:
    for note in [*notes, *([_PLACEMENT_HINT] if rejected else [])]:
        out.print(f"\nNote: {plain(note)}")


def _summary_rows(report: "Report", skipped: int, fill: int | None) -> Iterator[tuple[str, str]]:
    yield (
        ("Completed", f"{report.completed:,}")
        if fill is None
        else ("Placed", f"{report.started:,}")
    )
    for fate, words in FATES.items():
        if number := getattr(report, fate):
            yield words.capitalize(), f"{number:,}"
    if skipped:
        yield "Rows skipped", f"{skipped:,}"
    if fill is not None:
        yield "GPUs allocated", f"{report.gpu_allocation_percent:.2f}% with {fill}% asked for"
    elif report.mean_wait_s is not None and report.max_wait_s is not None:
        yield "Mean wait", span(report.mean_wait_s)
        yield "Longest wait", span(report.max_wait_s)
        yield "Mean bounded slowdown", f"{report.mean_bounded_slowdown:.2f}"
        yield "Simulated time", span(report.makespan_s)
    yield "Utilisation", _shares(report.utilization_percent)
    if report.overran:
        yield "Ran past their limit", f"{report.overran:,}"
    if report.evictions:
        yield "Evictions", f"{report.evictions:,}"
        yield "Work lost", f"{span(report.lost_run_s)} of runs: {_shares(report.lost_work_percent)}"


def _shares(percents: dict[str, float]) -> str:
    return ", ".join(f"{percents[name]:.1f}% {label(name)}" for name in in_order(percents))
