"""Asking a replayed core what a running one would be asked."""

from corral_core.server.engine import Engine
from corral_core.server.http.queries import call
from corral_core.server.queries.query_service import QueryService
from corral_core.server.recording.replay import Replay
from corral_core.server.solver import WorkerSolver
from corral_proto import query


class _StillEngine(Engine):
    """At the moment where the replay has stopped. It is never run."""

    def __init__(self, replay: Replay) -> None:
        super().__init__(replay.scheduler, lambda: replay.now_ns, WorkerSolver())
        self._paused = set(replay.paused)

    def paused(self) -> set[str]:
        return self._paused


async def why(replay: Replay, request: query.WhyRequest) -> query.WhyResponse:
    """Raises StreamError as the service does."""
    response: query.WhyResponse = await call(QueryService(_StillEngine(replay)).Why, request)
    return response
