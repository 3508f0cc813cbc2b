"""The manual's commands that the tests do not run, and how each is still checked."""

import importlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

from corral_mock.traces import sacct
from tests.docs.pages import COMMANDS, ROOT
from tests.k8s.control_plane import install

# A pattern for the start of the line, and why it cannot run.
UNRUN = {
    r"docker (build|push) ": "There is no Docker engine, and no registry",
    r"sacct ": "There is no Slurm",
    r"scripts/test\b|\.ci/run\b": "It would run this test again",
    r"scripts/bench(-k8s)?\b": "It takes minutes; tests/benchmarks and tests/k8s run short forms",
    r"\.venv/bin/python -m benchmarks\.(cache|fuzz)\b": "Likewise, in tests/proto and tests/limits",
    r"\.venv/bin/python -m benchmarks\.plots\b": "It writes into the repository",
    r"scripts/control-plane ": "The pages share one, which is started by the same code",
    r"kubectl -n corral (exec|cp|port-forward) ": "With no kubelet, the chart's pods do not run",
    r"kubectl -n corral get secret corral-tokens ": "One of those pods makes that Secret",
    r"corral why \S+ -n |kubectl get explanations ": "One of those pods serves that API",
}
_MODULES = {
    "scripts/bench": "benchmarks.__main__",
    "scripts/bench-k8s": "benchmarks.k8s.__main__",
    "scripts/control-plane": "tests.k8s.control_plane",
}
_DOCKER = {"build": {"-f", "-t"}, "push": set()}
_OURS = re.compile(r"(\.ci|benchmarks|cli|core|docs|examples|proto|scripts|shim_\w+|tests)/\S*")


def reason(command):
    return next((why for start, why in UNRUN.items() if re.match(start, command.text)), None)


def missing_paths(words):
    return [word for word in words if _OURS.fullmatch(word) and not (ROOT / word).exists()]


def check(words):
    """Has the program's own parser read its arguments, where there is one. Nothing is run."""
    assert not missing_paths(words), words
    program, *arguments = words
    if program == "corral":
        COMMANDS[arguments[0]].make_context(arguments[0], arguments[1:])
    elif program in _MODULES:
        _parse(_MODULES[program], arguments)
    elif program == ".venv/bin/python" and arguments[0] == "-m":
        package = (ROOT / arguments[1].replace(".", "/")).is_dir()
        _parse(arguments[1] + ".__main__" * package, arguments[2:])
    elif program == "kubectl":
        end = arguments.index("--") if "--" in arguments else len(arguments)
        asked = [install() / "kubectl", *arguments[:end], "--help"]  # Read after the other flags.
        subprocess.run(asked, env={"KUBECONFIG": os.devnull}, check=True, stdout=subprocess.DEVNULL)
        if inside := arguments[end + 1 :]:
            check(inside)
    elif program == "docker":
        assert {each for each in arguments if each.startswith("-")} <= _DOCKER[arguments[0]]
    elif program == "sacct":
        assert words == shlex.split(sacct.COMMAND.partition(">")[0])
    elif program == "scripts/test":
        assert arguments[:2] == ["-m", "not slow"] or all(map(_OURS.fullmatch, arguments))
    else:
        assert words in ([".ci/run"], ["base64", "-d"]), "say here how to check this"


def _parse(module, arguments):
    parse = importlib.import_module(module)._arguments
    # The traces that a benchmark is given are the reader's own files.
    everything_exists = patch.object(Path, "is_file", return_value=True)
    with patch.object(sys, "argv", [module, *arguments]), everything_exists:
        parse()
