"""The flags for TLS and credentials, of the commands that serve and of those that ask."""

import functools
import inspect
import logging
import socket
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from corral.options import file_option, require_unicode
from corral.terminal import UserError, plain

if TYPE_CHECKING:
    from corral_core.server.access import Gate
    from corral_proto.credentials import Credentials

log = logging.getLogger("corral")


TlsCert = Annotated[
    Path | None, file_option("--tls-cert", help="Serve TLS with this certificate chain.")
]
TlsKey = Annotated[Path | None, file_option("--tls-key", help="The key of --tls-cert.")]
ClientCa = Annotated[
    Path | None, file_option("--client-ca", help="Admit clients certified by this authority.")
]
Tokens = Annotated[
    Path | None,
    file_option(
        "--tokens", help="Admit the tokens in this file, each a line of TOKEN ROLE [NAME]."
    ),
]
Insecure = Annotated[
    bool,
    typer.Option("--insecure", help="Listen beyond loopback without TLS or authentication."),
]

_CLIENT_FILES = {
    "ca": "Use TLS, and trust a core certified by this authority.",
    "cert": "Show the core this certificate.",
    "key": "The key of --core-cert.",
    "token-file": "Show the core the token in this file.",
}
_client_flags: ContextVar[tuple[Any, ...]] = ContextVar("client_flags", default=())


def with_credentials(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that `core_credentials` reads to a command that has `--core`."""
    signature = inspect.signature(command)
    if "core" not in signature.parameters:
        return command
    added: dict[str, Any] = {}
    for flag, text in _CLIENT_FILES.items():
        name = f"core_{flag.replace('-', '_')}"
        option = file_option(f"--core-{flag}", help=text, envvar=f"CORRAL_{name.upper()}")
        added[name] = Annotated[Path | None, option]
    added["core_server_name"] = Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            envvar="CORRAL_CORE_SERVER_NAME",
            help="The name in the core's certificate, if it is not that in --core.",
        ),
    ]

    @functools.wraps(command)
    def extended(**flags: Any) -> None:
        _client_flags.set(tuple(flags.pop(name) for name in added))
        command(**flags)

    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in added.items()
    ]
    whole = signature.replace(parameters=[*signature.parameters.values(), *parameters])
    extended.__signature__ = whole  # type: ignore[attr-defined]
    extended.__annotations__ = command.__annotations__ | added
    return extended


def core_credentials() -> "Credentials":
    """Those that the running command was given."""
    from corral_proto.credentials import Credentials

    flags = _client_flags.get()
    require_unicode(*(flag for flag in flags if isinstance(flag, str)))
    return Credentials(*flags)


class Protection(NamedTuple):
    """The flags of a command that serves."""

    certificate: Path | None
    key: Path | None
    client_authority: Path | None
    tokens: Path | None
    insecure: bool

    def gate(self, *addresses: str | None) -> "Gate":
        from corral_core.server.access import Gate

        gate = Gate(self.certificate, self.key, self.client_authority, self.tokens)
        check_exposure(gate, self.insecure, *addresses)
        return gate


def check_exposure(gate: "Gate | None", insecure: bool, *addresses: str | None) -> None:
    """Before anything listens."""
    lacks = {
        "authentication": "" if gate and gate.authenticates else "--tokens or --client-ca",
        "encryption": "" if gate and gate.tls else "--tls-cert and --tls-key",
    }
    missing = " or ".join(what for what, flags in lacks.items() if flags)
    for address in filter(None, addresses):
        if not missing or on_loopback(address):
            continue
        fault = f"{plain(address)} is not loopback, and there is no {missing}"
        if not insecure:
            cure = f"Give {', with '.join(filter(None, lacks.values()))}. " if gate else ""
            raise UserError(f"{fault}\n{cure}To listen there all the same, add --insecure.")
        log.warning("%s", fault)


def on_loopback(address: str) -> bool:
    from corral_proto.credentials import is_loopback

    return is_loopback(_split(address)[0])


def open_port(address: str) -> socket.socket:
    """For the shim's HTTPS servers."""
    from corral_proto.tls_server import bind, why_not_bound

    try:
        return bind(*_split(address))
    except (OSError, ValueError) as error:
        raise UserError(f"cannot listen on {address!r}: {why_not_bound(error)}") from None


def _split(address: str) -> tuple[str, int]:
    from corral_core.server.listener import ListenError, split_address

    try:
        return split_address(address)
    except ListenError as error:
        raise UserError(str(error)) from None
