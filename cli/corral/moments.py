"""Points in time as people type them. One without a zone is in UTC."""

import re
from datetime import UTC, datetime, timedelta

from corral.terminal import UserError, plain

_UNITS = {
    name: timedelta(seconds=seconds)
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w week weeks",
    }.items()
    for name in names.split()
}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([a-z]+) ?")
_DATE = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})(?:[-/.]([0-9]{1,2})(?:[t ]([0-9]{1,2})(.*))?)?")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%b %Y", "%B %Y")
_FORMS = "2026-11, 2026-11-03, '2026-11-03 14:30+01:00', 24h, '7 days ago', today or Unix seconds"


def moment_ns(option: str, text: str, now: datetime) -> int:
    """Raises UserError."""
    words = " ".join(text.lower().replace(",", " ").split()).removesuffix("utc").strip()
    if re.match(r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2,4}", words):
        raise UserError(f"{option} '{plain(text)}' is ambiguous: put the year first, as 2026-11-03")
    try:
        moment = _named(words, now) or _ago(words, now) or _dated(words)
    except (ValueError, OverflowError, KeyError):
        raise UserError(f"{option} '{plain(text)}' is not a time; try {_FORMS}") from None
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if not 1970 <= moment.year <= 2200:
        raise UserError(f"{option} '{plain(text)}' is not between the years 1970 and 2200")
    # Zero would mean that there is no bound.
    return max(round(moment.timestamp() * 1000) * 10**6, 1)


def _named(words: str, now: datetime) -> datetime | None:
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    month, monday = today.replace(day=1), today - timedelta(days=today.weekday())
    return {
        "now": now,
        "today": today,
        "yesterday": today - timedelta(days=1),
        "tomorrow": today + timedelta(days=1),
        "this week": monday,
        "last week": monday - timedelta(weeks=1),
        "this month": month,
        "last month": (month - timedelta(days=1)).replace(day=1),
    }.get(words.replace("-", " "))


def _ago(words: str, now: datetime) -> datetime | None:
    length = re.sub(r"^(now ?- ?|-)| ?ago$", "", words)
    parts = _PART.findall(length)
    if not parts or _PART.sub("", length):
        return None
    return now - sum((float(number) * _UNITS[unit] for number, unit in parts), timedelta())


def _dated(words: str) -> datetime:
    if re.fullmatch(r"0|[0-9]{9,10}(\.[0-9]+)?", words):
        return datetime.fromtimestamp(float(words), UTC)
    if re.fullmatch(r"[0-9]{4}", words):
        return datetime(int(words), 1, 1)
    if parts := _DATE.fullmatch(words):
        year, month, day, hour, rest = parts.groups("")
        rest = rest.replace(" ", "").upper()
        return datetime.fromisoformat(f"{year}-{month:0>2}-{day or 1:0>2}T{hour:0>2}{rest}")
    for form in _NAMED_MONTHS:
        try:
            return datetime.strptime(words, form)
        except ValueError:
            continue
    return datetime.fromisoformat(words.upper())
