"""A running core, for whoever wires it to a listener or a shim."""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn, Self
from weakref import WeakSet

from corral_core.config.model import Config
from corral_core.scheduler import Scheduler
from corral_core.server.collector import COLLECTOR
from corral_core.server.engine import Engine
from corral_core.server.recording.format import Destination
from corral_core.server.solver import Solver, WorkerSolver
from corral_core.server.streams.core_service import LocalConnection
from corral_proto.connection import Connection


class Core:
    """An async context manager. `config` is for resource managers that bring none of their own.

    `clock` gives Unix nanoseconds, and is read whenever a request arrives, so it may be virtual.
    With `record`, entering raises RecordingError if its path cannot be used.
    """

    def __init__(
        self,
        config: Config | None = None,
        *,
        clock: Callable[[], int] = time.time_ns,
        seed: int = 0,
        reservations: bool = True,
        solver: Solver | None = None,
        record: Destination | None = None,
    ) -> None:
        self.recorder = None
        if record:
            from corral_core.server.recording.recorder import RecordingScheduler  # Needs Unix.

            self.recorder = RecordingScheduler(record, config, seed=seed, reservations=reservations)
        scheduler = self.recorder or Scheduler(config, seed=seed, reservations=reservations)
        self.engine = Engine(scheduler, clock, solver or WorkerSolver())
        if recorder := self.recorder:
            self.engine.recording_stopped = lambda: bool(recorder.files.stopped)
        self._connections: WeakSet[LocalConnection] = WeakSet()

    async def __aenter__(self) -> Self:
        if self.recorder:
            self.recorder.start(self.engine.clock())
        self._loop = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._loop.cancel()
        await asyncio.wait([self._loop])
        if self.recorder:
            await asyncio.to_thread(self.recorder.files.close)
        if not self._loop.cancelled():
            self._loop.result()

    async def connect(self) -> Connection:
        """A Connector for shims in this process."""
        connection = LocalConnection(self.engine)
        self._connections.add(connection)
        if self._loop.done():
            await connection.close()
        return connection

    def set_config(self, config: Config) -> None:
        with COLLECTOR.building():
            self.engine.scheduler.set_config(self.engine.clock(), config)
        self.engine.poke()

    def running(self) -> bool:
        return not self._loop.done()

    async def failed(self) -> NoReturn:
        """Waits for ever, unless the scheduling loop dies, and then raises what killed it."""
        await asyncio.shield(self._loop)

    async def _run(self) -> NoReturn:
        try:
            await self.engine.run()
        finally:
            for connection in list(self._connections):
                await connection.close()
