"""Solving flow networks in a process of their own: the library holds the interpreter's lock."""

import asyncio
import logging
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from corral_core.objects.flow import TRIVIAL, Failure, Network
from corral_core.objects.nodes.columns import Column

log = logging.getLogger(__name__)

_WORKER = (sys.executable, "-P", str(Path(__file__).with_name("solver_worker.py")))
_START_S = 10


class Solver(Protocol):
    async def solve(self, network: Network, deadline_s: float) -> Column | Failure: ...

    async def close(self) -> None: ...


class WorkerSolver:
    """One network at a time. A worker that is late or has failed is ended, and another started."""

    def __init__(self, command: Sequence[str] = _WORKER) -> None:
        self.process: Process | None = None
        self._command = command
        self._turn = asyncio.Lock()

    async def solve(self, network: Network, deadline_s: float) -> Column | Failure:
        async with self._turn:
            try:
                if self.process is None:
                    # In a session of its own, a Ctrl-C does not reach it. It ends with its input.
                    self.process = await asyncio.create_subprocess_exec(
                        *self._command, stdin=PIPE, stdout=PIPE, limit=2**20, start_new_session=True
                    )
                    await _exchange(self.process, TRIVIAL, _START_S)
                return await _exchange(self.process, network, deadline_s)
            except TimeoutError:
                log.warning("the flow solver is late, so placement is ordinary for a while")
                await self.close()
                return "late"
            except (OSError, EOFError, RuntimeError) as error:
                log.warning(
                    "the flow solver failed, so placement is ordinary for a while: %s", error
                )
                await self.close()
                return "failed"

    async def close(self) -> None:
        process, self.process = self.process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()


async def _exchange(process: Process, network: Network, deadline_s: float) -> Column:
    assert process.stdin
    assert process.stdout
    sizes = np.array([len(network.supplies), len(network.costs)], np.int64)
    async with asyncio.timeout(deadline_s):
        for column in (sizes, *network[:5]):
            process.stdin.write(column.tobytes())
            await process.stdin.drain()
        return np.frombuffer(await process.stdout.readexactly(8 * len(network.costs)), np.int64)
