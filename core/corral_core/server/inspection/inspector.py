"""Deciding when to look."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Generic, NoReturn, TypeVar

from corral_core.config.model import SECOND_NS
from corral_core.objects.states import State
from corral_core.server import long_questions
from corral_core.server.charges import Charged, totals
from corral_core.server.engine import Engine, StreamError
from corral_core.server.inspection.health import Doctor
from corral_core.server.inspection.survey import Surveyor
from corral_core.server.observer.observer import Sample
from corral_core.server.pace import Pace, Steps, values_now
from corral_core.server.queries.pricing import are_large, markets
from corral_core.server.queries.views import View, views_of
from corral_proto import pricing

log = logging.getLogger(__name__)

T = TypeVar("T")

_CHEAP_S = 0.05
_REST_PER_WORK = 100
_LULL_PERIODS = 2  # How long a look may be put off while the scheduler is busy.
_LULL_POLL_S = 0.1
_SAMPLE_NS = 60 * SECOND_NS
_CHARGES_NS = 10 * SECOND_NS
_TICK_S = 1.0
_QUICKLY_PRICED = 200  # Nodes times shapes.


class Periodic(Generic[T]):
    """Work that is done for each reader while that is cheap, and otherwise now and then."""

    def __init__(
        self, engine: Engine, work: Callable[[], Awaitable[tuple[T, float]]], every_s: float
    ) -> None:
        """`work` gives its result, and the seconds that it cost."""
        self._engine = engine
        self._work = work
        self._every_s = every_s
        self._latest: T | None = None
        self._cost_s = 0.0
        self._alone = asyncio.Lock()

    async def get(self) -> T:
        if self._latest is not None and (self._cost_s > _CHEAP_S or self._engine.busy()):
            return self._latest
        return await self.again()

    async def again(self) -> T:
        before = self._latest
        async with self._alone:
            if self._latest is None or self._latest is before or self._cost_s <= _CHEAP_S:
                self._latest, self._cost_s = await self._work()
            return self._latest

    async def run(self, version: Callable[[], object] = object) -> NoReturn:
        """It rests for as long as `version` gives the same."""
        seen = None
        while True:
            await asyncio.sleep(max(self._every_s, _REST_PER_WORK * self._cost_s))
            await self._lull()
            seen, before = version(), seen
            if seen == before:
                continue
            try:
                await self.again()
            except Exception:
                log.exception("an inspection failed")
                self._latest = None  # Its readers get an error, and not old news.

    async def _lull(self) -> None:
        """A look would halve the rate of a burst, such as a replay, and be outdated by its end."""
        for _ in range(round(_LULL_PERIODS * self._every_s / _LULL_POLL_S)):
            if not self._engine.busy():
                return
            await asyncio.sleep(_LULL_POLL_S)


class Inspector:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        doctor, surveyor = Doctor(engine), Surveyor(engine)
        self.health = Periodic(engine, lambda: self._paced(doctor.examine()), 30)
        self.survey = Periodic(engine, lambda: self._paced(surveyor.survey()), 10)
        self.prices = Periodic(engine, self._price, 30)
        self._charged: tuple[int, Charged] | None = None  # With when it was read.

    async def charged(self) -> Charged:
        """Read only when somebody asks, and while the scheduler is busy only now and then."""
        engine, last = self.engine, self._charged
        if not (last and engine.busy() and 0 <= engine.clock() - last[0] < _CHARGES_NS):
            last = self._charged = engine.clock(), await totals(engine.scheduler, engine.clock)
        return last[1]

    async def _paced(self, steps: Steps[T]) -> tuple[T, float]:
        pace = Pace(self.engine)
        await pace.give_way()
        return await pace.finish(steps), pace.worked_s

    async def _price(self) -> tuple[pricing.MarketResponse, float]:
        engine, found, began = self.engine, pricing.MarketResponse(), perf_counter()

        def work() -> pricing.MarketResponse:
            return markets(_priced(engine), max(engine.clock(), engine.scheduler.now_ns))

        if views := _priced(engine):
            long = are_large(views) or any(
                len(view.partition.nodes.by_id) * len(view.partition.config.settings.market_shapes)
                > _QUICKLY_PRICED
                for view in views
            )
            try:
                found = await long_questions.ask(
                    engine.copies, work, pricing.MarketResponse, long=long
                )
            except StreamError as error:
                log.warning("the metrics have no prices for now: %s", error)
        return found, perf_counter() - began

    async def run(self) -> None:
        engine = self.engine
        surveying = self.survey.run(
            lambda: (sum(engine.observer.tally.steps.counts), *engine.sessions)
        )
        await asyncio.gather(self.health.run(), surveying, self.prices.run(), self._tick())

    async def _tick(self) -> NoReturn:
        engine, observer = self.engine, self.engine.observer
        while True:
            now_ns = engine.clock()
            if not observer.samples or now_ns - observer.samples[-1].time_ns >= _SAMPLE_NS:
                await Pace(engine).finish(self._sample(now_ns))
            await asyncio.sleep(_TICK_S)

    def _sample(self, now_ns: int) -> Steps[None]:
        running, allocations, paths = 0, 0, set[str]()
        for tenant in list(self.engine.scheduler.tenants.values()):
            for partition in list(tenant.partitions.values()):
                paths.update(partition.queues.by_path)
                for app in values_now(partition.apps):
                    running += app.state in (State.STARTING, State.RUNNING)
                    allocations += len(app.allocations) + len(app.leaving)
                    yield
        self.engine.observer.samples.append(Sample(now_ns, running, allocations))
        self.engine.observer.tally.forget_gone_queues(paths, now_ns)


def _priced(engine: Engine) -> list[View]:
    found = [(view, view.partition.config.settings) for view in views_of(engine)]
    return [view for view, settings in found if settings.market or settings.market_shapes]
