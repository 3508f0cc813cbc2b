"""The scheduler of a core that records. One that does not has the plain one, and pays nothing."""

from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager

import msgspec
import numpy as np

from corral_core.config.model import Config
from corral_core.intake.checks import InvalidInputError
from corral_core.messages import Input
from corral_core.objects.flow import Failure, Problem
from corral_core.objects.nodes.columns import Column
from corral_core.scheduler import Scheduler
from corral_core.server.collector import COLLECTOR
from corral_core.server.forks import Fork, ForkError
from corral_core.server.recording import format
from corral_core.server.recording.files import SNAPSHOT_S, Files


class RecordingScheduler(Scheduler):
    """It overrides each method that can change what is decided."""

    def __init__(
        self, to: format.Destination, config: Config | None, *, seed: int, reservations: bool
    ) -> None:
        super().__init__(config, seed=seed, reservations=reservations)
        self.files = Files(*to)
        self._in_call = False  # What one call does through another is not noted again.

    def start(self, now_ns: int) -> None:
        self.files.open(self._start(now_ns))

    def register(
        self, now_ns: int, rm_id: str, config: Config | None = None, epoch: int = 0
    ) -> None:
        with self._noting(format.Register(now_ns, rm_id, config.text if config else None, epoch)):
            super().register(now_ns, rm_id, config, epoch)

    def set_synced(self, rm_id: str, synced: bool) -> None:
        with self._noting(format.SetSynced(rm_id, synced)):
            super().set_synced(rm_id, synced)

    def reconfigure(self, now_ns: int, rm_id: str, config: Config | None) -> None:
        with self._noting(format.Reconfigure(now_ns, rm_id, config.text if config else None)):
            super().reconfigure(now_ns, rm_id, config)

    def set_config(self, now_ns: int, config: Config) -> None:
        with self._noting(format.SetConfig(now_ns, config.text)):
            super().set_config(now_ns, config)

    def apply(self, now_ns: int, rm_id: str, inputs: Iterable[Input]) -> None:
        call = format.Apply(now_ns, rm_id, [])
        with self._noting(call):
            super().apply(now_ns, rm_id, _kept(inputs, call.inputs))

    def solved(self, now_ns: int, problem: Problem, flows: Column | Failure) -> None:
        call = format.Solved(now_ns, problem.rm_id, problem.partition, None)
        if format.awaited(self, problem.rm_id, problem.partition) is problem.network:
            if isinstance(flows, str) or flows.shape != problem.network.costs.shape:
                call.flows = flows if isinstance(flows, str) else "failed"
            else:
                arcs = np.flatnonzero(flows)
                call.flows = list(zip(arcs.tolist(), flows[arcs].tolist(), strict=True))
        with self._noting(call):
            super().solved(now_ns, problem, flows)

    def step(self, now_ns: int, budget: int, paused: Container[str] = ()) -> bool:
        # Only here, since whatever is woken needs a step.
        if self.files.wants_next_file() and self.files.active():
            self.next_file(now_ns)
        held = tuple([rm_id for rm_id in self.tenants if rm_id in paused]) if paused else ()
        with self._noting(format.Step(now_ns, budget, held)):
            return super().step(now_ns, budget, paused)

    def settled(self, rm_id: str) -> bool:
        with self._noting(format.Settled(rm_id)):
            return super().settled(rm_id)

    def snapshot(self) -> bytes:
        with self._noting(format.Wake()):
            return super().snapshot()

    def next_file(self, now_ns: int) -> None:
        """A step must follow."""
        with self._noting(format.Wake()), COLLECTOR.building():
            format.wake(self)
        try:
            self.files.next_file(Fork(lambda: self._start(now_ns), SNAPSHOT_S))
        except ForkError as error:
            self.files.stop(str(error))

    def _start(self, now_ns: int) -> bytes:
        snapshot = msgspec.Raw(super().snapshot())
        return msgspec.json.encode(format.Start(max(now_ns, self.now_ns), snapshot))

    @contextmanager
    def _noting(self, call: format.Call) -> Iterator[None]:
        if self._in_call or not self.files.active():
            yield
            return
        before, self._in_call, refused = format.marks(self), True, False
        try:
            yield
        except BaseException as error:
            call.failed = True
            refused = isinstance(call, format.Register) and isinstance(error, InvalidInputError)
            raise
        finally:
            self._in_call = False
            try:
                if not refused:
                    call.decided = format.decided_since(self, before)
                    self.files.add(msgspec.json.encode(call))
            except Exception as error:
                self.files.stop(f"a call could not be written: {error}")


def _kept(inputs: Iterable[Input], taken: list[Input]) -> Iterator[Input]:
    """The source may stop early, going by what the inputs so far have done."""
    for item in inputs:
        taken.append(item)
        yield item
