import asyncio
import json

import pytest

from corral_k8s.api import ApiError, Client, informer, load_credentials
from tests.k8s.api.scripted import b64, following, write_kubeconfig

pytestmark = pytest.mark.slow

MAPS = "/api/v1/namespaces/default/configmaps"


async def test_a_copy_stays_exact_across_a_restart(kube, control_plane, monkeypatch):
    monkeypatch.setattr(informer, "PAGE_SIZE", 2)
    copy = {}

    def put(item):
        copy[item.metadata.uid] = item.data

    async def is_exact():
        return copy == {m["metadata"]["uid"]: m.get("data", {}) for m in await kube.list(MAPS)}

    for name in "abcde":
        await kube.create(MAPS, {"metadata": {"name": name}})
    async with following(kube.client, MAPS, put, copy.pop) as watcher:
        await watcher.synced.wait()
        assert len(copy) == 5
        # Each of these is six bytes in JSON, so the event is about 6 MB.
        await kube.patch(f"{MAPS}/a", {"data": {"big": "<" * 1_000_000}})
        await kube.delete(f"{MAPS}/b")
        await kube.wait_until(is_exact)

        # These block the loop, so the informer has to catch up with what they did.
        control_plane.restart_apiserver()
        control_plane.call(MAPS, {"metadata": {"name": "f"}})
        await kube.delete(f"{MAPS}/c")
        await kube.create(MAPS, {"metadata": {"name": "c"}, "data": {"new": "yes"}})
        await kube.wait_until(is_exact)
        assert len(copy) == 5


async def test_a_kind_that_is_not_served_may_be_optional(kube):
    path = "/apis/example.test/v1/things"
    async with following(kube.client, path, print, print, optional=True) as watcher:
        assert await asyncio.wait_for(watcher.synced.wait(), 30)


async def test_the_server_knows_who_we_are(control_plane, tmp_path):
    async def who(user):
        ca = b64(control_plane.ca.cert_pem)
        cluster = {"server": control_plane.server, "certificate-authority-data": ca}
        path = write_kubeconfig(tmp_path / "config", cluster, user)
        async with Client(load_credentials(path)) as client:
            review = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
            info = json.loads(await client.request("POST", review, {}))["status"]["userInfo"]
        return info["username"], info["groups"][:-1]

    pair = control_plane.ca.issue_cert("me.example", common_name="me", organization_name="team")
    pair.private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    acting = {"token": control_plane.token, "as": "you", "as-groups": ["a", "b"]}
    assert await who({"client-certificate": "me.pem", "client-key": "me.pem"}) == ("me", ["team"])
    assert await who(acting) == ("you", ["a", "b"])
    with pytest.raises(ApiError, match="401 Unauthorized"):
        await who({"token": "wrong"})
