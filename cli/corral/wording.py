"""The protocol's amounts, times and reasons as people read them. Names come back escaped."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from corral.terminal import plain

if TYPE_CHECKING:
    from corral_proto import query

_BYTE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_LABELS = {"vcore": "CPU", "nvidia.com/gpu": "GPU"}
# What a shortfall may count besides resources.
_COUNTED = ("allocations", "applications", "members")
_FIRST = {"vcore": 0, "memory": 1}

_REASONS = {
    "IN_LINE": "its turn",
    "RESOURCE_MANAGER": "resource manager",
    "QUEUE_MAX": "queue max",
    "USER_MAX": "user max",
    "GROUP_MAX": "group max",
    "QUEUE_MAX_APPLICATIONS": "queue app limit",
    "USER_MAX_APPLICATIONS": "user app limit",
    "GROUP_MAX_APPLICATIONS": "group app limit",
    "STATE_AWARE": "a starting app",
    "BACKOFF": "back-off",
    "NO_NODE": "a node",
    "REQUIRED_NODE": "its node",
    "GANG_INCOMPLETE": "more members",
    "GANG_NO_ROOM": "room for gang",
    "GANG_NO_DOMAIN": "a domain",
    "WITHHELD": "its shim",
    "PLACEHOLDER": "a placeholder",
    "VICTIMS_LEAVING": "victims to leave",
    "BRAKE": "a brake",
    "SET_ASIDE": "another try",
    "EVICTION_BRAKE": "eviction brake",
}


def label(resource: str) -> str:
    return _LABELS.get(resource) or plain(resource)


def in_order(resources: Iterable[str]) -> list[str]:
    """CPU, memory, then devices (which have a vendor's prefix) ahead of the rest."""
    return sorted(resources, key=lambda name: (_FIRST.get(name, 2 if "/" in name else 3), name))


@lru_cache(maxsize=4096)
def amount(resource: str, value: int) -> str:
    divisor, unit = _scale(resource, value)
    return _number(value, divisor) + unit


@lru_cache(maxsize=4096)
def fraction(resource: str, part: int, whole: int) -> str:
    """Both in one unit, as in "96/512 GiB"."""
    divisor, unit = _scale(resource, max(part, whole))
    return f"{_number(part, divisor)}/{_number(whole, divisor)}{unit}"


def amounts(resources: Mapping[str, int]) -> str:
    parts = (f"{amount(name, resources[name])} {label(name)}" for name in in_order(resources))
    return ", ".join("1 pod" if each == "1 pods" else each for each in parts) or "nothing"


def in_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")


def _scale(resource: str, value: int) -> tuple[int, str]:
    if resource == "vcore":
        return 1000, ""
    if in_bytes(resource):
        power = max(abs(value).bit_length() - 1, 0) // 10
        return 1024**power, f" {_BYTE_UNITS[power]}"
    return 1, ""


def _number(value: int, divisor: int) -> str:
    if value % divisor == 0:
        return str(value // divisor)
    # CPUs are exact to the thousandth. Bytes are rounded, but never to nothing.
    text = f"{value / divisor:.{3 if divisor == 1000 else 1}f}".rstrip("0").rstrip(".")
    return "<0.1" if text == "0" else text


def span(seconds: float) -> str:
    """A length of time in its two largest units, as in "3m07s"."""
    minutes, second = divmod(max(int(seconds), 0), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}d{hour:02}h"
    if hours:
        return f"{hours}h{minute:02}m"
    return f"{minutes}m{second:02}s" if minutes else f"{second}s"


def until(time_ns: int, now_ns: int) -> str:
    """How far off a time is, as in "in 3m07s". One that has passed is "now"."""
    return f"in {span((time_ns - now_ns) / 1e9)}" if time_ns - now_ns >= 10**9 else "now"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], most: int = 8) -> str:
    """The first few, and how many are left."""
    listed = list(names)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(map(plain, listed[:most])) + rest


def kind_of(reason: "query.Reason") -> str:
    kind = reason.Kind.DESCRIPTOR.values_by_number.get(reason.kind)
    return _REASONS.get(kind.name, "other") if kind else "other"  # A newer core has more kinds.


def waits_for(reason: "query.Reason") -> str:
    """A reason in a few words, for a table's cell."""
    words = kind_of(reason)
    short = [item.resource for item in reason.shortfalls]
    short = in_order(name for name in short if name not in _COUNTED)
    if any(each.cause == "devices" for each in reason.node_counts):
        short.append("devices")
    if reason.kind == reason.GANG_NO_DOMAIN:
        short.append(reason.subject)
    if short:
        words += f" ({','.join(map(label, short))})"
    return f"{words}, cannot preempt" if reason.preemption else words
