import logging

import pytest
import pytest_asyncio

from corral_k8s.api import Client, load_credentials
from tests.k8s.conftest import Kube
from tests.k8s.shim.batch import VOLCANO, Batch, define, undefine
from tests.k8s.shim.world import World


@pytest.fixture
def world(kube, account, tmp_path):
    world = World(kube, account, tmp_path)
    yield world
    world.close()


@pytest.fixture
async def batch(kube, account, tmp_path, caplog):
    caplog.set_level(logging.INFO, "corral_k8s")
    batch = Batch(kube, account, tmp_path, caplog)
    yield batch
    await batch.stop()
    records = caplog.get_records("call")
    faults = [each for each in records if each.exc_info or each.msg.startswith("the core ")]
    assert not [each.getMessage() for each in faults]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def volcano(control_plane):
    async with Client(load_credentials(control_plane.kubeconfig)) as client:
        kube = Kube(client)
        path = await define(kube, VOLCANO, status=False)  # As Volcano's own.
        yield
        await undefine(kube, path)
