"""Reading requests and writing replies, for all routes."""

import asyncio

import msgspec
from aiohttp import web

from corral_core.intake.checks import quote

JSON = "application/json; charset=UTF-8"
MAX_BODY_BYTES = 8 * 2**20
BODY_S = 30.0  # For a request's body to arrive.
GZIP_FROM = 1400


class HttpError(Exception):
    """Ends a request with a status, and this text in the error body."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


def error_body(status: int, text: str) -> bytes:
    text = text.encode(errors="backslashreplace").decode()
    return msgspec.json.encode({"status_code": status, "message": text, "description": text})


def error_reply(status: int, text: str) -> web.Response:
    return web.Response(
        status=status, body=error_body(status, text), headers={"Content-Type": JSON}
    )


def json_reply(request: web.Request, value: object) -> web.Response:
    """For what is quick to encode."""
    return reply(request, msgspec.json.encode(value), JSON)


def reply(request: web.Request, body: bytes, content_type: str) -> web.Response:
    response = web.Response(body=body, headers={"Content-Type": content_type})
    if len(body) >= GZIP_FROM and takes_gzip(request):
        response.enable_compression(web.ContentCoding.gzip)
    return response


def takes_gzip(request: web.Request) -> bool:
    for item in request.headers.get("Accept-Encoding", "").lower().replace(" ", "").split(","):
        name, _, weight = item.partition(";q=")
        if name == "gzip":
            return not weight or bool(weight.strip("0."))
    return False


async def read_body(request: web.Request, limit: int = MAX_BODY_BYTES) -> bytes:
    too_long = HttpError(413, f"the body is longer than {limit} bytes")
    if (request.content_length or 0) > limit:
        raise too_long
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise HttpError(415, "the body must not be compressed")
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_S):
            async for piece in request.content.iter_any():
                body += piece
                if len(body) > limit:
                    raise too_long
    except TimeoutError:
        raise HttpError(408, f"the body did not arrive within {BODY_S:g} s") from None
    except web.RequestPayloadError:
        raise HttpError(400, "the body is damaged") from None
    return bytes(body)


def number(request: web.Request, name: str, default: int, least: int = 0) -> int:
    """A query parameter."""
    text = request.query.get(name, "")
    if not text:
        return default
    if not (text.isascii() and text.isdigit() and len(text) <= 20 and int(text) >= least):
        raise HttpError(400, f"{name} must be a whole number from {least}, not {quote(text)}")
    return int(text)
