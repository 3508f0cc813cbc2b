"""`corral demo`: its options. demo_run.py does the work, and demo_view.py draws it."""

import math
import os
from contextlib import suppress
from typing import Annotated

import typer

from corral.access import Insecure, check_exposure
from corral.logs import Level, log_to_stderr
from corral.options import (
    DEFAULT_ADDRESS,
    AsJson,
    HttpAddress,
    RecordFile,
    RecordSize,
    Seed,
    destination,
    require_unicode,
)
from corral.terminal import Interrupted, run

UNATTENDED_S = 60


def demo(
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="ADDR",
            show_default=f"{DEFAULT_ADDRESS}, or a free port",
            help="Where the core serves gRPC.",
        ),
    ] = None,
    http: HttpAddress = None,
    insecure: Insecure = False,
    seed: Seed = 0,
    duration: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            min=0,
            show_default=f"0 on a terminal, or else {UNATTENDED_S}",
            help="How long to run. 0 is until Ctrl-C.",
        ),
    ] = None,
    record: RecordFile = None,
    record_size: RecordSize = None,
    as_json: AsJson = False,
) -> None:
    """Watch Corral schedule a made-up GPU cluster, in the dashboard and the terminal.

    The core and its gRPC are real. A mock shim plays six teams' jobs, and some faults.
    """
    if duration is None:
        duration = 0 if os.isatty(0) and os.isatty(1) and not as_json else UNATTENDED_S
    if math.isnan(duration):
        raise typer.BadParameter("nan is not a number of seconds.", param_hint="'--duration'")
    addresses = [DEFAULT_ADDRESS, "127.0.0.1:0"] if listen is None else [listen]
    require_unicode(*addresses, http or "")

    async def start() -> None:
        # Imported in here, a signal waits for the imports and does not break one.
        from corral.demo_run import run_demo

        check_exposure(None, insecure, listen, http)
        await run_demo(
            addresses, http, seed, duration or math.inf, as_json, destination(record, record_size)
        )

    with suppress(Interrupted):
        log_to_stderr(Level.WARNING)
        run(start())
