"""The recording format: a header, a snapshot, and then each call into the scheduler.

Every line is JSON. After the header each is `["checksum",entry]`, where the checksum is the CRC-32
of all entries so far, so that a line that is lost or moved shows too.

Every later release must read this. Inputs are stored under the names and defaults that they have in
messages/. Add fields with defaults; for anything else, raise VERSION and migrate in the reader.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Raw, Struct

from corral_core import messages as m
from corral_core.intake.tenant import Tenant
from corral_core.objects.flow import Failure, Network
from corral_core.planner.flow import rounds
from corral_core.scheduler import Scheduler

FORMAT = "corral-recording"
VERSION = 1
MAX_LINE_BYTES = 2**30
NAME_IN_DIRECTORY = "corral.rec"

# What was decided, where, of which application or node, and then the details.
Decision = tuple[Any, ...]
Decisions = dict[str, list[Decision]]  # By resource manager.


class Destination(NamedTuple):
    path: Path
    size_bytes: int  # Of all its files together.


class RecordingError(Exception):
    """The text names the file and the cause."""


class Header(Struct):
    format: str
    version: int
    release: str = ""


class Start(Struct, tag=True):
    now_ns: int
    snapshot: Raw


class _Call(Struct, tag=True, omit_defaults=True, kw_only=True):
    decided: Decisions = {}
    failed: bool = False  # It raised, through a fault of ours.


class Register(_Call):
    now_ns: int
    rm_id: str
    config: str | None
    epoch: int


class SetSynced(_Call):
    rm_id: str
    synced: bool


class Reconfigure(_Call):
    now_ns: int
    rm_id: str
    config: str | None


class SetConfig(_Call):
    now_ns: int
    config: str


class Apply(_Call):
    now_ns: int
    rm_id: str
    inputs: list[m.Input]


class Solved(_Call):
    now_ns: int
    rm_id: str
    partition: str
    # The arcs that carry something, each with its amount. None if no round waited for it.
    flows: list[tuple[int, int]] | Failure | None


class Step(_Call):
    now_ns: int
    budget: int
    paused: tuple[str, ...] = ()


class Settled(_Call):
    """Only a question, but answering it can set a timer."""

    rm_id: str


class Wake(_Call):
    pass


Call = Register | SetSynced | Reconfigure | SetConfig | Apply | Solved | Step | Settled | Wake


def framed(checksum: int, entry: bytes) -> tuple[bytes, bytes, bytes]:
    return b'["%08x",' % checksum, entry, b"]\n"


def awaited(scheduler: Scheduler, rm_id: str, name: str) -> Network | None:
    """The network whose answer that partition waits for."""
    partition = scheduler.tenants[rm_id].partition(name)
    flow = partition.flow if partition else None
    return flow.round.graph.network if flow and rounds.is_waiting(flow) else None


def wake(scheduler: Scheduler) -> None:
    """What taking a snapshot does to the original, so that both spend their budgets alike."""
    for tenant in scheduler.tenants.values():
        for partition in tenant.partitions.values():
            partition.rebuild()


def marks(scheduler: Scheduler) -> dict[Tenant, int]:
    """How many effects are yet to be taken."""
    return {tenant: len(tenant.effects) for tenant in scheduler.tenants.values() if tenant.effects}


def decided_since(scheduler: Scheduler, before: dict[Tenant, int]) -> Decisions:
    return {
        tenant.rm_id: found
        for tenant in scheduler.tenants.values()
        if tenant.effects and (found := decisions(tenant.effects[before.get(tenant, 0) :]))
    }


def decisions(effects: Iterable[m.Effect]) -> list[Decision]:
    """Without their wording, which a later release may change, and without reports of usage."""
    found: list[Decision] = []
    for e in effects:
        if type(e) is m.Allocation and not e.seat:  # By far the commonest.
            found.append(("placed", e.partition, e.app_id, e.key, e.node_id))
            continue
        match e:
            case m.Allocation():
                found.append(_placed(e))
            case m.GangAllocated():
                found.append(("gang", e.partition, e.members[0].app_id, len(e.members)))
                found += map(_placed, e.members)
            case m.Released():
                found.append(("released", e.partition, e.app_id, e.key, e.cause.name))
            case m.Nominated():
                found.append(("nominated", e.partition, e.app_id, e.asks))
            case m.Accepted():
                found.append(("accepted", e.partition, e.name, e.what))
            case m.Rejected():
                found.append(("rejected", e.partition, e.name, e.what, e.app_id))
            case m.StateChanged():
                found.append(("state", e.partition, e.app_id, e.state))
    return found


def _placed(a: m.Allocation) -> Decision:
    decision = "placed", a.partition, a.app_id, a.key, a.node_id
    if not a.seat:
        return decision
    devices = [(use.device_id, use.slice) for use in a.seat.devices]
    return *decision, devices, a.seat.rank, a.seat.marks
