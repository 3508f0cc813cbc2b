import os
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.k8s.control_plane import fake_node

pytestmark = pytest.mark.slow


async def test_a_wipe_removes_even_what_has_finalizers(kube):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    pod = {"nodeName": "n", "containers": [{"name": "main", "image": "none"}]}
    space = "/api/v1/namespaces/team"
    await kube.create("/api/v1/namespaces", {"metadata": {"name": "team"}})
    await kube.create("/api/v1/nodes", fake_node("n"))
    await kube.create(f"{space}/persistentvolumeclaims", {"metadata": {"name": "c"}, "spec": claim})
    await kube.client.request("POST", f"{space}/pods", {"metadata": {"name": "p"}, "spec": pod})

    await kube.wipe()

    for path in (space, f"{space}/pods/p", f"{space}/persistentvolumeclaims/c", "/api/v1/nodes/n"):
        assert await kube.get(path) is None


def test_the_command_serves_nodes_and_leaves_no_process_even_if_killed(tmp_path):
    command = [sys.executable, "-m", "tests.k8s.control_plane", tmp_path, "--nodes", "2"]
    options = {"cwd": Path(__file__).parents[3], "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            hint = next(line for line in process.stdout if "get pods" in line)
            words = shlex.split(hint.replace("get pods -o wide", "get nodes -o name"))
            listed = subprocess.check_output([*words, f"--cache-dir={tmp_path}/cache"], text=True)
            servers = psutil.Process(process.pid).children()
        finally:
            process.kill()
    assert listed.split() == ["node/node-0", "node/node-1"]
    assert len(servers) == 2
    while not all(map(has_ended, servers)):
        psutil.wait_procs(servers, timeout=0.1)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE  # A container's init may never reap it.
    except psutil.NoSuchProcess:
        return True
