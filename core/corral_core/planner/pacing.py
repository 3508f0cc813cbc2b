"""Chores that would evict ask here first. Under a brake they wait in line, and go in that order."""

from typing import Any

from corral_core.messages import Brake
from corral_core.objects.partition import Partition
from corral_core.objects.timers import Timer


def held_back(partition: Partition, kind: Timer, owner: Any) -> Brake | None:
    """The brake under which this chore may not evict now. It is called again in its turn."""
    brakes, chore = partition.brakes, (kind, owner)
    brake = brakes.on_evictions(partition.now_ns)
    if not brake and next(iter(partition.chores.deferred), chore) != chore:
        brake = brakes.cap
    if brake:
        partition.chores.defer(kind, owner)
    return brake


def charge(partition: Partition, kind: Timer, owner: Any, evictions: int) -> None:
    if evictions:
        partition.chores.deferred.pop((kind, owner), None)
        partition.brakes.charge(evictions, partition.now_ns)


def call_next(partition: Partition) -> None:
    if partition.chores.deferred and not partition.brakes.evictions:
        kind, owner = next(iter(partition.chores.deferred))
        partition.chores.set_by(kind, owner, max(partition.now_ns, partition.brakes.paid_ns))


def had_its_turn(partition: Partition, kind: Timer, owner: Any) -> None:
    """A chore has run to its end. If it was free to evict and did not, it leaves the line."""
    line = partition.chores.deferred
    first = next(iter(line), None) == (kind, owner)
    if first and not partition.brakes.on_evictions(partition.now_ns):
        del line[kind, owner]
