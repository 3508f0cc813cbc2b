"""What recovery remembers of jobs, and its stored form."""

from collections.abc import Iterable
from enum import Enum
from typing import Annotated

import msgspec

from corral_proto import json_text
from corral_proto.recovery.policy import Policy

VERSION = 1

_Time = Annotated[float, msgspec.Meta(ge=0, lt=2**33)]
_Number = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class NewerStateError(ValueError):
    """A later release wrote it, and may come back for it."""


class Reach(Enum):
    """Which members are restarted."""

    FAULTY = "faulty"
    CHUNKS = "chunks"
    ALL = "all"


class Place(msgspec.Struct, array_like=True, omit_defaults=True):
    """A member as it was when the fault came."""

    name: str
    node: str
    rank: _Number | None = None
    slot: _Number | None = None
    stopped_s: _Time | None = None
    cause: str = ""  # Empty unless it is faulty itself.
    mild: bool = False
    leaving_s: _Time | None = None


class Episode(msgspec.Struct):
    """From a fault until the job has been placed again."""

    policy: Policy
    struck_s: _Time  # By the latest fault.
    places: dict[str, Place] = {}  # By the member's id.
    reach: Reach = Reach.FAULTY
    forced: bool = False
    # No new member may start, or it would join those that are being stopped.
    withholding: bool = False
    # Since when the stopped members have all been gone.
    vacant_s: _Time | None = None
    context: dict[str, list[str]] = {}  # The shim's own.

    @property
    def held_until_s(self) -> float:
        return self.struck_s + self.policy.hold_s

    @property
    def mild(self) -> bool:
        return all(each.mild for each in self.faulty())

    def faulty(self) -> list[Place]:
        return [each for each in self.places.values() if each.cause]

    def has_stopped(self, member_id: str) -> bool:
        return member_id in self.places and self.places[member_id].stopped_s is not None

    def nodes(self) -> list[str]:
        return sorted({each.node for each in self.places.values()})

    def returning(self, width: int = 0) -> Iterable[tuple[Place, str, int | None]]:
        """Each stopped member with the node and the slot that its successor should ask for.

        When all restart, each row of `width` ranks that has a fault in it is placed afresh.
        """
        whole = self.reach is Reach.ALL
        damaged = self.damaged(width) if whole and width else set()
        for each in self.places.values():
            if each.stopped_s is not None:
                afresh = each.cause or (damaged and (each.rank or 0) // width in damaged)
                yield each, "" if afresh else each.node, None if whole else each.slot

    def damaged(self, size: int) -> set[int]:
        return {each.rank // size for each in self.faulty() if each.rank is not None}


class History(msgspec.Struct, omit_defaults=True):
    owner: str  # Tells a job from a later one of the same name.
    retries_spent: _Number = 0
    episode: Episode | None = None


class _Versioned(msgspec.Struct):
    version: int


class _File(_Versioned):
    storm: dict[str, _Time] = {}
    jobs: dict[str, msgspec.Raw] = {}


def encode(jobs: dict[str, History], storm: dict[str, float], most_bytes: int) -> tuple[str, int]:
    """Also says how many episodes, the largest, had to be left out."""
    texts = {key: msgspec.json.encode(history) for key, history in jobs.items()}
    size = len(msgspec.json.encode(storm)) + sum(len(k) + len(t) + 4 for k, t in texts.items())
    left_out = 0
    for key in sorted(texts, key=lambda key: -len(texts[key])):
        if size > most_bytes and jobs[key].episode:
            shorter = msgspec.json.encode(msgspec.structs.replace(jobs[key], episode=None))
            size -= len(texts[key]) - len(shorter)
            texts[key], left_out = shorter, left_out + 1
    file = _File(VERSION, storm, {key: msgspec.Raw(text) for key, text in texts.items()})
    return msgspec.json.encode(file).decode(), left_out


def decode(text: str, problems: list[str]) -> tuple[dict[str, History], dict[str, float]]:
    """Raises ValueError. A bad job spoils no other."""
    text = text.removeprefix("\ufeff")
    version = json_text.decode(text, _Versioned).version
    if version != VERSION:
        kind = NewerStateError if version > VERSION else ValueError
        raise kind(f"it has version {version}, and this release reads {VERSION}")
    file = json_text.decode(text, _File)
    jobs = {}
    for key, raw in file.jobs.items():
        try:
            jobs[key] = json_text.decode(raw, History)
        except ValueError as error:
            problems.append(f"job {key[:253]!r} is ignored: {error}")
    return jobs, file.storm
