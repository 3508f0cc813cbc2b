"""Amounts in words."""

from corral_core.messages import Amounts


def spell(amounts: Amounts) -> str:
    return " and ".join(f"{spell_amount(name, amount)} {name}" for name, amount in amounts)


def spell_amount(resource: str, amount: int) -> str:
    """As queues.yaml would spell it, rounded only where that would be unreadable."""
    if resource == "vcore":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if resource == "memory":
        for power, suffix in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
            if amount >> power:
                return f"{amount / 2**power:.2f}".rstrip("0").rstrip(".") + suffix
    return str(amount)


def spell_exactly(resource: str, amount: int) -> str:
    """For an amount that someone may copy into a file."""
    if resource != "memory":
        return spell_amount(resource, amount)
    for power, suffix in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
        if amount and not amount % 2**power:
            return f"{amount >> power}{suffix}"
    return str(amount)
