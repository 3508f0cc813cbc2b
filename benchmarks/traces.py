"""Times `corral simulate` on real traces, which are not part of this repository."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks.processes import CORRAL
from benchmarks.verify import BenchmarkError

BATCH_CONFIG = Path(__file__).parent.parent / "examples" / "batch.yaml"
OPENB_NODES = "openb_node_list_gpu_node.csv"
OPENB_PODS = {name: f"openb_pod_list_{name}.csv" for name in ("default", "gpuspec33")}

Run = dict[str, Any]


def kth(log: Path) -> dict[str, Run]:
    files = ["--nodes", "100", "--jobs", str(log)]
    return {"kth": _twice(files), "kth batch": _twice([*files, "--config", str(BATCH_CONFIG)])}


def _twice(arguments: list[str]) -> Run:
    """To see that hash order changes nothing. The slower run counts."""
    runs = [simulate(arguments, seed) for seed in (1, 2)]
    (_, first), (_, second) = runs
    return {"seconds": max(runs)[0], "same_output": first == second, "report": json.loads(first)}


def openb(directory: Path) -> dict[str, Run]:
    runs = {}
    for name, pods in OPENB_PODS.items():
        files = ["--nodes", str(directory / OPENB_NODES), "--jobs", str(directory / pods)]
        seconds, output = simulate(files)
        runs[f"openb {name}"] = {"seconds": seconds, "report": json.loads(output)}
    return runs


def simulate(
    arguments: list[str], hash_seed: int = 1, program: Sequence[str] = (CORRAL,)
) -> tuple[float, bytes]:
    env = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
    start = perf_counter()
    done = subprocess.run(
        [*program, "simulate", "--json", *arguments], env=env, capture_output=True
    )
    if done.returncode:
        raise BenchmarkError(f"corral simulate failed:\n{done.stderr.decode()}")
    return perf_counter() - start, done.stdout
