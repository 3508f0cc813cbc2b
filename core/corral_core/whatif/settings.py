"""A partition's config as named settings in words, so that two can be compared."""

from collections.abc import Iterator, Mapping

from corral_core.config.model import (
    Acl,
    NameMatcher,
    PartitionConfig,
    PlacementRule,
    QueueConfig,
    Template,
)
from corral_core.objects.spelling import spell_exactly

Settings = dict[str, str]


def queue_configs(queue: QueueConfig, above: str = "") -> Iterator[tuple[str, QueueConfig]]:
    yield above + queue.name, queue
    for child in queue.children:
        yield from queue_configs(child, f"{above}{queue.name}.")


def settings_of(partition: PartitionConfig | None) -> dict[str, Settings]:
    """By queue path. Those of the partition itself are among root's."""
    if partition is None:
        return {}
    found = {path: dict(_queue(queue)) for path, queue in queue_configs(partition.root)}
    weights = sorted(partition.resource_weights.items())
    found[partition.root.name] |= {
        "nodesortpolicy": partition.node_policy.value,
        "resourceweights": ", ".join(f"{name} {weight:g}" for name, weight in weights),
        "placementrules": "; ".join(map(_rule, partition.rules)),
        "usergroupresolver": partition.resolver.value,
        "preemption.enabled": str(partition.preemption).lower(),
        "preemption.quotapreemptionenabled": str(partition.quota_preemption).lower(),
    }
    return found


def _queue(queue: QueueConfig) -> Iterator[tuple[str, str]]:
    yield "parent", "" if queue.leaf else "true"
    yield "submitacl", _acl(queue.submit_acl)
    yield "adminacl", _acl(queue.admin_acl)
    yield from _shared(queue, "")
    if queue.template and not queue.leaf:
        yield from _shared(queue.template, "childtemplate ")
    for holder, limits in ("user", queue.user_limits), ("group", queue.group_limits):
        for name, limit in limits.items():
            yield from _amounts(f"{holder} {name} maxresources", limit.max_resources)
            yield f"{holder} {name} maxapplications", str(limit.max_applications or "")
    if len(queue.group_limits) > 1:  # The first that an application is in pays for it.
        yield "order of group limits", ", ".join(queue.group_limits)


def _shared(queue: QueueConfig | Template, lead: str) -> Iterator[tuple[str, str]]:
    yield from _amounts(f"{lead}guaranteed", queue.guaranteed)
    yield from _amounts(f"{lead}max", queue.max)
    yield f"{lead}maxapplications", str(queue.max_applications or "")
    yield from ((lead + name, value) for name, value in sorted(queue.properties.items()))


def _amounts(lead: str, amounts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    return ((f"{lead} {name}", spell_exactly(name, n)) for name, n in sorted(amounts.items()))


def _acl(acl: Acl) -> str:
    lists = (",".join(sorted(names)) for names in (acl.users, acl.groups))
    return "*" if acl.everyone else " ".join(lists).rstrip()


def _rule(rule: PlacementRule) -> str:
    words = [rule.name.value, rule.value, "(create)" * rule.create]
    if rule.parent:
        words.append(f"under [{_rule(rule.parent)}]")
    if rule.filter:
        words.append("for" if rule.filter.allow else "except for")
        words += [_names("users", rule.filter.users), _names("groups", rule.filter.groups)]
    return " ".join(filter(None, words))


def _names(noun: str, matcher: NameMatcher) -> str:
    names = matcher.pattern or ",".join(sorted(matcher.names))
    return names and f"{noun} {names}"
