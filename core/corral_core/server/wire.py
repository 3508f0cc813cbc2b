"""Allocations as protobuf bytes. Parsing many at once is far quicker than filling in each."""

from collections.abc import Iterable
from functools import lru_cache

from corral_core.messages import Allocation, Amounts
from corral_proto import si


def _varint(number: int) -> bytes:
    digits = []
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    digits.append(number)
    return bytes(digits)


_length = lru_cache(maxsize=1024)(_varint)


def tag(number: int) -> bytes:
    """What starts a string or a message in the field with this number."""
    return _varint(number << 3 | 2)


KEY = tag(si.Allocation.ALLOCATIONKEY_FIELD_NUMBER)
_NODE = tag(si.Allocation.NODEID_FIELD_NUMBER)
_APPLICATION = tag(si.Allocation.APPLICATIONID_FIELD_NUMBER)
_RESOURCES = tag(si.Allocation.RESOURCEPERALLOC_FIELD_NUMBER)


def field(tag: bytes, data: bytes) -> bytes:
    return tag + _length(len(data)) + data


def fields(start: bytes, items: Iterable[bytes]) -> list[bytes]:
    return [start + _length(len(data)) + data for data in items]


@lru_cache(maxsize=4096)
def _resources(amounts: Amounts) -> bytes:
    entries = b""
    for name, amount in amounts:
        value = _varint(amount)
        entries += _entry_start(name, len(value)) + value
    return field(_RESOURCES, entries) if entries else b""


@lru_cache(maxsize=1024)
def _entry_start(name: str, digits: int) -> bytes:
    """An si.Resource with one entry, up to an amount that takes so many bytes."""
    resource = si.Resource()
    resource.resources[name].value = 128 ** (digits - 1)
    return resource.SerializeToString()[:-digits]


@lru_cache(maxsize=4096)
def _traits(
    task_group: str, placeholder: bool, originator: bool, preemption: tuple[bool, bool] | None
) -> bytes:
    message = si.Allocation(
        taskGroupName=task_group, placeholder=placeholder, originator=originator
    )
    if preemption:
        policy = message.preemptionPolicy
        policy.allowPreemptSelf, policy.allowPreemptOther = preemption
    return message.SerializeToString()


def allocations(made: Iterable[Allocation]) -> list[bytes]:
    """Each as an si.Allocation. Neighbours often differ only in their key and node."""
    written, join = [], b"".join
    app_id = amounts = t = None
    app = size = traits = b""
    for each in made:
        if each.app_id is not app_id:
            app_id = each.app_id
            app = field(_APPLICATION, app_id.encode())
        if each.amounts is not amounts:
            amounts = each.amounts
            size = _resources(amounts)
        if each.traits is not t:
            t = each.traits
            traits = _traits(t.task_group, t.placeholder, t.originator, t.preemption)
        key, node = each.key.encode(), each.node_id.encode()
        written.append(
            join((KEY, _length(len(key)), key, _NODE, _length(len(node)), node, app, size, traits))
        )
    return written
