"""The webhook as a process: its routes, served over TLS."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple

import msgspec
from aiohttp import web

from corral_k8s.admission import config_maps
from corral_k8s.admission.facts import Facts
from corral_k8s.admission.mutation import mutate
from corral_k8s.admission.review import RefusedError, Request, Verdict, answer, read_request
from corral_k8s.admission.submission import Site
from corral_k8s.admission.validation import validate
from corral_k8s.api import Client
from corral_k8s.bugs import keep_going
from corral_k8s.certificates.issuing import certificates_pem, keys_pem
from corral_k8s.certificates.keeper import Keeper, Tokens
from corral_k8s.configuration import ConfigCheck
from corral_k8s.objects import ConfigMap
from corral_k8s.settings import CONFIG_MAPS
from corral_proto.keys import Keys, Reloaded
from corral_proto.tls_server import serving_tls

log = logging.getLogger(__name__)

# The API server takes objects of 3 MiB. A review has two, and JSON's escapes can add to them.
MAX_REVIEW_BYTES = 16 * 2**20
MAX_CONNECTIONS = 4096

_BODY_S = 30  # The longest that an API server can be told to wait.
_IDLE_S = 120  # Longer than the API server's, so that it never sends on one that we are closing.
_SHUTDOWN_S = 10

_Decide = Callable[[Request], Awaitable[Verdict]]


class Options(NamedTuple):
    namespace: str
    scheduler_names: tuple[str, ...]
    name: str
    webhooks: str
    issue: Sequence[str] = ()
    tokens: Tokens | None = None
    routing: bool = True
    client_ca: Reloaded[Keys] | None = None


async def run_admission(
    client: Client, listener: socket.socket, options: Options, check: ConfigCheck
) -> None:
    """Until it is cancelled. It answers nothing before it has a certificate and the settings."""
    keeper = Keeper(
        client, options.namespace, options.name, options.webhooks, options.issue, options.tokens
    )
    facts = Facts(client, options.namespace, keeper.answer_to)
    build = lru_cache(maxsize=1)(Keys.server_context)

    def context() -> ssl.SSLContext:
        assert keeper.own is not None
        authority = options.client_ca.value.authority if options.client_ca else b""
        certificate = certificates_pem([keeper.own.certificate])
        return build(Keys(certificate, keys_pem([keeper.own]), authority))

    runner = web.AppRunner(
        application(facts, options, check),
        logger=log,
        access_log=None,
        handler_cancellation=True,
        auto_decompress=False,
        keepalive_timeout=_IDLE_S,
        shutdown_timeout=_SHUTDOWN_S,
    )
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(facts.run())
        await facts.ready.wait()
        tasks.create_task(keep_going("keep the certificates current", keeper.run))
        if options.client_ca:
            tasks.create_task(options.client_ca.watch())
        await keeper.ready.wait()
        await runner.setup()
        server, (host, port, *_) = runner.server, listener.getsockname()
        assert server is not None
        try:
            async with serving_tls(
                listener, server, context, lambda: MAX_CONNECTIONS - len(server.connections)
            ):
                log.info("serving admission on %s:%d", f"[{host}]" if ":" in host else host, port)
                await asyncio.Future()
        finally:
            await runner.cleanup()


def application(facts: Facts, options: Options, check: ConfigCheck) -> web.Application:
    checker = ThreadPoolExecutor(1)  # However many configs wait, pods are answered.

    async def on_site(decide: Callable[[Request, Site], Verdict], request: Request) -> Verdict:
        annotations = await facts.namespace_annotations(request.namespace)
        names, classes = options.scheduler_names, facts.protected_classes
        return decide(
            request,
            Site(facts.rules, names, options.namespace, annotations, classes, options.routing),
        )

    async def on_config(request: Request) -> Verdict:
        if (request.kind.kind, request.namespace) != ("ConfigMap", options.namespace):
            return Verdict()
        new = msgspec.json.decode(request.object, type=ConfigMap | None)
        if new is None or new.metadata.name not in CONFIG_MAPS:
            return Verdict()
        judge = partial(config_maps.judge, new, await facts.config_maps(), check)
        return await asyncio.get_running_loop().run_in_executor(checker, judge)

    async def probe(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    def route(path: str, decide: _Decide) -> web.RouteDef:
        return web.post(path, partial(_review, decide, options.client_ca is not None))

    app = web.Application(client_max_size=MAX_REVIEW_BYTES)
    app.add_routes(
        [
            route("/mutate", partial(on_site, mutate)),
            route("/validate", partial(on_site, validate)),
            route("/validate-conf", on_config),
            web.get("/healthz", probe),
            web.get("/readyz", probe),
        ]
    )
    return app


async def _review(decide: _Decide, certified_only: bool, http: web.Request) -> web.Response:
    if certified_only and not http.get_extra_info("peercert"):
        raise web.HTTPUnauthorized(text="a client certificate is needed\n")
    try:
        async with asyncio.timeout(_BODY_S):
            request = read_request(await http.read())
    except TimeoutError:
        raise web.HTTPRequestTimeout from None
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"this is no AdmissionReview: {error}\n") from None
    try:
        verdict = await decide(request)
    except RefusedError as error:
        verdict = Verdict(refusal=str(error))
    except (ValueError, RecursionError) as error:  # A failure here would let it in unchecked.
        verdict = Verdict(refusal=f"the {request.kind.kind} cannot be read: {error}")
    if verdict.refusal:
        fields = {
            "kind": request.kind.kind,
            "namespace": request.namespace,
            "user": request.user_info.username,
        }
        log.info("refused: %.1000s", verdict.refusal, extra={"fields": fields})
    return web.Response(body=answer(request, verdict), content_type="application/json")
