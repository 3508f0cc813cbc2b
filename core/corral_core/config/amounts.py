"""Maps of resource quantities, and how validation compares them."""

from collections.abc import Mapping

from corral_core.config.fields import Fields
from corral_core.config.problems import quote
from corral_core.config.values import format_quantity, parse_quantity

MAX_RESOURCE_TYPES = 256
_LEAST_LIKELY_MEMORY = 2**20

Amounts = Mapping[str, int]


def read_amounts(fields: Fields) -> Amounts:
    amounts = {}
    for name in fields.names():
        text = fields.text(name)
        try:
            amounts[name] = parse_quantity(name, text)
        except ValueError as error:
            fields.missing(name, f"resource {quote(name)}: {error}")
    _warn_of_slips(amounts, fields)
    return bounded(amounts, fields)


def _warn_of_slips(amounts: Amounts, fields: Fields) -> None:
    """Any name and amount is valid, but one of these limits nothing and the other everything."""
    for name, amount in amounts.items():
        if name.lower() in ("cpu", "cpus", "vcores"):
            fields.warn(name, f"{quote(name)} is a resource of its own: CPUs are called 'vcore'")
        elif name == "memory" and 0 < amount < _LEAST_LIKELY_MEMORY:
            fields.warn(name, f"this memory is only {amount} bytes: give a unit, such as Mi or Gi")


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
