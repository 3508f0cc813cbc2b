import os

import pytest

from corral_k8s.api import Client, backoff, credentials, load_credentials
from tests.k8s.api.scripted import Scripted, write_kubeconfig


@pytest.fixture(autouse=True)
def no_other_cluster(monkeypatch, tmp_path):
    """Every place where credentials are looked for is empty, and retries are quick."""
    for name in list(os.environ):
        if name.startswith("KUBE") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path / "account")
    monkeypatch.setattr(backoff, "FIRST_S", 0.001)
    monkeypatch.setattr(backoff, "LONGEST_S", 0.2)


@pytest.fixture
async def server():
    scripted = Scripted()
    await scripted.start()
    yield scripted
    await scripted.runner.cleanup()


@pytest.fixture
async def client(server, tmp_path):
    path = write_kubeconfig(tmp_path / "config", server.cluster, {"token": "s3cret"})
    async with Client(load_credentials(path)) as connected:
        yield connected
