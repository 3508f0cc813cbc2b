"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from corral.terminal import UserError, plain

if TYPE_CHECKING:
    from corral_core.server.recording.format import Destination

DEFAULT_ADDRESS = "127.0.0.1:9090"
# Not for `corral k8s`: a trial run would then take the place of that core's real shim.
CORE_VARIABLE = "CORRAL_CORE"
DEFAULT_HTTP = "127.0.0.1:9080"
DEFAULT_RECORD_MIB = 1024


def file_option(*flags: str, help: str, envvar: str | None = None) -> Any:
    # Not checked here: opening it gives the better message, which can leave out a secret name.
    return typer.Option(*flags, metavar="FILE", readable=False, envvar=envvar, help=help)


def file_argument(help: str, metavar: str = "FILE") -> Any:
    return typer.Argument(metavar=metavar, readable=False, show_default=False, help=help)


AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
CoreAddress = Annotated[
    str,
    typer.Option(
        "--core",
        metavar="ADDR",
        envvar=CORE_VARIABLE,
        help="The core's gRPC address, as host:port.",
    ),
]
HttpAddress = Annotated[
    str | None,
    typer.Option(
        "--http",
        metavar="ADDR",
        show_default=f"{DEFAULT_HTTP}, or a free port",
        help="Where to serve the dashboard, REST and metrics.",
    ),
]
Partition = Annotated[
    str,
    typer.Option("--partition", metavar="NAME", show_default=False, help="Only this partition."),
]
RecordFile = Annotated[
    Path | None,
    file_option(
        "--record",
        help="Record the core's inputs for 'corral replay'. Older files are FILE.1 and so on.",
    ),
]
RecordSize = Annotated[
    int | None,
    typer.Option(
        "--record-size",
        metavar="MIB",
        min=1,
        show_default=str(DEFAULT_RECORD_MIB),
        help="The most that the files of --record take together.",
    ),
]
ResourceManagerId = Annotated[
    str,
    typer.Option("--rm", metavar="ID", show_default=False, help="Only this resource manager."),
]
Seed = Annotated[
    int, typer.Option(metavar="N", help="The same seed gives the same random choices.")
]


def destination(record: Path | None, size_mib: int | None) -> "Destination | None":
    if record is None:
        if size_mib is not None:
            raise UserError("--record-size needs --record")
        return None
    from corral_core.server.recording.format import Destination

    return Destination(record, (size_mib or DEFAULT_RECORD_MIB) * 2**20)


def require_unicode(*arguments: str) -> None:
    """A command line can hold any bytes, and gRPC cannot."""
    for argument in arguments:
        try:
            argument.encode()
        except UnicodeEncodeError:
            raise UserError(f"'{plain(argument)}' is not UTF-8 text") from None
