import pytest


async def test_lists_are_paged(site):
    for name in "abc":
        site.rm.add_node(name, {"vcore": "4"})
    await site.rm.sync()
    first = await site.get("/api/v1/nodes?page_size=2")
    rest = await site.get("/api/v1/nodes", params={"page_token": first["next_page_token"]})
    assert [node["node_id"] for node in first["nodes"] + rest["nodes"]] == ["a", "b", "c"]
    assert (rest["next_page_token"], rest["nodes"][0]["capacity"]) == ("", {"vcore": 4000})


async def test_why_and_quote(site):
    site.rm.add_node("n1", {"vcore": "4"})
    site.rm.add_application("x", queue="root.a")
    site.rm.ask("x", "big", {"vcore": "8"})
    await site.rm.sync()
    (found,) = (await site.get("/api/v1/why?name=big"))["explanations"]
    assert found["waiting"][0]["reason"]["kind"] in ("NO_NODE", "QUEUE_MAX")
    listed = await site.get("/api/v1/applications?queue=root.a&partition=default")
    assert listed["applications"] == [found["application"]]
    body = {"members": [{"count": 2, "resources": {"vcore": 2000}}]}
    assert (await site.post("/api/v1/quote", json=body))["nodes"] == ["n1", "n1"]


MISTAKES = {
    "an unknown name": ("why?name=nobody", None, 404, "nobody"),
    "an unknown parameter": ("nodes?size=1", None, 400, "page_size"),
    "not a number": ("nodes?page_size=-1", None, 400, "page_size"),
    "an unknown state": ("applications?state=odd", None, 400, "not a state"),
    "not JSON": ("quote", b"members: 1", 400, "QuoteRequest"),
    "an unknown field": ("quote", b'{"member": 1}', 400, "member"),
    "a wrong type": ("quote", b'{"members": [3]}', 400, "QuoteRequest"),
    "deep nesting": ("quote", b'{"members":' + b"[" * 10**5, 400, "QuoteRequest"),
    "too many values": ("quote", b'{"protect":[' + b'"",' * 10**5 + b'""]}', 413, "values"),
}


@pytest.mark.parametrize(("path", "body", "status", "want"), MISTAKES.values(), ids=list(MISTAKES))
async def test_mistakes(site, path, body, status, want):
    error = await site.ask("POST" if body else "GET", f"/api/v1/{path}", status, data=body)
    assert error["status_code"] == status
    assert want in error["message"]
