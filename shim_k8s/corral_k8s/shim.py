"""The shim from start to end: one term after another."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from functools import partial

from corral_k8s import watches
from corral_k8s.api import Client
from corral_k8s.bugs import keep_going
from corral_k8s.configuration import ConfigCheck, Configuration
from corral_k8s.dry_run.report import Report
from corral_k8s.events import Events
from corral_k8s.failover.terms import Replica, serve_terms
from corral_k8s.families import FAMILIES
from corral_k8s.hardware.family import Family
from corral_k8s.last_config import Redact
from corral_k8s.predicates.filters import FILTERS, FilterSource
from corral_k8s.rivals import Rivals
from corral_k8s.scope import EVERYTHING, Scope
from corral_k8s.status import Status
from corral_k8s.term import Shared, Term
from corral_proto.connection import Connector

log = logging.getLogger(__name__)


async def run_shim(
    client: Client,
    connect: Connector,
    *,
    namespace: str,
    scheduler_names: Iterable[str],
    check_config: ConfigCheck,
    redact_config: Redact = str,
    replica: Replica | None = None,
    on_lease_lost: Callable[[], None] = lambda: None,
    status: Status | None = None,
    scope: Scope = EVERYTHING,
    dry_run: Report | None = None,
    families: tuple[type[Family], ...] = FAMILIES,
    filters: tuple[FilterSource, ...] = FILTERS,
) -> None:
    """Schedules until it is cancelled, or with `replica` while it is the leader.

    `namespace` holds the ConfigMaps and the Lease. With `dry_run` it only fills in that report.
    """
    events, names = Events(client), frozenset(scheduler_names)
    shown = status or Status()
    shared = Shared(client, connect, events, namespace, shown, scope, dry_run, families, filters)
    if dry_run:
        log.info("this is a dry run: nothing will be written")
        client.drops, client.may_write = lambda _: True, lambda: False
    elif scope.namespaces:
        client.drops = partial(scope.excludes_path, namespace)

    async def lead(epoch: int = 0, warm: watches.Warm | None = None) -> None:
        rivals = shown.rivals = Rivals(names, namespace, replica.lease if replica else "")
        try:
            while True:  # Once more for each name that has to be left to another scheduler.
                configuration = Configuration(
                    client, namespace, events, check_config, redact_config, families
                )
                await Term(shared, configuration, rivals).serve(epoch, warm)
                warm = None
        finally:
            shown.cluster = shown.rivals = None

    # The events' writer outlives the rest, so that the last binds get theirs.
    writing = asyncio.create_task(events.run())
    try:
        if replica:
            await serve_terms(client, namespace, replica, events, lead, shown, on_lease_lost)
        elif dry_run:
            await lead()  # A second start would count pods twice in the report.
        else:
            await keep_going("schedule", lead)
    finally:
        writing.cancel()
        await asyncio.wait([writing])
