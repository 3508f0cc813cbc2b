"""The log of a command that serves. A record may have `extra={"fields": {...}}`."""

import json
import logging
import re
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, TextIO

import typer

from corral.terminal import plain

_BARE = re.compile(r"[\w./:@#+-]+", re.ASCII)


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


LogLevel = Annotated[Level, typer.Option(case_sensitive=False, help="The lowest level to log.")]
LogFormat = Annotated[
    Format, typer.Option(case_sensitive=False, help="How each record is written.")
]


def _fields(record: logging.LogRecord) -> dict[str, object]:
    return getattr(record, "fields", {})


class _TextFormatter(logging.Formatter):
    """One line a record, whatever the names in it hold. A traceback keeps its lines."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        words = [super().formatMessage(record)]
        for name, value in _fields(record).items():
            bare = isinstance(value, str) and _BARE.fullmatch(value)
            text = value if bare else json.dumps(value, separators=(",", ":"), default=str)
            words.append(f"{name}={text}")
        return plain(" ".join(words))

    def format(self, record: logging.LogRecord) -> str:
        return "\n  ".join(map(plain, super().format(record).split("\n")))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry: dict[str, object] = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry | _fields(record) | entry, default=str)


class _Handler(logging.StreamHandler[TextIO]):
    """The last guard, for what libraries, plugins and tracebacks say."""

    def format(self, record: logging.LogRecord) -> str:
        from corral_core.config.secrets import hide_shapes

        return hide_shapes(super().format(record))


def log_to_stderr(level: Level, form: Format = Format.TEXT) -> None:
    handler, number = _Handler(), logging.getLevelNamesMapping()[level.name]
    text = _TextFormatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonFormatter() if form is Format.JSON else text)
    logging.basicConfig(level=max(number, logging.WARNING), handlers=[handler])
    # Below a warning, libraries say much and nothing that an operator can use.
    for name in ("corral", "corral_core", "corral_k8s", "corral_mock", "corral_proto"):
        logging.getLogger(name).setLevel(number)
    logging.captureWarnings(True)
