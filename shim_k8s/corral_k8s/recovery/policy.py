"""The `recovery.` settings, and the annotations by which a gang departs from them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from corral_k8s.gangs.members import Notes
from corral_k8s.times import duration_s
from corral_k8s.typed_text import trimmed, truth
from corral_proto.recovery import Limits, Mode, Policy, Scope

MODE = "corral.io/recovery"
SCOPE = "corral.io/recovery-scope"
RETRIES = "corral.io/recovery-retries"

PREFIX = "recovery."
_LONGEST_S = 86_400
_MOST = 1_000_000
_SHOWN_CHARS = 64
# Of several values for one gang, the one that stops least counts.
_MODES = (Mode.OFF, Mode.GRACE, Mode.FORCE)
_SCOPES = (Scope.PROCESS, Scope.POD, Scope.JOB)


@dataclass(frozen=True, slots=True)
class RecoverySettings:
    mode: Mode = Mode.GRACE
    scope: Scope = Scope.POD
    patience_s: float = 60
    force_after_s: float = 60
    hold_s: float = 300
    storm: tuple[float, float] = (3, 30)  # Nodes, and percent.

    @property
    def limits(self) -> Limits:
        return Limits(self.patience_s, *self.storm)


class Chosen(NamedTuple):
    """What a gang's annotations say."""

    mode: Mode | None = None
    scope: Scope | None = None
    retries: int = 0

    def policy(self, settings: RecoverySettings) -> Policy:
        scope = self.scope or settings.scope
        return Policy(
            self.mode or settings.mode,
            scope,
            self.retries,
            force_after_s=settings.force_after_s,
            # A gang that keeps some members has room held for the rest by the core.
            hold_s=settings.hold_s if scope is Scope.JOB else 0,
        )


def read_settings(keys: Iterable[tuple[str, str]], warn: Callable[[str], None]) -> RecoverySettings:
    """A value that makes no sense leaves the default."""
    values: dict[str, Any] = {}
    spellings = {PREFIX + name.lower(): entry for name, entry in _KEYS.items()}
    for key, text in keys:
        if not key.lower().startswith(PREFIX):
            continue
        if key.lower() not in spellings:
            warn(f"{key[:253]} is ignored: the settings for recovery are {', '.join(_KEYS)}")
        elif text := _plain(text):
            field, read = spellings[key.lower()]
            try:
                values[field] = read(text)
            except ValueError as error:
                warn(f"{key} is ignored: {text[:_SHOWN_CHARS]!r} is not {error}")
    return RecoverySettings(**values)


def notes_of(annotations: Mapping[str, str]) -> Notes:
    return tuple([(key, annotations[key]) for key in _ANNOTATIONS if key in annotations])


def read_notes(group: Notes, pods: Iterable[Notes], warnings: list[str]) -> Chosen:
    """The group's own annotations go before its pods'."""
    found: dict[str, list[Any]] = {}
    for source in ([group], pods):
        settled = set(found)
        for key, text in (pair for notes in source for pair in notes if pair[0] not in settled):
            try:
                if text := _plain(text):
                    value = _ANNOTATIONS[key](text)
                    found.setdefault(key, []).append(value)
            except ValueError as error:
                shown = text[:_SHOWN_CHARS]
                warnings.append(f"annotation {key} is ignored: {shown!r} is not {error}")
    for key in (key for key, values in found.items() if len(set(values)) > 1):
        warnings.append(f"the gang's pods differ in {key}, so the value that stops least counts")
    return Chosen(
        min(found[MODE], key=_MODES.index) if MODE in found else None,
        min(found[SCOPE], key=_SCOPES.index) if SCOPE in found else None,
        min(found.get(RETRIES, [0])),
    )


def _plain(text: str) -> str:
    return trimmed(text).strip("\"'").lower()


def _mode(text: str) -> Mode:
    if truth(text) is False:  # YAML makes that of a bare `off`.
        return Mode.OFF
    if text not in [each.value for each in Mode]:
        raise ValueError("off, grace or force")
    return Mode(text)


def _scope(text: str) -> Scope:
    if text not in [each.value for each in Scope]:
        raise ValueError("pod, job or process")
    return Scope(text)


def _count(text: str, least: int = 0, most: int = _MOST) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10 and least <= int(text) <= most):
        raise ValueError(f"a whole number from {least} to {most}")
    return int(text)


def _time(text: str) -> float:
    try:
        seconds = 0 if text in ("0", "0s") else duration_s(text + "s" if text.isdigit() else text)
    except ValueError:
        seconds = math.inf
    if seconds > _LONGEST_S:
        raise ValueError("a time such as 90s or 5m, of at most 24h")
    return seconds


def _storm(text: str) -> tuple[float, float]:
    if text in ("off", "false"):
        return math.inf, 0
    try:
        if text.endswith("%"):
            return Limits().storm_nodes, _count(text[:-1].strip(), 1, 100)
        return _count(text, 2), 0
    except ValueError:
        raise ValueError("a share such as 30%, a number of nodes from 2, or off") from None


_ANNOTATIONS: dict[str, Callable[[str], object]] = {MODE: _mode, SCOPE: _scope, RETRIES: _count}
_KEYS: dict[str, tuple[str, Callable[[str], object]]] = {
    "mode": ("mode", _mode),
    "scope": ("scope", _scope),
    "notReadyFor": ("patience_s", _time),
    "forceAfter": ("force_after_s", _time),
    "holdFor": ("hold_s", _time),
    "suspendAt": ("storm", _storm),
}
