"""What the commands that talk to Kubernetes share."""

import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from corral.options import file_option
from corral.terminal import UserError, plain

if TYPE_CHECKING:
    from corral_k8s.api import Credentials

log = logging.getLogger("corral")

DEFAULT_NAMES = ("corral", "yunikorn")
DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")

Kubeconfig = Annotated[
    Path | None,
    file_option(help="By default $KUBECONFIG, the pod's service account, or ~/.kube/config."),
]
Namespace = Annotated[
    str | None,
    typer.Option(
        metavar="NS",
        envvar="NAMESPACE",
        help="Where the ConfigMaps are. By default its own namespace, or else 'default'.",
    ),
]


def sign_in(kubeconfig: Path | None, namespace: str | None) -> tuple["Credentials", str]:
    """Also gives the namespace to use."""
    from corral_k8s.api import CredentialsError, load_credentials

    try:
        credentials = load_credentials(kubeconfig)
    except CredentialsError as error:
        raise UserError(str(error)) from None
    namespace = namespace or credentials.namespace or "default"
    check_namespace(namespace)
    return credentials, namespace


def check_namespace(name: str) -> None:
    if not DNS_LABEL.fullmatch(name):
        raise UserError(f"'{plain(name)}' is not a namespace: use a-z, 0-9 and '-', at most 63")


def config_fault(text: str, name: str) -> str:
    from corral_core.config import ConfigError, parse_config

    try:
        config = parse_config(text, name)
    except ConfigError as error:
        return "; ".join(map(str, error.problems))
    if all(partition.name != "default" for partition in config.partitions):
        return f"{name}: pods go to the partition named default, and there is none"
    for warning in config.warnings:
        log.warning("%s", warning)
    return ""


def without_secrets(text: str) -> str:
    """The config as the core keeps it."""
    from corral_core.config import parse_config
    from corral_core.config.secrets import may_hold_one

    return parse_config(text).text if may_hold_one(text) else text
