"""`corral admission`: the admission webhook."""

import logging
import re
import socket
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from corral.access import ClientCa, on_loopback, open_port
from corral.kube import DEFAULT_NAMES, DNS_LABEL, Kubeconfig, Namespace, config_fault, sign_in
from corral.logs import Format, Level, LogFormat, LogLevel, log_to_stderr
from corral.options import require_unicode
from corral.terminal import Interrupted, UserError, plain, run

if TYPE_CHECKING:
    from corral_k8s.admission.server import Options
    from corral_k8s.api import Credentials

log = logging.getLogger("corral")

_OBJECT = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")

Listen = Annotated[
    str, typer.Option(metavar="ADDR", help="Where to serve HTTPS. Port 0 takes a free one.")
]
SchedulerNames = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="The scheduler's names, of which pods are given the first. Repeatable. "
        "By default 'corral' and 'yunikorn'.",
    ),
]
Name = Annotated[
    str, typer.Option("--name", metavar="NAME", help="The name of its Service and its Secret.")
]
Webhooks = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        show_default="zz-corral-NAMESPACE-admission",
        help="The two webhook configurations whose CA bundles it keeps.",
    ),
]
Issue = Annotated[
    list[str] | None,
    typer.Option(
        metavar="SERVICE",
        help="Keep a certificate for this Service in the Secret SERVICE-tls. Repeatable.",
    ),
]
IssueTokens = Annotated[
    str | None,
    typer.Option(metavar="SECRET", help="Fill this Secret, once, with a token for each role."),
]
ClusterId = Annotated[
    str, typer.Option(metavar="ID", help="The resource manager that those tokens name.")
]
NoRouting = Annotated[
    bool, typer.Option("--no-routing", help="Leave alone pods that do not name the scheduler.")
]
Insecure = Annotated[
    bool, typer.Option("--insecure", help="Listen beyond loopback without --client-ca.")
]


def admission(
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    listen: Listen = "127.0.0.1:9089",
    scheduler_name: SchedulerNames = None,
    name: Name = "corral-admission",
    webhooks: Webhooks = None,
    issue: Issue = None,
    issue_tokens: IssueTokens = None,
    cluster_id: ClusterId = "mycluster",
    no_routing: NoRouting = False,
    client_ca: ClientCa = None,
    insecure: Insecure = False,
    log_level: LogLevel = Level.INFO,
    log_format: LogFormat = Format.TEXT,
) -> None:
    """Serve the admission webhook until SIGINT or SIGTERM.

    It routes pods to the scheduler, records who made them, and refuses bad gangs and configs.
    """
    names, others = tuple(scheduler_name or DEFAULT_NAMES), issue or []
    require_unicode(listen)
    for flag, values, form in (
        ("--scheduler-name", names, _OBJECT),
        ("--webhooks", [] if webhooks is None else [webhooks], _OBJECT),
        ("--issue-tokens", [] if issue_tokens is None else [issue_tokens], _OBJECT),
        ("--name", [name], DNS_LABEL),
        ("--issue", others, DNS_LABEL),
    ):
        for value in values:
            if not form.fullmatch(value):
                raise UserError(f"{flag} '{plain(value)}' is not a name that Kubernetes takes")
    secrets = [name, issue_tokens, *{f"{each}-tls" for each in others}]
    if len({*secrets}) < len(secrets):
        raise UserError("--name, --issue and --issue-tokens must name different Secrets")
    if not (cluster_id.isprintable() and cluster_id.split() == [cluster_id]):
        raise UserError(f"--cluster-id '{plain(cluster_id)}' must be one word")
    with suppress(Interrupted):
        from corral_k8s.admission.server import Options
        from corral_k8s.certificates.keeper import Tokens
        from corral_proto.keys import Reloaded, parse_keys

        log_to_stderr(log_level, log_format)
        files = {"--client-ca": client_ca}
        trusted = Reloaded(files, lambda text: parse_keys("", "", text)) if client_ca else None
        if not (insecure or client_ca or on_loopback(listen)):
            raise UserError(
                f"{plain(listen)} is not loopback, and there is no authentication\n"
                "Give --client-ca. To listen there all the same, add --insecure."
            )
        with open_port(listen) as listener:
            credentials, home = sign_in(kubeconfig, namespace)
            webhooks = webhooks or f"zz-corral-{home}-admission"
            tokens = Tokens(issue_tokens, cluster_id) if issue_tokens else None
            options = Options(home, names, name, webhooks, others, tokens, not no_routing, trusted)
            run(_serve(credentials, listener, options))


async def _serve(credentials: "Credentials", listener: socket.socket, options: "Options") -> None:
    from corral_k8s.admission.server import run_admission
    from corral_k8s.api import Client

    names = ", ".join(options.scheduler_names)
    log.info("for scheduler names %s; ConfigMaps in %s", names, options.namespace)
    async with Client(credentials) as client:
        await run_admission(client, listener, options, config_fault)
