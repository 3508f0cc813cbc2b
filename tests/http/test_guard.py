"""What other sites' pages, and clients that are slow or send too much, can do."""

import asyncio
import socket

import pytest

from corral_core.server import ListenError
from corral_core.server.http import listen_http, listener, replies, streaming
from tests.server.clients import until

CALLERS = {
    "a script": ({}, 200),
    "localhost": ({"Host": "LocalHost:9080"}, 200),
    "an IPv6 address": ({"Host": "[::1]:9080"}, 200),
    "a name that was pointed at loopback": ({"Host": "evil.example:9080"}, 403),
    "a name that only begins well": ({"Host": "localhost.evil.example"}, 403),
    "our own page": ({"Sec-Fetch-Site": "same-origin"}, 200),
    "our own page in an old browser": ({"Host": "localhost", "Origin": "http://localhost"}, 200),
    "another site": ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
    "another port": ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "empty"}, 403),
    "another site in an old browser": ({"Origin": "http://evil.example"}, 403),
    "a sandboxed page": ({"Origin": "null"}, 403),
    "a link": ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
}


async def test_who_is_answered(site):
    for name, (headers, status) in CALLERS.items():
        async with site.client.get("/ws/v1/partitions", headers=headers) as response:
            assert response.status == status, name
            assert "Access-Control-Allow-Origin" not in response.headers
            assert response.headers["X-Content-Type-Options"] == "nosniff"
    await site.post("/ws/v1/validate-conf", 403, headers=CALLERS["a link"][0])


async def raw(site, request):
    reader, writer = await asyncio.open_connection(*site.address.split(":"))
    writer.write(request)
    try:
        return int((await reader.readline()).split()[1])
    finally:
        writer.close()


async def test_bodies_have_limits(site, monkeypatch):
    monkeypatch.setattr(replies, "BODY_S", 0.01)
    start = b"POST /ws/v1/validate-conf HTTP/1.1\r\nHost: localhost\r\nContent-Length: "
    assert await raw(site, start + b"%d\r\n\r\n" % (replies.MAX_BODY_BYTES + 1)) == 413
    assert await raw(site, start + b"9\r\n\r\nhalf") == 408
    assert await raw(site, start + b"1\r\nContent-Encoding: gzip\r\n\r\nx") == 415


async def test_what_is_not_http_is_refused_quietly(site, caplog):
    assert await raw(site, b"GET /healthz HTTP/1.1\r\nHost: " + b"x" * 9000 + b"\r\n\r\n") == 400
    assert await raw(site, b"GET /\x00 HTTP/9\r\n\r\n") == 400
    for path in (b"/api/v1/why?name=%ff%00", b"/ws/v1/partition/%ff/node/%ff?rm=\xff"):
        assert await raw(site, b"GET %b HTTP/1.1\r\nHost: localhost\r\n\r\n" % path) in (400, 404)
    assert not caplog.records


async def test_connections_have_a_limit(site, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 1)
    await site.get("/healthz")
    reader, writer = await asyncio.open_connection(*site.address.split(":"))
    assert await reader.read() == b""
    writer.close()
    await site.get("/healthz")


@pytest.mark.slow
async def test_a_reader_that_stops_is_cut_off(site, monkeypatch):
    monkeypatch.setattr(streaming, "WRITE_S", 0.05)
    site.rm.add_application("x" * 1000, queue="root.a")
    for index in range(8000):
        site.rm.ask("x" * 1000, f"{index:1000}", {"vcore": "1"})
    site.rm.checked = False
    await site.rm.sync()
    ring = site.core.engine.observer.events
    host, port = site.address.split(":")
    with socket.socket() as stuck:
        stuck.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stuck.connect((host, int(port)))
        stuck.sendall(b"GET /ws/v1/events/stream?count=9000 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await until(lambda: ring.read_count)
        site.rm.remove_application("x" * 1000)
        await site.rm.sync()
        while (await site.get("/debug/fullstatedump"))["eventStreams"]:
            await asyncio.sleep(0.01)
    assert ring.read_count < 8000


@pytest.mark.parametrize("address", ["", "127.0.0.1", "127.0.0.1:70000", "taken"])
async def test_a_bad_address(site, address):
    with pytest.raises(ListenError, match="cannot"):
        async with listen_http(site.core, site.address if address == "taken" else address):
            pass
