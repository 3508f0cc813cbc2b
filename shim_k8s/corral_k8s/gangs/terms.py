"""Working out a gang's terms for the core, and keeping on a member what a restart would lose."""

import time
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import Annotated, Literal

import msgspec

from corral_k8s.api import Client
from corral_k8s.cluster import Cluster
from corral_k8s.gangs import finished
from corral_k8s.gangs.members import NOTE
from corral_k8s.gangs.state import NO_TERMS, Gang, Terms
from corral_k8s.pod_writes import annotate
from corral_k8s.records import AppRecord, PodRecord

# Every gang is short between its first bind and its last. That is not worth a write.
_PATIENCE_S = 1
_AT_ONCE = 8

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class _Note(msgspec.Struct, rename="camel", omit_defaults=True):
    short_since: _Count = 0
    succeeded: dict[str, _Count] = {}
    minimum: _Count = 0
    version: Literal[1] = 1  # Left out while it is 1.


def settle(cluster: Cluster, app: AppRecord, gang: Gang) -> None:
    spec, now_s = gang.spec, time.time()
    if gang.least_members > spec.min_members and not gang.bound:
        spec = spec._replace(min_members=gang.least_members)
    succeeded, _ = finished.tally(cluster, gang.link or gang.attempt, gang)
    if not gang.recalled and cluster.gangs.finished_known.is_set():
        _recall(gang, succeeded, now_s)
    if not gang.bound:
        gang.vanished.clear()  # Whatever starts next is another attempt.
    gang.succeeded = succeeded = succeeded + gang.vanished
    present = len(gang.bound) + succeeded.total()

    # Raising the minimum of a gang that runs is a wish to grow, and no reason to evict it.
    growing = bool(gang.bound) and 0 < gang.minimum < spec.min_members > present
    if not growing:
        gang.minimum = spec.min_members
    roles = Counter() if growing else Counter(dict(spec.role_minimums)) - succeeded
    swapping = gang.reservation and gang.reservation.placeholders
    short = gang.bound and not swapping and (present < gang.minimum or roles - gang.bound.by_role)
    gang.short_since_s = (gang.short_since_s or now_s) if short else 0
    lasting = now_s - gang.short_since_s >= _PATIENCE_S

    gang.terms = NO_TERMS
    note = _Note()
    if gang.minimum or spec.min_resources or gang.kept:
        gang.terms = Terms(
            gang.minimum or 1,
            min(succeeded.total(), 2**32 - 1),
            tuple(sorted(roles.items())),
            spec.min_resources if gang.live and not (succeeded or growing) else (),
            int(gang.short_since_s) if lasting else 0,
            gang.mend_timeout_s,
            gang.kept,
        )
    if gang.bound and gang.minimum > 1:
        note = _Note(int(gang.short_since_s), dict(succeeded), gang.minimum if growing else 0)
    gang.note = "" if note == _Note() else msgspec.json.encode(note, order="sorted").decode()
    unwritten = gang.recalled and {*gang.noted.values()} != {gang.note} - {""}
    if (unwritten or not lasting) and not gang.reviewing:
        gang.reviewing = True
        cluster.gangs.unnoted.add_later((app, gang), _PATIENCE_S)


async def write_notes(client: Client, cluster: Cluster) -> None:
    """Runs for ever. One member carries the note, and another takes over if that one goes."""

    def inside(record: PodRecord) -> bool:
        return not cluster.is_outside(record.node)

    async def write(item: tuple[AppRecord, Gang]) -> None:
        app, gang = item
        cluster.touch_gang(app)
        carriers = [record for record, note in gang.noted.items() if note != gang.note]
        if gang.note and gang.bound and not gang.noted:
            carriers = list(islice(filter(inside, gang.bound.pods), 1))
        for record in filter(inside, carriers) if gang.recalled else ():
            if not await annotate(client, record, {NOTE: gang.note}):
                cluster.gangs.unnoted.add_later(item)
                return
        gang.reviewing = False
        cluster.touch_gang(app)

    await cluster.gangs.unnoted.serve(write, _AT_ONCE)


def _recall(gang: Gang, succeeded: Counter[str], now_s: float) -> None:
    gang.recalled = True
    for text in gang.noted.values():
        with suppress(ValueError, RecursionError):  # A note that was tampered with is replaced.
            note = msgspec.json.decode(text, type=_Note)
            gang.vanished |= Counter(note.succeeded) - succeeded
            gang.short_since_s = min(note.short_since, now_s)
            gang.minimum = note.minimum
