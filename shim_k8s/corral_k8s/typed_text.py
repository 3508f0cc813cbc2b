"""Values that people type into annotations."""

_TRUTHS = dict.fromkeys(("1", "t", "true"), True) | dict.fromkeys(("0", "f", "false"), False)


def trimmed(text: str) -> str:
    return text.replace("\ufeff", "").strip()


def truth(text: str) -> bool | None:
    """As Go reads one, but in any letter case. None if it is neither true nor false."""
    return _TRUTHS.get(trimmed(text).lower())
