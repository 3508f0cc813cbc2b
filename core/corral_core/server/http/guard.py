"""What stands before every route.

A browser on the operator's machine can reach a loopback port on behalf of any page that it shows.
So other sites are refused and, unless callers are authenticated, so are other names for this host.
"""

import ipaddress
from contextlib import AbstractAsyncContextManager, nullcontext

from aiohttp import web
from aiohttp.typedefs import Handler
from grpc import StatusCode

from corral_core.server.access import Gate, rules
from corral_core.server.access.gate import RevokedError
from corral_core.server.engine import Engine, StreamError
from corral_core.server.http.replies import HttpError, error_reply
from corral_core.server.pace import Pace
from corral_core.server.rate import QueryRate

MAX_REQUESTS = 256  # Being answered at once.
_PROBES = ("/healthz", "/readyz")  # They do no work, and wait for none.
_STATUS = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.FAILED_PRECONDITION: 409,
    StatusCode.ABORTED: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def application(host: str, engine: Engine | None, gate: Gate | None = None) -> web.Application:
    """A route that sets one of the headers above keeps its own value."""
    gate = gate if gate and gate.authenticates else None
    private, active = _is_loopback(host) and not gate, 0
    rate = QueryRate()

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        nonlocal active
        active += 1
        try:
            if private:
                _check_host(request)
            _check_site(request)
            if request.path in _PROBES:
                return await handler(request)
            async with _admitting(gate, request):
                if _need(request) is not rules.Need.CHANGE:  # Readers must not hold up a brake.
                    if active > MAX_REQUESTS:
                        text = f"more than {MAX_REQUESTS} requests are being answered"
                        raise HttpError(503, text)
                    await rate.admit(request.remote or "")
                if engine:
                    await Pace(engine).give_way()
                return await handler(request)
        except HttpError as error:
            return error_reply(error.status, str(error))
        except StreamError as error:
            if isinstance(error, RevokedError) and request.transport:
                request.transport.abort()  # Part of the reply may have been sent.
            return error_reply(_STATUS.get(error.code, 500), str(error))
        finally:
            active -= 1

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers["Server"] = "corral"
        if response.status == 401:
            response.headers["WWW-Authenticate"] = 'Bearer realm="corral"'
        if response.status == 429:
            response.headers["Retry-After"] = "1"
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)

    app = web.Application(middlewares=[guard])
    app.on_response_prepare.append(add_headers)
    return app


def _need(request: web.Request) -> rules.Need:
    route = request.match_info.route.resource
    return rules.of_route(request.method, route.canonical if route else "")


def _admitting(gate: Gate | None, request: web.Request) -> AbstractAsyncContextManager[object]:
    if not gate:
        return nullcontext()
    if (need := _need(request)) is rules.Need.NOTHING:
        return nullcontext()
    tls = request.get_extra_info("ssl_object")
    certificate = tls.getpeercert(binary_form=True) if tls else None
    return gate.admitting(need, request.headers.get("Authorization", ""), certificate)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return f".{host.lower().removesuffix('.')}".endswith(".localhost")


def _check_host(request: web.Request) -> None:
    """A page can point its own name at 127.0.0.1, and would then count as the same site."""
    host = request.headers.get("Host", "localhost")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        if not _is_loopback(name):
            text = "on loopback, the Host header must be localhost or an IP address"
            raise HttpError(403, text) from None


def _check_site(request: web.Request) -> None:
    headers = request.headers
    if site := headers.get("Sec-Fetch-Site"):
        link = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
        ours = link or site in ("same-origin", "none")
    else:
        origin = headers.get("Origin")
        ours = origin is None or origin.partition("://")[2] == headers.get("Host")
    if not ours:
        raise HttpError(403, "requests from other sites' pages are refused")
