"""A TLS server that answers from a script, for the faults that a real one will not make on cue."""

import asyncio
import base64
import json
import ssl
from collections import deque
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import msgspec
import trustme
import yaml
from aiohttp import web

from corral_k8s.api import Informer

HANG_UP = object()  # Close the connection without an answer.
CUT = b"cut"  # In a stream: close the connection here.


def b64(blob):
    return base64.b64encode(blob.bytes()).decode()


def write_kubeconfig(path, cluster, user, **context):
    config = {
        "current-context": "here",
        "contexts": [{"name": "here", "context": {"cluster": "c", "user": "u", **context}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    }
    path.write_text(yaml.safe_dump(config))
    return path


class Scripted:
    """An answer is a dict (JSON), a list (chunks of a stream), a Response or HANG_UP.

    When the script has run out, requests hang, as a quiet watch does.
    """

    def __init__(self):
        self.ca = trustme.CA()
        self.script = deque()
        self.requests = []
        self.drained = asyncio.Event()

    async def start(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.ca.issue_cert("127.0.0.1", "api.internal").configure_cert(tls)
        self.ca.configure_trust(tls)
        tls.verify_mode = ssl.CERT_OPTIONAL
        self.runner = web.ServerRunner(web.Server(self._answer, handler_cancellation=True))
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.url = f"https://127.0.0.1:{self.runner.addresses[0][1]}"
        self.cluster = {"server": self.url, "certificate-authority-data": b64(self.ca.cert_pem)}

    async def _answer(self, request):
        peer = request.transport.get_extra_info("peercert") or {}
        self.requests.append(
            SimpleNamespace(
                path=request.path,
                query=dict(request.query),
                headers=request.headers,
                token=request.headers.get("Authorization", "").removeprefix("Bearer "),
                signed_as=[name for _, name in peer.get("subjectAltName", ())],
                body=await request.read(),
            )
        )
        if not self.script:
            self.drained.set()
            await asyncio.Future()
        answer = self.script.popleft()
        if answer is HANG_UP:
            request.transport.abort()
            return web.Response()
        if isinstance(answer, list):
            return await _stream(request, answer)
        return web.json_response(answer) if isinstance(answer, dict) else answer


async def _stream(request, chunks):
    response = web.StreamResponse()
    await response.prepare(request)
    for chunk in chunks:
        if chunk is CUT:
            request.transport.close()
            break
        await response.write(chunk)
    return response


def failure(code, reason="", **headers):
    status = {"kind": "Status", "code": code, "reason": reason, "message": "no"}
    return web.Response(status=code, body=json.dumps(status), headers=headers)


class Meta(msgspec.Struct, rename="camel"):
    uid: str
    name: str
    resource_version: str
    namespace: str = ""


class Thing(msgspec.Struct):
    metadata: Meta
    data: dict[str, str] = {}


@asynccontextmanager
async def following(client, path, on_put, on_delete, **options):
    informer = Informer(client, path, Thing, on_put, on_delete, **options)
    task = asyncio.create_task(informer.run())
    try:
        yield informer
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
