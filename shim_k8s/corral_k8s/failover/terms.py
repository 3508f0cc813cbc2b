"""A replica's life: stand by with a warm copy of the cluster, lead for a term, and again.

A term starts as a restart does, only from that copy. So nothing that a standby knows can be out of
step with what the last leader stored.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from corral_k8s import watches
from corral_k8s.api import Client
from corral_k8s.bugs import keep_going
from corral_k8s.events import Events
from corral_k8s.failover import label
from corral_k8s.failover.lease import Election
from corral_k8s.status import Status

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Replica:
    lease: str = "corral"
    duration_s: int = 15
    pod: str = ""  # Its own, in the lease's namespace.


async def serve_terms(
    client: Client,
    namespace: str,
    replica: Replica,
    events: Events,
    lead: Callable[[int, watches.Warm], Awaitable[None]],
    status: Status,
    on_loss: Callable[[], None],
) -> None:
    """`lead` is given the term's epoch, and is cancelled when the term ends.

    If it fails, the lease is handed over, and this replica stands by again after a rest.
    """

    async def serve(own_client: Client, election: Election) -> NoReturn:
        while True:
            if replica.pod:  # It may be left from its last term, or its container's last life.
                await label.set_label(own_client, namespace, replica.pod, None)
            async with watches.warming(client, status) as warm:
                await election.acquire()
                try:
                    await serve_one(election, warm)
                except Exception:
                    client.may_write = election.leads
                    events.drop_all()
                    on_loss()
                    raise
            log.warning("lost lease %s, and stopped writing", replica.lease)
            events.drop_all()
            on_loss()

    async def serve_one(election: Election, warm: watches.Warm) -> None:
        holding = asyncio.create_task(election.hold())
        jobs = [asyncio.ensure_future(lead(election.epoch, warm))]
        if replica.pod:
            keeping = label.keep_label(client, namespace, replica.pod, replica.lease)
            jobs.append(asyncio.create_task(keeping))
        try:
            done, _ = await asyncio.wait([holding, *jobs], return_when="FIRST_COMPLETED")
            done.pop().result()
        finally:
            await _end(jobs)  # The lease is renewed until the last bind has been answered.
            await _end([holding])
            if election.leads():
                await election.release()
                client.may_write = None  # Only the last events are left.

    async with Client(client.credentials) as own_client:
        election = Election(own_client, namespace, replica.lease, replica.duration_s)
        client.may_write = election.leads
        await keep_going("serve a term", partial(serve, own_client, election))


async def _end(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
