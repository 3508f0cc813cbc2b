"""Stands between the shim and the API server, so that a test can step in on each bind."""

import json
from contextlib import aclosing, asynccontextmanager, suppress

import yaml
from aiohttp import web

from corral_k8s.api import ApiError, UnreachableError


@asynccontextmanager
async def proxy(client, directory, intercept=None, *, paths=None, edit=None):
    """Yields a kubeconfig. Each write to a pod goes to `intercept(pod, subresource, forward)`,
    which returns a response, or None to drop the connection.

    To stand in for a newer server, `paths` replaces prefixes and `edit` changes each object read.
    """

    async def handle(request):
        body = await request.read()
        path = request.path
        for old, new in (paths or {}).items():
            path = path.replace(old, new)
        if request.query.get("watch"):
            return await _watch(client, request, path, edit)

        async def forward():
            try:
                reply = await client.request(
                    request.method,
                    path,
                    body or None,
                    content_type=request.content_type,
                    params=request.query,
                    retry=False,
                )
            except ApiError as error:
                return refusal(error.status, error.message)
            return web.json_response(body=_edited(reply, edit))

        *_, kind, name, subresource = ["", *request.path.split("/")]
        if kind != "pods" or request.method == "GET" or intercept is None:
            return await forward()
        response = await intercept(name, subresource, forward)
        if response is None:
            request.transport.abort()
            return web.Response()
        return response

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        server = f"http://127.0.0.1:{runner.addresses[0][1]}"
        kubeconfig = directory / "proxied"
        config = {
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "anyone"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": server}}],
            "users": [{"name": "anyone", "user": {}}],
        }
        kubeconfig.write_text(yaml.safe_dump(config))
        yield kubeconfig
    finally:
        await runner.cleanup()


def refusal(status, message):
    return web.json_response({"code": status, "message": message}, status=status)


def _edited(text, edit):
    if edit is None:
        return text
    reply = json.loads(text)
    for each in reply.get("items") or [reply.get("object", reply)]:
        edit(each)
    return json.dumps(reply).encode()


async def _watch(client, request, path, edit):
    response = web.StreamResponse()
    with suppress(ApiError, UnreachableError, ConnectionError):
        await response.prepare(request)  # The shim may have hung up already.
        async with aclosing(client.stream(path, request.query, 600)) as stream:
            async for lines in stream:
                await response.write(b"".join(_edited(line, edit) + b"\n" for line in lines))
    return response
