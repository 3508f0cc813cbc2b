"""Health checks, which count everything again from the allocations.

The state changes while they run. A node or a queue is therefore checked within one step, and an
application against a copy that is taken within one step.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from itertools import chain, repeat
from operator import attrgetter
from typing import NamedTuple

from corral_core.config.model import SECOND_NS
from corral_core.messages import Allocation, Amounts
from corral_core.objects.application import Application
from corral_core.objects.devices.layouts import resources_of
from corral_core.objects.journal import What
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Totals
from corral_core.server.engine import Engine
from corral_core.server.pace import Steps, values_now
from corral_core.server.queries.views import views_of

log = logging.getLogger(__name__)

_RECENT_NS = 600 * SECOND_NS
_NAMED = 10
_FEW_TYPES = 8


class Check(Enum):
    """The name that YuniKorn's clients know it by, and what it demands."""

    ERRORS = "Scheduling errors", "No internal error in the last 10 minutes"
    FAILED_NODES = "Failed nodes", "No node was rejected in the last 10 minutes"
    NEGATIVE_QUEUES = "Negative resources", "No queue or partition has a negative total"
    OVERFULL_NODES = "Negative resources", "No node runs more than it has room for"
    CAPACITY = "Consistency of data", "A partition's capacity is the sum of its nodes'"
    NODE_TOTALS = "Consistency of data", "A node's room is its capacity less its work and holds"
    QUEUE_TOTALS = "Consistency of data", "A queue's usage is the sum of the allocations below it"
    APPLICATION_TOTALS = "Consistency of data", "An application's totals agree with its work"
    RESERVATIONS = "Reservation check", "Each hold on a node knows of that node"
    NODE_ORPHANS = "Orphan allocation on node check", "Each allocation on a node has an owner"
    APPLICATION_ORPHANS = "Orphan allocation on app check", "Each owned allocation is on its node"


class Health(NamedTuple):
    faults: Counter[Check]
    examples: dict[Check, list[str]]

    def add(self, check: Check, name: str) -> None:
        self.faults[check] += 1
        if self.faults[check] <= _NAMED:
            self.examples.setdefault(check, []).append(name)

    def diagnosis(self, check: Check) -> str:
        count, names = self.faults[check], ", ".join(self.examples.get(check, ()))
        return f"{names} and {count - _NAMED} more" if count > _NAMED else names


class Doctor:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._failing: set[Check] = set()

    def examine(self) -> Steps[Health]:
        health, tally = Health(Counter(), {}), self._engine.observer.tally
        lately_ns = self._engine.clock() - _RECENT_NS
        for check, count, last_ns in (
            (Check.ERRORS, tally.errors, tally.error_ns),
            (Check.FAILED_NODES, tally.seen[What.NODE_REJECTED], tally.node_rejected_ns),
        ):
            if count and last_ns > lately_ns:
                health.add(check, f"{count} since the start")
        for view in views_of(self._engine):
            yield from _check_sums(view.partition, health)
            yield from _check_nodes(view.partition, health)
            yield from _check_applications(view.partition, health)
        for check in health.faults.keys() - self._failing:
            fields = {"check": check.name.lower(), "detail": health.diagnosis(check)}
            log.warning("a health check has failed", extra={"fields": fields})
        self._failing = set(health.faults)
        return health


def _sum(parts: Iterable[tuple[Iterable[tuple[str, int]], int]]) -> Totals:
    totals: Totals = {}
    for amounts, times in parts:
        for name, amount in amounts:
            totals[name] = totals.get(name, 0) + amount * times
    return _plain(totals)


def _plain(totals: Mapping[str, int]) -> Totals:
    return {name: amount for name, amount in totals.items() if amount}


def _check_sums(partition: Partition, health: Health) -> Steps[None]:
    """Each queue against what is just below it. Applications are checked against their work."""
    capacity = partition.nodes.capacity
    if _total([node.capacity for node in values_now(partition.nodes.by_id)]) != _plain(capacity):
        health.add(Check.CAPACITY, partition.name)
    if min(capacity.values(), default=0) < 0:
        health.add(Check.NEGATIVE_QUEUES, partition.name)
    for queue in values_now(partition.queues.by_path):
        yield
        parts = [app.allocated for app in queue.apps.values()]
        parts += [child.quota.used for child in queue.children.values()]
        if _total(parts) != _plain(queue.quota.used):
            health.add(Check.QUEUE_TOTALS, queue.path)
        if min(queue.quota.used.values(), default=0) < 0:
            health.add(Check.NEGATIVE_QUEUES, queue.path)


