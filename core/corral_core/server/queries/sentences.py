"""Reasons in words."""

from datetime import UTC, datetime

from corral_core.config.model import SECOND_NS, WILDCARD
from corral_core.messages import Brake, BrakeKind
from corral_core.objects.spelling import spell_amount
from corral_core.planner.refusals import Kind, NodeCount, Reason, Shortfall


def sentence(reason: Reason) -> str:
    text = _sentence(reason) + (", counting the asks ahead of it" if reason.projected else "")
    return f"{text}; nothing is evicted for it: {reason.preemption}" if reason.preemption else text


def _sentence(reason: Reason) -> str:
    shortfalls, queue, subject = reason.shortfalls, reason.queue, reason.subject
    match reason.kind:
        case Kind.IN_LINE:
            return "nothing is in the way; its turn is coming"
        case Kind.BRAKE | Kind.SET_ASIDE:
            assert reason.brake
            return brake_sentence(reason.brake)
        case Kind.KIND_UNSPECIFIED:
            return "an internal error keeps its reason from being worked out"
        case Kind.RESOURCE_MANAGER:
            return f"resource manager {subject} is disconnected, replaying, or not reading replies"
        case Kind.QUEUE_MAX | Kind.USER_MAX | Kind.GROUP_MAX:
            return f"over the limit of {_holder(reason)}: {'; '.join(map(_quota, shortfalls))}"
        case Kind.QUEUE_MAX_APPLICATIONS | Kind.USER_MAX_APPLICATIONS | Kind.GROUP_MAX_APPLICATIONS:
            return f"at the limit of {_holder(reason)}: {shortfalls[0].limit} running at a time"
        case Kind.STATE_AWARE:
            return f"queue {queue} starts 1 application at a time, and {subject} is ahead"
        case Kind.BACKOFF:
            until = _time(reason.until_ns)
            return f"its first asks found no node, so {queue} backs it off until {until}"
        case Kind.NO_NODE | Kind.REQUIRED_NODE:
            return _nodes(reason, shortfalls)
        case Kind.GANG_INCOMPLETE:
            name, needed, asked = shortfalls[0].resource, shortfalls[0].needed, shortfalls[0].free
            if name != "members":
                total, known = spell_amount(name, needed), spell_amount(name, asked)
                return f"its placeholders must add up to {total} {name}, and add up to {known}"
            role = f" in task group {subject}" if subject else ""
            text = f"the gang needs {needed} members{role}, and {asked} have been asked for"
            return f"{text}; the rest go at {_time(reason.until_ns)}" if reason.until_ns else text
        case Kind.PLACEHOLDER:
            return f"it waits for the place of a placeholder of task group {subject}"
        case Kind.VICTIMS_LEAVING:
            there = f": {shortfalls[0].needed} on its nodes" if shortfalls[0].needed else ""
            return f"room is held for it, and evicted work has yet to leave{there}"
        case Kind.GANG_NO_DOMAIN:
            needed, most = shortfalls[0].needed, shortfalls[0].free
            return (
                f"there is room for the gang's {needed} members, but not {reason.rule};"
                f" one {subject} has room for {most} at most"
            )
        case Kind.GANG_NO_ROOM:
            needed, placed = shortfalls[0].needed, shortfalls[0].free
            rest = _nodes(reason, shortfalls[1:])
            if reason.declared:
                return f"the rest of its declared minimum cannot be held; for a piece of it, {rest}"
            return f"room for {placed} of the gang's {needed} members; for the next, {rest}"


def brake_sentence(brake: Brake) -> str:
    if brake.kind is BrakeKind.FAULT:
        return (
            f"application {brake.name} is set aside after an internal error ({brake.note}),"
            f" and tries again at {_time(brake.until_ns)}"
        )
    what = {
        BrakeKind.EVICTIONS: "has stopped all evictions",
        BrakeKind.RATE: f"caps evictions at {brake.per_minute} a minute",
        BrakeKind.PARTITION: f"has stopped partition {brake.partition}",
        BrakeKind.QUEUE: f"has stopped queue {brake.name}",
        BrakeKind.APPLICATION: f"holds application {brake.name}",
    }
    return f"a brake {what[brake.kind]}" + (f": {brake.note}" if brake.note else "")


def _time(time_ns: int) -> str:
    return f"{datetime.fromtimestamp(time_ns // SECOND_NS, UTC):%F %T} UTC"


def _holder(reason: Reason) -> str:
    if reason.kind in (Kind.QUEUE_MAX, Kind.QUEUE_MAX_APPLICATIONS):
        return f"queue {reason.queue}"
    if reason.kind in (Kind.USER_MAX, Kind.USER_MAX_APPLICATIONS):
        return f"user {reason.subject} in {reason.queue}"
    group = "all other groups" if reason.subject == WILDCARD else f"group {reason.subject}"
    return f"{group} in {reason.queue}"


def _quota(lack: Shortfall) -> str:
    needed, free, limit = (
        spell_amount(lack.resource, n) for n in (lack.needed, lack.free, lack.limit)
    )
    never = " (too much even when all is free)" if lack.needed > lack.limit else ""
    return f"needs {needed} {lack.resource}, {free} of {limit} free{never}"


def _nodes(reason: Reason, shortfalls: tuple[Shortfall, ...]) -> str:
    if reason.subject and not reason.nodes:
        return f"its required node {reason.subject} is unknown"
    if reason.subject and reason.node_counts:
        words = reason.node_counts[0].refusal
        return f"its required node {reason.subject} is among those that {words}"
    if reason.subject:
        return (
            f"its required node {reason.subject} lacks room: {'; '.join(map(_quota, shortfalls))}"
        )
    if not reason.nodes:
        return "the partition has no nodes"
    by_name = {lack.resource: lack for lack in shortfalls}
    causes = ", ".join(_cause(count, by_name.get(count.resource)) for count in reason.node_counts)
    return f"0 of {reason.nodes} nodes fit: {causes}"


def _cause(count: NodeCount, lack: Shortfall | None) -> str:
    if lack is None:
        cause = "due for maintenance" if count.cause == "maintenance" else count.cause
        return f"{count.nodes} {count.refusal or cause}"
    name = lack.resource
    needed, free, limit = (spell_amount(name, n) for n in (lack.needed, lack.free, lack.limit))
    best = f"the largest has {limit}" if lack.needed > lack.limit else f"at most {free} free"
    return f"{count.nodes} short of {name} (needs {needed}, {best})"
