"""The stored form of the brakes. People may edit it when no replica answers."""

from typing import Annotated

import msgspec

from corral_proto import json_text
from corral_proto.brake_rules import checked
from corral_proto.corral.v1.brakes_pb2 import Brake

VERSION = 1
_SECOND_NS = 10**9


class NewerFormatError(ValueError):
    pass


class _Entry(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    kind: str
    partition: str = ""
    name: str = ""
    per_minute: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0
    note: str = ""
    since_s: Annotated[int, msgspec.Meta(ge=0, lt=2**33)] = 0


class _Versioned(msgspec.Struct):
    version: int


class _Document(_Versioned):
    brakes: list[_Entry]


def encode(brakes: list[Brake]) -> str:
    entries = [
        _Entry(
            Brake.Kind.Name(b.kind).lower(),
            b.partition,
            b.name,
            b.per_minute,
            b.note,
            b.since_ns // _SECOND_NS,
        )
        for b in brakes
    ]
    return msgspec.json.format(msgspec.json.encode(_Document(VERSION, entries))).decode()


def decode(text: str) -> list[Brake]:
    """Raises ValueError."""
    if not (text := text.removeprefix("\N{BYTE ORDER MARK}").strip()):
        return []
    version = json_text.decode(text, _Versioned).version
    if version != VERSION:
        kind = NewerFormatError if version > VERSION else ValueError
        raise kind(f"it has version {version}, and this release reads {VERSION}")
    return checked(map(_brake, json_text.decode(text, _Document).brakes))


def _brake(entry: _Entry) -> Brake:
    kind = entry.kind.strip().upper()
    kind = "APPLICATION" if kind == "APP" else kind
    if kind not in Brake.Kind.keys():  # noqa: SIM118 (it is no mapping)
        raise ValueError(f"{entry.kind[:50]!r} is not a kind of brake")
    return Brake(
        kind=Brake.Kind.Value(kind),
        partition=entry.partition,
        name=entry.name,
        per_minute=entry.per_minute,
        note=entry.note,
        since_ns=entry.since_s * _SECOND_NS,
    )
