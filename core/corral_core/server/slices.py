"""Dividing a request into slices of a few milliseconds, and what comes between any two."""

import asyncio
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from corral_core.intake.tenant import Tenant
from corral_core.messages import AddApplication, Input, PutAsk, Release, RemoveApplication
from corral_core.objects.application import Application
from corral_core.server.collector import COLLECTOR

INPUT_SLICE = 500
_EFFECTS = 2000  # Or asks that end with their application, which have none.
_APPLICATIONS = 125  # That come or go.
_ENDED_AT_ONCE = 5000  # Asks and allocations.
_TURNS = 5


async def let_others_run() -> None:
    """Between two slices of work. One turn of the event loop is too few.

    gRPC signals each event with a byte on a socket, and reads one byte a turn. Once that socket is
    full, no call moves for some two hundred turns.
    """
    COLLECTOR.keep_up()
    for _ in range(_TURNS):
        await asyncio.sleep(0)


def next_slice(tenant: Tenant, left: list[Input]) -> Iterator[Input]:
    """Takes inputs off the end of `left`. Each must be applied before the next is asked for."""
    applications = ended = 0
    for _ in range(min(len(left), INPUT_SLICE)):
        item = left.pop()
        if type(item) is PutAsk:
            yield item
            continue
        if app := _emptied_by(tenant, item):
            ended += (size := len(app.asks) + len(app.allocations))
            if size > _ENDED_AT_ONCE:
                # Most of its work ends first. Enough is left for it to stay in its state.
                count = min(size - _ENDED_AT_ONCE, _ENDED_AT_ONCE)
                keys = list(islice(chain(app.asks, app.allocations), count))
                early = partial(Release, item.partition, app.id, removal=type(item) is not Release)
                left += item, *map(early, reversed(keys))
                return
        yield item
        applications += type(item) is AddApplication or type(item) is RemoveApplication
        if max(len(tenant.effects), ended) >= _EFFECTS or applications >= _APPLICATIONS:
            return


def _emptied_by(tenant: Tenant, item: Input) -> Application | None:
    """The application, if the input ends all of its work."""
    if type(item) is RemoveApplication or (
        type(item) is Release and not item.key and not item.confirmation
    ):
        partition = tenant.partition(item.partition)
        return partition.apps.get(item.app_id) if partition else None
    return None
