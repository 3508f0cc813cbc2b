"""The process of `corral k8s`: a shim, its core, and their ports."""

import logging
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from corral import moving
from corral.access import Protection, core_credentials
from corral.kube import config_fault, sign_in, without_secrets
from corral.serve import running_core, serving_http

if TYPE_CHECKING:
    from corral_core.server.recording.format import Destination
    from corral_k8s.dry_run.report import Report
    from corral_k8s.failover.terms import Replica
    from corral_k8s.scope import Scope

log = logging.getLogger("corral")


@dataclass(frozen=True, kw_only=True)
class Options:
    kubeconfig: Path | None
    namespace: str | None
    names: list[str]
    scope: "Scope"
    replica: "Replica | None"
    remote: str | None  # The core's address, if it has none of its own.
    listen: str
    http: str | None
    api_service: str | None
    protection: Protection
    record: "Destination | None"
    report: "Report | None"  # For a dry run.
    duration_s: int | None


async def schedule(options: Options) -> None:
    import asyncio

    from corral.api_service import serving_why
    from corral_core.server import tune_garbage_collector
    from corral_k8s.api import Client
    from corral_k8s.shim import run_shim
    from corral_k8s.status import Status
    from corral_proto.connection import grpc_connector

    remote, listen, http, names = options.remote, options.listen, options.http, options.names
    gate = options.protection.gate(listen, http)
    credentials, namespace = sign_in(options.kubeconfig, options.namespace)
    tune_garbage_collector()
    await asyncio.sleep(0)  # A signal during the imports lands here, not in gRPC's start-up.
    async with AsyncExitStack() as stack:
        core, status = None, Status()
        await stack.enter_async_context(gate)
        if not remote:
            core = await stack.enter_async_context(
                running_core(listen, http, record=options.record, shim=status, gate=gate)
            )
        elif http is not None:  # The default port would be that of a core on this machine.
            await stack.enter_async_context(serving_http(None, http, status, gate))
        if options.api_service is not None:
            await stack.enter_async_context(
                serving_why(options.api_service, gate, credentials, status, core or remote or "")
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
            redact_config=without_secrets,
            replica=options.replica,
            # Or the standby's metrics would tell of that moment for ever, and raise alerts.
            on_lease_lost=core.engine.forget_disconnected if core else lambda: None,
            status=status,
            scope=options.scope,
            dry_run=options.report,
        )
        await moving.for_at_most(options.duration_s, shim)
