"""Where the page goes."""

import os
from collections.abc import Sequence
from pathlib import Path

from corral.report.figures import Experiment, Run
from corral.terminal import UserError, err, plain
from corral.wording import count


def check_target(path: Path, inputs: Sequence[Path]) -> None:
    """Ahead of the runs, which may take long."""
    problem = ""
    try:
        if path.is_dir():
            problem = "it is a directory"
        elif not path.parent.is_dir():
            problem = "its directory does not exist"
        elif not os.access(path if path.exists() else path.parent, os.W_OK):
            problem = "it cannot be written"
        elif path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
            problem = "it is one of the inputs"
    except OSError as error:
        problem = error.strerror or str(error)
    if problem:
        raise UserError(f"--report {plain(str(path))}: {problem}")


def write_report(path: Path, title: str, experiment: Experiment, runs: Sequence[Run]) -> None:
    from corral.report.page import page
    from corral_mock.traces.model import GPU_MILLI

    first, gpus = runs[0].report, None
    work = f"{count(first.jobs, 'job')} on {count(first.nodes, 'node')}"
    facts = f"Replayed {work}"
    if experiment.fill is not None:
        gpus = sum(node.resources.get(GPU_MILLI, 0) for node in experiment.nodes.items)
        facts = f"Offered {work}, until they asked for {experiment.fill}% of the GPUs"
    facts += f", with seed {experiment.seed}."
    if experiment.skipped:
        facts += f" Skipped {count(experiment.skipped, 'bad row')}."
    try:
        path.write_text(page(runs, title, facts, gpus), encoding="utf-8")
    except OSError as error:
        raise UserError(f"--report {plain(str(path))}: {error.strerror or error}") from None
    err.out(f"Wrote {plain(str(path))}")