def _total(parts: list[Totals]) -> Totals:
    """There may be 100,000, so no loop over them is written out."""
    names = set[str]().union(*parts)
    if len(names) > _FEW_TYPES:
        return _sum((part.items(), 1) for part in parts)
    return _plain({name: sum(map(dict.get, parts, repeat(name), repeat(0))) for name in names})


def _add(totals: Totals, amounts: Iterable[tuple[str, int]]) -> None:
    for name, amount in amounts:
        totals[name] = totals.get(name, 0) + amount


def _check_nodes(partition: Partition, health: Health) -> Steps[None]:
    nodes = partition.nodes.by_id
    incoming: Mapping[str, list[Amounts]] = {}
    for node in values_now(nodes):
        yield
        if nodes.get(node.id) is not node:
            continue
        if not _adds_up(node, incoming.get(node.id, ())):
            incoming = _incoming(partition)  # Seldom needed, and so not kept up to date.
            if not _adds_up(node, incoming.get(node.id, ())):
                health.add(Check.NODE_TOTALS, node.id)
        if min(resources_of(node.unused()).values(), default=0) < 0:
            health.add(Check.OVERFULL_NODES, node.id)
        if any(node not in claim.needs for claim in node.holds):
            health.add(Check.RESERVATIONS, node.id)
        for seq in list(node.allocations):
            yield
            if (allocation := node.allocations.get(seq)) and not _owned(partition, allocation):
                health.add(Check.NODE_ORPHANS, allocation.key)


def _adds_up(node: Node, incoming: Iterable[Amounts]) -> bool:
    taken = Counter(map(attrgetter("room"), node.allocations.values()))
    taken.update([*incoming, *(claim.kept.get(node, ()) for claim in node.holds)])
    return _sum([*taken.items(), (node.free.items(), 1)]) == _plain(node.whole())


def _incoming(partition: Partition) -> Mapping[str, list[Amounts]]:
    """What asks have taken while they wait for their placeholders to leave."""
    found = defaultdict(list)
    for leaving in partition.departures.by_seq.values():
        if swap := leaving.swap:
            if swap.node_id != leaving.allocation.node_id:
                found[swap.node_id].append(swap.shape.amounts)
            if swap.seat:
                found[swap.node_id].append(swap.seat.room)
    return found


def _owned(partition: Partition, allocation: Allocation) -> bool:
    if not allocation.app_id:
        return partition.foreign.get(allocation.key) is allocation
    app = partition.apps.get(allocation.app_id)
    return app is not None and _holds(app, allocation)


def _holds(app: Application, allocation: Allocation) -> bool:
    return app.allocations.get(allocation.key) is allocation or any(
        each.allocation is allocation for each in app.leaving.get(allocation.key, ())
    )


def booked(app: Application) -> Iterator[Allocation]:
    """With those that are leaving."""
    leaving = (each.allocation for records in app.leaving.values() for each in records)
    return (
        chain(app.allocations.values(), leaving) if app.leaving else iter(app.allocations.values())
    )


def _check_applications(partition: Partition, health: Health) -> Steps[None]:
    nodes = partition.nodes.by_id
    for app in values_now(partition.apps):
        yield
        if partition.apps.get(app.id) is not app:
            continue
        allocations, allocated = list(booked(app)), dict(app.allocated)
        if app.waiting != sum(map(attrgetter("remaining"), app.asks.values())):
            health.add(Check.APPLICATION_TOTALS, app.id)
        counted: Totals = {}
        for allocation in allocations:
            yield
            _add(counted, allocation.amounts)
            node = nodes.get(allocation.node_id)
            placed = node is not None and node.allocations.get(allocation.seq) is allocation
            if not placed and _holds(app, allocation):
                health.add(Check.APPLICATION_ORPHANS, allocation.key)
        if _plain(counted) != _plain(allocated):
            health.add(Check.APPLICATION_TOTALS, app.id)
