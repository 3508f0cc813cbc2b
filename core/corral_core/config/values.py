"""The small grammars: names, quantities and durations."""

import re

from corral_core.config.model import INT64_MAX, ROOT, SECOND_NS
from corral_core.config.problems import quote

QUEUE_NAME_RULE = "use 1 to 64 letters, digits or _ : # / @ -"

_QUEUE = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")
_USER = re.compile(r"[_a-zA-Z][a-zA-Z0-9:#/_.@-]*\$?")
_GROUP = re.compile(r"[_a-zA-Z][a-zA-Z0-9:_.-]*")

_QUANTITY = re.compile(r"([0-9]+)[ \t\n\f\r]*([a-zA-Z]*)")
_SCALES = {
    "": 1,
    **{suffix: 1000**power for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": 1024**power for power, suffix in enumerate("KMGTPE", 1)},
}

_UNITS_NS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": SECOND_NS,
    "m": 60 * SECOND_NS,
    "h": 3600 * SECOND_NS,
}
_DURATION_TERM = re.compile(rf"(?=\.?[0-9])([0-9]*)(?:\.([0-9]*))?({'|'.join(_UNITS_NS)})")
_MAX_DURATION_CHARS = 100


def valid_queue_name(name: str) -> bool:
    return _QUEUE.fullmatch(name) is not None


def valid_user(name: str) -> bool:
    return _USER.fullmatch(name) is not None


def valid_group(name: str) -> bool:
    return _GROUP.fullmatch(name) is not None


def is_full_path(name: str) -> bool:
    return name == ROOT or name.startswith("root.")


def parse_quantity(resource_name: str, text: str) -> int:
    """Read an amount such as `8Gi`; `vcore` comes out in thousandths. Raises ValueError."""
    found = _QUANTITY.fullmatch(text.strip())
    if found is None:
        smaller = "500m" if resource_name == "vcore" else "1536Mi"
        raise ValueError(
            f"{quote(text)} is not a quantity: write a whole number with an optional suffix, "
            f"such as 2 or {smaller}"
        )
    digits, suffix = found[1].lstrip("0") or "0", found[2]
    if suffix == "m":
        if resource_name != "vcore":
            raise ValueError(f"{quote(text)} has the suffix m, which only vcore allows")
        scale = 1
    elif suffix in _SCALES:
        scale = _SCALES[suffix] * (1000 if resource_name == "vcore" else 1)
    else:
        raise ValueError(f"{quote(text)} has an unknown suffix: use {' '.join(_SCALES).strip()}")
    if len(digits) > len(str(INT64_MAX)) or int(digits) * scale > INT64_MAX:
        raise ValueError(f"{quote(text)} is too large for a 64-bit quantity")
    return int(digits) * scale


def format_quantity(resource_name: str, amount: int) -> str:
    """The shortest text that `parse_quantity` reads as this amount."""
    if resource_name == "vcore":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    exact = (f"{amount // scale}{unit}" for unit, scale in _SCALES.items() if amount % scale == 0)
    return min(exact, key=len)


def parse_duration_ns(text: str) -> int:
    """Read a Go duration that is not negative, such as `1m30s`. Raises ValueError."""
    terms = text.removeprefix("+")
    if terms == "0":
        return 0
    if not 0 < len(terms) <= _MAX_DURATION_CHARS or _DURATION_TERM.sub("", terms):
        raise ValueError("expected a duration such as 30s, 1m30s or 500ms")
    total = sum(
        int(whole + fraction) * _UNITS_NS[unit] // 10 ** len(fraction)
        for whole, fraction, unit in _DURATION_TERM.findall(terms)
    )
    if total > INT64_MAX:
        raise ValueError("the longest duration is 2562047h")
    return int(total)
