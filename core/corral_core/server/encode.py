"""From the scheduler's effects to protobuf. si.v1 is only ever sent, and so comes as bytes."""

from collections.abc import Iterable
from functools import lru_cache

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
from corral_core.server import wire
from corral_core.server.device_codec import write_seat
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
_MEMBER = wire.Heads(wire.tag(pb.GangAllocated.MEMBERS_FIELD_NUMBER))


def _release(message: si.AllocationRelease, released: Released, rm_id: str) -> None:
    message.partitionName = f"[{rm_id}]{released.partition}"
    message.applicationID = released.app_id
    message.allocationKey = released.key
    message.terminationType = _CAUSES[released.cause]
    message.message = released.message


@lru_cache(maxsize=16)
def _released(rm_id: str, partition: str, cause: Cause, text: str) -> bytes:
    """What the events of one gang's releases have in common."""
    event = pb.Event(partition=partition)
    _release(event.released, Released(partition, "", "", text, cause), rm_id)
    return event.SerializeToString()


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
    plain: list[Allocation] = []  # In a row, and of one partition.
    for reply in replies:
        if type(reply) is Allocation and reply.seat is None:
            if plain and plain[0].partition != reply.partition:
                _move_allocations(message, plain)
            plain.append(reply)
            continue
        if plain:
            _move_allocations(message, plain)
        if type(reply) is Released:
            event = events.add()
            event.MergeFromString(_released(rm_id, reply.partition, reply.cause, reply.message))
            release = event.released
            release.applicationID, release.allocationKey = reply.app_id, reply.key
        elif isinstance(reply, Message):
            event = events.add()
            event.partition = reply.partition
            _event(event, reply)
        else:
            events.append(reply)
    if plain:
        _move_allocations(message, plain)
    return message


@lru_cache(maxsize=16)
def _allocated(partition: str) -> wire.Heads:
    return wire.Heads(_PARTITION.field(partition.encode()) + _ALLOCATED)


def _move_allocations(message: pb.Update, made: list[Allocation]) -> None:
    events = wire.allocations(made, _allocated(made[0].partition))
    message.MergeFromString(b"".join([_EVENT[len(event)] + event for event in events]))
    made.clear()


def _event(event: pb.Event, effect: Effect) -> None:
    match effect:
        case Allocation():
            event.MergeFromString(wire.allocations((effect,), _allocated(effect.partition))[0])
            if effect.seat:
                write_seat(event.seats.add(), effect.key, effect.seat)
        case StateChanged():
            _state(event.application_updated, effect)
        case GangAllocated():
            members = wire.allocations(effect.members, _MEMBER)
            event.gang_allocated.MergeFromString(b"".join(members))
            for member in effect.members:
                if member.seat:
                    write_seat(event.seats.add(), member.key, member.seat)
        case Accepted(what="node"):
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
