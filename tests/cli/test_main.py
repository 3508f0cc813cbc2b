import re
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import typer

from corral.commands import app
from tests.cli.process import corral

pytestmark = pytest.mark.slow

COMMANDS = typer.main.get_command(app).commands


async def test_version():
    want = f"corral {version('corral-scheduler')}\n"
    assert (await corral("--version")).out == want
    assert (await corral("-m", "corral", "--version", program=sys.executable)).out == want


@pytest.mark.parametrize("command", COMMANDS)
async def test_help_has_examples(command):
    result = await corral(command, "--help")
    assert result.code == 0
    assert f"  corral {command}" in result.out.partition("Examples:")[2]


async def test_help_imports_nothing_heavy():
    result = await corral("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert "typer" in imported
    assert not imported & {"grpc", "numpy", "corral_core", "corral_proto"}


MISUSES = {
    "no such command": (["schedule"], "No such command"),
    "no such flag": (["validate", "--yaml"], "No such option"),
    "a missing argument": (["validate"], "Missing argument"),
    "a negative duration": (["demo", "--listen", "127.0.0.1:0", "--duration", "-1"], "--duration"),
    "not a duration": (["demo", "--listen", "127.0.0.1:0", "--duration", "nan"], "--duration"),
}


@pytest.mark.parametrize(("arguments", "want"), MISUSES.values(), ids=list(MISUSES))
async def test_misuse_exits_2(arguments, want):
    result = await corral(*arguments)
    assert (result.code, result.out) == (2, "")
    assert want in result.err


def test_the_manual_has_every_flag():
    manual = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    flags = {
        flag
        for name, command in COMMANDS.items()
        if name != "simulate"  # It has a page of its own.
        for parameter in command.params
        for flag in parameter.opts
        if flag.startswith("--")
    }
    assert flags <= set(re.findall(r"--[a-z-]+", manual))
