"""The long fault run. tests/k8s/faults has its parts, and docs/developing.md its rules."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from time import perf_counter
from typing import Any

import uvloop

from benchmarks.report import number, table
from benchmarks.targets import Target
from benchmarks.verify import BenchmarkError
from tests.k8s.control_plane import ControlPlane
from tests.k8s.faults import run as harness

NAME = "faults"
FAULTS = 200


def run(seed: int, scale: float) -> dict[str, Any]:
    """The logs and the history are kept if it fails."""
    directory, begun = Path(tempfile.mkdtemp(prefix="corral-faults-")), perf_counter()

    def tell(text: str) -> None:
        print(f"{perf_counter() - begun:4.0f} s {text}", file=sys.stderr)

    tell(f"seed {seed}, with logs in {directory}")
    with ControlPlane(directory) as plane:
        outcome = uvloop.run(harness.run(plane, harness.Plan(seed, round(FAULTS * scale)), tell))
    if outcome.violations:
        found = "\n".join(outcome.violations)
        raise BenchmarkError(f"with seed {seed}:\n{found}\nThe history is in {directory}")
    shutil.rmtree(directory)
    counts = {"struck": dict(outcome.struck), "seen": dict(outcome.seen)}
    return {"seed": seed, "seconds": perf_counter() - begun, "rounds": outcome.rounds, **counts}


def targets(result: Mapping[str, Any]) -> Iterator[Target]:
    struck = sum(result["struck"].values())
    yield Target(NAME, "faults with no violation", struck, f">= {FAULTS}", struck >= FAULTS)
    seen = sum(feature in result["seen"] for feature in harness.FEATURES)
    wanted = len(harness.FEATURES)
    yield Target(NAME, "features in play", seen, f"= {wanted}", seen == wanted)


def show(result: Mapping[str, Any]) -> None:
    for title, key in ("FAULT", "struck"), ("IN THE HISTORY", "seen"):
        rows = [[name, number(count)] for name, count in sorted(result[key].items())]
        table([title, "TIMES"], rows, range(1, 2))
    print(
        "Seed {seed}: {rounds} rounds in {seconds:.0f} s, with no violation.\n".format_map(result)
    )
