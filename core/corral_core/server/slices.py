"""Dividing a request into slices of a few milliseconds, and what comes between any two."""

import asyncio
from collections.abc import Iterator

from corral_core.intake.tenant import Tenant
from corral_core.messages import AddApplication, Input, PutAsk, Release, RemoveApplication
from corral_core.server.collector import COLLECTOR

INPUT_SLICE = 500
_EFFECTS = 2000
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
    applications = 0
    for _ in range(min(len(left), INPUT_SLICE)):
        item = left.pop()
        if type(item) is PutAsk:
            yield item
            continue
        if releases := _ahead_of(tenant, item):
            left += item, *reversed(releases)
            return
        yield item
        applications += type(item) is AddApplication or type(item) is RemoveApplication
        if len(tenant.effects) >= _EFFECTS or applications >= _APPLICATIONS:
            return


def _ahead_of(tenant: Tenant, item: Input) -> list[Release]:
    """For an input that ends a very large application's work, releases that end most of it first.

    They leave the application enough to stay in its state.
    """
    if type(item) is RemoveApplication or (
        type(item) is Release and not item.key and not item.confirmation
    ):
        partition = tenant.partition(item.partition)
        app = partition.apps.get(item.app_id) if partition else None
        if app and len(app.asks) + len(app.allocations) > _ENDED_AT_ONCE:
            keys = [*app.asks, *app.allocations][:-_ENDED_AT_ONCE]
            return [Release(item.partition, item.app_id, key) for key in keys]
    return []
