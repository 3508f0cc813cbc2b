"""The `ascend.` keys of the ConfigMaps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

PREFIX = "ascend."
MAX_NODES = 1_000_000


@dataclass(frozen=True, slots=True)
class AscendSettings:
    enabled: bool = True
    grace_over_time_s: int = 900
    static_vnpu: bool = False
    use_clusterd: bool = True
    nslb_version: str = "1.0"
    shared_tors: int = 0
    super_pod_size: int = 48
    reserve_nodes: int = 2


def read_settings(
    keys: Iterable[tuple[str, str]], warn: Callable[[str], None] = lambda _: None
) -> AscendSettings:
    """A value that makes no sense leaves the default."""
    values: dict[str, Any] = {}
    spellings = {PREFIX + name.lower(): name for name in _KEYS}
    for key, text in keys:
        if not key.lower().startswith(PREFIX):
            continue
        if (name := spellings.get(key.lower())) is None:
            warn(f"{key[:253]} is ignored: the settings for Ascend are {', '.join(_KEYS)}")
        elif text := text.strip("\ufeff \t\r\n\"'").lower():
            field, read = _KEYS[name]
            try:
                values[field] = read(text)
            except ValueError as error:
                warn(f"{key} is ignored: {text[:64]!r} is not {error}")
    settings = AscendSettings(**values)
    if settings.nslb_version == "2.0" and not settings.shared_tors:
        warn(f"{PREFIX}nslb-version stays 1.0: 2.0 needs {PREFIX}shared-tor-num, 1 or 2")
        settings = replace(settings, nslb_version="1.0")
    size, reserve = (
        settings.super_pod_size or AscendSettings().super_pod_size,
        settings.reserve_nodes,
    )
    if reserve >= size:
        reserve = 2 if size > 2 else 0
        if "reserve_nodes" in values:
            warn(f"{PREFIX}reserve-nodes is taken as {reserve}: it must be below the size, {size}")
    return replace(settings, super_pod_size=size, reserve_nodes=reserve)


def whole_number(text: str, least: int, most: int) -> int | None:
    text = text.strip()
    plain = text.isascii() and text.isdigit() and len(text) <= 20
    return int(text) if plain and least <= int(text) <= most else None


def _number(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if (number := whole_number(text, least, most)) is None:
            raise ValueError(f"a whole number from {least} to {most}")
        return number

    return read


def _flag(text: str) -> bool:
    if text not in ("true", "false"):
        raise ValueError("true or false")
    return text == "true"


def _version(text: str) -> str:
    if text not in ("1", "1.0", "2", "2.0"):
        raise ValueError("1.0 or 2.0")
    return f"{text[0]}.0"


_KEYS: dict[str, tuple[str, Callable[[str], object]]] = {
    "enabled": ("enabled", _flag),
    "grace-over-time": ("grace_over_time_s", _number(2, 3600)),
    "presetVirtualDevice": ("static_vnpu", _flag),
    "useClusterInfoManager": ("use_clusterd", _flag),
    "nslb-version": ("nslb_version", _version),
    "shared-tor-num": ("shared_tors", _number(1, 2)),
    "super-pod-size": ("super_pod_size", _number(0, MAX_NODES)),
    "reserve-nodes": ("reserve_nodes", _number(0, MAX_NODES)),
}
