"""`corral demo`: its options. demo_run.py does the work, and demo_view.py draws it."""

import logging
import math
from contextlib import suppress
from typing import Annotated

import typer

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
from corral.serve import log_to_stderr
from corral.terminal import Interrupted, run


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
    seed: Seed = 0,
    duration: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long to run. 0 is until Ctrl-C.")
    ] = 60,
    record: RecordFile = None,
    record_size: RecordSize = None,
    as_json: AsJson = False,
) -> None:
    """Watch Corral schedule a small, made-up GPU cluster.

    The core and its gRPC are real. A mock shim plays four teams' jobs, and a node that fails.
    """
    if math.isnan(duration):
        raise typer.BadParameter("nan is not a number of seconds.", param_hint="'--duration'")
    addresses = [DEFAULT_ADDRESS, "127.0.0.1:0"] if listen is None else [listen]
    require_unicode(*addresses, http or "")

    async def start() -> None:
        # Imported in here, a signal waits for the imports and does not break one.
        from corral.demo_run import run_demo

        await run_demo(
            addresses, http, seed, duration or math.inf, as_json, destination(record, record_size)
        )

    with suppress(Interrupted):
        log_to_stderr(logging.WARNING)
        run(start())
