"""From protobuf to the scheduler's inputs. Whether they make sense is for the scheduler to say."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from math import isfinite

from msgspec.structs import replace

from corral_core.intake.checks import MAX_SPAN_NS
from corral_core.messages import (
    NO_TERMS,
    NO_TRAITS,
    AddApplication,
    Amounts,
    ChangeBudget,
    ChangeCount,
    ChangeGang,
    ChangeNode,
    Charges,
    Constraints,
    Disruption,
    EndedWork,
    GangTerms,
    Input,
    KeptNodes,
    NodeAction,
    PutAsk,
    Rank,
    RefuseEviction,
    Release,
    RemoveApplication,
    Seat,
    SetAttributes,
    Traits,
    Usage,
)
from corral_core.server.codec import device_codec, predicate_codec, wire
from corral_proto import charges, pb, si
from corral_proto.interning import intern

PARTITION_ATTRIBUTE = "si/node-partition"
_ACTIONS = {action.value: action for action in NodeAction}
_CONFIRMATIONS = (si.TIMEOUT, si.PREEMPTED_BY_SCHEDULER, si.PLACEHOLDER_REPLACED)
_MOST_ROUNDS = 1000
_CACHED_BYTES = 512
_CACHED_SIZES = 4096
_MOST_KINDS = 128  # Of asks in a request. With more, comparing them does not pay.
_LONGEST_SHORT_KEY = 127  # Its length takes one byte.
(_KEY_TAG,) = wire.KEY_TAG
_known_amounts: dict[bytes, Amounts] = {}


def _amounts(resource: si.Resource) -> Amounts:
    # Walking a protobuf map costs several times as much as serialising it, and sizes repeat.
    data = resource.SerializeToString()
    amounts = _known_amounts.get(data)
    if amounts is None:
        quantities = resource.resources
        amounts = tuple([(intern(name), quantities[name].value) for name in sorted(quantities)])
        if len(_known_amounts) >= _CACHED_SIZES:
            _known_amounts.clear()
        if len(data) <= _CACHED_BYTES:
            _known_amounts[data] = amounts
    return amounts


def _text_map(entries: Mapping[str, str]) -> dict[str, str]:
    # Sorted, because protobuf's order differs from one process to the next.
    return {intern(key): intern(entries[key]) for key in sorted(entries)}


def node(info: si.NodeInfo) -> ChangeNode:
    attributes = _text_map(info.attributes)
    return ChangeNode(
        attributes.get(PARTITION_ATTRIBUTE, ""),
        info.nodeID,
        _ACTIONS.get(info.action, NodeAction.UNKNOWN),
        _amounts(info.schedulableResource) if info.HasField("schedulableResource") else None,
        attributes,
    )


def application(
    request: si.AddApplicationRequest, min_members: int = 0, terms: GangTerms = NO_TERMS
) -> AddApplication:
    return AddApplication(
        request.partitionName,
        request.applicationID,
        request.queueName,
        request.ugi.user,
        tuple(request.ugi.groups),
        _text_map(request.tags),
        min_members,
        "",
        terms,
        _amounts(request.placeholderAsk) if request.HasField("placeholderAsk") else (),
        max(0, request.executionTimeoutMilliSeconds) * 1_000_000,
        request.gangSchedulingStyle == "Hard",
    )


def _terms(owner: pb.Application | pb.GangChange) -> GangTerms:
    if not owner.HasField("terms"):
        return NO_TERMS
    terms, kept = owner.terms, owner.terms.kept
    node_ids = tuple(dict.fromkeys(kept.node_ids))
    return GangTerms(
        terms.succeeded,
        _amounts(terms.min_resources),
        tuple(sorted(pair for pair in terms.role_minimums.items() if pair[1])),
        terms.mend_timeout_ns,
        terms.short_since_ns,
        KeptNodes(node_ids, tuple(kept.resources), kept.until_ns) if node_ids else None,
    )


@lru_cache(maxsize=1024)
def _read_disruption(data: bytes) -> Disruption:
    message = pb.Disruption.FromString(data)
    return Disruption(
        tuple(sorted(set(message.budgets))),
        min(max(0, message.grace_ns), MAX_SPAN_NS) if message.HasField("grace_ns") else None,
        message.leaving,
        tuple(message.nominated_nodes),
        min(message.preemption_rounds, _MOST_ROUNDS),
    )


def _disruption(message: pb.Disruption) -> Disruption:
    data = message.SerializeToString()
    return (_read_disruption if len(data) <= _CACHED_BYTES else _read_disruption.__wrapped__)(data)


def _usage(message: pb.Usage) -> Usage:
    # What is not finite counts for nothing, and a recording could not hold it.
    queues = {
        queue.path: {name: n for name, n in sorted(queue.resources.items()) if isfinite(n)}
        for queue in message.queues
    }
    return Usage(message.partition, message.time_ns, queues)


def _ended_work(message: charges.EndedWork) -> EndedWork:
    return EndedWork(
        message.application.partitionName,
        application(message.application),
        _amounts(message.resources),
        message.model,
        message.started_ns,
        message.ended_ns,
        message.placeholder,
        message.preempted,
    )


def removal(request: si.RemoveApplicationRequest) -> RemoveApplication:
    return RemoveApplication(request.partitionName, request.applicationID)


def ask(
    message: si.Allocation,
    count: int | None = None,
    first_index: int = 0,
    constraints: Constraints | None = None,
    name: str = "",
    disruption: Disruption | None = None,
    rank: Rank | None = None,
    seat: Seat | None = None,
) -> PutAsk:
    traits, tags = NO_TRAITS, message.allocationTags
    has_policy, task_group = message.HasField("preemptionPolicy"), message.taskGroupName
    placeholder, originator = message.placeholder, message.originator
    if task_group or has_policy or tags or placeholder or originator or name or disruption or rank:
        policy = message.preemptionPolicy if has_policy else None
        traits = Traits(
            _text_map(tags) if tags else NO_TRAITS.tags,
            intern(task_group),
            placeholder,
            originator,
            (policy.allowPreemptSelf, policy.allowPreemptOther) if policy else None,
            name,
            disruption,
            rank,
        )
    return PutAsk(
        message.partitionName,
        message.applicationID,
        message.allocationKey,
        _amounts(message.resourcePerAlloc),
        message.priority,
        message.nodeID,
        traits,
        count,
        first_index,
        constraints,
        seat,
    )


def release(message: si.AllocationRelease) -> Release:
    return Release(
        message.partitionName,
        message.applicationID,
        message.allocationKey,
        message.terminationType in _CONFIRMATIONS,
    )


def node_request(request: si.NodeRequest) -> Iterator[Input]:
    return map(node, request.nodes)


def application_request(request: si.ApplicationRequest) -> Iterator[Input]:
    yield from map(application, request.new)
    yield from map(removal, request.remove)


def _asks(messages: Iterable[si.Allocation]) -> Iterator[PutAsk]:
    """Many differ only in their key, and comparing bytes is quicker than reading each field."""
    known: dict[bytes, PutAsk] = {}
    messages = iter(messages)
    for message in messages:
        data = message.SerializeToString()
        if not data or data[0] != _KEY_TAG or data[1] > _LONGEST_SHORT_KEY:
            yield ask(message)
        elif like := known.get(rest := data[2 + data[1] :]):
            yield replace(like, key=message.allocationKey)
        else:
            known[rest] = ask(message)
            yield known[rest]
            if len(known) > _MOST_KINDS:
                break
    yield from map(ask, messages)


def allocation_request(request: si.AllocationRequest) -> Iterator[Input]:
    yield from _asks(request.allocations)
    yield from map(release, request.releases.allocationsToRelease)


def change(message: pb.Change) -> Input | None:
    """None for the changes that concern the stream rather than a partition."""
    match message.WhichOneof("kind"):
        case "ask":
            wish = message.ask
            count = wish.count if wish.HasField("count") else None
            constrained = wish.HasField("constraints")
            constraints = predicate_codec.constraints(wish.constraints) if constrained else None
            disruption = _disruption(wish.disruption) if wish.HasField("disruption") else None
            rank = device_codec.rank(wish.rank) if wish.HasField("rank") else None
            seat = device_codec.read_seat(wish.seat) if wish.HasField("seat") else None
            index, name = wish.first_index, wish.name
            return ask(wish.allocation, count, index, constraints, name, disruption, rank, seat)
        case "devices":
            return device_codec.node_devices(message.devices)
        case "predicate_class":
            return predicate_codec.class_change(message.predicate_class)
        case "attributes":
            new = message.attributes
            return SetAttributes(new.partition, new.node_id, _text_map(new.attributes))
        case "release":
            return release(message.release)
        case "node":
            return node(message.node)
        case "application":
            add = message.application
            return application(add.request, add.min_members, _terms(add))
        case "remove_application":
            return removal(message.remove_application)
        case "count":
            more = message.count
            return ChangeCount(more.partition, more.application_id, more.ask_key, more.delta)
        case "gang":
            gang = message.gang
            return ChangeGang(gang.partition, gang.application_id, gang.min_members, _terms(gang))
        case "budget":
            budget = message.budget
            return ChangeBudget(
                budget.partition, budget.id, None if budget.drop else budget.allowed
            )
        case "eviction_refused":
            refused = message.eviction_refused
            return RefuseEviction(refused.partition, refused.application_id, refused.allocation_key)
        case "usage":
            return _usage(message.usage)
        case "charges":
            return Charges(message.charges.partition, message.charges.data)
        case "ended_work":
            return _ended_work(message.ended_work)
    return None
