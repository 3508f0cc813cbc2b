"""Amounts of resources, as people write them and as the wire carries them."""

import re
from collections.abc import Mapping

Resources = Mapping[str, int | str]

MAX_AMOUNT = 2**63 - 1

_QUANTITY = re.compile(r"([0-9]{1,19}) *(m|[kMGTPE]|[KMGTPE]i)?")
_SCALES: dict[str | None, int] = {
    None: 1,
    **{suffix: 1000**power for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": 1024**power for power, suffix in enumerate("KMGTPE", 1)},
}


def parse_quantity(resource: str, text: str) -> int:
    """Reads a quantity as queues.yaml does: "2" vcore is 2000, "4Gi" is 4 x 1024^3."""
    match = _QUANTITY.fullmatch(text.strip())
    if match is None or (match[2] == "m" and resource != "vcore"):
        examples = "2 or 500m" if resource == "vcore" else "2, 500M or 4Gi"
        raise ValueError(f"{resource} is {text[:40]!r}; write a whole quantity such as {examples}")
    amount = int(match[1])
    if match[2] != "m":
        amount *= _SCALES[match[2]] * (1000 if resource == "vcore" else 1)
    if amount > MAX_AMOUNT:
        raise ValueError(f"{resource} is {match[0][:40]!r}, which does not fit in 64 bits")
    return amount


def wire_units(resources: Resources) -> dict[str, int]:
    """Integers are already in wire units; strings are quantities."""
    return {
        name: parse_quantity(name, amount) if isinstance(amount, str) else amount
        for name, amount in resources.items()
    }
