import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
CONFIG = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues: [{name: small, resources: {max: {vcore: 2}}}]
"""


@pytest.fixture
def simulate(tmp_path):
    def run(arguments, files=None, hash_seed=0):
        for name, text in (files or {}).items():
            (tmp_path / name).write_text(text)
        return subprocess.run(
            [Path(sys.executable).with_name("corral"), "simulate", *arguments.split()],
            cwd=tmp_path,
            env=os.environ | {"PYTHONHASHSEED": str(hash_seed)},
            capture_output=True,
            text=True,
        )

    return run


def test_the_examples_run_to_the_end(simulate):
    files = {name: (EXAMPLES / name).read_text() for name in ("nodes.csv", "jobs.csv")}
    result = simulate("--nodes nodes.csv --jobs jobs.csv", files)
    assert (result.returncode, result.stderr) == (0, "")
    assert "Completed 8 Mean wait" in " ".join(result.stdout.split())


def test_evictions_are_reported(simulate):
    config = CONFIG.replace("max: {vcore: 2}}}", "guaranteed: {vcore: 2}}}, {name: other}")
    jobs = "job,submit_s,run_s,members,queue\na,0,100,4,other\nb,10,60,2,small\n"
    result = simulate("--nodes 4 --jobs j --config c", {"j": jobs, "c": config})
    assert "Evictions 1 Work lost 40s of runs: 20.0% CPU" in " ".join(result.stdout.split())


def test_json_accounts_for_every_row(simulate):
    jobs = (
        "job,submit_s,run_s,members,queue\n"
        "ok,0,10,2,small\nbad,0,soon,1,small\nhuge,0,10,9,small\n"
        "lost,0,10,1,other\ngreedy,0,10,3,small\n"
    )
    result = simulate("--nodes 4 --jobs j --config c --json", {"j": jobs, "c": CONFIG})
    report = json.loads(result.stdout)
    assert (report["jobs"], report["completed"], report["skipped_rows"]) == (4, 1, 1)
    reasons = {reason["fate"]: reason for reason in report["reasons"]}
    assert {fate: reason["examples"] for fate, reason in reasons.items()} == {
        "too_large": ["huge"],
        "rejected": ["lost"],
        "unplaced": ["greedy"],
    }
    assert "root.small" in reasons["unplaced"]["reason"]
    assert result.stderr.startswith("skipped j:3: run_s is 'soon'")


@pytest.mark.parametrize("mode", ["", "--fill 130 --seed 3"])
def test_output_is_the_same_under_any_hash_seed(simulate, mode):
    rng = random.Random(0)
    nodes = "sn,cpu_milli,memory_mib,gpu,model\n"
    nodes += "".join(f"n{i},16000,9999,4,T{3 + i % 3}\n" for i in range(9))
    pods = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time\n"
    for i in range(200):
        pods += (
            f"p{i},{rng.randint(1, 8)}000,512,1,{rng.randint(1, 10)}00,T4|T5,{i // 4},{i + 99}\n"
        )
    arguments, files = f"--nodes n --jobs p --json {mode}", {"n": nodes, "p": pods}
    first, second = (simulate(arguments, files, seed).stdout for seed in (1, 2))
    assert first == second
    report = json.loads(first)
    assert report["started"] > 0
    assert report["notes"] == []
    assert ("gpu_allocation_percent" in report) == bool(mode)


def test_names_cannot_act_on_the_terminal(simulate):
    jobs = "job,submit_s,run_s,members\n\x1b[2J[red]x,0,1,9\n\x1b[2J[red]x,0,1,9\n"
    result = simulate("--nodes 1 --jobs j", {"j": jobs})
    assert "\x1b" not in result.stdout + result.stderr
    assert "[red]x" in result.stdout


MISTAKES = {
    "no such file": ("--nodes 1 --jobs none", "none: No such file"),
    "no nodes": ("--nodes 0 --jobs j", "from 1 to"),
    "the files swapped": ("--nodes j --jobs j", "lists jobs, not nodes"),
    "a bad config": ("--nodes 1 --jobs j --config j", "j:1"),
    "nothing to pack": ("--nodes 1 --jobs j --fill 100", "packs GPUs"),
    "no times to replay": ("--nodes 1 --jobs p", "needs --fill"),
}


@pytest.mark.parametrize(("arguments", "cause"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_gets_a_message(simulate, arguments, cause):
    files = {
        "j": "job,submit_s,run_s\na,0,1\n",
        "p": "name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,1,1,1,1\n",
    }
    result = simulate(f"{arguments} --json", files)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
