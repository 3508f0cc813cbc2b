"""Nodes, applications, asks and allocations.

Their long lists are read later than their other fields, and leave out what has gone by then.
"""

from collections.abc import Iterator

from corral_core.config.model import INT64_MAX
from corral_core.messages import FOREIGN_TAG, Allocation, Cause
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.bids import own_priority
from corral_core.objects.devices.layouts import resources_of
from corral_core.objects.history import Finished, Spent
from corral_core.objects.hold import FREED, Hold
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.quorum import TaskGroup
from corral_core.objects.resource import Totals, add
from corral_core.objects.states import State
from corral_core.objects.timers import Timer
from corral_core.planner.refusals import Kind
from corral_core.server.http.streaming import Nested
from corral_core.server.http.yunikorn.fields import Object, amounts, filled, percent, rfc3339
from corral_core.server.inspection.health import booked
from corral_core.server.queries.views import View
from corral_core.server.streams.reporter import LACKS_NODES

_MS_NS = 10**6
_HISTORIES = {
    "run": "resourceUsage",
    "preempted": "preemptedResource",
    "placeholder": "placeholderResource",
}


def node_object(partition: Partition, node: Node) -> Nested:
    ours = [each for each in node.allocations.values() if each.app_id]
    foreign = [each for each in node.allocations.values() if not each.app_id]
    occupied: Totals = {}
    for allocation in foreign:
        add((occupied,), allocation.amounts, 1)
    allocated, unused = dict(node.capacity), resources_of(node.unused())
    add((allocated,), (*unused.items(), *occupied.items()), -1)
    holds = [_held_for(hold) for hold in node.holds if isinstance(hold, Hold)]
    return Nested(
        nodeID=node.id,
        schedulable=node.schedulable,
        isReserved=bool(holds),
        **filled(
            hostName=node.attributes.get("si/hostname"),
            rackName=node.attributes.get("si/rackname"),
            attributes=dict(node.attributes),
            capacity=node.capacity,
            allocated=allocated,
            occupied=occupied,
            available=dict.fromkeys(node.capacity, 0) | unused,
            utilized=percent(allocated, node.capacity),
            reservations=holds,
            allocations=ours and (_allocation(partition, each) for each in ours),
            foreignAllocations=foreign and map(_foreign, foreign),
        ),
    )


def _held_for(hold: Hold) -> str:
    return hold.ask.key if hold.ask else hold.app.id


def _allocation(partition: Partition, allocation: Allocation) -> Object:
    traits, placed_ns = allocation.traits, allocation.placed_ns
    asked_ns = min(allocation.asked_ns or placed_ns, placed_ns)
    leaving = partition.departures.by_seq.get(allocation.seq)
    return filled(
        allocationKey=allocation.key,
        allocationTags=traits.tags,
        requestTime=asked_ns,
        allocationTime=placed_ns,
        allocationDelay=placed_ns - asked_ns,
        resource=dict(allocation.amounts),
        priority=str(allocation.priority),
        nodeId=allocation.node_id,
        applicationId=allocation.app_id,
        placeholder=traits.placeholder,
        placeholderUsed=allocation.swapped,
        taskGroupName=traits.task_group,
        preempted=leaving is not None and leaving.cause is Cause.PREEMPTED,
        originator=traits.originator,
    )


def _foreign(allocation: Allocation) -> Object:
    return filled(
        allocationKey=allocation.key,
        allocationTags=allocation.traits.tags,
        allocationTime=allocation.placed_ns,
        resource=dict(allocation.amounts),
        priority=str(allocation.priority),
        nodeId=allocation.node_id,
        preemptable=allocation.traits.tags.get(FOREIGN_TAG) == "default",
    )


