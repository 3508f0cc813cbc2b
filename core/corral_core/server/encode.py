"""From the scheduler's effects to protobuf."""

from collections.abc import Iterable
from functools import lru_cache

from corral_core.messages import (
    NO_TRAITS,
    Accepted,
    Allocation,
    Amounts,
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


@lru_cache(maxsize=4096)
def _template(
    amounts: Amounts,
    task_group: str = "",
    placeholder: bool = False,
    originator: bool = False,
    preemption: tuple[bool, bool] | None = None,
) -> bytes:
    """What allocations that are alike have in common. Merging that in beats filling a map."""
    message = si.Allocation(
        taskGroupName=task_group, placeholder=placeholder, originator=originator
    )
    for name, amount in amounts:
        message.resourcePerAlloc.resources[name].value = amount
    if preemption:
        policy = message.preemptionPolicy
        policy.allowPreemptSelf, policy.allowPreemptOther = preemption
    return message.SerializeToString()


def _allocation(message: si.Allocation, allocation: Allocation) -> None:
    t = allocation.traits
    message.MergeFromString(
        _template(allocation.amounts)
        if t is NO_TRAITS
        else _template(allocation.amounts, t.task_group, t.placeholder, t.originator, t.preemption)
    )
    message.allocationKey = allocation.key
    message.applicationID = allocation.app_id
    message.nodeID = allocation.node_id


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


def node_response(replies: Iterable[Reply], rm_id: str) -> si.NodeResponse:
    response = si.NodeResponse()
    for reply in replies:
        if isinstance(reply, Accepted):
            response.accepted.add(nodeID=reply.name)
        elif isinstance(reply, Rejected):
            response.rejected.add(nodeID=reply.name, reason=reply.reason)
    return response


def application_response(replies: Iterable[Reply], rm_id: str) -> si.ApplicationResponse:
    response = si.ApplicationResponse()
    for reply in replies:
        if isinstance(reply, StateChanged):
            _state(response.updated.add(), reply)
        elif isinstance(reply, Accepted):
            response.accepted.add(applicationID=reply.name)
        elif isinstance(reply, Rejected):
            response.rejected.add(applicationID=reply.name, reason=reply.reason)
    return response


def allocation_response(replies: Iterable[Reply], rm_id: str) -> si.AllocationResponse:
    response = si.AllocationResponse()
    new = response.new.add
    for reply in replies:
        if isinstance(reply, Allocation):
            _allocation(new(), reply)
        elif isinstance(reply, Released):
            _release(response.released.add(), reply, rm_id)
        elif isinstance(reply, Rejected):
            response.rejectedAllocations.append(_rejected_allocation(reply))
    return response


def update(replies: Iterable[Reply], rm_id: str) -> pb.Update:
    message = pb.Update()
    events = message.events
    for reply in replies:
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
    return message


def _event(event: pb.Event, effect: Effect) -> None:
    match effect:
        case Allocation():
            _allocation(event.allocated, effect)
            if effect.seat:
                write_seat(event.seats.add(), effect.key, effect.seat)
        case StateChanged():
            _state(event.application_updated, effect)
        case GangAllocated():
            add = event.gang_allocated.members.add
            for member in effect.members:
                _allocation(add(), member)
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
