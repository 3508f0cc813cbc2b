"""The page and what it loads. Each file is a route of its own, so no path comes from a request."""

from collections.abc import Iterator
from hashlib import sha256
from importlib.resources import files
from importlib.resources.abc import Traversable

from aiohttp import web

from corral_core.server.http.replies import reply

_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
# With Trusted Types required and no policy allowed, the browser refuses to parse text as markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)


def routes() -> list[web.RouteDef]:
    return [
        _route("/" if path == "/static/index.html" else path, file)
        for path, file in _walk(files(__package__) / "static", "/static")
    ]


def _walk(folder: Traversable, path: str) -> Iterator[tuple[str, Traversable]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _walk(entry, f"{path}/{entry.name}")
        elif entry.name.rpartition(".")[2] in _TYPES:
            yield f"{path}/{entry.name}", entry


def _route(path: str, file: Traversable) -> web.RouteDef:
    body, kind = file.read_bytes(), _TYPES[file.name.rpartition(".")[2]]
    tag = f'W/"{sha256(body).hexdigest()[:16]}"'
    headers = {"ETag": tag, "Cache-Control": "no-cache", "Content-Security-Policy": _POLICY}

    async def handle(request: web.Request) -> web.Response:
        if tag in request.headers.get("If-None-Match", ""):
            return web.Response(status=304, headers=headers)
        response = reply(request, body, f"{kind}; charset=utf-8")
        response.headers.update(headers)
        return response

    return web.get(path, handle)
