import pytest

from corral_core.planner import faults
from corral_k8s import bugs


@pytest.fixture(autouse=True)
def _no_fault_is_contained(request, monkeypatch):
    """The core would set the application aside and go on, and so hide a bug from the test."""

    def raise_it(partition, error):
        raise error

    if "containing" not in request.fixturenames:
        monkeypatch.setattr(faults, "contain", raise_it)


@pytest.fixture(autouse=True)
def _the_shim_meets_no_bug(request):
    """It logs the traceback and goes on, so the test itself might notice nothing."""
    before = bugs.count
    yield
    assert bugs.count == before or "containing" in request.fixturenames, "see the captured log"


@pytest.fixture(autouse=True)
def _a_busy_machine_ends_no_page(monkeypatch):
    monkeypatch.setattr("corral_core.server.queries.query_service._PAGE_SECONDS", 60)


@pytest.fixture
def containing():
    """Exceptions in planning and in the shim are dealt with as they are in production."""
