"""A message as the command and the HTTP API give it."""

from collections.abc import Callable, Mapping
from functools import cache
from operator import attrgetter
from typing import Any

from google.protobuf.message import Message


def to_json(message: Message) -> dict[str, object]:
    """Every field under its own name. protobuf's own JSON would quote 64-bit numbers."""
    return {name: read(message) for name, read in _readers(message.DESCRIPTOR)}


@cache
def _readers(descriptor: Any) -> list[tuple[str, Callable[[Message], object]]]:
    return [(field.name, _reader(field)) for field in descriptor.fields]


def _reader(field: Any) -> Callable[[Message], object]:
    name, get = field.name, attrgetter(field.name)
    if field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        return lambda message: names.get(get(message)) or str(get(message))
    if not field.message_type:
        return (lambda message: get(message)[:]) if field.is_repeated else get
    if not field.is_repeated:
        return lambda message: to_json(get(message)) if message.HasField(name) else None
    if field.message_type.GetOptions().map_entry:
        return lambda message: _sorted_map(get(message))
    return lambda message: [to_json(item) for item in get(message)[:]]


def _sorted_map(entries: Mapping[str, object]) -> dict[str, object]:
    return {key: entries[key] for key in sorted(entries)} if entries else {}
