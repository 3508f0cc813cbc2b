"""The values in a trace's rows. Each reader raises BadRowError, naming the value."""

import re
from decimal import Decimal

from corral_mock.traces.model import SECOND_NS, BadRowError

MAX_NAME_CHARS = 253
# Above any Unix time that a log holds, and well inside 64 bits of nanoseconds.
MAX_SECONDS = 4_000_000_000

# Not 4.000, which may be four thousand.
_FLOAT_STYLE = re.compile(r"[+-]?[0-9]{1,19}(?:\.00?|(?:\.[0-9]{1,19})?[eE][+-]?[0-9]{1,2})")
_WHOLE = re.compile(r"[+-]?[0-9]{1,19}")
_SECONDS = re.compile(r"\+?([0-9]{1,19})(?:\.([0-9]*))?")


def shown(text: str) -> str:
    if not text:
        return "empty"
    return repr(text if len(text) <= 40 else text[:40] + "...")


def plain_number(text: str) -> str:
    """Spreadsheets and data frames write 4 as 4.0, and 100000 as 1e+05."""
    if text.isdigit() or not _FLOAT_STYLE.fullmatch(text):
        return text
    return format(Decimal(text).normalize(), "f")


def whole(label: str, text: str, lowest: int, highest: int) -> int:
    match = _WHOLE.fullmatch(plain_number(text))
    if match is None or not lowest <= (value := int(match[0])) <= highest:
        raise BadRowError(
            f"{label} is {shown(text)}; expected a whole number from {lowest} to {highest}"
        )
    return value


def seconds_ns(label: str, text: str) -> int:
    match = _SECONDS.fullmatch(plain_number(text))
    if match is None or int(match[1]) > MAX_SECONDS:
        raise BadRowError(
            f"{label} is {shown(text)}; expected seconds from 0 to {MAX_SECONDS}, such as 90 or 1.5"
        )
    fraction = match[2]
    return int(match[1]) * SECOND_NS + (int(fraction[:9].ljust(9, "0")) if fraction else 0)


def limit_seconds(label: str, text: str) -> int | None:
    """A requested time, rounded up. Logs write that there was none as nothing, 0 or -1."""
    if plain_number(text) in ("", "-1"):
        return None
    return -(-seconds_ns(label, text) // SECOND_NS) or None


def name(label: str, text: str) -> str:
    if not 0 < len(text) <= MAX_NAME_CHARS:
        raise BadRowError(f"{label} is {shown(text)}; expected 1 to {MAX_NAME_CHARS} characters")
    return text
