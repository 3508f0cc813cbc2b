import pytest

from corral_proto import keys
from tests.access.keys import Pki


@pytest.fixture
def pki(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "POLL_S", 0.005)
    return Pki(tmp_path)
