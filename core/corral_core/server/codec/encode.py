"""From the scheduler's effects to protobuf. si.v1 is only ever sent, and so comes as bytes."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from corral_core.messages import (
    Accepted,
    Allocation,
    Cause,
    Effect,
    GangAllocated,
    Message,
    Nominated,
    Rejected,
    Released,
    StateChanged,
    Usage,
)
from corral_core.server.codec import wire
from corral_core.server.codec.device_codec import write_seat
from corral_proto import pb, si

# An effect, or an event about the stream itself.
Reply = Effect | pb.Event
_CAUSES = {
    Cause.STOPPED: si.STOPPED_BY_RM,
    Cause.TIMEOUT: si.TIMEOUT,
    Cause.PREEMPTED: si.PREEMPTED_BY_SCHEDULER,
    Cause.REPLACED: si.PLACEHOLDER_REPLACED,
}
_NEW = wire.Heads(wire.tag(si.AllocationResponse.NEW_FIELD_NUMBER))
_EVENT = wire.Heads(wire.tag(pb.Update.EVENTS_FIELD_NUMBER))
_PARTITION = wire.Heads(wire.tag(pb.Event.PARTITION_FIELD_NUMBER))
_ALLOCATED = wire.tag(pb.Event.ALLOCATED_FIELD_NUMBER)
_RELEASED = wire.tag(pb.Event.RELEASED_FIELD_NUMBER)
_RELEASED_APPLICATION = wire.Heads(wire.tag(si.AllocationRelease.APPLICATIONID_FIELD_NUMBER))
_RELEASED_KEY = wire.Heads(wire.tag(si.AllocationRelease.ALLOCATIONKEY_FIELD_NUMBER))
_MEMBER = wire.Heads(wire.tag(pb.GangAllocated.MEMBERS_FIELD_NUMBER))


def _release(message: si.AllocationRelease, released: Released, rm_id: str) -> None:
    message.partitionName = f"[{rm_id}]{released.partition}"
    message.applicationID = released.app_id
    message.allocationKey = released.key
    message.terminationType = _CAUSES[released.cause]
    message.message = released.message


def _state(message: si.UpdatedApplication, changed: StateChanged) -> None:
    message.applicationID = changed.app_id
    message.state = changed.state
    message.stateTransitionTimestamp = changed.time_ns
    message.message = changed.message


def _rejected_allocation(rejected: Rejected) -> si.RejectedAllocation:
    return si.RejectedAllocation(
        allocationKey=rejected.name, applicationID=rejected.app_id, reason=rejected.reason
    )


def node_response(replies: Iterable[Reply], rm_id: str) -> bytes:
    response = si.NodeResponse()
    for reply in replies:
        if isinstance(reply, Accepted):
            response.accepted.add(nodeID=reply.name)
        elif isinstance(reply, Rejected):
            response.rejected.add(nodeID=reply.name, reason=reply.reason)
    return response.SerializeToString()


def application_response(replies: Iterable[Reply], rm_id: str) -> bytes:
    response = si.ApplicationResponse()
    for reply in replies:
        if isinstance(reply, StateChanged):
            _state(response.updated.add(), reply)
        elif isinstance(reply, Accepted):
            response.accepted.add(applicationID=reply.name)
        elif isinstance(reply, Rejected):
            response.rejected.add(applicationID=reply.name, reason=reply.reason)
    return response.SerializeToString()


def allocation_response(replies: Iterable[Reply], rm_id: str) -> bytes:
    response = si.AllocationResponse()
    new = []
    for reply in replies:
        if type(reply) is Allocation:
            new.append(reply)
        elif isinstance(reply, Released):
            _release(response.released.add(), reply, rm_id)
        elif isinstance(reply, Rejected):
            response.rejectedAllocations.append(_rejected_allocation(reply))
    return b"".join(wire.allocations(new, _NEW)) + response.SerializeToString()


def update(replies: Iterable[Reply], rm_id: str) -> pb.Update:
    message = pb.Update()
    events = message.events
    row: list[Any] = []  # Releases, or else allocations without seats, of one partition.
    for reply in replies:
        if type(reply) is Released or (type(reply) is Allocation and reply.seat is None):
            if row and (type(row[0]) is not type(reply) or row[0].partition != reply.partition):
                _move_row(message, row, rm_id)
            row.append(reply)
            continue
        if row:
            _move_row(message, row, rm_id)
        if isinstance(reply, Message):
            event = events.add()
            event.partition = reply.partition
            _event(event, reply)
        else:
            events.append(reply)
    if row:
        _move_row(message, row, rm_id)
    return message


def _move_row(message: pb.Update, row: list[Any], rm_id: str) -> None:
    if type(row[0]) is Released:
        events = _releases(row, _heads(row[0].partition, _RELEASED), rm_id)
    else:
        events = wire.allocations(row, _heads(row[0].partition, _ALLOCATED))
    message.MergeFromString(b"".join([_EVENT[len(event)] + event for event in events]))
    row.clear()


@lru_cache(maxsize=32)
def _heads(partition: str, kind: bytes) -> wire.Heads:
    return wire.Heads(_PARTITION.field(partition.encode()) + kind)


def _releases(row: list[Released], heads: wire.Heads, rm_id: str) -> list[bytes]:
    """Each as a field that holds an si.AllocationRelease. A gang's differ only in their key."""
    written, like, rest = [], None, b""
    for each in row:
        if (kind := (each.app_id, each.cause, each.message)) != like:
            like, rest = kind, _RELEASED_APPLICATION.field(each.app_id.encode())
            rest += _why_released(rm_id, each.partition, each.cause, each.message)
        key = each.key.encode()
        content = _RELEASED_KEY[len(key)] + key + rest
        written.append(heads[len(content)] + content)
    return written


@lru_cache(maxsize=16)
def _why_released(rm_id: str, partition: str, cause: Cause, text: str) -> bytes:
    message = si.AllocationRelease()
    _release(message, Released(partition, "", "", text, cause), rm_id)
    return message.SerializeToString()


def _event(event: pb.Event, effect: Effect) -> None:
    match effect:
        case StateChanged():
            _state(event.application_updated, effect)
        case Allocation():
            event.MergeFromString(
                wire.allocations((effect,), _heads(effect.partition, _ALLOCATED))[0]
            )
            if effect.seat:
                write_seat(event.seats.add(), effect.key, effect.seat)
        case GangAllocated():
            members = wire.allocations(effect.members, _MEMBER)
            event.gang_allocated.MergeFromString(b"".join(members))
            for member in effect.members:
                if member.seat:
                    write_seat(event.seats.add(), member.key, member.seat)
        case Accepted() if effect.what == "node":
            event.node_accepted.nodeID = effect.name
        case Accepted():
            event.application_accepted.applicationID = effect.name
        case Rejected(what="node"):
            event.node_rejected.nodeID = effect.name
            event.node_rejected.reason = effect.reason
        case Rejected(what="application"):
            event.application_rejected.applicationID = effect.name
            event.application_rejected.reason = effect.reason
        case Rejected(what="allocation"):
            event.allocation_rejected.CopyFrom(_rejected_allocation(effect))
        case Rejected():
            event.change_rejected.reason = effect.reason
        case Nominated():
            event.nominated.application_id = effect.app_id
            for key, nodes, rounds in effect.asks:
                event.nominated.asks.add(ask_key=key, node_ids=nodes, preemption_rounds=rounds)
        case Usage():
            event.usage.partition, event.usage.time_ns = effect.partition, effect.time_ns
            for path, history in effect.queues.items():
                event.usage.queues.add(path=path, resources=history)
