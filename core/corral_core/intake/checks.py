"""Limits on what a resource manager may send, and reading the numbers in its tags."""

from corral_core.config.model import INT64_MAX, SECOND_NS
from corral_core.messages import Amounts

MAX_NAME_LENGTH = 1024
MAX_RESOURCE_TYPES = 256
# Of a partition. An ask with a count is one.
MAX_NODES = 500_000
MAX_APPLICATIONS = 2_000_000
MAX_ASKS = 5_000_000
MAX_TAGS = 10_000  # Of an application, and the attributes of a node.
MAX_COUNT = 10_000_000
MAX_GANG_MEMBERS = 100_000
MAX_GROUPS = 10_000
MAX_BUDGETS = 1_000_000
MAX_SPAN_NS = 100 * 365 * 86_400 * SECOND_NS  # Longer limits and timeouts are cut to this.


class InvalidInputError(Exception):
    """The text goes back to the resource manager as the reason."""


def quote(text: str) -> str:
    return repr(text if len(text) <= 100 else text[:100] + "...")


def check_name(what: str, name: str) -> None:
    if not name:
        raise InvalidInputError(f"the {what} is empty")
    if len(name) > MAX_NAME_LENGTH:
        raise InvalidInputError(f"the {what} is longer than {MAX_NAME_LENGTH} characters")


def check_at_most(what: str, number: int, limit: int) -> None:
    if number > limit:
        raise InvalidInputError(f"{what} is {number}, above the limit of {limit}")


def check_amounts(amounts: Amounts) -> None:
    check_at_most("the number of resource types", len(amounts), MAX_RESOURCE_TYPES)
    for name, amount in amounts:
        if not 0 < len(name) <= MAX_NAME_LENGTH:
            check_name("name of a resource", name)
        if name[0] == "\0":  # Nodes count their devices under such names.
            raise InvalidInputError(f"the name {quote(name)} starts with a NUL character")
        if amount < 0:
            raise InvalidInputError(f"{quote(name)} is negative: {amount}")


def check_times(amounts: Amounts, count: int) -> None:
    for name, amount in amounts:
        if amount * count > INT64_MAX:
            raise InvalidInputError(f"{count} times {amount} {quote(name)} overflows 64 bits")


def whole_number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else None


def time_ns(seconds: str, now_ns: int) -> int:
    """A creation-time tag. One that makes no sense, or lies in the future, counts as now."""
    number = whole_number(seconds)
    return now_ns if number is None else min(now_ns, number * SECOND_NS)
