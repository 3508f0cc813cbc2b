"""`corral serve`: the core as a process."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from corral.access import ClientCa, Insecure, Protection, TlsCert, TlsKey, Tokens
from corral.logs import Format, Level, LogFormat, LogLevel, log_to_stderr
from corral.options import (
    DEFAULT_ADDRESS,
    DEFAULT_HTTP,
    HttpAddress,
    RecordFile,
    RecordSize,
    Seed,
    destination,
    file_option,
    require_unicode,
)
from corral.terminal import Interrupted, UserError, run

if TYPE_CHECKING:
    from corral_core.config import Config
    from corral_core.server import Core
    from corral_core.server.access import Gate
    from corral_core.server.http.monitoring import Shim
    from corral_core.server.recording.format import Destination

log = logging.getLogger("corral")

# What Go's strconv.ParseBool takes, and so what YuniKorn does.
_TRUE = ("1", "t", "T", "true", "True", "TRUE")
_FALSE = ("0", "f", "F", "false", "False", "FALSE")


def serve(
    config: Annotated[
        Path | None,
        file_option(help="A queues.yaml, or a ConfigMap that holds one. Reloaded when it changes."),
    ] = None,
    last_config: Annotated[
        Path | None,
        file_option(
            help="Keep a copy of each good --config here, and start from it if that is bad."
        ),
    ] = None,
    listen: Annotated[
        str, typer.Option(metavar="ADDR", help="Where to serve gRPC. Port 0 takes a free one.")
    ] = DEFAULT_ADDRESS,
    http: HttpAddress = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    client_ca: ClientCa = None,
    tokens: Tokens = None,
    insecure: Insecure = False,
    seed: Seed = 0,
    record: RecordFile = None,
    record_size: RecordSize = None,
    log_level: LogLevel = Level.INFO,
    log_format: LogFormat = Format.TEXT,
) -> None:
    """Run the scheduler core until SIGINT or SIGTERM.

    A config that a resource manager sends as it registers wins over --config.

    DISABLE_RESERVATION=true in the environment turns node reservations off.
    """
    require_unicode(listen, http or "")
    if last_config and (not config or os.path.realpath(config) == os.path.realpath(last_config)):
        raise UserError("--last-config needs --config, and must be another file")
    with suppress(Interrupted):
        log_to_stderr(log_level, log_format)
        protection = Protection(tls_cert, tls_key, client_ca, tokens, insecure)
        to = destination(record, record_size)
        run(_serve(config, last_config, listen, http, seed, to, protection))


async def _serve(
    config_path: Path | None,
    copy: Path | None,
    wanted_address: str,
    http: str | None,
    seed: int,
    record: "Destination | None",
    protection: Protection,
) -> None:
    import asyncio

    from corral_core.server import tune_garbage_collector
    from corral_core.server.config_file import read_config, watch_config
    from corral_core.server.last_config import keeping, read_or_fall_back

    gate = protection.gate(wanted_address, http)
    config = None
    if config_path:
        config = read_or_fall_back(config_path, copy) if copy else read_config(config_path)
    tune_garbage_collector()
    await asyncio.sleep(0)  # A signal during the imports lands here, not in gRPC's start-up.
    async with (
        gate,
        running_core(wanted_address, http, config, seed, record, gate=gate) as core,
        asyncio.TaskGroup() as tasks,
    ):
        if config_path:
            apply = keeping(core.set_config, copy) if copy else core.set_config
            tasks.create_task(watch_config(config_path, apply))
        else:
            log.warning("no --config: a resource manager that brings none gets no quotas")
        await core.failed()


@asynccontextmanager
async def running_core(
    wanted_address: str,
    http: str | None,
    config: "Config | None" = None,
    seed: int = 0,
    record: "Destination | None" = None,
    shim: "Shim | None" = None,
    gate: "Gate | None" = None,
) -> AsyncIterator["Core"]:
    from corral_core.server import Core, ListenError, listen

    try:
        async with (
            Core(config, seed=seed, reservations=_reservations_wanted(), record=record) as core,
            listen(core, wanted_address, gate) as address,
            serving_http(core, http, shim, gate),
        ):
            log.info("listening on %s", address)
            yield core
    except ListenError as error:
        raise UserError(str(error)) from None


@asynccontextmanager
async def serving_http(
    core: "Core | None", wanted: str | None, shim: "Shim | None" = None, gate: "Gate | None" = None
) -> AsyncIterator[str]:
    """Yields the address. Only one that was asked for is worth not scheduling for."""
    from corral_core.server import ListenError
    from corral_core.server.http import listen_http

    async with AsyncExitStack() as stack:
        try:
            first = DEFAULT_HTTP if wanted is None else wanted
            address = await stack.enter_async_context(listen_http(core, first, shim, gate))
        except ListenError as error:
            if wanted is not None:
                raise UserError(str(error)) from None
            log.warning("%s; taking a free port", error)
            address = await stack.enter_async_context(listen_http(core, "127.0.0.1:0", shim, gate))
        log.info("serving HTTP at %s://%s", "https" if gate and gate.tls else "http", address)
        yield address


def _reservations_wanted() -> bool:
    value = os.environ.get("DISABLE_RESERVATION", "")
    if value in _TRUE:
        log.info("reservations are off, because DISABLE_RESERVATION is %s", value)
    elif value and value not in _FALSE:
        log.warning("ignoring DISABLE_RESERVATION=%s, which is neither true nor false", value)
    return value not in _TRUE