def application_object(view: View, app: Application | Finished, now_ns: int) -> Nested:
    started = (at for state, at in app.state_log if state in (State.STARTING, State.RUNNING))
    found = Nested(
        applicationID=app.id,
        partition=view.partition.name,
        queueName=app.queue if isinstance(app, Finished) else app.queue.path,
        applicationState=str(app.state),
        resourceHistory=_history(app.spent or {}),
        **filled(
            user=app.user,
            groups=app.groups,
            submissionTime=app.submitted_ns,
            startTime=next(started, 0) // _MS_NS,
            stateLog=[{"time": at, "applicationState": state} for state, at in app.state_log],
        ),
    )
    if isinstance(app, Finished):
        found |= filled(
            maxUsedResource=amounts(app.peak),
            finishedTime=app.finished_ns,
            rejectedMessage=app.rejection,
        )
    else:
        found |= _live_fields(view, app, now_ns)
    return found


def _live_fields(view: View, app: Application, now_ns: int) -> Object:
    partition, used = view.partition, dict(app.allocated)
    groups = app.placeholders.groups if app.placeholders else {}
    if app.placeholders:
        add((used,), app.placeholders.held.items(), -1)
        for leaving in (each for records in app.leaving.values() for each in records):
            if leaving.allocation.traits.placeholder:
                add((used,), leaving.allocation.amounts, -1)
    allocations, holds = list(booked(app)), [hold for hold in app.all_holds() if hold.needs]
    backoff_ns = app.backing_off and partition.timers.due_ns(Timer.BACKOFF, app)
    return filled(
        usedResource=amounts(used),
        maxUsedResource=amounts(app.peak()),
        pendingResource=amounts(app.pending()),
        placeholderData=[_placeholders(name, group) for name, group in groups.items()],
        hasReserved=bool(holds),
        reservations=list(map(_held_for, holds)),
        maxRequestPriority=own_priority(app.top_priority() or 0),
        backoffDeadline=backoff_ns and rfc3339(backoff_ns),
        requests=app.waiting and _asks(view, app, now_ns),
        allocations=allocations and (_allocation(partition, each) for each in allocations),
    )


def _history(spent: Spent) -> Object:
    found: dict[str, dict[str, Totals]] = {}
    for (kind, instance_type, _), totals in spent.items():
        sums = found.setdefault(_HISTORIES[kind], {}).setdefault(instance_type or "UNKNOWN", {})
        add((sums,), totals.items(), 1)
    return {
        kind: {
            instance_type: {name: min(ms // 1000, INT64_MAX) for name, ms in totals.items()}
            for instance_type, totals in by_type.items()
        }
        for kind, by_type in found.items()
    }


def _placeholders(name: str, group: TaskGroup) -> Object:
    first = next(iter(group.asked), None)
    live = len(group.held) + sum(ask.remaining for ask in group.asked)
    return filled(
        taskGroupName=name,
        count=live + group.replaced + group.timed_out,
        minResource=dict(first.shape.amounts if first else group.size),
        replaced=group.replaced,
        timedout=group.timed_out,
    )


def _asks(view: View, app: Application, now_ns: int) -> Iterator[Object | None]:
    for ask in list(app.asks.values()):
        yield _ask(view, app, ask, now_ns) if ask.remaining else None


def _ask(view: View, app: Application, ask: Ask, now_ns: int) -> Object:
    reason, traits = view.reason(app, ask), ask.traits
    refused = reason.kind not in (Kind.IN_LINE, Kind.RESOURCE_MANAGER)
    holds = (app.gang_hold, *app.holds.get(ask, ()))
    return filled(
        allocationKey=ask.key,
        allocationTags=traits.tags,
        requestTime=ask.created_ns,
        resource=dict(ask.shape.amounts),
        priority=str(own_priority(ask.priority)),
        requiredNodeId=ask.shape.required_node,
        applicationId=app.id,
        placeholder=traits.placeholder,
        taskGroupName=traits.task_group,
        allocationLog=refused
        and [{"message": view.message(reason).message, "lastOccurrence": now_ns, "count": 1}],
        triggeredPreemption=bool(ask.rounds) or any(h and h.purpose is FREED for h in holds),
        originator=traits.originator,
        schedulingAttempted=refused,
        triggeredScaleUp=reason.kind in LACKS_NODES and not ask.shape.required_node,
        count=ask.remaining if ask.next_index is not None else 0,
    )
