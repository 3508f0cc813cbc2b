import asyncio
import gc

import pytest
from hypothesis import HealthCheck, settings

from corral_core.planner import faults
from corral_core.server.collector import COLLECTOR
from corral_k8s import bugs

settings.register_profile(
    "corral", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("corral")

# After so many real seconds Corral cuts an answer short, gives an older one, or works another way.
_PATIENCE = (
    "corral.client.DEADLINE_S",
    "corral_core.server.inspection.inspector._CHEAP_S",
    "corral_core.server.long_questions.PATIENCE_S",
    "corral_core.server.queries.pricing._SHAPES_SECONDS",
    "corral_core.server.queries.query_service._PAGE_SECONDS",
    "corral_core.server.queries.remedies.LIMIT_S",
    "corral_core.server.solver._START_S",
)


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
def _a_busy_machine_changes_no_answer(monkeypatch):
    for name in _PATIENCE:
        monkeypatch.setattr(name, 60)


@pytest.fixture(autouse=True)
def _the_collector_is_left_as_it_was():
    """What serves or measures tunes it, for the rest of the process's life."""
    thresholds = gc.get_threshold()
    yield
    if COLLECTOR._count in gc.callbacks:
        gc.callbacks.remove(COLLECTOR._count)
        gc.set_threshold(*thresholds)


@pytest.fixture
def caplog(caplog, monkeypatch):
    """Without asyncio's complaints about the garbage of earlier tests, whose loops are closed."""
    complain = asyncio.BaseEventLoop.default_exception_handler
    monkeypatch.setattr(
        asyncio.BaseEventLoop,
        "default_exception_handler",
        lambda loop, context: loop.is_closed() or complain(loop, context),
    )
    return caplog


@pytest.fixture
def containing():
    """Exceptions in planning and in the shim are dealt with as they are in production."""
