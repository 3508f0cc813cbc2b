"""The loop that owns the scheduler: apply what arrives, decide a little, send, and yield."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from itertools import count, islice
from time import perf_counter
from typing import NoReturn, Protocol

from grpc import StatusCode
from msgspec import Struct

from corral_core.config import ConfigError, parse_config
from corral_core.config.model import SECOND_NS, Config, Resolver
from corral_core.intake.checks import InvalidInputError
from corral_core.messages import Effect, Input, SetBrakes
from corral_core.objects.flow import Failure, Problem
from corral_core.objects.nodes.columns import Column
from corral_core.scheduler import BrokenTenantError, Caught, Scheduler, StaleEpochError
from corral_core.server.charges import catch_up, log_bills
from corral_core.server.collector import COLLECTOR
from corral_core.server.copies import Copies
from corral_core.server.observer import Observer
from corral_core.server.slices import INPUT_SLICE, let_others_run, next_slice
from corral_core.server.solver import Solver
from corral_core.server.streams.groups import GroupResolver

log = logging.getLogger(__name__)

# A few milliseconds of work. A probe needs several turns of the event loop, so this
# sets how quickly it is answered under load.
STEP_BUDGET = 256
_STEPS_PER_BATCH = 4  # While there is a backlog. A message costs as much as ten decisions.
_STEPS_PER_COUNT = 16
# Timers follow the wall clock, which can jump.
_LONGEST_SLEEP_S = 60.0
_QUICK_LOOKUP_S = 0.1
INTERNAL_ERROR = StatusCode.INTERNAL, "internal error; register again and replay"


class StreamError(Exception):
    """Ends a call with a status."""

    def __init__(self, code: StatusCode, text: str) -> None:
        super().__init__(text)
        self.code = code


class Session(Protocol):
    """The server's end of one registration."""

    rm_id: str
    ended: StreamError | None

    def deliver(self, effects: Sequence[Effect]) -> None: ...

    def stepped(self) -> None:
        """The scheduler has taken a step since the session's last request."""

    def congested(self) -> bool: ...

    def end(self, error: StreamError) -> None:
        """Drops its replies, and ends its calls with this status."""


class _Receiving(Struct):
    """Every request passes here, and `contextmanager` takes several times as long."""

    sessions: list[Session]
    session: Session
    work: asyncio.Event

    def __enter__(self) -> None:
        self.sessions.append(self.session)

    def __exit__(self, *error: object) -> None:
        self.sessions.remove(self.session)
        self.work.set()


