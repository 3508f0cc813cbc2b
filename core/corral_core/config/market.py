"""The grammars of pricing, which config, tags and the command line share. They raise ValueError."""

import re
from collections.abc import Iterable

from corral_core.config.model import IndicativeShape, Toleration
from corral_core.config.problems import quote, suggest
from corral_core.config.values import parse_quantity

MAX_BID = 1e15
MAX_QUOTED_MEMBERS = 10_000
EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?")
_MAX_NUMBER_CHARS = 64
_SHAPE_KEYS = ("members", "resources", "queue", "uniform", "selector", "tolerate")


def parse_bid(text: str) -> float:
    word = text.strip().lstrip("\ufeff").lower()
    if word.lstrip("+-") in ("inf", "infinity"):
        raise ValueError("it is infinite")
    if word.lstrip("+-") == "nan":
        raise ValueError("it is NaN, which is not a number")
    if len(word) > _MAX_NUMBER_CHARS or not _NUMBER.fullmatch(word):
        raise ValueError("it is not a number such as 3 or 0.25")
    bid = float(word)
    if bid < 0:
        raise ValueError("it is negative")
    if bid > MAX_BID:
        raise ValueError("it is above the limit of 1e15")
    return abs(bid)  # Not -0.


def parse_fraction(text: str) -> float:
    if not _NUMBER.fullmatch(text.strip()) or not 0 <= float(text) <= 1:
        raise ValueError("expected a number from 0 to 1, such as 0.9")
    return float(text)


def parse_list(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def parse_pairs(items: Iterable[str], example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items:
        name, equals, value = map(str.strip, item.partition("="))
        if not (name and equals):
            raise ValueError(f"{quote(item)} is not like {example}")
        if name in pairs:
            raise ValueError(f"{quote(name)} is given twice")
        pairs[name] = value
    return pairs


def parse_resources(text: str) -> tuple[tuple[str, int], ...]:
    pairs = parse_pairs(parse_list(text), "memory=8Gi")
    amounts = [(name, parse_quantity(name, value)) for name, value in sorted(pairs.items())]
    if not any(amount for _, amount in amounts):
        raise ValueError("expected some resources, such as vcore=4,memory=8Gi")
    return tuple(pair for pair in amounts if pair[1])


def parse_toleration(text: str) -> Toleration:
    """KEY[=VALUE][:EFFECT], where the key * stands for any."""
    rest, colon, given = text.partition(":")
    key, equals, value = map(str.strip, rest.partition("="))
    effect = next((each for each in EFFECTS if each.lower() == given.strip().lower()), "")
    if colon and not effect:
        raise ValueError(f"{quote(given)} is not an effect; {suggest(given, EFFECTS)}")
    if not key:
        raise ValueError(f"{quote(text)} has no key; * stands for any")
    return Toleration("" if key == "*" else key, value if equals else None, effect)


def parse_shape(text: str) -> IndicativeShape:
    """Such as `members=8 resources=vcore=4,memory=8Gi uniform=rack`."""
    given = parse_pairs(re.sub(r"\s*,\s*", ",", text).split(), "members=8")
    for key in given:
        if key not in _SHAPE_KEYS:
            raise ValueError(f"unknown key {quote(key)}; {suggest(key, _SHAPE_KEYS)}")
    members = given.get("members", "1")
    if not re.fullmatch("[0-9]{1,9}", members) or not 0 < int(members) <= MAX_QUOTED_MEMBERS:
        raise ValueError(f"members must be a whole number from 1 to {MAX_QUOTED_MEMBERS}")
    return IndicativeShape(
        int(members),
        parse_resources(given.get("resources", "")),
        given.get("queue", ""),
        given.get("uniform", ""),
        tuple(parse_pairs(parse_list(given.get("selector", "")), "zone=a").items()),
        tuple(map(parse_toleration, parse_list(given.get("tolerate", "")))),
    )
