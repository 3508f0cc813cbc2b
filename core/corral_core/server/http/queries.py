"""A method of corral.v1.Query as a route, which answers the JSON that the command prints."""

from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, TypeVar

import msgspec
from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message
from grpc import StatusCode

from corral_core.intake.checks import quote
from corral_core.server.engine import StreamError
from corral_core.server.http.replies import HttpError, json_reply, read_body
from corral_proto.as_json import to_json

M = TypeVar("M", bound=Message)
Method = Callable[[M, Any], Awaitable[Message]]

_MAX_VALUES = 20_000  # In a body. Parsing each takes microseconds, and scheduling waits.
_FLAGS = {"": True, "1": True, "true": True, "0": False, "false": False}


def get(path: str, method: Method[M], kind: type[M]) -> web.RouteDef:
    """The request's fields are the query parameters, and so are those of a message in it."""

    async def handle(request: web.Request) -> web.Response:
        return json_reply(request, to_json(await call(method, _from_query(request, kind))))

    return web.get(path, handle)


def post(path: str, method: Method[M], kind: type[M]) -> web.RouteDef:
    """The request is the body, as JSON."""

    async def handle(request: web.Request) -> web.Response:
        message = _from_json(await read_body(request), kind)
        return json_reply(request, to_json(await call(method, message)))

    return web.post(path, handle)


async def call(method: Callable[[M, Any], Awaitable[Any]], message: M) -> Any:
    """Raises StreamError where gRPC would end the call with a status."""
    return await method(message, _Context())


class _Context:
    async def abort(self, code: StatusCode, text: str) -> NoReturn:
        raise StreamError(code, text)


def _from_query(request: web.Request, kind: type[M]) -> M:
    message = kind()
    owners: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        if not field.message_type:
            owners[field.name] = message
        elif not field.is_repeated:
            inner = getattr(message, field.name)
            owners |= {each.name: inner for each in inner.DESCRIPTOR.fields}
    for name in dict.fromkeys(request.query):
        if name not in owners:
            raise HttpError(400, f"{quote(name)} is not a parameter; they are {', '.join(owners)}")
        field, texts = owners[name].DESCRIPTOR.fields_by_name[name], request.query.getall(name)
        values = [_FLAGS.get(t.lower(), t) if field.type == field.TYPE_BOOL else t for t in texts]
        try:
            json_format.ParseDict({name: values if field.is_repeated else values[-1]}, owners[name])
        except json_format.ParseError:
            raise HttpError(400, f"{quote(texts[-1])} is not a value for {name}") from None
    return message


def _from_json(body: bytes, kind: type[M]) -> M:
    try:
        value = msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=dict[str, Any])
        _check_size(value)
        return json_format.ParseDict(value, kind())
    except (ValueError, TypeError, RecursionError, json_format.ParseError) as error:
        cause = str(error).partition("\n")[0][:300]
        raise HttpError(400, f"the body is not a {kind.__name__} as JSON: {cause}") from None


def _check_size(value: object) -> None:
    values = [value]
    for each in values:
        if isinstance(each, dict | list):
            if len(values) + len(each) > _MAX_VALUES:
                raise HttpError(413, f"the body holds more than {_MAX_VALUES} values")
            values += each.values() if isinstance(each, dict) else each
