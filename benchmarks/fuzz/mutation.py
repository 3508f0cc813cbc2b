"""Changes to an input that mostly keep its structure, so that they get past the first check."""

import gzip
import json
import re
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

import yaml

Mutator = Callable[[Random, bytes], bytes]

MAX_BYTES = 256 * 1024  # What all the annotations of one object may hold.
_NUMBERS = (0, 1, -1, 2, 255, 256, 2**31 - 1, 2**31, 2**32, 2**53 + 1, 2**63 - 1, 2**63, -(2**63))
_OTHERS = (None, True, False, [], {}, [[]], [None], {"": {}}, 0.5, 1e308, 1e-320, 2**64, 10**400)
_WORDS = (
    *map(str, _NUMBERS),
    *" -+.*/,:;|=\\'\"\n\r\t\0\u00b2\u0663\uff11\u0130\u00df\u2028\ufeff\U0001f600",
    *("", "nan", "inf", "1e999", "1e-999", "1e999999999", "0x10", "1_0", "007", "1.5", "1,5"),
    *("8Ei", "1n", "99999h", "password", "token: x", "Bearer ", "\\ud800"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2030-02-30T24:00:60Z"),
    *("null", "true", "root", "root.", "%s", "{0}", "(a*)*b", "&a", "*a", "<<", "!!binary", "---"),
    *("9" * 20, "9" * 400, "9" * 5000, "0" * 5000, "x" * 300, "x" * 5000),
    *("[" * 5000, '{"a":' * 5000, "[" * 400 + "]" * 400, "[" * 5000 + "]" * 5000),
)
_TOKEN = re.compile(r"\d+|[^\W\d]+|.", re.DOTALL)
_CELL = re.compile(r"([,;|\t]| +)")
_ENCODINGS = ("utf-16", "utf-16-be", "utf-32", "utf-8-sig")


def raw(pick: Random, data: bytes) -> bytes:
    at = pick.randint(0, len(data))
    match pick.randrange(5):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + data[at + pick.randint(1, 20) :]
        case 2:
            return data.decode(errors="replace").encode(pick.choice(_ENCODINGS))
        case 3:
            return gzip.compress(data, 1, mtime=0)[: pick.choice((None, None, at))]
    return data[:at] + pick.randbytes(pick.randint(1, 3)) + data[at + 1 :]


def text(pick: Random, data: bytes) -> bytes:
    return _text(pick, data.decode(errors="replace")).encode()


def tree(pick: Random, data: bytes) -> bytes:
    """Of JSON, and of the JSON inside its strings."""
    try:
        return json.dumps(_changed(pick, json.loads(data))).encode()
    except (ValueError, RecursionError):
        return text(pick, data)


def yaml_tree(pick: Random, data: bytes) -> bytes:
    """Parts that are copied come out as aliases."""
    try:
        if max(data.count(b"["), data.count(b"{"), data.count(b"- ")) > 1000:
            raise RecursionError  # Before libyaml's composer does, in C.
        changed = _changed(pick, yaml.load(data, yaml.CBaseLoader))
        flow = pick.choice((None, False))
        return yaml.dump(changed, Dumper=yaml.CSafeDumper, default_flow_style=flow).encode()
    except (yaml.YAMLError, ValueError, RecursionError):
        return text(pick, data)


def lines(each: Mutator) -> Mutator:
    def mutate(pick: Random, data: bytes) -> bytes:
        rows = data.split(b"\n")
        at = pick.randrange(len(rows))
        match pick.randrange(8):
            case 0:
                del rows[at]
            case 1:
                rows.insert(at, pick.choice(rows))
            case _:
                rows[at] = each(pick, rows[at])
        return b"\n".join(rows)

    return mutate


def cells(pick: Random, data: bytes) -> bytes:
    parts = _CELL.split(data.decode(errors="replace"))
    at = pick.randrange(0, len(parts), 2)
    parts[at] = pick.choice(parts[::2]) if pick.random() < 0.2 else _text(pick, parts[at])
    return "".join(parts).encode()


def _text(pick: Random, old: str) -> str:
    tokens = _TOKEN.findall(old)
    if not tokens or pick.random() < 0.2:
        return pick.choice(_WORDS)
    words = [at for at, token in enumerate(tokens) if token.isalnum()]
    at = pick.choice(words) if words and pick.random() < 0.6 else pick.randrange(len(tokens))
    match pick.randrange(8):
        case 0:
            del tokens[at]
        case 1:  # Long runs show whatever is quadratic.
            run = "".join(tokens[at : at + pick.randint(1, 4)])
            tokens[at] = run * pick.choice((1, 2, 30, 60_000 // len(run))) + tokens[at]
        case 2:
            tokens[at] = pick.choice((tokens[at].swapcase(), pick.choice(tokens)))
        case 3:
            tokens.insert(at, pick.choice(_WORDS))
        case _:
            tokens[at] = pick.choice(_WORDS)
    return "".join(tokens)


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def _changed(pick: Random, value: Any) -> Any:
    places = list(_places(top := [value]))
    parent, key = pick.choice(places)
    old, (other, other_key) = parent[key], pick.choice(places)
    match pick.randrange(12):
        case 0 if parent is not top:
            del parent[key]
        case 1:
            parent[key] = pick.choice(_OTHERS)
        case 2 if not any(each is parent for each, _ in _places(other[other_key])):
            parent[key] = other[other_key]
        case 3 if isinstance(parent, dict):
            parent[_text(pick, str(key))] = parent.pop(key)
        case 3 | 4 if isinstance(old, list):
            parent[key] = old * pick.choice((2, 2, 1 + 20_000 // len(json.dumps(old))))
        case _ if isinstance(old, str):
            nested = old.startswith(("[", "{")) and pick.random() < 0.7
            parent[key] = tree(pick, old.encode()).decode() if nested else _text(pick, old)
        case _ if isinstance(old, bool):
            parent[key] = not old
        case _ if isinstance(old, int | float):
            parent[key] = pick.choice((*_NUMBERS, old + 1, old - 1, -old))
        case _ if old:
            parent[key] = _changed(pick, old)
    return top[0]
