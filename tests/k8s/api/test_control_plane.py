import pytest

from tests.k8s.control_plane import fake_node

pytestmark = pytest.mark.slow


async def test_a_wipe_removes_even_what_has_finalizers(kube):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    pod = {"nodeName": "n", "containers": [{"name": "main", "image": "none"}]}
    space = "/api/v1/namespaces/team"
    await kube.create("/api/v1/namespaces", {"metadata": {"name": "team"}})
    await kube.create("/api/v1/nodes", fake_node("n"))
    await kube.create(f"{space}/persistentvolumeclaims", {"metadata": {"name": "c"}, "spec": claim})
    await kube.client.request("POST", f"{space}/pods", {"metadata": {"name": "p"}, "spec": pod})

    await kube.wipe()

    for path in (space, f"{space}/pods/p", f"{space}/persistentvolumeclaims/c", "/api/v1/nodes/n"):
        assert await kube.get(path) is None
