"""Keeps what looks like a secret out of all that the core stores and shows.

No setting of ours is one. People put them into configs all the same, and resource managers pass
on whole ConfigMaps.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import yaml

from corral_core.config.document import Branch, Node, Scalar

HIDDEN = "[hidden]"

_WORDS = (
    r"pass(?:w(?:or)?d|phrase)|pwd|(?:bind|root|[._-])(?:pw|pass)\b|secret|token|credential"
    r"|authorization|kubeconfig|(?:api|access|private|client|tls)[._-]?key"
)
_NAME = re.compile(_WORDS)  # For text in lower case.
_PAIR = re.compile(rf"((?:{_WORDS})[\w.-]{{0,40}}[\"']?[ \t]{{0,20}}[:=][ \t]*)(\S.*)", re.I)
_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-\"']*(?:-----END [A-Z ]{0,20}KEY-----)?"
    r"|(?<=://)[^\s/@:\"]{0,256}:[^\s/@\"]{1,256}(?=@)"  # A URL's user and password.
    r"|(?<=Bearer )[\w.~+/=-]{16,}"
    r"|(?<![\w-])eyJ[\w-]{8,}\.[\w.-]*"  # A JSON web token.
)
# Far quicker than the patterns above, and nothing that they match lacks all of these.
_HINTS = ("pass", "pw", "secret", "token", "credential", "authorization", "kubeconfig", "key")
_SHAPE_HINTS = ("PRIVATE KEY", "://", "Bearer ", "eyJ")
_MAX_SEARCHED_CHARS = 2**16  # Of a setting. Scheduling waits meanwhile.
_DUMPER = getattr(yaml, "CBaseDumper", yaml.BaseDumper)


def hide_shapes(text: str) -> str:
    """Only what can be nothing else: private keys, passwords in URLs, and tokens."""
    return _SHAPES.sub(HIDDEN, text) if any(hint in text for hint in _SHAPE_HINTS) else text


def hide(text: str) -> str:
    """Those, and the rest of any line after the like of `password:` or `token=`."""
    return _PAIR.sub(rf"\1{HIDDEN}", hide_shapes(text))


def hide_values(settings: Mapping[str, str]) -> dict[str, str]:
    def shown(key: str, text: str) -> str:
        if len(key) + len(text) > _MAX_SEARCHED_CHARS or _NAME.search(key.lower()):
            return HIDDEN
        if not may_hold_one(text):
            return text
        # It may be a whole file, in a format whose values we cannot find.
        return HIDDEN if "\n" in text.strip() else hide(text)

    return {key: shown(key, text) for key, text in settings.items()}


def may_hold_one(text: str) -> bool:
    lower = text.lower()
    named = any(hint in lower for hint in _HINTS) and _NAME.search(lower)
    return bool(named) or hide_shapes(text) != text


def in_comments(text: str) -> bool:
    return any(map(may_hold_one, re.findall("#.*", text)))


def hide_in_message(message: str, line: str) -> str:
    """`message` is about `line`, and may quote its value without the name that gives that away."""
    if (found := _PAIR.search(line[:2000])) and len(value := found[2].strip("\"' \r,}")) > 3:
        message = message.replace(repr(value[:100])[1:-1], HIDDEN)
    return re.sub(r"'[^']*'", lambda quoted: f"'{hide(quoted[0][1:-1])}'", hide_shapes(message))


def without_secrets(document: Node) -> Node:
    """A config with `extra` emptied, and secrets among properties hidden. Aliases stay shared."""
    done: dict[tuple[int, bool], Node] = {}

    def copy(node: Node, in_properties: bool) -> Node:
        if isinstance(node, Scalar):
            return node
        if (id(node), in_properties) not in done:
            items = list(node.items)
            for index in range(node.mapping, len(items), 1 + node.mapping):
                key = items[index - 1] if node.mapping else None
                name = key.text if isinstance(key, Scalar) else ""
                items[index] = value(name, items[index], in_properties)
            done[id(node), in_properties] = replace(node, items=items)
        return done[id(node), in_properties]

    def value(name: str, node: Node, in_properties: bool) -> Node:
        if isinstance(node, Branch):
            if name == "extra":
                return replace(node, items=[])
            return copy(node, in_properties or name == "properties")
        if (in_properties or name == "extra") and not node.null:
            text = hide_values({name: node.text})[name]
            return node if text == node.text else Scalar(node.line, text, "'", "")
        return node

    return copy(document, False)


def written(document: Node) -> str:
    """YAML that reads as the document does."""
    seen: set[int] = set()
    shared: dict[int, str] = {}
    waiting = [document]
    for node in waiting:
        if id(node) in seen:
            shared.setdefault(id(node), f"a{len(shared)}")
        elif isinstance(node, Branch):
            waiting += node.items
        seen.add(id(node))
    start = yaml.StreamStartEvent(), yaml.DocumentStartEvent()
    end = yaml.DocumentEndEvent(), yaml.StreamEndEvent()
    events = [*start, *_events(document, shared, set()), *end]
    text: str = yaml.emit(events, Dumper=_DUMPER, width=2**30, allow_unicode=True)
    return text


def _events(node: Node, shared: Mapping[int, str], anchored: set[str]) -> Iterator[Any]:
    anchor = shared.get(id(node))
    if anchor in anchored:
        yield yaml.AliasEvent(anchor)
        return
    if anchor:
        anchored.add(anchor)
    if isinstance(node, Scalar):
        tag = f"tag:yaml.org,2002:{node.tag}" if node.tag else None
        yield yaml.ScalarEvent(anchor, tag, (not tag, not tag), node.text, style=node.style or None)
        return
    start = yaml.MappingStartEvent if node.mapping else yaml.SequenceStartEvent
    yield start(anchor, None, True, flow_style=False)
    for item in node.items:
        yield from _events(item, shared, anchored)
    yield yaml.MappingEndEvent() if node.mapping else yaml.SequenceEndEvent()
