import pytest

from tests.k8s.control_plane import spawn


@pytest.fixture(scope="module")
def controllers(control_plane, tmp_path_factory):
    """The real controllers that bind claims and make ephemeral ones."""
    command = [
        control_plane.binary("kube-controller-manager"),
        f"--kubeconfig={control_plane.kubeconfig}",
        "--controllers=persistentvolume-binder-controller,ephemeral-volume-controller",
        "--pvclaimbinder-sync-period=1s",
        "--kube-api-qps=500",
        "--leader-elect=false",
        "--secure-port=0",
    ]
    with spawn(command, tmp_path_factory.mktemp("controllers") / "log") as process:
        yield
        process.kill()
