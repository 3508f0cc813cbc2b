import pytest

from corral_k8s.dra import family
from tests.k8s.control_plane import spawn
from tests.k8s.dra.builders import CLAIMS
from tests.k8s.shim.conftest import batch, volcano, world

__all__ = ["batch", "volcano", "world"]


@pytest.fixture(scope="module")
def controller(control_plane, tmp_path_factory):
    """The real one, which makes claims from templates and frees those of pods that have gone."""
    command = [
        control_plane.binary("kube-controller-manager"),
        f"--kubeconfig={control_plane.kubeconfig}",
        "--controllers=resourceclaim-controller",
        "--kube-api-qps=500",
        "--leader-elect=false",
        "--secure-port=0",
    ]
    with spawn(command, tmp_path_factory.mktemp("controller") / "log") as process:
        yield
        process.kill()


@pytest.fixture
async def site(batch, monkeypatch):
    monkeypatch.setattr(family, "RECHECK_S", 0.1)
    yield batch
    await batch.stop()
    await batch.kube.wipe()
    for each in await batch.kube.list(CLAIMS):  # Those from templates.
        await batch.kube._remove(f"{CLAIMS}/{each['metadata']['name']}")
