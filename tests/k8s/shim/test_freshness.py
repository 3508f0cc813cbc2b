"""The first list of pods comes from the API server's cache only behind a write of our own."""

import pytest

from corral_k8s import freshness
from corral_k8s.api import ApiError, Client
from tests.k8s.shim.batch import job

pytestmark = pytest.mark.slow

# What the server refuses, whose pod waits, and for each try whether the cache may answer.
CASES = {
    "a write proves the cache": ("", "corral", [True]),
    "another scheduler's pod is not written to": ("", "other", [False]),
    "the write is refused": ("write", "corral", [False]),
    "the cache does not catch up": ("list", "corral", [True, False]),
}


@pytest.mark.parametrize(("refused", "scheduler", "want"), CASES.values(), ids=list(CASES))
async def test_the_first_list(batch, monkeypatch, refused, scheduler, want):
    await batch.add_nodes(1)
    await batch.add(job("running", nodeName="n0"), job("waiting", schedulerName=scheduler))
    created = int((await batch.pods())["waiting"]["metadata"]["resourceVersion"])
    await batch.kube.list(  # Returns once the cache has it.
        "/api/v1/pods", **freshness.not_older_than(str(created))
    )
    send, floors = Client.request, []

    async def request(self, method, path, *body, params=None, **options):
        if refused == "write" and "bind-called-off" in str(body):
            raise ApiError(409, "Conflict", "it has changed")
        if path == "/api/v1/pods" and "!=Succeeded" in (params or {}).get("fieldSelector", ""):
            floors.append(int(params.get("resourceVersion", 0)))
            if refused == "list" and floors[-1]:
                raise ApiError(504, "Timeout", "Too large resource version")
        return await send(self, method, path, *body, params=params, **options)

    monkeypatch.setattr(Client, "request", request)
    monkeypatch.setattr(freshness, "LEAST_NODES", 1)
    await batch.start()
    assert [floor > created for floor in floors] == [bool(floor) for floor in floors] == want
    await batch.add(job("next"))
    await batch.waits("next", "Unschedulable")
