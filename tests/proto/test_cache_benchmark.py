import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_cache_evaluates_each_real_filter_once_for_a_node():
    command = [sys.executable, "-m", "benchmarks.cache", "--scale", "0.02", "--json"]
    output = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=True)
    results = json.loads(output.stdout)
    assert list(results) == ["shared", "distinct"]
    for result in results.values():
        evaluations = {title: cost["evaluations"] for title, cost in result["costs"].items()}
        assert evaluations["cache"] == result["filters"] * result["nodes"]
        assert evaluations["cache"] < evaluations["no cache"]
        assert evaluations["then a heartbeat from each node"] == 0
