"""Reading YuniKorn's task groups and their policy parameters."""

import re
from collections import Counter
from typing import Any, NamedTuple

import msgspec

from corral_k8s.contract import amounts_of
from corral_k8s.gangs.members import MAX_NAME_CHARS, MENDING, POLICY, Definition
from corral_k8s.objects import Affinity, Quantity, SpreadConstraint, Toleration
from corral_k8s.quantities import MAX_AMOUNT, parse_quantity
from corral_k8s.times import MAX_LIMIT_S

# The core's limits.
MAX_MEMBERS = 100_000
MAX_GROUPS = 1000
DEFAULT_TIMEOUT_S = 900

_WHOLE_NUMBER = re.compile(r"\+?[0-9]{1,18}")
# Their keys are the user's own words, so their case is kept.
_MAPS = ("minResource", "nodeSelector", "labels", "annotations", "matchLabels")
_PLACEMENT = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")
_FIELDS = """
    name minMember key operator value values effect tolerationSeconds nodeAffinity podAffinity
    podAntiAffinity requiredDuringSchedulingIgnoredDuringExecution nodeSelectorTerms matchFields
    preferredDuringSchedulingIgnoredDuringExecution matchExpressions weight preference namespaces
    podAffinityTerm labelSelector namespaceSelector topologyKey matchLabelKeys mismatchLabelKeys
    maxSkew whenUnsatisfiable minDomains nodeAffinityPolicy nodeTaintsPolicy
"""
_SPELLINGS = {word.lower(): word for word in (*_MAPS, *_PLACEMENT, *_FIELDS.split())}


class TaskGroup(NamedTuple):
    min_member: int
    requests: dict[str, str]  # As a container's.
    amounts: dict[str, int]  # The same in the core's terms, with one pod.
    labels: dict[str, str]
    annotations: dict[str, str]
    placement: dict[str, Any]  # Fields of a pod's spec.


class Policy(NamedTuple):
    timeout_s: int = 0  # 0 if none was given.
    hard: bool = False
    mending: bool = False


class _Entry(msgspec.Struct, rename="camel"):
    name: str
    min_member: int
    min_resource: dict[str, Quantity]
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    # Only to check their types. What is copied is the text, which may hold more.
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    affinity: Affinity | None = None
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()


def read_task_groups(text: str) -> dict[str, TaskGroup]:
    """By name. Raises ValueError."""
    try:
        items = _respelt(msgspec.json.decode(text))
        entries = msgspec.convert(items, list[_Entry] | None) or []
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if len(entries) > MAX_GROUPS:
        raise ValueError(f"there may be {MAX_GROUPS} groups, not {len(entries)}")
    groups: dict[str, TaskGroup] = {}
    for entry, item in zip(entries, items or (), strict=True):
        if not 0 < len(entry.name) <= MAX_NAME_CHARS:
            raise ValueError(f"each group needs a name of 1 to {MAX_NAME_CHARS} characters")
        if entry.name in groups:
            raise ValueError(f"two groups are named {entry.name!r}")
        try:
            groups[entry.name] = _group(entry, item)
        except ValueError as error:
            raise ValueError(f"in group {entry.name!r}, {error}") from None
    totals = total(groups)
    if totals["pods"] > MAX_MEMBERS:
        raise ValueError(f"a gang may have {MAX_MEMBERS} members, not {totals['pods']}")
    for name, amount in totals.items():
        if amount >= MAX_AMOUNT:
            raise ValueError(f"the total of {name} is too large")
    return groups


def total(groups: dict[str, TaskGroup]) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for group in groups.values():
        amounts.update({name: each * group.min_member for name, each in group.amounts.items()})
    return amounts


def read_policy(definition: Definition, warnings: list[str]) -> Policy:
    policy = Policy(mending=definition.mending == "true")
    if definition.mending not in ("", "true", "false"):
        warnings.append(f"annotation {MENDING} is ignored: it must be true or false")
    skipped = []
    for word in definition.policy.split():
        match word.split("="):
            case ["placeholderTimeoutInSeconds", value] if _WHOLE_NUMBER.fullmatch(value):
                policy = policy._replace(timeout_s=min(int(value), MAX_LIMIT_S))
            case ["gangSchedulingStyle", value]:
                policy = policy._replace(hard=value == "Hard")
                if value not in ("Hard", "Soft"):
                    skipped.append(word)
            case _:
                skipped.append(word)
    if skipped:
        warnings.append(f"in annotation {POLICY}, {' '.join(skipped)!r} is ignored")
    return policy


def _group(entry: _Entry, item: dict[str, Any]) -> TaskGroup:
    if entry.min_member < 1:
        raise ValueError("minMember must be 1 or more")
    requests = {name: str(quantity).strip() for name, quantity in entry.min_resource.items()}
    if "pods" in requests:
        raise ValueError("minResource may not name pods")
    if "cpu" in requests and "vcore" in requests:
        raise ValueError("minResource may not name both cpu and vcore")
    if any(parse_quantity(quantity) < 0 for quantity in requests.values()):
        raise ValueError("a quantity is negative")
    amounts = {name: amount for name, amount in amounts_of(requests).items() if amount}
    if requests.pop("vcore", None):  # No container may ask for that.
        requests["cpu"] = f"{amounts.get('vcore', 0)}m"
    placement = {key: item[key] for key in _PLACEMENT if key in item}
    amounts["pods"] = 1
    return TaskGroup(
        entry.min_member, requests, amounts, entry.labels, entry.annotations, placement
    )


def _respelt(value: Any) -> Any:
    """As Go reads JSON: keys match in any case, and unknown keys and nulls are skipped."""
    if isinstance(value, list):
        return [_respelt(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        field: each if field in _MAPS else _respelt(each)
        for key, each in value.items()
        if (field := _SPELLINGS.get(key.lower())) and each is not None
    }
