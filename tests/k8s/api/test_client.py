import pytest
from aiohttp import web

from corral_k8s.api import ApiError, UnreachableError, backoff
from corral_k8s.api import client as client_module
from tests.k8s.api.scripted import CUT, HANG_UP, failure

PASSING = {
    "throttled in plain text": lambda: web.Response(status=429, text="Too many requests"),
    "an internal error": lambda: failure(500),
    "a proxy's page": lambda: web.Response(status=502, text="<html>Bad gateway</html>"),
    "a lost reply": lambda: HANG_UP,
    "half a reply": lambda: [b'{"a"', CUT],
}


@pytest.mark.parametrize("fault", PASSING.values(), ids=list(PASSING))
async def test_a_passing_fault_is_retried(server, client, fault):
    server.script += [fault(), fault(), {"a": 1}]
    assert await client.request("POST", "/x", {"b": 2}) == b'{"a": 1}'
    assert [request.body for request in server.requests] == [b'{"b":2}'] * 3


@pytest.mark.parametrize("fault", PASSING.values(), ids=list(PASSING))
async def test_without_retry_a_write_is_sent_once(server, client, fault):
    server.script += [fault(), {}]
    with pytest.raises((ApiError, UnreachableError)):
        await client.request("POST", "/x", b"{}", retry=False)
    assert len(server.requests) == 1


@pytest.mark.parametrize("status", [302, 400, 403, 404, 409, 422])
async def test_a_refusal_is_final(server, client, status):
    server.script += [failure(status, "Because", Location=f"{server.url}/elsewhere"), {}]
    with pytest.raises(ApiError) as caught:
        await client.request("POST", "/x", {})
    error = caught.value
    assert (error.status, error.reason, error.message) == (status, "Because", "no")
    assert len(server.requests) == 1


async def test_retries_end(server, client, monkeypatch):
    monkeypatch.setattr(client_module, "RETRY_FOR_S", 0.05)
    await server.runner.cleanup()
    with pytest.raises(UnreachableError, match=f"cannot reach the API server at {server.url}"):
        await client.request("GET", "/x")


async def test_the_wait_is_at_least_what_the_server_asks(server, client):
    server.script += [web.Response(status=429, text="slow\x1b[2J", headers={"Retry-After": "7"})]
    with pytest.raises(ApiError) as caught:
        await client.request("GET", "/x", retry=False)
    assert str(caught.value) == "429 TooManyRequests: slow [2J"
    assert 7 <= backoff.delay_s(1, caught.value) < 9


def test_waits_grow_to_a_bound():
    waits = [backoff.delay_s(failures) for failures in (1, 2, 3, 10**6)]
    assert waits == sorted(waits)
    assert waits[-1] <= 1.25 * backoff.LONGEST_S


async def test_an_endless_line_is_refused(server, client, monkeypatch):
    monkeypatch.setattr(client_module, "MAX_LINE_BYTES", 1000)
    server.script += [[b"x" * 600] * 3]
    with pytest.raises(ApiError, match="over 1000 bytes"):
        await anext(client.stream("/x", {}, 10))
