"""From the scheduler's effects to protobuf."""

from collections.abc import Iterable
from functools import lru_cache

from corral_core.messages import (
    NO_TRAITS,
    Accepted,
    Allocation,
    Amounts,
    Effect,
    GangAllocated,
    Rejected,
    Released,
    StateChanged,
)
from corral_proto import pb, si

# An effect, or an event about the stream itself.
Reply = Effect | pb.Event


@lru_cache(maxsize=4096)
def _resources(amounts: Amounts) -> bytes:
    """An Allocation with only its resources set. Merging that in beats filling a map."""
    message = si.Allocation()
    for name, amount in amounts:
        message.resourcePerAlloc.resources[name].value = amount
    return message.SerializeToString()


def _allocation(message: si.Allocation, allocation: Allocation) -> None:
    message.MergeFromString(_resources(allocation.amounts))
    message.allocationKey = allocation.key
    message.applicationID = allocation.app_id
    message.nodeID = allocation.node_id
    traits = allocation.traits
    if traits is not NO_TRAITS:
        message.taskGroupName = traits.task_group
        message.placeholder = traits.placeholder
        message.originator = traits.originator
        if traits.preemption:
            policy = message.preemptionPolicy
            policy.allowPreemptSelf, policy.allowPreemptOther = traits.preemption


def _release(message: si.AllocationRelease, released: Released, rm_id: str) -> None:
    message.partitionName = f"[{rm_id}]{released.partition}"
    message.applicationID = released.app_id
    message.allocationKey = released.key
    message.terminationType = si.STOPPED_BY_RM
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
        if isinstance(reply, pb.Event):
            events.append(reply)
        else:
            _event(events.add(partition=reply.partition), reply, rm_id)
    return message


def _event(event: pb.Event, effect: Effect, rm_id: str) -> None:
    match effect:
        case Allocation():
            _allocation(event.allocated, effect)
        case Released():
            _release(event.released, effect, rm_id)
        case StateChanged():
            _state(event.application_updated, effect)
        case GangAllocated():
            for member in effect.members:
                _allocation(event.gang_allocated.members.add(), member)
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
