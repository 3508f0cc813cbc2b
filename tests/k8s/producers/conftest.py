import pytest
import pytest_asyncio

from corral_k8s.api import Client, load_credentials
from tests.k8s.conftest import Kube
from tests.k8s.producers.site import Site
from tests.k8s.shim.batch import PLUGINS, VOLCANO, define, undefine
from tests.k8s.shim.conftest import batch  # noqa: F401

SCHEDULER_NAMES = ("corral", "yunikorn", "volcano", "scheduler-plugins-scheduler")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def pod_group_kinds(control_plane):
    async with Client(load_credentials(control_plane.kubeconfig)) as client:
        kube = Kube(client)
        paths = [await define(kube, VOLCANO, status=False), await define(kube, PLUGINS)]
        yield
        await undefine(kube, *paths)


@pytest.fixture
async def site(pod_group_kinds, batch):  # noqa: F811
    batch.scheduler_names = SCHEDULER_NAMES
    site = Site(batch)
    yield site
    await site.close()
    await batch.stop()
    for kind in ("namespaces/default/events", "namespaces/default/pods", "nodes"):
        await batch.kube.delete(f"/api/v1/{kind}")  # Much quicker than one by one.
