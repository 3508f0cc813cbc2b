"""Typed values from a YAML mapping, by the rules YuniKorn's Go decoder follows.

Any scalar is text where text is wanted; null is the same as absent, and a null list item is
skipped. A value of the wrong type is reported and read as absent, so that reading can go on.
"""

import base64
import math
import re
from collections.abc import Collection

from corral_core.config.document import Branch, Node, Scalar
from corral_core.config.model import INT64_MAX
from corral_core.config.problems import Report, quote, suggest

_BOOLS = {
    spelling: value
    for value, words in ((True, ("true", "yes", "y", "on")), (False, ("false", "no", "n", "off")))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(
    r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]*)|[1-9]\d*)"
)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_MAX_NUMBER_CHARS = 100


class Fields:
    """One mapping. `what` names it in messages; with `known`, any other key is a problem."""

    def __init__(
        self, node: Node | None, what: str, report: Report, known: Collection[str] | None = None
    ) -> None:
        self.report = report
        self.line = node.line if node else 0
        self._entries: dict[str, tuple[int, Node]] = {}
        self.intact = True  # If not, a key that seems to be missing may only be misspelt.
        if isinstance(node, Branch) and node.mapping:
            self._read(node, what, known)
        elif node is not None and not _null(node):
            self.intact = False
            keys = f" (keys: {', '.join(known)})" if known else ""
            report.error(node.line, f"{what} must be a mapping{keys}, not {_describe(node)}")

    def _read(self, mapping: Branch, what: str, known: Collection[str] | None) -> None:
        seen: set[str] = set()
        merged: list[Node] = []
        for key, value in zip(mapping.items[::2], mapping.items[1::2], strict=True):
            if isinstance(key, Branch):
                self.report.error(key.line, f"a key in {what} must be text, not {_describe(key)}")
                continue
            name = key.text
            if name in seen:
                self.report.error(key.line, f"key {quote(name)} occurs twice in {what}")
            elif name == "<<" and (key.typed or key.tag == "merge"):
                merged = value.items if isinstance(value, Branch) and not value.mapping else [value]
            elif known is not None and name not in known and not key.null:
                self.intact = False
                cause = f"unknown key {quote(name)} in {what}; {suggest(name, known)}"
                self.report.error(key.line, cause)
            elif not key.null:
                self._entries.setdefault(name, (key.line, value))
            seen.add(name)
        for source in merged:
            if isinstance(source, Branch) and source.mapping:
                self._read(source, what, known)
            else:
                self.report.error(source.line, f"'<<' merges mappings, not {_describe(source)}")

    def names(self) -> Collection[str]:
        return self._entries.keys()

    def line_of(self, key: str) -> int:
        return self._entries[key][0] if key in self._entries else self.line

    def error(self, key: str, cause: str) -> None:
        self.report.error(self.line_of(key), cause)

    def warn(self, key: str, cause: str) -> None:
        self.report.warn(self.line_of(key), cause)

    def missing(self, key: str, cause: str) -> None:
        """Report an absent value, unless a problem already reported may be the reason."""
        if self.intact:
            self.error(key, cause)

    def node(self, key: str) -> Node | None:
        entry = self._entries.get(key)
        return None if entry is None or _null(entry[1]) else entry[1]

    def child(self, key: str, known: Collection[str] | None = None) -> "Fields":
        child = Fields(self.node(key), key, self.report, known)
        child.line = self.line_of(key)
        return child

    def items(self, key: str) -> list[Node]:
        node = self.node(key)
        if isinstance(node, Branch) and not node.mapping:
            return [item for item in node.items if not _null(item)]
        if node is not None:
            self._wrong(key, node, "a list")
        return []

    def text(self, key: str) -> str:
        node = self.node(key)
        return "" if node is None else self._text(key, node)

    def texts(self, key: str) -> list[tuple[int, str]]:
        """The items of a list, each with its line."""
        return [(item.line, self._text(key, item)) for item in self.items(key)]

    def text_map(self) -> dict[str, str]:
        return {key: self.text(key) for key in self._entries}

    def flag(self, key: str) -> bool:
        node = self.node(key)
        if node is None:
            return False
        # Go reads a quoted "yes" as true, and refuses a quoted "true".
        if (
            isinstance(node, Scalar)
            and node.text in _BOOLS
            and (node.typed or node.text.lower() not in ("true", "false"))
        ):
            return _BOOLS[node.text]
        self._wrong(key, node, "true or false")
        return False

    def number(self, key: str) -> float:
        """A finite number that is not negative."""
        node = self.node(key)
        if node is None:
            return 0
        value = _number(node.text) if isinstance(node, Scalar) and node.typed else None
        if value is None or not 0 <= value < math.inf:
            self._wrong(key, node, "a number, 0 or more")
            return 0
        return value

    def count(self, key: str) -> int:
        value = self.number(key)
        if value >= 2**64:
            self.error(key, f"{key} is too large")
        elif value != int(value):
            self.warn(key, f"{key} is not a whole number, and is read as {int(value)}")
        return min(int(value), INT64_MAX)

    def _text(self, key: str, node: Node) -> str:
        if isinstance(node, Branch):
            self._wrong(key, node, "a single value")
            return ""
        if node.tag != "binary":
            return node.text
        try:
            return base64.b64decode("".join(node.text.split()), validate=True).decode()
        except ValueError:
            self._wrong(key, node, "text in base64")
            return ""

    def _wrong(self, key: str, node: Node, wanted: str) -> None:
        self.intact = False
        self.error(key, f"{quote(key)} must be {wanted}, not {_describe(node)}")


def _null(node: Node) -> bool:
    return isinstance(node, Scalar) and node.null


def _describe(node: Node) -> str:
    if isinstance(node, Branch):
        return "a mapping" if node.mapping else "a list"
    return f"the quoted text {quote(node.text)}" if node.style in ("'", '"') else quote(node.text)


def _number(text: str) -> float | None:
    if len(text) > _MAX_NUMBER_CHARS or not text.isascii() or text.startswith("_"):
        return None
    text = text.replace("_", "")
    if found := _INTEGER.fullmatch(text):
        return int(text, 8 if found["octal"] else 0)
    return float(text) if _FLOAT.fullmatch(text) else None
