"""One real control plane for the whole run, and a helper that cleans up after each test."""

import asyncio
import inspect
import json
import secrets
import time

import pytest

from corral_k8s.api import ApiError, Client, load_credentials
from tests.k8s.chart import REVIEWS, WITHOUT_HOOKS, Audit, Release
from tests.k8s.control_plane import ControlPlane

PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}
NOW = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
# Only a hang lasts this long. It ends before the shim's fallbacks of a minute could hide one.
PATIENCE_S = 50
RBAC = "/apis/rbac.authorization.k8s.io/v1"
# What the code under test, or the server on its behalf, may have made.
SWEPT = [
    ("/api/v1", "pods"),
    ("/api/v1", "nodes"),
    ("/api/v1", "persistentvolumeclaims"),
    ("/api/v1", "persistentvolumes"),
    ("/api/v1", "configmaps"),
    ("/api/v1", "events"),
]


class Kube:
    """Plain dicts in and out. Paths are the API's own: "/api/v1/namespaces/default/pods"."""

    def __init__(self, client, account=None):
        self.client = client  # The administrator.
        self.account = account  # A client with the rights that the chart gives to Corral.
        self._made = []

    async def create(self, collection, body):
        made = json.loads(await self.client.request("POST", collection, body))
        if name := made.get("metadata", {}).get("name"):  # A Binding answers with a Status.
            self._made.append(f"{collection}/{name}")
        if made.get("kind") == "PriorityClass":
            await self.wait_until(lambda: self._gives_priority(made))
        return made

    async def _gives_priority(self, made):
        """The server admits pods by its own copy of the classes, which lags."""
        spec = {"containers": [{"name": "main", "image": "none"}]}
        spec["priorityClassName"] = made["metadata"]["name"]
        path, pod = "/api/v1/namespaces/default/pods", {"metadata": {"generateName": "trial-"}}
        try:
            reply = await self.client.request(
                "POST", path, pod | {"spec": spec}, params={"dryRun": "All"}
            )
        except ApiError as error:
            if "no PriorityClass" not in error.message:
                raise
            return False
        return json.loads(reply)["spec"]["priority"] == made["value"]

    async def roles_in_force(self):
        """Waits for the server to heed all roles and bindings so far. Each kind comes in order."""
        user = f"marker-{secrets.token_hex(4)}"
        for kind, scope in ("ClusterRole", ""), ("Role", "/namespaces/default"):
            named, path = {"metadata": {"name": user}}, f"{RBAC}{scope}/{kind.lower()}"
            rule = {"apiGroups": [""], "resources": [kind], "verbs": ["get"]}
            await self.create(f"{path}s", named | {"rules": [rule]})
            binding = {"roleRef": {"kind": kind, "name": user}}
            binding["subjects"] = [{"kind": "User", "name": user}]
            await self.create(f"{path}bindings", named | binding)

        async def allowed(kind):
            wanted = {"namespace": "default", "resource": kind, "verb": "get"}
            review = {"spec": {"user": user, "resourceAttributes": wanted}}
            return (await self.create(REVIEWS, review))["status"]["allowed"]

        await self.wait_until(lambda: allowed("ClusterRole"))
        await self.wait_until(lambda: allowed("Role"))

    async def ensure_namespace(self, name):
        if not await self.get(f"/api/v1/namespaces/{name}"):
            await self.create("/api/v1/namespaces", {"metadata": {"name": name}})

    async def get(self, path):
        """The object, or None if there is none."""
        try:
            return json.loads(await self.client.request("GET", path))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def list(self, collection, **params):
        return json.loads(await self.client.request("GET", collection, params=params))["items"]

    async def patch(self, path, body, kind="merge"):
        reply = await self.client.request("PATCH", path, body, content_type=PATCH_TYPES[kind])
        return json.loads(reply)

    async def delete(self, path, grace_s=0):
        """With no kubelet, a bound pod goes only if its grace period is 0."""
        await self.client.request("DELETE", path, NOW | {"gracePeriodSeconds": grace_s})

    async def wait_until(self, condition, timeout_s=PATIENCE_S):
        """Return the first true result of `condition`, which may be async."""
        deadline = time.monotonic() + timeout_s
        while True:
            result = condition()
            if inspect.isawaitable(result):
                result = await result
            if result:
                return result
            assert time.monotonic() < deadline, f"still {result!r} after {timeout_s} s"
            await asyncio.sleep(0.05)

    async def wipe(self):
        paths = set(self._made)
        # Most of what is left, and much quicker in one request.
        await self.client.request("DELETE", "/api/v1/namespaces/default/events")
        for group, plural in SWEPT:
            for item in await self.list(f"{group}/{plural}"):
                name, namespace = item["metadata"]["name"], item["metadata"].get("namespace")
                scope = f"/namespaces/{namespace}" if namespace else ""
                if namespace != "kube-system":
                    paths.add(f"{group}{scope}/{plural}/{name}")
        namespaces = {path for path in paths if path.rpartition("/")[0] == "/api/v1/namespaces"}
        await asyncio.gather(*map(self._remove, paths - namespaces))
        await asyncio.gather(*map(self._remove, namespaces))
        self._made.clear()

    async def _remove(self, path):
        """No controller runs to lift finalizers, so that is done here."""
        try:
            left = json.loads(await self.client.request("DELETE", path, NOW))
            if left.get("metadata", {}).get("finalizers"):
                left = await self.patch(path, {"metadata": {"finalizers": None}})
            if left.get("kind") == "Namespace":
                left["spec"]["finalizers"] = []
                await self.client.request("PUT", f"{path}/finalize", left)
        except ApiError as error:
            if error.status != 404:
                raise


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture(scope="session")
def account(control_plane):
    """Installs the chart in the namespace `default`, and gives its scheduler's kubeconfig."""
    release = Release(control_plane)
    release.apply(WITHOUT_HOOKS)
    return release.kubeconfig()


@pytest.fixture
async def kube(control_plane, account):
    audit = Audit(control_plane)
    async with (
        Client(load_credentials(control_plane.kubeconfig)) as client,
        Client(load_credentials(account)) as limited,
    ):
        helper = Kube(client, limited)
        yield helper
        # Before the wipe, which may take away the roles that a test has made.
        refusals = audit.refusals()
        await helper.wipe()
    assert not refusals, "add these to shim_k8s/chart/templates/rbac.yaml"
