"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from corral.terminal import UserError, plain

if TYPE_CHECKING:
    from corral_core.server.recording.format import Destination

DEFAULT_ADDRESS = "127.0.0.1:9090"
DEFAULT_HTTP = "127.0.0.1:9080"
DEFAULT_RECORD_MIB = 1024

AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
CoreAddress = Annotated[
    str, typer.Option("--core", metavar="ADDR", help="The core to ask, as host:port.")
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
    typer.Option(
        "--record",
        metavar="FILE",
        readable=False,  # Opening it gives the better message.
        help="Record the core's inputs for 'corral replay'. Older ones move to FILE.1 and so on.",
    ),
]
RecordSize = Annotated[
    int | None,
    typer.Option(
        "--record-size",
        metavar="MIB",
        min=1,
        show_default=str(DEFAULT_RECORD_MIB),
        help="The most that those files take together.",
    ),
]
ResourceManagerId = Annotated[
    str,
    typer.Option("--rm", metavar="ID", show_default=False, help="Only this resource manager."),
]
Seed = Annotated[int, typer.Option(metavar="N", help="Seed for all that is random.")]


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