class Engine:
    def __init__(self, scheduler: Scheduler, clock: Callable[[], int], solver: Solver) -> None:
        self.scheduler = scheduler
        self.clock = clock
        self.sessions: dict[str, Session] = {}
        self.keep_brakes: set[str] = set()  # The resource managers that do.
        self.faults = 0  # Exceptions in planning.
        self.copies = Copies(scheduler, clock)
        self.observer = Observer(scheduler, clock())
        self.turnstile = asyncio.Lock()  # For those who read at length: see pace.py.
        self.recording_stopped: Callable[[], bool] = lambda: False
        self._more = False
        self._solver = solver
        self._groups = GroupResolver()
        self._receiving: list[Session] = []  # In the middle of a request.
        self._stalled: set[Session] = set()  # Of those, the ones that wait for a directory.
        self._work = asyncio.Event()
        self._alarm: tuple[float, asyncio.TimerHandle] | None = None
        self._arrivals = count()
        self._registered_at: dict[str, int] = {}

    def poke(self) -> None:
        self._work.set()

    async def run(self) -> NoReturn:
        solving: set[asyncio.Task[None]] = set()
        try:
            await self._schedule(solving)
        finally:
            for task in solving:
                task.cancel()
            await asyncio.gather(*solving, return_exceptions=True)
            await self._solver.close()

    async def _solve(self, problem: Problem) -> None:
        flows: Column | Failure = "failed"
        try:
            flows = await self._solver.solve(problem.network, problem.deadline_ns / SECOND_NS)
        finally:
            self.poke()
            self.scheduler.solved(self.clock(), problem, flows)

    async def _schedule(self, solving: set[asyncio.Task[None]]) -> NoReturn:
        scheduler, steps = self.scheduler, 0
        while True:
            self._work.clear()
            began = perf_counter()
            more = self._more = self._step()
            if self.observer.watching:
                self.observer.stepped(perf_counter() - began)
            steps += 1
            if not steps % _STEPS_PER_COUNT:
                COLLECTOR.allow_for(scheduler)
                COLLECTOR.keep_up()
            while scheduler.problems:
                task = asyncio.create_task(self._solve(scheduler.problems.pop(0)))
                solving.add(task)
                task.add_done_callback(solving.discard)
            if not more or not steps % _STEPS_PER_BATCH:
                for rm_id in scheduler.tenants:
                    self.flush(rm_id)
            self._tell_of_step()
            if more:
                await let_others_run()
                continue
            try:
                self._set_alarm(scheduler.next_timer_ns(self.paused()))
            except Exception:
                for rm_id in scheduler.tenants:
                    self._discard(rm_id)
            await self._work.wait()

    def _tell_of_step(self) -> None:
        for session in list(self.sessions.values()):
            try:
                if session not in self._receiving:
                    session.stepped()
            except Exception:
                self._discard(session.rm_id)

    def _set_alarm(self, due_ns: int | None) -> None:
        """One that is set already for no later is left alone. Waking early does no harm."""
        if due_ns is None:
            return
        loop = asyncio.get_running_loop()
        delay_s = max(min((due_ns - self.clock()) / SECOND_NS, _LONGEST_SLEEP_S), 0.001)
        now_s = loop.time()
        if self._alarm is None or now_s + delay_s < self._alarm[0]:
            if self._alarm:
                self._alarm[1].cancel()
            self._alarm = now_s + delay_s, loop.call_later(delay_s, self._ring)

    def _ring(self) -> None:
        """The end of a request brings a step anyway. One in its midst would let real time decide
        which of its inputs a timer precedes, even under a virtual clock."""
        self._alarm = None
        busy = {session.rm_id for session in self._receiving if session not in self._stalled}
        if not busy.issuperset(self.scheduler.tenants):
            self.poke()

    def _step(self) -> bool:
        try:
            return self.scheduler.step(self.clock(), STEP_BUDGET, self.paused())
        except BrokenTenantError as error:
            self._discard(error.rm_id)
            return True
        finally:
            while self.scheduler.caught:
                self._report(self.scheduler.caught.popleft())

    def _report(self, caught: Caught) -> None:
        self.faults += 1
        what = (
            f"application {caught.app_id!r} is set aside" if caught.app_id else "planning goes on"
        )
        where = f"partition {caught.partition!r} of {caught.rm_id!r}"
        log.error("%s after an internal error in %s", what, where, exc_info=caught.error)

    def _discard(self, rm_id: str) -> None:
        """After an internal error, since what it has left cannot be trusted."""
        log.exception("discarding the state of %r after an internal error", rm_id)
        self.observer.tally.failed(self.clock())
        self._empty(rm_id)
        if session := self.sessions.pop(rm_id, None):
            session.end(StreamError(*INTERNAL_ERROR))

    def _empty(self, rm_id: str) -> None:
        try:
            self.scheduler.register(self.clock(), rm_id, epoch=self.scheduler.tenants[rm_id].epoch)
        except Exception:  # The old state has been replaced by then.
            log.exception("the charges of %r could not be carried over", rm_id)

    def forget_disconnected(self) -> None:
        """Drops all that those resource managers would replay."""
        for rm_id in self.scheduler.tenants:
            if rm_id not in self.sessions:
                self._empty(rm_id)
                if rm_id in self.keep_brakes:
                    self.tell(rm_id, SetBrakes(()))
        self.poke()

    def busy(self) -> bool:
        return self._more or bool(self._receiving)

    def paused(self) -> set[str]:
        paused = {rm_id for rm_id, session in self.sessions.items() if session.congested()}
        for session in self._receiving:
            if session not in self._stalled:
                paused.add(session.rm_id)
        return paused

    def flush(self, rm_id: str) -> None:
        try:
            effects = self.scheduler.take_effects(rm_id)
            self.observer.read(self.scheduler.tenants[rm_id])
            log_bills(rm_id, self.scheduler.tenants[rm_id].partitions.values())
            # With no session they are dropped: the resource manager replays when it returns.
            if effects and (session := self.sessions.get(rm_id)):
                session.deliver(effects)
        except Exception:
            self._discard(rm_id)

    async def register(self, session: Session, config_text: str, epoch: int) -> None:
        arrival = next(self._arrivals)
        replaced = StreamError(StatusCode.ABORTED, "this resource manager id has registered again")
        try:
            config = await read_sent_config(config_text)
            if known := self.scheduler.tenants.get(session.rm_id):
                await catch_up(known.partitions.values())  # Its books are about to be closed.
            # Those can take long enough for the sender to leave or be overtaken.
            if session.ended or arrival < self._registered_at.get(session.rm_id, 0):
                raise session.ended or replaced
            with COLLECTOR.building():
                self.scheduler.register(self.clock(), session.rm_id, config, epoch)
        except StaleEpochError as error:
            raise StreamError(StatusCode.FAILED_PRECONDITION, str(error)) from None
        except (ConfigError, InvalidInputError) as error:
            raise StreamError(StatusCode.INVALID_ARGUMENT, str(error)) from None
        self._registered_at[session.rm_id] = arrival
        self.keep_brakes.discard(session.rm_id)
        old = self.sessions.get(session.rm_id)
        self.sessions[session.rm_id] = session
        if old:
            old.end(replaced)

    def disconnect(self, session: Session) -> None:
        if self.sessions.get(session.rm_id) is session:
            del self.sessions[session.rm_id]
            self.scheduler.set_synced(session.rm_id, False)

    def receiving(self, session: Session) -> "_Receiving":
        """Nothing is placed for a session in mid-request, as its most urgent ask may come last."""
        return _Receiving(self._receiving, session, self._work)

    async def feed(self, session: Session, inputs: Iterable[Input]) -> None:
        """Applies the inputs a slice at a time, for as long as the session is the current one."""
        source = iter(inputs)
        while self.sessions.get(session.rm_id) is session and (
            batch := list(islice(source, INPUT_SLICE))
        ):
            await self.feed_slice(session, batch)

    async def feed_slice(self, session: Session, batch: list[Input]) -> None:
        """The same for up to INPUT_SLICE of them."""
        rm_id = session.rm_id
        for partition in self.scheduler.tenants[rm_id].partitions.values():
            if partition.config.resolver is not Resolver.NONE:
                await self._look_up_groups(session, batch)
                break
        left = batch[::-1]
        while left and self.sessions.get(rm_id) is session:
            some = next_slice(self.scheduler.tenants[rm_id], left)
            try:
                self.scheduler.apply(self.clock(), rm_id, some)
            except Exception:
                self._discard(rm_id)
                return
            self.flush(rm_id)
            if left or len(batch) == INPUT_SLICE:
                await let_others_run()

    def tell(self, rm_id: str, item: Input) -> None:
        """Applies one input at once, whoever it is from."""
        try:
            self.scheduler.apply(self.clock(), rm_id, (item,))
        except Exception:
            self._discard(rm_id)
            raise StreamError(*INTERNAL_ERROR) from None
        self.flush(rm_id)
        self.poke()

    async def _look_up_groups(self, session: Session, batch: list[Input]) -> None:
        """Done first, so that the groups are part of the input and asks stay behind their owner."""
        tenant = self.scheduler.tenants[session.rm_id]

        def stop_waiting() -> None:
            """A slow directory must not hold up the work that is already here."""
            self._stalled.add(session)
            self.poke()

        alarm = asyncio.get_running_loop().call_later(_QUICK_LOOKUP_S, stop_waiting)
        try:
            await self._groups.fill_in(tenant, batch)
        finally:
            alarm.cancel()
            self._stalled.discard(session)


async def read_sent_config(text: str) -> Config | None:
    """None if the resource manager sent none. A large one takes seconds, hence the thread."""
    if not text.strip():
        return None
    config = await asyncio.to_thread(parse_config, text)
    for warning in config.warnings:
        log.warning("%s", warning)
    return config
