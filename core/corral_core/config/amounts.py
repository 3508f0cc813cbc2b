"""Maps of resource quantities, and how validation compares them."""

from collections.abc import Mapping

from corral_core.config.fields import Fields
from corral_core.config.problems import quote
from corral_core.config.values import format_quantity, parse_quantity

MAX_RESOURCE_TYPES = 256

Amounts = Mapping[str, int]


def read_amounts(fields: Fields) -> Amounts:
    amounts = {}
    for name in fields.names():
        text = fields.text(name)
        try:
            amounts[name] = parse_quantity(name, text)
        except ValueError as error:
            fields.missing(name, f"resource {quote(name)}: {error}")
    return bounded(amounts, fields)


def bounded(amounts: Amounts, fields: Fields) -> Amounts:
    """Refuse a map so wide that carrying it along the tree would take quadratic time."""
    if len(amounts) > MAX_RESOURCE_TYPES:
        cause = f"more than {MAX_RESOURCE_TYPES} resource types apply to one queue or limit"
        raise fields.report.fatal(fields.line, cause)
    return amounts


def excess(amounts: Amounts, bound: Amounts) -> str:
    """Describe the types that are over the bound; empty if none. A type it lacks is free."""
    if not bound:
        return ""
    return ", ".join(
        f"{quote(name)} {format_quantity(name, amount)} > {format_quantity(name, bound[name])}"
        for name, amount in amounts.items()
        if amount > bound.get(name, amount)
    )


def tightest(own: Amounts, above: Amounts) -> Amounts:
    if not own or not above:
        return own or above
    return {**above, **{name: min(amount, above.get(name, amount)) for name, amount in own.items()}}
