"""The server behind the APIService."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.status import Status
from corral_k8s.why_api import GROUP, NAME, PATH, ROOT, VERSION, view
from corral_k8s.why_api.users import FrontProxy, User, may
from corral_proto import query
from corral_proto.as_json import to_json
from corral_proto.keys import Keys
from corral_proto.tls_server import serving_tls

log = logging.getLogger(__name__)
log.addFilter(  # What is not HTTP gets a 400, and is no fault of ours.
    lambda each: not (each.exc_info and isinstance(each.exc_info[1], HttpProcessingError))
)

# Asks the core. The answer is empty for an unknown name. Raises ConnectionError.
Why = Callable[[query.WhyRequest], Awaitable[query.WhyResponse]]

MAX_CONNECTIONS = 128
MAX_QUESTIONS = 32  # Being answered at once.
MAX_QUESTIONS_PER_USER = 4
_RESOURCES = {
    "apiVersion": "v1",
    "kind": "APIResourceList",
    "groupVersion": f"{GROUP}/{VERSION}",
    "resources": [
        {
            "name": "explanations",
            "singularName": "explanation",
            "kind": "Explanation",
            "namespaced": True,
            "verbs": ["get"],
        }
    ],
}


class _RefusedError(Exception):
    """With a status code and a text."""


class WhyServer:
    def __init__(self, client: Client, status: Status, why: Why) -> None:
        self._client, self._status, self._why = client, status, why
        self._front = FrontProxy(client)
        self._asking: list[str] = []  # Users, once for each question.
        self._remedies = asyncio.Lock()

    async def run(self, listener: socket.socket, keys: Callable[[], Keys]) -> None:
        app = web.Application(middlewares=[self._guard])
        app.add_routes([web.get(ROOT, self._discover), web.get(PATH, self._get)])
        runner = web.AppRunner(
            app, logger=log, access_log=None, auto_decompress=False, shutdown_timeout=0.1
        )
        await runner.setup()
        server = runner.server
        assert server
        try:
            async with serving_tls(
                listener,
                server,
                lambda: self._front.context(keys()),
                lambda: MAX_CONNECTIONS - len(server.connections),
            ):
                await self._front.informer.run()
        finally:
            await runner.cleanup()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self._front.user(request):
            refusal = _failure(401, "only the API server may ask here")
            refusal.force_close()  # Its next handshake may find its authority known.
            return refusal
        try:
            return await handler(request)
        except _RefusedError as error:
            return _failure(*error.args)
        except web.HTTPException as error:
            return _failure(error.status, "all that can be done here is to get one explanation")
        except (ApiError, UnreachableError, ConnectionError) as error:
            log.warning("cannot answer why: %s", error)
            return _failure(503, "Corral cannot answer now; its log says why")

    async def _discover(self, _: web.Request) -> web.Response:
        return web.json_response(_RESOURCES)

    async def _get(self, request: web.Request) -> web.Response:
        user, asking = self._front.user(request), self._asking
        assert user
        namespace, name = request.match_info["namespace"], request.match_info["name"]
        if not (NAME.fullmatch(namespace) and NAME.fullmatch(name)):
            raise _RefusedError(400, "that is not the name of a namespace and a pod")
        if len(asking) >= MAX_QUESTIONS or asking.count(user.user) >= MAX_QUESTIONS_PER_USER:
            raise _RefusedError(429, "too many questions are being answered; try again")
        asking.append(user.user)
        try:
            remedies = request.query.get("remedies", "").lower() in ("1", "true")
            found = await self._explain(user, namespace, name, remedies)
        finally:
            asking.remove(user.user)
        return web.json_response(
            {
                "apiVersion": f"{GROUP}/{VERSION}",
                "kind": "Explanation",
                "metadata": {"namespace": namespace, "name": name},
                "explanations": list(map(to_json, found)),
            }
        )

    async def _explain(
        self, user: User, namespace: str, name: str, remedies: bool
    ) -> list[query.Explanation]:
        client, called = self._client, f"pod {namespace}/{name}"
        if not await may(client, user, verb="get", resource="pods", namespace=namespace, name=name):
            raise _RefusedError(403, f"user {user.user!r} may not get {called}")
        if not (cluster := self._status.cluster):
            raise _RefusedError(503, "this replica of Corral is not scheduling; try again")
        if not (pod := await self._pod(namespace, name)):
            raise _RefusedError(404, f"there is no {called}")
        uid = pod["metadata"]["uid"]
        answer = await self._ask(cluster.settings.cluster_id, uid, remedies)
        with_nodes = await may(client, user, verb="list", resource="nodes")
        if found := view.of_pod(answer, uid, with_nodes=with_nodes):
            return found
        facts = f"it is {pod['status'].get('phase')}, for {pod['spec'].get('schedulerName')}"
        raise _RefusedError(404, f"Corral is not scheduling {called}: {facts}")

    async def _pod(self, namespace: str, name: str) -> Any:
        path = f"/api/v1/namespaces/{namespace}/pods/{name}"
        try:
            return msgspec.json.decode(await self._client.request("GET", path, retry=False))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def _ask(self, rm_id: str, uid: str, remedies: bool) -> query.WhyResponse:
        """Remedies take a copy of the core, so all tenants together get one at a time."""
        if remedies and not self._remedies.locked():
            async with self._remedies:
                return await self._why(query.WhyRequest(rm_id=rm_id, name=uid, remedies=True))
        answer = await self._why(query.WhyRequest(rm_id=rm_id, name=uid))
        for each in answer.explanations:
            if remedies and each.waiting:
                each.remedies_note = "someone else's are being worked out; ask again"
        return answer


def _failure(code: int, message: str) -> web.Response:
    reason = HTTPStatus(code).phrase.replace(" ", "")
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code}
    return web.json_response(status | {"reason": reason, "message": message}, status=code)
