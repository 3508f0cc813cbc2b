import asyncio
import itertools
import json
import random
import time

import pytest

from corral_k8s.api import informer as informer_module
from tests.k8s.api.scripted import CUT, HANG_UP, failure, following


def thing(uid, version, **data):
    return {"metadata": {"uid": uid, "name": uid[0], "resourceVersion": str(version)}, "data": data}


def page(version, *items, more=""):
    return {"metadata": {"resourceVersion": str(version), "continue": more}, "items": items}


def event(kind, body):
    return json.dumps({"type": kind, "object": body}).encode() + b"\n"


def error(code):
    return event("ERROR", {"kind": "Status", "status": "Failure", "code": code})


BOOKMARK = event("BOOKMARK", {"metadata": {"resourceVersion": "9"}, "data": None})

# The server's answers, the requests they lead to, and the callbacks.
CASES = {
    "pages follow their token, and the watch starts from the list": (
        [page(5, thing("a", 1), more="t"), page(5, thing("b", 2))],
        "list, page t, watch 5",
        "a@1 b@2",
    ),
    "a watch resumes after its last event": (
        [
            page(5, thing("a", 1)),
            [event("MODIFIED", thing("a", 6)), event("DELETED", thing("a", 7))],
        ],
        "list, watch 5, watch 7",
        "a@1 a@6 -a",
    ),
    "a bookmark only moves the version": ([page(5), [BOOKMARK]], "list, watch 5, watch 9", ""),
    "half an event is not one": (
        [page(5), [event("ADDED", thing("a", 6))[:-9], CUT], [event("ADDED", thing("a", 6))]],
        "list, watch 5, watch 5, watch 6",
        "a@6",
    ),
    "throttling and outages cost no list": (
        [page(5), failure(429), failure(503), HANG_UP, [error(429)]],
        "list" + ", watch 5" * 5,
        "",
    ),
    "after expiry only differences are delivered": (
        [
            page(5, thing("a", 1), thing("b", 2), thing("c", 3)),
            [error(410)],
            page(9, thing("a", 1), thing("b", 8)),
        ],
        "list, watch 5, list, watch 9",
        "a@1 b@2 c@3 b@8 -c",
    ),
    "an object leaves before its namesake comes": (
        [page(5, thing("a1", 1)), failure(410), page(9, thing("a2", 8))],
        "list, watch 5, list, watch 9",
        "a1@1 -a1 a2@8",
    ),
    "an expired page token restarts the list": (
        [page(5, thing("a", 1), more="t"), failure(410), page(9, thing("b", 7))],
        "list, page t, list, watch 9",
        "a@1 -a b@7",
    ),
    "half a list deletes nothing": (
        [page(5, thing("a", 1)), [error(410)], page(9, more="t"), failure(410)],
        "list, watch 5, list, page t, list",
        "a@1",
    ),
    "a failed page is fetched again": (
        [page(5, more="t"), failure(500), page(5, thing("a", 1))],
        "list, page t, page t, watch 5",
        "a@1",
    ),
    "a version from the future leads to a list": (
        [page(5), [error(504)], page(2)],
        "list, watch 5, list, watch 2",
        "",
    ),
    "garbage leads to a list": (
        [[b"<html>"], {}, page(5), [b"<html>\n"], page(9)],
        "list, list, list, watch 5, list, watch 9",
        "",
    ),
    "an undecodable object stays as it was": (
        [
            page(5, thing("a", 1), thing("b", 2, x=1), 17, thing("c", 3)),
            [event("MODIFIED", thing("a", 6, x=1)), error(410)],
            page(7, thing("a", 6, x=1), thing("c", 3)),
            [event("DELETED", thing("a", 8, x=1))],
        ],
        "list, watch 5, list, watch 7, watch 8",
        "a@1 c@3 -a",
    ),
    "a callback that raises holds up no other": (
        [
            page(5, thing("bad", 1), thing("c", 2)),
            [event("DELETED", thing("bad", 6)), event("DELETED", thing("c", 7))],
        ],
        "list, watch 5, watch 7",
        "bad@1 c@2 -bad -c",
    ),
}


def describe(query):
    if "watch" in query:
        return f"watch {query['resourceVersion']}"
    return f"page {query['continue']}" if "continue" in query else "list"


async def play(server, client, script, **options):
    calls = []

    def note(call):
        calls.append(call)
        if "bad" in call:
            raise ValueError(call)

    def put(item):
        note(f"{item.metadata.uid}@{item.metadata.resource_version}")

    server.script += script
    async with following(
        client, "/things", put, lambda uid: note(f"-{uid}"), **options
    ) as informer:
        await asyncio.wait_for(server.drained.wait(), 30)
    return " ".join(calls), informer.synced.is_set()


@pytest.mark.parametrize(("script", "requests", "calls"), CASES.values(), ids=list(CASES))
async def test_informer(server, client, script, requests, calls, request):
    if "bad" in calls:
        request.getfixturevalue("containing")
    assert await play(server, client, script, field_selector="a!=b") == (calls, True)
    assert ", ".join(describe(request.query) for request in server.requests) == requests
    assert {request.query["fieldSelector"] for request in server.requests} == {"a!=b"}


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize("optional", [False, True])
async def test_only_an_optional_kind_may_be_missing(server, client, caplog, status, optional):
    caplog.set_level("INFO")
    assert await play(server, client, [failure(status)], optional=optional) == ("", optional)
    assert ("not installed" if optional and status == 404 else f"{status} ") in caplog.text


async def test_an_optional_kind_may_come_and_go(server, client):
    script = [failure(404), page(5, thing("a", 1)), failure(404)]
    assert await play(server, client, script, optional=True) == ("a@1 -a", True)


async def test_an_optional_kind_that_keeps_failing_holds_nothing_up(server, client):
    script = [failure(500) for _ in range(informer_module.QUICK_RECHECKS)]
    assert await play(server, client, script, optional=True) == ("", True)


async def test_events_of_any_size_may_be_split_anywhere(server, client):
    sizes = [0, 3 << 20, 10, 70_000, 0]
    data = b"".join(event("ADDED", thing("a", n, x="é" * size)) for n, size in enumerate(sizes))
    cuts = [0, 1, *sorted(random.Random(1).sample(range(2, len(data)), 50)), len(data)]
    chunks = [data[start:end] for start, end in itertools.pairwise(cuts)]
    assert await play(server, client, [page(5), chunks]) == ("a@0 a@1 a@2 a@3 a@4", True)


async def test_the_next_page_is_fetched_while_one_is_delivered(server, client, monkeypatch):
    monkeypatch.setattr(informer_module, "YIELD_EVERY_S", 0)
    server.script += [page(5, *(thing(f"a{n}", 1) for n in range(2000)), more="t"), page(5)]
    requests_so_far = []

    def put(_):
        requests_so_far.append(len(server.requests))
        if len(server.requests) < 2:  # So the page outlasts the request, however busy the machine.
            time.sleep(0.005)

    async with following(client, "/things", put, print) as informer:
        await informer.synced.wait()
    assert requests_so_far[-1] == 2
