import sys
from importlib.metadata import version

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


async def test_help_cuts_no_summary_short():
    listed = " ".join((await corral("--help")).out.split())
    assert all(each.help.partition("\n")[0] in listed for each in COMMANDS.values())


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
