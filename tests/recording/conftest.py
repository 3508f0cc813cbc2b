import pytest

from corral_core.server.recording import files


@pytest.fixture(autouse=True)
def _write_at_once(monkeypatch):
    monkeypatch.setattr(files, "_GATHER_S", 0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "corral.rec"
