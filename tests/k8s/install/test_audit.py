"""The check that every end-to-end test relies on."""

import asyncio
from contextlib import suppress

import pytest

from corral_k8s.api import ApiError, Client, load_credentials
from tests.k8s.chart import Audit

pytestmark = pytest.mark.slow


async def test_a_refusal_is_seen_even_if_it_is_ignored(control_plane, account):
    audit, merge = Audit(control_plane), "application/merge-patch+json"
    async with Client(load_credentials(account)) as client:
        await client.request("GET", "/api/v1/nodes")
        for label in "corral.io/leader", "other":
            with suppress(ApiError):
                path = f"/api/v1/namespaces/default/pods/{label[:5]}"
                body = {"metadata": {"labels": {label: "x"}}}
                await client.request("PATCH", path, body, content_type=merge)
        with suppress(ApiError):
            await client.request("GET", "/api/v1/namespaces/default/secrets")
    async with asyncio.timeout(30):
        while len(audit.refusals()) < 2:  # The server logs a request after it has answered.
            await asyncio.sleep(0.05)
    assert audit.refusals() == [
        "corral may not list secrets in default",
        "corral may not patch pods other in elsewhere",
    ]
