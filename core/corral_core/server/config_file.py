"""Reads a config from a file, plain or wrapped in a ConfigMap, and follows its changes."""

import asyncio
import base64
import gzip
import io
import json
import logging
import stat
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from corral_core.config import DEFAULT_CONFIG_TEXT, Config, ConfigError, Problem, parse_config
from corral_core.config.document import MAX_CHARS, Branch, Node, Scalar, read_documents
from corral_core.config.fields import Fields
from corral_core.config.problems import Report, quote

log = logging.getLogger(__name__)

_GZIP_MAGIC = b"\x1f\x8b"
_MAX_KEY_CHARS = 253  # Kubernetes takes no more, and each message repeats it.


@dataclass(frozen=True, slots=True)
class _Entry:
    """A value in a ConfigMap that may be the config."""

    key: str
    value: Scalar
    binary: bool
    rank: tuple[bool, ...]  # The highest is the one YuniKorn would use.


def read_config(path: Path) -> Config:
    """Raises ConfigError, also if the file cannot be read."""
    config, _ = _parse(read_bytes(path), str(path))
    return config


def read_replacement(path: Path) -> Config:
    """The same for a config that is to replace another."""
    return parse_replacement(read_bytes(path), str(path))


def parse_replacement(content: bytes, source: str) -> Config:
    config, blank = _parse(content, source)
    if blank or not config.partitions:  # What a writer that was cut short leaves behind.
        raise _refusal(source, 0, "it defines no partition")
    return config


async def watch_config(
    path: Path, apply: Callable[[Config], None], interval_s: float = 1.0
) -> NoReturn:
    """Apply what the file holds now, and then each valid change, until cancelled.

    Content counts once two polls in a row find it untouched. It is read by name every time, which
    follows swapped symlinks and does not depend on the resolution of timestamps.
    """
    previous: tuple[bytes | Problem, int] | None = None
    handled: bytes | Problem | None = None
    while True:
        current = await asyncio.to_thread(_poll, path)
        if current == previous and current[0] != handled:
            handled = current[0]
            await _reload(str(path), handled, apply)
        previous = current
        await asyncio.sleep(interval_s)


