"""Kubernetes quantities, and what a pod asks of a node."""

import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

import msgspec

from corral_k8s.objects import Container, Node, Pod, Quantity

MAX_AMOUNT = 2**63 - 1
MAX_QUANTITY_CHARS = 128

_NANO = 10**9
_QUANTITY = re.compile(
    r"([+-]?(?:\d+\.?\d*|\.\d+))(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?\d+))?", re.ASCII
)
_SUFFIXES = {
    **{f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", 1)},
    **{letter: Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", -3)},
}

# Resource name -> billionths of a unit, the finest that Kubernetes keeps. Sums of these are exact.
_Nanos = dict[str, int]

_KEPT = 1024
_encode = msgspec.json.Encoder().encode
_known_amounts: dict[bytes, tuple[tuple[str, int], ...]] = {}


def parse_quantity(quantity: Quantity) -> Fraction:
    """The value in whole units, capped at 2**63 - 1 either way. Raises ValueError."""
    text = str(quantity)
    found = _QUANTITY.fullmatch(text) if len(text) <= MAX_QUANTITY_CHARS else None
    if found is None:
        raise ValueError(f"{text[:MAX_QUANTITY_CHARS]!r} is not a quantity such as 2, 500m or 8Gi")
    number, suffix, exponent = found.groups()
    # Past this bound any number is capped or rounds up alike, and the power would take for ever.
    bound = 2 * MAX_QUANTITY_CHARS
    power = max(-bound, min(int(exponent or 0), bound))
    value = Fraction(number) * (_SUFFIXES[suffix] if suffix else Fraction(10) ** power)
    return max(Fraction(-MAX_AMOUNT), min(value, Fraction(MAX_AMOUNT)))


def to_resources(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    """In the core's terms: `cpu` as `vcore` in millicores, and the rest in units, rounded up.

    Raises ValueError.
    """
    return _rounded(_read(quantities))


def allocatable(node: Node) -> dict[str, int]:
    return to_resources(node.status.allocatable)


def pod_request(pod: Pod) -> dict[str, int]:
    """What the pod holds on its node, without the resources that it asks none of."""
    spec = pod.spec
    running = _running_requests(pod)
    total: _Nanos = {}
    peak: _Nanos = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            _add(total, running[container.name])
        else:
            # It runs alone, but for the sidecars that started before it.
            alone = _requested(container)
            _add(alone, total)
            _raise_to(peak, alone)
    for container in spec.containers:
        _add(total, running[container.name])
    _raise_to(total, peak)
    if spec.resources:
        for name, nanos in _read(spec.resources.requests).items():
            if name in ("cpu", "memory") or name.startswith("hugepages-"):
                total[name] = nanos
    if spec.overhead:
        _add(total, _read(spec.overhead))
    request = {name: amount for name, amount in _rounded(total).items() if amount > 0}
    request["pods"] = 1
    return request


def pod_amounts(pod: Pod) -> tuple[tuple[str, int], ...]:
    """`pod_request` in order of name, worked out once for all the pods of a template."""
    spec, status = pod.spec, pod.status
    statuses = status.container_statuses, status.init_container_statuses
    containers = [(each.name, each.resources) for each in spec.containers]
    sizes = containers, spec.init_containers, spec.resources, spec.overhead
    key = _encode((sizes, statuses, _resize_infeasible(pod)))  # They hold dicts.
    amounts = _known_amounts.get(key)
    if amounts is None:
        if len(_known_amounts) >= _KEPT:
            _known_amounts.clear()
        amounts = _known_amounts[key] = tuple(sorted(pod_request(pod).items()))
    return amounts


def _running_requests(pod: Pod) -> dict[str, _Nanos]:
    """Each container's request. During a resize it holds the larger of the old and the new."""
    spec, status = pod.spec, pod.status
    requests = {each.name: _requested(each) for each in spec.containers + spec.init_containers}
    for reported in status.container_statuses + status.init_container_statuses:
        if reported.resources is None or reported.name not in requests:
            continue
        held = _read(reported.resources.requests)
        _raise_to(held, _read(reported.allocated_resources or {}))
        if not _resize_infeasible(pod):
            _raise_to(held, requests[reported.name])
        requests[reported.name] = held
    return requests


def _resize_infeasible(pod: Pod) -> bool:
    return any(
        condition.type == "PodResizePending" and condition.reason == "Infeasible"
        for condition in pod.status.conditions
    )


def _requested(container: Container) -> _Nanos:
    return _read(container.resources.requests) if container.resources else {}


def _read(quantities: Mapping[str, Quantity]) -> _Nanos:
    return {name: _nanos(quantity) for name, quantity in quantities.items()}


@lru_cache(maxsize=4096, typed=True)
def _nanos(quantity: Quantity) -> int:
    return -(-parse_quantity(quantity) * _NANO // 1)


def _rounded(amounts: _Nanos) -> dict[str, int]:
    rounded = {}
    for name, nanos in amounts.items():
        wire_name, unit = ("vcore", _NANO // 1000) if name == "cpu" else (name, _NANO)
        rounded[wire_name] = min(-(-nanos // unit), MAX_AMOUNT)
    return rounded


def _add(total: _Nanos, amounts: _Nanos) -> None:
    for name, nanos in amounts.items():
        total[name] = total.get(name, 0) + nanos


def _raise_to(total: _Nanos, amounts: _Nanos) -> None:
    for name, nanos in amounts.items():
        if nanos > total.get(name, 0):
            total[name] = nanos
