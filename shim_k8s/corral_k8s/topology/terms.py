"""What Kueue's annotations ask for."""

import re
from functools import lru_cache
from typing import NamedTuple

import msgspec

from corral_k8s.gangs.members import (
    MAX_NAME_CHARS,
    PREFERRED,
    REQUIRED,
    SET_GROUP,
    SLICE_LAYERS,
    SLICE_LEVEL,
    SLICE_SIZE,
    UNCONSTRAINED,
    Notes,
)
from corral_k8s.gangs.task_groups import MAX_MEMBERS
from corral_k8s.typed_text import trimmed, truth

_LABEL = re.compile(
    r"([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
)
_NUMBER = re.compile(r"\+?[0-9]{1,9}")


class Terms(NamedTuple):
    level: str = ""
    hard: bool = False
    slice_level: str = ""
    slice_size: int = 0
    group: str = ""  # Roles that name the same one are one set.

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.level, self.slice_level))))


class _Layer(msgspec.Struct):
    topology: str
    size: int


@lru_cache(maxsize=1024)
def read_terms(notes: Notes) -> Terms:
    """An empty value counts as absent. Raises ValueError."""
    found = {key: text for key, value in notes if (text := trimmed(value))}
    free = truth(found.get(UNCONSTRAINED, "false"))
    if free is None:
        raise ValueError(f"annotation {UNCONSTRAINED} must be true or false")
    if (REQUIRED in found) + (PREFERRED in found) + free > 1:
        raise ValueError(f"only one of {REQUIRED}, {PREFERRED} and {UNCONSTRAINED} may be set")
    key = REQUIRED if REQUIRED in found else PREFERRED
    level = label_in(f"annotation {key}", found[key]) if key in found else ""
    terms = Terms(level, REQUIRED in found, *_slices(found), found.get(SET_GROUP, ""))
    if terms.group and (terms.slice_size or not level):
        raise ValueError(f"annotation {SET_GROUP} needs {REQUIRED} or {PREFERRED}, and no slices")
    if len(terms.group) > MAX_NAME_CHARS:
        raise ValueError(f"annotation {SET_GROUP} may have {MAX_NAME_CHARS} characters")
    return terms


def label_in(source: str, text: str) -> str:
    """Raises ValueError."""
    if not _LABEL.fullmatch(text):
        raise ValueError(
            f"{source} must be the key of a node label, such as topology.kubernetes.io/zone,"
            f" and not {text[:80]!r}"
        )
    return text


def whole_number(text: str) -> int | None:
    """None unless it is from 0 to the largest size of a gang."""
    text = trimmed(text)
    return int(text) if _NUMBER.fullmatch(text) and int(text) <= MAX_MEMBERS else None


def _slices(found: dict[str, str]) -> tuple[str, int]:
    if SLICE_LAYERS in found:
        if SLICE_LEVEL in found or SLICE_SIZE in found:
            raise ValueError(f"annotation {SLICE_LAYERS} excludes {SLICE_LEVEL} and {SLICE_SIZE}")
        try:
            (layer,) = msgspec.json.decode(found[SLICE_LAYERS], type=list[_Layer])
        except (ValueError, RecursionError):
            raise ValueError(
                f'annotation {SLICE_LAYERS} must be [{{"topology": LABEL, "size": NUMBER}}],'
                " as Corral supports one layer of slices"
            ) from None
        level, size, keys = layer.topology, str(layer.size), (SLICE_LAYERS, SLICE_LAYERS)
    elif SLICE_LEVEL in found and SLICE_SIZE in found:
        level, size, keys = found[SLICE_LEVEL], found[SLICE_SIZE], (SLICE_LEVEL, SLICE_SIZE)
    elif SLICE_LEVEL in found or SLICE_SIZE in found:
        raise ValueError(f"annotations {SLICE_LEVEL} and {SLICE_SIZE} need each other")
    else:
        return "", 0
    if not (number := whole_number(size)):
        raise ValueError(f"the size in annotation {keys[1]} must be from 1 to {MAX_MEMBERS}")
    return label_in(f"the level in annotation {keys[0]}", level), number
