"""Options that several commands share."""

from typing import Annotated

import typer

from corral.terminal import UserError, plain

DEFAULT_ADDRESS = "127.0.0.1:9090"
DEFAULT_HTTP = "127.0.0.1:9080"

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
ResourceManagerId = Annotated[
    str,
    typer.Option("--rm", metavar="ID", show_default=False, help="Only this resource manager."),
]
Seed = Annotated[int, typer.Option(metavar="N", help="Seed for all that is random.")]


def require_unicode(*arguments: str) -> None:
    """A command line can hold any bytes, and gRPC cannot."""
    for argument in arguments:
        try:
            argument.encode()
        except UnicodeEncodeError:
            raise UserError(f"'{plain(argument)}' is not UTF-8 text") from None
