"""The chart's webhooks and permissions on the real API server, with the command behind them."""

import json
from contextlib import AsyncExitStack

import pytest
import yaml

from corral_k8s.api import ApiError, Client, load_credentials
from tests.k8s.admission.builders import pod
from tests.k8s.chart import Release, collection_of, render
from tests.k8s.control_plane import free_ports
from tests.k8s.shim.world import World

HOME = "default"
NAME = "corral-admission"


class Hooked(World):
    secret = f"/api/v1/namespaces/{HOME}/secrets/{NAME}"

    def __init__(self, kube, plane, account, directory, stack):
        super().__init__(kube, account, directory)
        self.plane, self._stack = plane, stack
        self.configurations = {}  # As the chart has them, by path.
        (self.port,) = free_ports(1)

    async def install(self, rendered):
        for item in json.loads(json.dumps(rendered)):
            for hook in item["webhooks"]:
                hook["clientConfig"]["service"]["port"] = self.port
                hook["timeoutSeconds"] = 30  # The most. A review that is late is left out.
            self.configurations[f"{collection_of(item)}/{item['metadata']['name']}"] = item
            await self.kube.create(collection_of(item), item)
        # So the API server checks the certificate against the Service's name, as in a cluster.
        spec = {"type": "ExternalName", "externalName": "127.0.0.1"}
        service = {"metadata": {"name": NAME}, "spec": spec}
        await self.kube.create(f"/api/v1/namespaces/{HOME}/services", service)
        binding = {
            "metadata": {"name": "staff"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "Group", "name": "staff"}],
        }
        await self.kube.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)
        self.account = Release(self.plane, HOME).kubeconfig(NAME)

    def replica(self, *flags, port=0):
        where = ("--kubeconfig", self.account, "--namespace", HOME, "--listen", f"127.0.0.1:{port}")
        return self._start("admission", *where, *flags)

    async def serve(self, *flags):
        command = self.replica(*flags, port=self.port)
        await command.says("serving admission on")
        await self.kube.wait_until(self.routes)
        return command

    async def client(self, kubeconfig):
        return await self._stack.enter_async_context(Client(load_credentials(kubeconfig)))

    async def user(self, name):
        config = yaml.safe_load(self.plane.kubeconfig.read_text())
        config["users"][0]["user"] |= {"as": name, "as-groups": ["staff"]}
        path = self.directory / f"user-{len(list(self.directory.iterdir()))}"
        path.write_text(yaml.safe_dump(config))
        return User(await self.client(path))

    async def routes(self, namespace=HOME):
        made = await User(self.kube.client).create(pod(), namespace, dry=True)
        return made["spec"]["schedulerName"] == "corral"


class User:
    """Each call gives the stored object, or the message with which it was refused."""

    def __init__(self, client):
        self._client = client

    async def create(self, item, namespace=HOME, dry=False):
        path = collection_of(item | {"metadata": {"namespace": namespace}})
        return await self._send("POST", path, item, params={"dryRun": "All"} if dry else None)

    async def replace(self, item):
        return await self._send("PUT", path_of(item), item)

    async def patch(self, item, changes, part=""):
        kind = "application/merge-patch+json"
        return await self._send("PATCH", path_of(item) + part, changes, content_type=kind)

    async def _send(self, *request, **options):
        try:
            return json.loads(await self._client.request(*request, retry=False, **options))
        except ApiError as error:
            return error.message


def path_of(item):
    meta = {"namespace": HOME} | item["metadata"]
    return f"{collection_of(item | {'metadata': meta})}/{meta['name']}"


@pytest.fixture(scope="session")
def rendered():
    """The account and its roles are part of the release that all tests share."""
    return [item for item in render(namespace=HOME) if "webhooks" in item]


@pytest.fixture
async def hooked(kube, control_plane, account, rendered, tmp_path):
    async with AsyncExitStack() as stack:
        world = Hooked(kube, control_plane, account, tmp_path, stack)
        await world.install(rendered)
        try:
            yield world
        finally:
            world.close()
            if await kube.get(world.secret):
                await kube.delete(world.secret)
