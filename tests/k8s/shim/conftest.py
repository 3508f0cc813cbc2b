import pytest

from tests.k8s.shim.world import World


@pytest.fixture
def world(kube, control_plane, tmp_path):
    world = World(kube, control_plane.kubeconfig, tmp_path)
    yield world
    world.close()