def _poll(path: Path) -> tuple[bytes | Problem, int]:
    """The content, or why there is none, and the time of the last write."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe again would block for ever.
            return Problem(str(path), 0, "only a regular file can be reloaded"), 0
        return read_bytes(path), status.st_mtime_ns
    except OSError as error:
        return _unreadable(path, error), 0
    except ConfigError as error:
        return error.problems[0], 0


async def _reload(source: str, content: bytes | Problem, apply: Callable[[Config], None]) -> None:
    try:
        if isinstance(content, Problem):
            raise ConfigError([content])
        config = await asyncio.to_thread(parse_replacement, content, source)
        apply(config)
    except ConfigError as error:
        for problem in error.problems:
            log.error("config not reloaded, the old one stays: %s", problem)
    except Exception:
        # The next edit may mend it, so the watch goes on.
        log.exception("config not reloaded from %s", source)
    else:
        log.info("config loaded from %s, checksum %s", source, config.checksum[:12])
        for warning in config.warnings:
            log.warning("%s", warning)


def _refusal(source: str, line: int, cause: str) -> ConfigError:
    return ConfigError([Problem(source, line, cause)])


def _unreadable(path: Path, error: OSError) -> Problem:
    return Problem(str(path), 0, f"cannot be read: {error.strerror or error}")


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return read_bounded(file, str(path))
    except OSError as error:
        raise ConfigError([_unreadable(path, error)]) from None


def read_bounded(file: io.BufferedIOBase, source: str) -> bytes:
    content = file.read(MAX_CHARS + 1)
    if len(content) > MAX_CHARS:
        raise _refusal(source, 0, f"the config is larger than {MAX_CHARS // 2**20} MiB")
    return content


def decode(content: bytes, source: str) -> str:
    if content.startswith(_GZIP_MAGIC):
        try:
            with gzip.GzipFile(fileobj=io.BytesIO(content)) as file:
                content = read_bounded(file, source)
        except (OSError, EOFError, zlib.error):
            raise _refusal(source, 0, "the gzip data is damaged or cut short") from None
    # YAML and JSON tell UTF-8, UTF-16 and UTF-32 apart in the same way.
    encoding = json.detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        text = content.decode(encoding, errors="replace")
        if "\0" not in text:
            line = text.count("\n", 0, text.index("\N{REPLACEMENT CHARACTER}")) + 1
            cause = f"byte 0x{error.object[error.start]:02X} is not text: save the file as UTF-8"
            raise _refusal(source, line, cause) from None
    if "\0" in text:
        raise _refusal(source, 0, "this is binary data, not YAML text")
    return text


def _parse(content: bytes, source: str) -> tuple[Config, bool]:
    """The config, and whether it is the default standing in for text with no settings."""
    text = decode(content, source)
    entry = _find_entry(text, source) if "ConfigMap" in text or "apiVersion" in text else None
    if entry is None:
        config = parse_config(text, source)
    elif entry.value.style == "|" and not entry.binary:
        text = entry.value.text
        config = parse_config(text, source, first_line=entry.value.line + 1)
    else:
        # Its lines are not the file's, so messages give both: "file:7: queues.yaml:3: cause".
        line = entry.value.line
        try:
            text = _unpack(entry) if entry.binary else entry.value.text
            config = parse_config(text, f"{source}:{line}: {entry.key}")
        except ConfigError as error:
            inner = (Problem(entry.key, problem.line, problem.cause) for problem in error.problems)
            raise ConfigError(Problem(source, line, str(problem)) for problem in inner) from None
    return config, config.text == DEFAULT_CONFIG_TEXT != text


def _unpack(entry: _Entry) -> str:
    try:
        content = base64.b64decode("".join(entry.value.text.split()), validate=True)
    except ValueError:
        raise _refusal(entry.key, 0, "binaryData must be base64") from None
    return decode(content, entry.key)


def _find_entry(text: str, source: str) -> _Entry | None:
    """The config inside a manifest; None if the text is no manifest."""
    report = Report(source)
    config_maps: list[Fields] = []
    is_manifest = False
    for document in read_documents(text, report):
        for manifest in manifests(document, report):
            if "partitions" in manifest.names() and not config_maps:
                return None
            is_manifest |= "apiVersion" in manifest.names()
            if manifest.text("kind") == "ConfigMap":
                config_maps.append(manifest)
    if not config_maps:
        if is_manifest:
            raise _refusal(source, 1, "no manifest here has 'kind: ConfigMap'")
        return None
    entries = [entry for config_map in config_maps for entry in _entries(config_map)]
    report.finish()
    if not entries:
        cause = "no ConfigMap here has 'queues.yaml' under data or binaryData"
        raise _refusal(source, config_maps[0].line, cause)
    best, *others = sorted(entries, key=lambda entry: entry.rank, reverse=True)
    if others and others[0].rank == best.rank:
        cause = (
            f"both {quote(others[0].key)} here and {quote(best.key)} on line {best.value.line} "
            "could be the config: keep one, named 'queues.yaml'"
        )
        raise _refusal(source, others[0].value.line, cause)
    return best


def manifests(document: Node, report: Report) -> Iterator[Fields]:
    if isinstance(document, Branch) and document.mapping:
        fields = Fields(document, "a manifest", report)
        yield fields
        if fields.text("kind").endswith("List"):
            for item in fields.items("items"):
                yield from manifests(item, report)


def _entries(config_map: Fields) -> Iterator[_Entry]:
    data = config_map.child("data")
    wanted = f"{data.text('service.policyGroup') or 'queues'}.yaml"
    overrides = config_map.child("metadata").text("name") != "yunikorn-defaults"
    for section, binary in ((data, False), (config_map.child("binaryData"), True)):
        for key in section.names():
            name, value = key.removesuffix(".gz"), section.node(key)
            if not name.endswith((".yaml", ".yml")):
                continue
            if isinstance(value, Branch):
                section.error(key, f"{quote(key)} must be text: put ' |' after its colon")
            elif value is not None and (name == wanted or binary or "partitions" in value.text):
                rank = name == wanted, overrides, binary
                yield _Entry(key[:_MAX_KEY_CHARS], value, binary, rank)
