"""Allocations as protobuf bytes. Joining these is far quicker than filling in messages."""

from collections.abc import Iterable
from functools import lru_cache

from corral_core.messages import Allocation, Amounts, Traits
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


def allocations(made: Iterable[Allocation], heads: Heads) -> list[bytes]:
    """Each as a field that holds an si.Allocation. Many differ only in their key and node."""
    written = []
    known: dict[str, tuple[Amounts, Traits, bytes]] = {}  # The last of each application.
    for each in made:
        like = known.get(each.app_id)
        if like is None or like[0] is not each.amounts or like[1] is not each.traits:
            like = known[each.app_id] = each.amounts, each.traits, _rest(each)
        key, node = each.key.encode(), each.node_id.encode()
        content = b"".join((_KEY[len(key)], key, _NODE[len(node)], node, like[2]))
        written.append(heads[len(content)] + content)
    return written


def _rest(allocation: Allocation) -> bytes:
    t = allocation.traits
    traits = _traits(t.task_group, t.placeholder, t.originator, t.preemption)
    return _APPLICATION.field(allocation.app_id.encode()) + _resources(allocation.amounts) + traits
