"""YAML text as a tree that knows its lines.

The tree is built from the parser's events and not by PyYAML's composer, which recurses (in C, until
the process crashes), refuses an anchor that is defined twice, and cannot stop at a limit.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from corral_core.config.problems import Report, quote

MAX_CHARS = 16 * 2**20
MAX_VALUES = 3_000_000
MAX_NESTING = 160

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_FORBIDDEN = re.compile("[^\t\n\r\x20-\x7e\x85\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_LINE_BREAK = re.compile(r"\r\n?|\n")
_BLANK_OR_COMMENT = re.compile(r"^[ \t]+(?=#|\r?$)", re.MULTILINE)
_TOO_DEEP = f"the YAML is nested more than {MAX_NESTING} deep"
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))


@dataclass(slots=True)
class Scalar:
    line: int
    text: str
    style: str  # Empty if plain, else the quote or block indicator.
    tag: str  # Such as "int" for `!!int`; empty if none was written.

    @property
    def typed(self) -> bool:
        """Whether it may mean something other than text."""
        return self.tag in ("null", "bool", "int", "float") if self.tag else not self.style

    @property
    def null(self) -> bool:
        return self.text in _NULLS and self.typed


@dataclass(slots=True)
class Branch:
    line: int
    mapping: bool
    items: list["Node"]  # In a mapping, keys and values alternate.


Node = Scalar | Branch


@dataclass(slots=True)
class _Extent:
    """A node, and how large it is with its aliases written out."""

    node: Node
    values: int
    chars: int
    height: int
    closed: bool


def read_documents(text: str, report: Report) -> Iterator[Node]:
    """Yield each document, reading no further than is asked for. Raises ConfigError."""
    if len(text) > MAX_CHARS:
        raise report.fatal(1, f"the config is larger than {MAX_CHARS // 2**20} MiB")
    text = text.lstrip("\ufeff")
    if found := _FORBIDDEN.search(text):
        line = len(_LINE_BREAK.findall(text, 0, found.start())) + 1
        raise report.fatal(line, f"character U+{ord(found[0]):04X} is not allowed in YAML")
    if "\t" in text:
        # Go's parser lets tabs stand among comments; libyaml does not.
        text = _BLANK_OR_COMMENT.sub(lambda indent: indent[0].replace("\t", " "), text)
    builder = _Builder(report)
    try:
        for event in yaml.parse(text, _LOADER):
            if (document := builder.feed(event)) is not None:
                yield document
    except yaml.MarkedYAMLError as error:
        raise report.fatal(*_explain(error, text)) from None


def _explain(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    lines = _LINE_BREAK.split(text.rstrip("\r\n"))
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    context = error.context or ""
    if "simple key" in context and error.context_mark:
        # The parser notices a missing colon only on the next line that has something on it.
        index = min(error.context_mark.line, index)
    if "nesting depth" in (error.problem or ""):  # Newer libyaml looks ahead, and has a limit too.
        return index + 1, _TOO_DEEP
    cause = f"not valid YAML: {error.problem}"
    if context and error.context_mark and error.context_mark.line < index:
        cause += f" ({context} that starts {index - error.context_mark.line} line(s) earlier)"
    line = lines[index]
    indent = line[: len(line) - len(line.lstrip())]
    if "alias" in context:
        cause += "; put a '*' in quotes"
    elif indent.strip(" "):
        cause += f"; indent with plain spaces, not {quote(indent.strip(' ')[0])}"
    elif line.lstrip().startswith("```"):
        cause += "; remove the Markdown fence"
    elif "\N{NO-BREAK SPACE}" in "".join(lines[max(index - 1, 0) : index + 1]):
        cause += "; this line or the one before has a no-break space (U+00A0)"
    return index + 1, cause


class _Builder:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._anchors: dict[str, _Extent] = {}
        self._open: list[tuple[Branch, _Extent]] = []
        self._values = 0
        self._chars = 0

    def feed(self, event: Any) -> Node | None:
        """Take one event; return the document if that completes one."""
        kind = type(event)
        line = event.start_mark.line + 1
        if kind is yaml.ScalarEvent:
            tag = event.tag.removeprefix("tag:yaml.org,2002:").strip("!") if event.tag else ""
            scalar = Scalar(line, event.value, event.style or "", tag)
            if event.anchor:
                self._anchors[event.anchor] = _Extent(scalar, 1, len(scalar.text), 0, closed=True)
            self._count(line, 1, len(scalar.text), 0)
            return self._attach(scalar, 0)
        if kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            branch = Branch(line, kind is yaml.MappingStartEvent, [])
            # Until it is closed, an extent holds the totals from before its start.
            extent = _Extent(branch, self._values, self._chars, 1, closed=False)
            if event.anchor:
                self._anchors[event.anchor] = extent
            self._count(line, 1, 0, 1)
            self._open.append((branch, extent))
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            branch, extent = self._open.pop()
            extent.values = self._values - extent.values
            extent.chars = self._chars - extent.chars
            extent.closed = True
            return self._attach(branch, extent.height)
        elif kind is yaml.AliasEvent:
            return self._alias(line, event.anchor)
        return None

    def _alias(self, line: int, name: str) -> Node | None:
        extent = self._anchors.get(name)
        if extent is None:
            raise self._report.fatal(line, f"alias {quote('*' + name)} has no anchor before it")
        if not extent.closed:
            raise self._report.fatal(line, f"anchor {quote('&' + name)} contains itself")
        self._count(line, extent.values, extent.chars, extent.height)
        return self._attach(extent.node, extent.height)

    def _count(self, line: int, values: int, chars: int, height: int) -> None:
        self._values += values
        self._chars += chars
        if self._values > MAX_VALUES or self._chars > MAX_CHARS:
            raise self._report.fatal(
                line,
                f"the config has more than {MAX_VALUES:,} values or {MAX_CHARS // 2**20} MiB, "
                "with its aliases written out",
            )
        if height and len(self._open) + height > MAX_NESTING:
            raise self._report.fatal(line, _TOO_DEEP)

    def _attach(self, node: Node, height: int) -> Node | None:
        if not self._open:
            return node
        branch, extent = self._open[-1]
        branch.items.append(node)
        if height >= extent.height:
            extent.height = height + 1
        return None
