"""YuniKorn's ways of writing values."""

from collections.abc import Mapping
from datetime import UTC, datetime

from corral_core.config.model import INT64_MAX, SECOND_NS

Object = dict[str, object]


def filled(**fields: object) -> Object:
    """Without what is zero, false or empty."""
    return {name: value for name, value in fields.items() if value}


def amounts(totals: Mapping[str, int]) -> dict[str, int]:
    return {name: min(amount, INT64_MAX) for name, amount in totals.items()}


def percent(used: Mapping[str, int], whole: Mapping[str, int]) -> dict[str, int]:
    return {
        name: min(100 * used[name] // most, INT64_MAX) if most else 100
        for name, most in whole.items()
        if used.get(name)
    }


def duration(nanoseconds: int) -> str:
    """As Go prints one."""
    if 0 < nanoseconds < SECOND_NS:
        unit, size = next(
            pair
            for pair in (("ms", 10**6), ("\N{MICRO SIGN}s", 10**3), ("ns", 1))
            if nanoseconds >= pair[1]
        )
        return f"{_decimal(nanoseconds, size)}{unit}"
    minutes, rest = divmod(nanoseconds, 60 * SECOND_NS)
    hours = f"{minutes // 60}h" if minutes >= 60 else ""
    return f"{hours}{f'{minutes % 60}m' if minutes else ''}{_decimal(rest, SECOND_NS)}s"


def _decimal(number: int, unit: int) -> str:
    return f"{number // unit}.{number % unit + unit}".replace(".1", ".", 1).rstrip("0").rstrip(".")


def rfc3339(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns / SECOND_NS, UTC).isoformat().replace("+00:00", "Z")
