"""Allocations as protobuf bytes. Joining these is far quicker than filling in messages."""

from collections.abc import Iterable
from functools import lru_cache

from corral_core.messages import Allocation, Amounts
from corral_proto import si

_LONGEST_KEPT = 1024


def _varint(number: int) -> bytes:
    digits = []
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def tag(number: int) -> bytes:
    """What starts a string or a message in the field with this number."""
    return _varint(number << 3 | 2)


class Heads(dict[int, bytes]):
    """What comes before a field's content, by the length of that."""

    def __init__(self, start: bytes) -> None:
        self._start = start

    def __missing__(self, length: int) -> bytes:
        head = self._start + _varint(length)
        if length <= _LONGEST_KEPT:
            self[length] = head
        return head

    def field(self, content: bytes) -> bytes:
        return self[len(content)] + content

    def fields(self, contents: Iterable[bytes]) -> list[bytes]:
        return [self[len(content)] + content for content in contents]


KEY_TAG = tag(si.Allocation.ALLOCATIONKEY_FIELD_NUMBER)
_KEY = Heads(KEY_TAG)
_NODE = Heads(tag(si.Allocation.NODEID_FIELD_NUMBER))
_APPLICATION = Heads(tag(si.Allocation.APPLICATIONID_FIELD_NUMBER))
_RESOURCES = Heads(tag(si.Allocation.RESOURCEPERALLOC_FIELD_NUMBER))


@lru_cache(maxsize=4096)
def _resources(amounts: Amounts) -> bytes:
    entries = b""
    for name, amount in amounts:
        value = _varint(amount)
        entries += _entry_start(name, len(value)) + value
    return _RESOURCES.field(entries) if entries else b""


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
            app = _APPLICATION.field(app_id.encode())
        if each.amounts is not amounts:
            amounts = each.amounts
            size = _resources(amounts)
        if each.traits is not t:
            t = each.traits
            traits = _traits(t.task_group, t.placeholder, t.originator, t.preemption)
        key, node = each.key.encode(), each.node_id.encode()
        written.append(join((_KEY[len(key)], key, _NODE[len(node)], node, app, size, traits)))
    return written
