"""`corral k8s`: its flags, and which of them go together."""

import re
from contextlib import suppress
from typing import Annotated

import typer

from corral import moving
from corral.access import ClientCa, Insecure, Protection, TlsCert, TlsKey, Tokens
from corral.k8s_process import Options, schedule
from corral.kube import (
    DEFAULT_NAMES,
    DNS_LABEL,
    Kubeconfig,
    Namespace,
    check_namespace,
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
from corral.terminal import Interrupted, UserError, plain, run

RemoteCore = Annotated[
    str | None, typer.Option(metavar="ADDR", help="Use this core, and run none here.")
]
Listen = Annotated[
    str | None,
    typer.Option(
        metavar="ADDR",
        help=f"Where its own core serves gRPC, by default {DEFAULT_ADDRESS}.",
    ),
]
ApiService = Annotated[
    str | None,
    typer.Option(metavar="ADDR", help="Where to answer 'why' for the API server's users."),
]
SchedulerNames = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="Schedule pods with this schedulerName. Repeatable. "
        "By default 'corral' and 'yunikorn'.",
    ),
]
LeaderElect = Annotated[
    bool, typer.Option("--leader-elect", help="Schedule only while holding the Lease.")
]
Lease = Annotated[str, typer.Option(metavar="NAME", help="The Lease's name.")]
LeaseDuration = Annotated[
    int,
    typer.Option(metavar="SECONDS", min=2, max=600, help="How long a silent leader keeps it."),
]
PodName = Annotated[
    str,
    typer.Option(
        metavar="NAME", envvar="POD_NAME", help="Its own pod, which it labels while it leads."
    ),
]


def k8s(
    kubeconfig: Kubeconfig = None,
    core: RemoteCore = None,
    listen: Listen = None,
    http: HttpAddress = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    client_ca: ClientCa = None,
    tokens: Tokens = None,
    insecure: Insecure = False,
    api_service: ApiService = None,
    namespace: Namespace = None,
    scheduler_name: SchedulerNames = None,
    leader_elect: LeaderElect = False,
    lease: Lease = "corral",
    lease_duration: LeaseDuration = 15,
    pod_name: PodName = "",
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
    _check_core(core, listen, record)
    to = destination(record, record_size)
    _check_names(names, [*filter(None, [namespace]), *(only_namespace or ())], lease, pod_name)
    moving.check_dry_run(
        dry_run,
        needs_it={"--duration": duration, "--json": as_json},
        barred={"--core": core, "--leader-elect": leader_elect, "--api-service": api_service},
    )
    report = None
    with suppress(Interrupted):
        from corral_k8s.dry_run.report import Report
        from corral_k8s.failover.terms import Replica

        scope = moving.scope_of(only_namespace or [], only_nodes or [])
        report = Report() if dry_run else None
        replica = Replica(lease, lease_duration, pod_name) if leader_elect else None
        log_to_stderr(log_level, log_format)
        options = Options(
            kubeconfig=kubeconfig,
            namespace=namespace,
            names=names,
            scope=scope,
            replica=replica,
            remote=core,
            listen=listen or DEFAULT_ADDRESS,
            http=http,
            api_service=api_service,
            protection=Protection(tls_cert, tls_key, client_ca, tokens, insecure),
            record=to,
            report=report,
            duration_s=duration,
        )
        run(schedule(options))
    if report:
        moving.print_report(report, as_json)


def _check_core(core: str | None, listen: str | None, record: object) -> None:
    if core is None:
        return
    for flag, given in ("--listen", listen), ("--record", record):
        if given is not None:
            raise UserError(f"{flag} is for a core of its own, so it cannot go with --core")
    if not re.fullmatch(r".+:[0-9]{1,5}|unix:.+", core):
        raise UserError(f"--core needs host:port, not '{plain(core)}'")


def _check_names(schedulers: list[str], namespaces: list[str], lease: str, pod_name: str) -> None:
    if not all(schedulers):
        raise UserError("--scheduler-name is empty")
    for namespace in namespaces:
        check_namespace(namespace)
    if not DNS_LABEL.fullmatch(lease):
        raise UserError(f"--lease '{plain(lease)}': use a-z, 0-9 and '-', at most 63")
    if not re.fullmatch(r"[-.a-z0-9]{0,253}", pod_name):
        raise UserError(f"'{plain(pod_name)}' is not a pod's name")
