"""Durations and moments, and the annotations that carry them."""

import math
import re
from datetime import UTC, datetime
from functools import lru_cache

from corral_k8s.objects import Pod

RUN_LIMIT = "corral.io/run-limit"
CHECKPOINT = "corral.io/checkpoint"
MAINTENANCE = "corral.io/maintenance"

# Any moment plus any limit must fit the core's 64 bits of nanoseconds.
MAX_LIMIT_S = 10 * 365 * 86_400
_LAST_MOMENT_S = int(datetime(2200, 1, 1, tzinfo=UTC).timestamp())
_MAX_CHARS = 253

_UNITS_S = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS_S)})")
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)


@lru_cache(maxsize=4096)
def unix_s(stamp: str | None) -> int:
    """For a time that the API server has checked. Pods of one second share the result."""
    return int(datetime.fromisoformat(stamp).timestamp()) if stamp else 0


def now_stamp() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}Z"


def duration_s(text: str) -> float:
    """Go's syntax, above zero. Raises ValueError."""
    seconds = sum(float(number) * _UNITS_S[unit] for number, unit in _DURATION_PART.findall(text))
    if _DURATION_PART.sub("", text) or not seconds:
        raise ValueError(f"{text!r} is not a duration such as 90s or 1m30s")
    return seconds


def run_limit_s(pod: Pod, warnings: list[str]) -> int:
    """The shorter of its two limits, or 0 for none."""
    deadline = pod.spec.active_deadline_seconds
    deadline = deadline if deadline <= MAX_LIMIT_S else 0
    if text := pod.metadata.annotations.get(RUN_LIMIT):
        try:
            text = _trimmed(text)
            limit = math.ceil(duration_s(text + "s" if text.isdigit() else text))
            if limit > MAX_LIMIT_S:
                raise ValueError("it is longer than ten years")
            return min(limit, deadline or limit)
        except ValueError as error:
            warnings.append(f"annotation {RUN_LIMIT} is ignored: {error}")
    return deadline


def checkpoint_s(pod: Pod, warnings: list[str]) -> int:
    if text := pod.metadata.annotations.get(CHECKPOINT):
        try:
            return _moment_s(_trimmed(text))
        except ValueError as error:
            warnings.append(f"annotation {CHECKPOINT} is ignored: {error}")
    return 0


def maintenance_window(text: str) -> str:
    """From `START` or `START/END` to the core's attribute. Raises ValueError."""
    moments = [_moment_s(part.strip()) for part in _trimmed(text).split("/", 1)]
    if moments[1:] and moments[1] <= moments[0]:
        raise ValueError("it does not end after it starts")
    return "-".join(map(str, moments))


def _trimmed(text: str) -> str:
    if len(text) > _MAX_CHARS:
        raise ValueError(f"it is longer than {_MAX_CHARS} characters")
    return text.strip()


def _moment_s(text: str) -> int:
    if text.isascii() and text.isdigit():
        seconds = int(text)
    elif _RFC_3339.fullmatch(text.upper()):
        seconds = unix_s(text.upper())
    else:
        raise ValueError(f"{text!r} is neither Unix seconds nor like 2030-01-02T03:04:05Z")
    if not 0 < seconds < _LAST_MOMENT_S:
        raise ValueError(f"{text!r} is not between the years 1970 and 2200")
    return seconds
