"""Constraints and predicate classes, from protobuf."""

from functools import lru_cache

from corral_core.messages import (
    ChangeClass,
    Constraints,
    Rule,
    RuleKind,
    Scope,
    Selector,
    SelectorKind,
    Verdict,
)
from corral_core.server.codec import device_codec
from corral_proto import rules
from corral_proto.interning import intern

_KINDS = {kind.value: kind for kind in RuleKind}
_SCOPES = {scope.value: scope for scope in Scope}
_CACHED_BYTES = 8192


def constraints(message: rules.Constraints) -> Constraints | None:
    data = message.SerializeToString()
    read = _read if len(data) <= _CACHED_BYTES else _read.__wrapped__
    return read(data) if data else None


@lru_cache(maxsize=1024)
def _read(data: bytes) -> Constraints:
    message = rules.Constraints.FromString(data)
    memberships = tuple(sorted((m.group, tuple(sorted(set(m.items)))) for m in message.memberships))
    return Constraints(
        message.class_id,
        tuple(map(_rule, message.rules)),
        memberships,
        device_codec.request(message.devices) if message.HasField("devices") else None,
        device_codec.read_topology(message.topology) if message.HasField("topology") else None,
        tuple(map(_selector, message.selectors)),
    )


def _selector(selector: rules.LabelSelector) -> Selector:
    known = selector.type in rules.LabelSelector.Type.values()
    kind = SelectorKind(selector.type) if known else SelectorKind.UNKNOWN
    return Selector(kind, selector.key, tuple(sorted(set(selector.values))))


def _rule(rule: rules.Rule) -> Rule:
    return Rule(
        _KINDS.get(rule.kind, RuleKind.UNKNOWN),
        rule.group,
        _SCOPES.get(rule.scope, Scope.UNKNOWN),
        rule.key,
        rule.limit,
        rule.eligible_class,
        rule.min_domains,
        rule.weight,
        rule.outside_last,
        rule.refusal,
    )


def class_change(message: rules.ClassChange) -> ChangeClass:
    def verdict(verdict: rules.Verdict) -> Verdict:
        return Verdict(verdict.refusal, verdict.score)

    return ChangeClass(
        message.partition,
        message.id,
        verdict(message.otherwise) if message.HasField("otherwise") else None,
        tuple((verdict(n.verdict), tuple(map(intern, n.node_ids))) for n in message.nodes),
        message.drop,
    )
