"""JSON as Go's encoding/json writes it, and the check code that is made from that."""

import hashlib

import msgspec

_ESCAPES = [(c.encode(), b"\\u%04x" % ord(c)) for c in "<>&\u2028\u2029"]
_encode = msgspec.json.Encoder(order="deterministic").encode


def go_json(value: object) -> str:
    """A msgspec.Struct is a Go struct, whose fields keep their order. A dict's keys are sorted."""
    data = _encode(value)
    for plain, escaped in _ESCAPES:
        data = data.replace(plain, escaped)
    return data.decode()


def check_code(value: object) -> str:
    return hashlib.sha256(go_json(value).encode()).hexdigest()
