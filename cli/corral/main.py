"""The `corral` command. Each subcommand imports what is heavy itself, so that --help is quick."""

import io
import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from corral.terminal import STOP_SIGNALS, UserError, err, interrupt, plain

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("corral", version("corral-scheduler"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A scheduler for shared batch and AI clusters that speaks YuniKorn's protocol."""


def main() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(prog_name="corral")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except UserError as error:
        _fail(f"error: {error}")
    except Exception as error:
        from corral_core.config import ConfigError

        if not isinstance(error, ConfigError):
            raise
        _fail(str(error))


def _fail(message: str) -> NoReturn:
    err.out("\n".join(map(plain, message.split("\n"))))
    sys.exit(1)
