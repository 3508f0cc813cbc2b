"""`corral k8s`: the Kubernetes shim, with a core of its own or a remote one."""

import logging
import re
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from corral import moving
from corral.access import ClientCa, Insecure, Protection, TlsCert, TlsKey, Tokens, core_credentials
from corral.kube import (
    DEFAULT_NAMES,
    DNS_LABEL,
    Kubeconfig,
    Namespace,
    check_namespace,
    config_fault,
    sign_in,
)
from corral.logs import Format, Level, LogFormat, LogLevel, log_to_stderr
from corral.options import (
    DEFAULT_ADDRESS,
    HttpAddress,
    RecordFile,
    RecordSize,
    destination,
    require_unicode,
)
from corral.serve import running_core, serving_http
from corral.terminal import Interrupted, UserError, plain, run

if TYPE_CHECKING:
    from corral_core.server.recording.format import Destination
    from corral_k8s.dry_run.report import Report
    from corral_k8s.failover.terms import Replica
    from corral_k8s.scope import Scope

log = logging.getLogger("corral")


def k8s(
    kubeconfig: Kubeconfig = None,
    core: Annotated[
        str | None, typer.Option(metavar="ADDR", help="Use this core, and run none here.")
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="ADDR",
            help=f"Where its own core serves gRPC, by default {DEFAULT_ADDRESS}.",
        ),
    ] = None,
    http: HttpAddress = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    client_ca: ClientCa = None,
    tokens: Tokens = None,
    insecure: Insecure = False,
    api_service: Annotated[
        str | None,
        typer.Option(metavar="ADDR", help="Where to answer 'why' for the API server's users."),
    ] = None,
    namespace: Namespace = None,
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Schedule pods with this schedulerName. Repeatable. "
            "By default 'corral' and 'yunikorn'.",
        ),
    ] = None,
    leader_elect: Annotated[
        bool, typer.Option("--leader-elect", help="Schedule only while holding the Lease.")
    ] = False,
    lease: Annotated[str, typer.Option(metavar="NAME", help="The Lease's name.")] = "corral",
    lease_duration: Annotated[
        int,
        typer.Option(metavar="SECONDS", min=2, max=600, help="How long a silent leader keeps it."),
    ] = 15,
    pod_name: Annotated[
        str,
        typer.Option(
            metavar="NAME", envvar="POD_NAME", help="Its own pod, which it labels while it leads."
        ),
    ] = "",
    only_namespace: moving.OnlyNamespaces = None,
    only_nodes: moving.OnlyNodes = None,
    dry_run: moving.DryRun = False,
    duration: moving.DryRunDuration = None,
    as_json: moving.DryRunJson = False,
    record: RecordFile = None,
    record_size: RecordSize = None,
    log_level: LogLevel = Level.INFO,
    log_format: LogFormat = Format.TEXT,
) -> None:
    """Schedule the pods of a Kubernetes cluster until SIGINT or SIGTERM.

    Queues come from the ConfigMaps yunikorn-defaults and yunikorn-configs.
    """
    names = scheduler_name or list(DEFAULT_NAMES)
    require_unicode(core or "", listen or "", http or "", api_service or "", *names)
    if core is not None and listen is not None:
        raise UserError("--listen is for a core of its own, so it cannot go with --core")
    if core is not None and record is not None:
        raise UserError("--record is for a core of its own, so it cannot go with --core")
    to = destination(record, record_size)
    if core is not None and not re.fullmatch(r".+:[0-9]{1,5}|unix:.+", core):
        raise UserError(f"--core needs host:port, not '{plain(core)}'")
    if not all(names):
        raise UserError("--scheduler-name is empty")
    if namespace:
        check_namespace(namespace)
    for each in only_namespace or ():
        check_namespace(each)
    moving.check_dry_run(
        dry_run,
        needs_it={"--duration": duration, "--json": as_json},
        barred={"--core": core, "--leader-elect": leader_elect, "--api-service": api_service},
    )
    if not DNS_LABEL.fullmatch(lease):
        raise UserError(f"--lease '{plain(lease)}': use a-z, 0-9 and '-', at most 63")
    if not re.fullmatch(r"[-.a-z0-9]{0,253}", pod_name):
        raise UserError(f"'{plain(pod_name)}' is not a pod's name")
    report = None
    with suppress(Interrupted):
        from corral_k8s.dry_run.report import Report
        from corral_k8s.failover.terms import Replica

        scope = moving.scope_of(only_namespace or [], only_nodes or [])
        report = Report() if dry_run else None
        replica = Replica(lease, lease_duration, pod_name) if leader_elect else None
        log_to_stderr(log_level, log_format)
        protection = Protection(tls_cert, tls_key, client_ca, tokens, insecure)
        run(
            _schedule(
                kubeconfig,
                core,
                listen or DEFAULT_ADDRESS,
                http,
                namespace,
                names,
                replica,
                to,
                protection,
                api_service,
                scope,
                report,
                duration,
            )
        )
    if report:
        moving.print_report(report, as_json)


async def _schedule(
    kubeconfig: Path | None,
    remote: str | None,
    listen: str,
    http: str | None,
    namespace: str | None,
    names: list[str],
    replica: "Replica | None",
    record: "Destination | None",
    protection: Protection,
    api_service: str | None,
    scope: "Scope",
    report: "Report | None",
    duration_s: int | None,
) -> None:
    import asyncio

    from corral.api_service import serving_why
    from corral_core.server import tune_garbage_collector
    from corral_k8s.api import Client
    from corral_k8s.shim import run_shim
    from corral_k8s.status import Status
    from corral_proto.connection import grpc_connector

    gate = protection.gate(listen, http)
    credentials, namespace = sign_in(kubeconfig, namespace)
    tune_garbage_collector()
    await asyncio.sleep(0)  # A signal during the imports lands here, not in gRPC's start-up.
    async with AsyncExitStack() as stack:
        core, status = None, Status()
        await stack.enter_async_context(gate)
        if not remote:
            core = await stack.enter_async_context(
                running_core(listen, http, record=record, shim=status, gate=gate)
            )
        elif http is not None:  # The default port would be that of a core on this machine.
            await stack.enter_async_context(serving_http(None, http, status, gate))
        if api_service is not None:
            await stack.enter_async_context(
                serving_why(api_service, gate, credentials, status, core or remote or "")
            )
        connect = core.connect if core else grpc_connector(remote or "", core_credentials())
        client = await stack.enter_async_context(Client(credentials))
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        if core:
            stack.callback(tasks.create_task(core.failed()).cancel)
        log.info("serving scheduler names %s; ConfigMaps in %s", ", ".join(names), namespace)
        shim = run_shim(
            client,
            connect,
            namespace=namespace,
            scheduler_names=names,
            check_config=config_fault,
            replica=replica,
            status=status,
            scope=scope,
            dry_run=report,
        )
        await moving.for_at_most(duration_s, shim)
