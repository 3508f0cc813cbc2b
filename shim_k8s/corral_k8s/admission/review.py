"""AdmissionReview, version 1: what the API server asks, and our answer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from corral_k8s.api.errors import one_line
from corral_k8s.objects import Object

_NULL = msgspec.Raw(b"null")
# With more than 4,096 characters of them, the API server cuts warnings short and drops the rest.
_MAX_WARNINGS = 4

Patch = list[dict[str, Any]]


class RefusedError(Exception):
    """Its text is shown to whoever made the request."""


class Caller(Object, frozen=True):
    username: str = ""
    groups: tuple[str, ...] = ()


class _Kind(Object, frozen=True):
    group: str = ""
    kind: str = ""


class Request(Object, frozen=True):
    """It has no use for the name, which is empty under generateName. Nor for dryRun, since no
    review changes anything."""

    uid: str
    kind: _Kind
    operation: str
    namespace: str = ""
    user_info: Caller = Caller()
    object: msgspec.Raw = _NULL
    old_object: msgspec.Raw = _NULL


class _Review(msgspec.Struct):
    request: Request


class Verdict(NamedTuple):
    patch: Sequence[dict[str, Any]] = ()
    warnings: Sequence[str] = ()
    refusal: str = ""


def read_request(body: bytes) -> Request:
    """Raises ValueError."""
    try:
        return msgspec.json.decode(body, type=_Review).request
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def answer(request: Request, verdict: Verdict) -> bytes:
    response: dict[str, object] = {"uid": request.uid, "allowed": not verdict.refusal}
    if verdict.refusal:
        message = one_line(verdict.refusal)
        response["status"] = {"code": 403, "reason": "Forbidden", "message": message}
    if verdict.patch:
        response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(verdict.patch)}
    if verdict.warnings:
        response["warnings"] = [one_line(each) for each in verdict.warnings[:_MAX_WARNINGS]]
    return msgspec.json.encode(
        {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    )


def add_entries(path: str, present: dict[str, str], entries: dict[str, str]) -> Patch:
    """To the map at `path`, which the API server leaves out if it is empty."""
    if not present:
        return [{"op": "add", "path": path, "value": entries}] if entries else []
    return [
        {"op": "add", "path": f"{path}/{key.replace('~', '~0').replace('/', '~1')}", "value": value}
        for key, value in entries.items()
        if present.get(key) != value
    ]
