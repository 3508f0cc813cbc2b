"""The keys of YuniKorn's two ConfigMaps."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from corral_k8s.objects import ConfigMap
from corral_k8s.times import duration_s

# The later one wins, key by key.
CONFIG_MAPS = ("yunikorn-defaults", "yunikorn-configs")
MAX_UNPACKED_BYTES = 16 * 2**20

_MAX_VALUE_CHARS = 253
_FOR_CORE = "event."


class BadConfigError(Exception):
    """The ConfigMaps cannot be used as they are."""


@dataclass(frozen=True, slots=True)
class Settings:
    cluster_id: str = "mycluster"
    policy_group: str = "queues"
    volume_bind_timeout_s: float = 600
    disable_gangs: bool = False
    hot_refresh: bool = True
    unique_app_ids: bool = False
    instance_type_label: str = "node.kubernetes.io/instance-type"
    placeholder_image: str = "registry.k8s.io/pause:3.7"
    placeholder_user: int | None = None
    placeholder_group: int | None = None
    placeholder_fs_group: int | None = None
    # As they were typed. Each family of hardware reads its own.
    hardware: tuple[tuple[str, str], ...] = ()
    for_core: tuple[tuple[str, str], ...] = ()  # Likewise: its extraConfig.


def overlay(config_maps: Iterable[ConfigMap]) -> dict[str, str]:
    """Raises BadConfigError."""
    merged: dict[str, str] = {}
    for config_map in config_maps:
        merged |= config_map.data
        room = MAX_UNPACKED_BYTES
        for key, packed in config_map.binary_data.items():
            if key.endswith(".gz"):
                where = f"{key} in {config_map.metadata.name}"
                data = _unpack(packed, room, where)
                room -= len(data)
                merged[key.removesuffix(".gz")] = _text(data, where)
    return merged


def read_settings(
    keys: Mapping[str, str], warnings: list[str], families: tuple[str, ...] = ()
) -> Settings:
    """A value that makes no sense leaves the default, as in YuniKorn.

    `families` are the beginnings of the keys that those read.
    """
    values: dict[str, Any] = {}
    for key, (field, read) in _KEYS.items():
        if text := keys.get(key, "").strip():
            try:
                if len(text) > _MAX_VALUE_CHARS:
                    raise ValueError(f"it is longer than {_MAX_VALUE_CHARS} characters")
                values[field] = read(text)
            except ValueError as error:
                warnings.append(f"{key} is ignored: {error}")
    hardware = [(k, text.strip()) for k, text in keys.items() if k.lower().startswith(families)]
    for_core = [(key, text) for key, text in keys.items() if key.lower().startswith(_FOR_CORE)]
    return Settings(**values, for_core=tuple(sorted(for_core)), hardware=tuple(sorted(hardware)))


def queue_config(
    keys: Mapping[str, str], policy_group: str, warnings: list[str]
) -> tuple[str, str]:
    """Its key and its text, which is empty for the core's own."""
    name = f"{policy_group}.yaml"
    if name not in keys:
        warnings += [
            f"key {key!r} is ignored: the queues are read from {name!r}, which is missing"
            for key in keys
            if key.lower().endswith((".yaml", ".yml"))
        ]
    return name, keys.get(name, "")


def keys_in_use(
    keys: Mapping[str, str], policy_group: str, families: tuple[str, ...]
) -> dict[str, str]:
    """The settings, and the queues of this group, even if the keys name another by now."""
    name, queues = queue_config(keys, policy_group, [])
    prefixes = (*families, _FOR_CORE)
    used = {k: text for k, text in keys.items() if k in _KEYS or k.lower().startswith(prefixes)}
    return used | {"service.policyGroup": policy_group, name: queues}


def _unpack(packed: bytes, room: int, where: str) -> bytes:
    try:
        with gzip.open(io.BytesIO(packed)) as stream:
            data = stream.read(room + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise BadConfigError(f"{where} is not valid gzip: {error}") from None
    if len(data) > room:
        limit = MAX_UNPACKED_BYTES >> 20
        raise BadConfigError(f"{where} unpacks past the limit of {limit} MiB for a ConfigMap")
    return data


def _text(data: bytes, where: str) -> str:
    utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    try:
        return data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise BadConfigError(f"{where} is neither UTF-8 nor UTF-16 text") from None


def _flag(text: str) -> bool:
    if text.lower() not in ("1", "t", "true", "0", "f", "false"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() in ("1", "t", "true")


def _id(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) < 2**31):
        raise ValueError(f"{text!r} is not a user or group number")
    return int(text)


_KEYS: dict[str, tuple[str, Callable[[str], object]]] = {
    "service.clusterId": ("cluster_id", str),
    "service.instanceTypeNodeLabelKey": ("instance_type_label", str),
    "service.nodeInstanceTypeNodeLabelKey": ("instance_type_label", str),
    "service.policyGroup": ("policy_group", str),
    "service.volumeBindTimeout": ("volume_bind_timeout_s", duration_s),
    "service.disableGangScheduling": ("disable_gangs", _flag),
    "service.placeholderImage": ("placeholder_image", str),
    "service.placeholderRunAsUser": ("placeholder_user", _id),
    "service.placeholderRunAsGroup": ("placeholder_group", _id),
    "service.placeholderFsGroup": ("placeholder_fs_group", _id),
    "service.enableConfigHotRefresh": ("hot_refresh", _flag),
    "admissionController.filtering.generateUniqueAppId": ("unique_app_ids", _flag),
}
