"""JSON that anyone may have written."""

from typing import TypeVar

import msgspec

T = TypeVar("T")

_MAX_ERROR_CHARS = 300


def decode(text: str | bytes | msgspec.Raw, kind: type[T], *, strict: bool = True) -> T:
    """Raises only ValueError, whose text is short."""
    try:
        return msgspec.json.decode(text, type=kind, strict=strict)
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise ValueError(str(error)[:_MAX_ERROR_CHARS]) from None
