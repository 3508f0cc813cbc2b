import pytest
import pytest_asyncio

from corral_k8s.api import Client, load_credentials
from tests.k8s.conftest import Kube
from tests.k8s.producers.job import GROUP_APIS, PLUGINS
from tests.k8s.producers.site import Site
from tests.k8s.shim.world import World

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def definition(form):
    group, version = GROUP_APIS[form].split("/")
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True}
    served["schema"] = {"openAPIV3Schema": schema}
    if form == PLUGINS:  # Volcano's status is no subresource.
        served["subresources"] = {"status": {}}
    names = {"plural": "podgroups", "kind": "PodGroup"}
    return {
        "metadata": {"name": f"podgroups.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [served]},
    }


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def pod_group_kinds(control_plane):
    async with Client(load_credentials(control_plane.kubeconfig)) as client:
        kube = Kube(client)
        paths = [f"{DEFINITIONS}/{definition(form)['metadata']['name']}" for form in GROUP_APIS]
        for form, api in GROUP_APIS.items():
            await kube.create(DEFINITIONS, definition(form))
            await kube.wait_until(lambda api=api: kube.get(f"/apis/{api}/podgroups"))
        yield
        for path in paths:
            await kube.delete(path)

        async def gone():
            return not [path for path in paths if await kube.get(path)]

        await kube.wait_until(gone)


@pytest.fixture
async def site(pod_group_kinds, kube, control_plane, tmp_path):
    site = Site(World(kube, control_plane.kubeconfig, tmp_path))
    yield site
    try:
        await site.close()
    finally:
        site.world.close()
