"""One corral.v1 stream, whether it runs over gRPC or inside the process."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from importlib.metadata import version
from itertools import count
from time import time_ns

from grpc import StatusCode

from corral_core.config import ConfigError
from corral_core.intake.checks import MAX_NAME_LENGTH
from corral_core.messages import Effect, Input
from corral_core.server import charges
from corral_core.server.codec import brake_codec, decode, encode
from corral_core.server.collector import COLLECTOR
from corral_core.server.engine import (
    INTERNAL_ERROR,
    Engine,
    StreamError,
    read_sent_config,
)
from corral_core.server.slices import INPUT_SLICE, let_others_run
from corral_core.server.streams.outbox import PAUSE_AT, Outbox
from corral_core.server.streams.reporter import Reporter
from corral_proto import brakes, pb, si
from corral_proto.brake_rules import BadBrakeError
from corral_proto.interning import intern

log = logging.getLogger(__name__)

_MAX_BARRIERS = 10_000
_MAX_WITHHELD = 1_000_000
STORE_S = 20
# An answer may come on a later stream, even to another core, and must match nothing there.
_store_ids = count(time_ns())


class OrderedStream:
    def __init__(self, engine: Engine, *, on_wire: bool = True) -> None:
        self.rm_id = ""
        self._engine = engine
        self._outbox: Outbox[pb.Update] = Outbox(
            lambda replies: encode.update(replies, self.rm_id),
            engine.poke,
            ordered=True,
            size_of=pb.Update.ByteSize if on_wire else None,
        )
        self.withheld: dict[str, tuple[str, str]] = {}  # Name and reason, by key.
        self._barriers: deque[int] = deque()
        self.ended: StreamError | None = None
        self._reporter: Reporter | None = None
        self._reporting: asyncio.Task[None] | None = None
        self._reading: asyncio.Task[None] | None = None  # The charges.
        self._storing: dict[int, asyncio.Future[str]] = {}  # Each gets its error, or none.

    async def handle(self, request: pb.Request) -> None:
        """Applies a request. Raises StreamError if the stream has ended, or now ends."""
        await self._outbox.wait_for_room()
        changes = iter(request.changes)
        try:
            self._check_open()
            if not self.rm_id and (first := next(changes, None)) is not None:
                await self._register(first)
            with self._engine.receiving(self):
                await self._apply(changes)
        except StreamError as error:
            self.end(error)
            raise

    async def next_update(self) -> pb.Update:
        while not self._outbox.replies:
            self._check_open()
            await self._outbox.changed()
        return self._outbox.take()

    async def store_brake(self, brake: brakes.Brake, off: bool) -> None:
        """Returns once the resource manager has stored the change and sent it back."""
        request = brakes.StoreBrake(id=next(_store_ids), brake=brake, off=off)
        answer = self._storing[request.id] = asyncio.get_running_loop().create_future()
        self._reply(pb.Event(store_brake=request))
        try:
            async with asyncio.timeout(STORE_S):
                error = await answer
        except TimeoutError:
            error = f"the resource manager has not answered within {STORE_S} s"
        finally:
            del self._storing[request.id]
        if error:
            text = f"the change is not known to be stored or in force: {error}"
            raise StreamError(StatusCode.ABORTED, text)

    def end(self, error: StreamError) -> None:
        if self.ended is None:
            self.ended = error
            if self._engine.sessions.get(self.rm_id) is self:
                log.info("resource manager %r disconnected", self.rm_id)
                # The meters stop at the scheduler's time, which stands still while it is idle.
                self._engine.scheduler.apply(self._engine.clock(), self.rm_id, ())
            self._engine.disconnect(self)
            self._outbox.clear()
            for task in filter(None, (self._reporting, self._reading)):
                task.cancel()
            for id in self._storing:
                self._stored(id, "the resource manager has disconnected")

    # Session

    def deliver(self, effects: Sequence[Effect]) -> None:
        self._outbox.add(effects)

    def stepped(self) -> None:
        scheduler = self._engine.scheduler
        if self._reporter:
            self._reporter.changed.set()
        while self._barriers and scheduler.settled(self.rm_id):
            event = pb.Event()
            event.settled.id = self._barriers.popleft()
            if (due_ns := scheduler.next_timer_ns()) is not None:
                event.settled.next_timer_ns = due_ns
            self._reply(event)

    def congested(self) -> bool:
        return self._outbox.size() >= PAUSE_AT

    def _check_open(self) -> None:
        if self.ended:
            raise StreamError(self.ended.code, str(self.ended))

    def _reply(self, event: pb.Event) -> None:
        self._engine.flush(self.rm_id)
        if not self.ended:  # Else the effects before it have been lost.
            self._outbox.add([event])

    async def _register(self, change: pb.Change) -> None:
        if not change.HasField("register"):
            raise StreamError(StatusCode.FAILED_PRECONDITION, "the first change must be `register`")
        request = change.register.request
        self.rm_id = request.rmID
        await self._engine.register(self, request.config, change.register.epoch)
        self._engine.observer.registered(self.rm_id, request.buildInfo, request.extraConfig)
        if change.register.keeps_brakes:
            self._engine.keep_brakes.add(self.rm_id)
        log.info("resource manager %r registered on corral.v1", self.rm_id)
        self._reply(pb.Event(registered=pb.Registered(core_version=version("corral-scheduler"))))
        if change.register.report_waiting:
            self._reporter = Reporter(self._engine, self.rm_id, self._reply)
            self._reporting = asyncio.create_task(self._guarded(self._reporter.run))

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception:
            log.exception("ending a stream after an internal error")
            self.end(StreamError(*INTERNAL_ERROR))

    async def _send_charges(self) -> None:
        tenant = self._engine.scheduler.tenants[self.rm_id]
        await charges.catch_up(tenant.partitions.values())
        record = await charges.record(tenant.partitions.values(), self._engine.clock())
        self._reply(pb.Event(charges=record))

    async def _apply(self, changes: Iterator[pb.Change]) -> None:
        """The inputs before a change that concerns the stream itself take effect before it."""
        inputs: list[Input] = []
        controls = 0
        for change in changes:
            if (item := decode.change(change)) is not None:
                inputs.append(item)
                if len(inputs) < INPUT_SLICE:
                    continue
            if inputs:
                await self._engine.feed_slice(self, inputs)
                inputs = []
            self._check_open()
            if item is None:
                await self._control(change)
                controls += 1
                if not controls % INPUT_SLICE:
                    await let_others_run()
        if inputs:
            await self._engine.feed_slice(self, inputs)
        self._check_open()

    async def _control(self, change: pb.Change) -> None:
        match change.WhichOneof("kind"):
            case "barrier" if len(self._barriers) >= _MAX_BARRIERS:
                raise StreamError(StatusCode.RESOURCE_EXHAUSTED, "too many unanswered barriers")
            case "barrier":
                self._barriers.append(change.barrier.id)
            case "withheld":
                self._note(change.withheld)
            case "synced":
                self._engine.scheduler.set_synced(self.rm_id, True)
            case "read_charges":
                if not self._reading or self._reading.done():
                    self._reading = asyncio.create_task(self._guarded(self._send_charges))
            case "brakes":
                self._set_brakes(change.brakes)
            case "config":
                await self._reconfigure(change.config)
            case kind:
                reason = (
                    "already registered" if kind else "the change is empty, or of a later release"
                )
                self._reply(pb.Event(change_rejected=pb.ChangeRejected(reason=reason)))

    def _set_brakes(self, stored: brakes.StoredBrakes) -> None:
        error = stored.error[:MAX_NAME_LENGTH]
        try:
            self._engine.tell(self.rm_id, brake_codec.set_brakes(stored.brakes))
        except BadBrakeError as refusal:
            error = f"the stored brakes are refused: {refusal}"
            self._reply(pb.Event(change_rejected=pb.ChangeRejected(reason=error)))
        self._stored(stored.id, error)

    def _stored(self, id: int, error: str) -> None:
        if (answer := self._storing.get(id)) and not answer.done():
            answer.set_result(error)

    def _note(self, work: pb.Withheld) -> None:
        if not work.reason:
            self.withheld.pop(work.key, None)
        elif (
            len(self.withheld) >= _MAX_WITHHELD
            or max(len(work.key), len(work.name)) > MAX_NAME_LENGTH
        ):
            reason = "too much work is withheld, or its key or name is too long"
            self._reply(pb.Event(change_rejected=pb.ChangeRejected(reason=reason)))
        else:
            self.withheld[work.key] = work.name, intern(work.reason[:MAX_NAME_LENGTH])

    async def _reconfigure(self, request: si.UpdateConfigurationRequest) -> None:
        result = pb.ConfigResult()
        try:
            config = await read_sent_config(request.config)
        except ConfigError as error:
            result.error = str(error)
        else:
            self._check_open()
            with COLLECTOR.building():
                self._engine.scheduler.reconfigure(self._engine.clock(), self.rm_id, config)
            self._engine.observer.configured(self.rm_id, request.extraConfig)
        self._reply(pb.Event(config_result=result))
