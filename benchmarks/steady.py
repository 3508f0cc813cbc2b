"""The steady state of a full site, in virtual time, at two sizes.

The core runs in this process with events on. Only its own CPU time counts, and a pause is the
longest that it takes over one slice of inputs, one step or one collection of garbage (the mock's
too), the warm-up included. A larger site reports more often, so that it does not gain from having
more news in each message.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack
from time import thread_time
from typing import Any
from unittest.mock import patch

from benchmarks import report, site
from benchmarks.targets import Target
from benchmarks.verify import BenchmarkError
from benchmarks.workloads import GPU
from corral_core.server import Core, tune_garbage_collector
from corral_core.server.collector import COLLECTOR
from corral_mock import ResourceManager
from corral_mock.simulator import VirtualClock

NAME = "steady"
PAUSE_MS = 250
LEAST_PERCENT = 50  # Of the smaller site's rate.
_NODES = 1000
_WARM_UP_S, _MEASURED_S = 60, 120


class _Stopwatch:
    def __init__(self) -> None:
        self.total_s = self.longest_s = 0.0

    def around(self, work: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            start = thread_time()
            try:
                return work(*arguments)
            finally:
                seconds = thread_time() - start
                self.total_s += seconds
                self.longest_s = max(self.longest_s, seconds)

        return timed


def _ring_only_when_due(engine: Any, clock: VirtualClock) -> None:
    """An alarm rings in real time, and would now and then fire timers ahead of a tick's news."""
    set_alarm = engine._set_alarm
    engine._set_alarm = lambda due_ns: due_ns and due_ns <= clock() and set_alarm(due_ns)


async def measure(nodes: int, seconds: int = _MEASURED_S) -> dict[str, float]:
    clock, watch = VirtualClock(), _Stopwatch()
    start_ns, placed, evicted = clock(), 0, 0
    async with AsyncExitStack() as stack:
        core = await stack.enter_async_context(Core(clock=clock))
        rm = ResourceManager(core.connect, config=site.config(nodes), clock=clock)
        await stack.enter_async_context(rm)
        engine, scheduler = core.engine, core.engine.scheduler
        engine.observer.watch()
        _ring_only_when_due(engine, clock)
        timed = (scheduler, "apply"), (scheduler, "step"), (engine, "flush"), (COLLECTOR, "keep_up")
        for owner, name in timed:
            stack.enter_context(patch.object(owner, name, watch.around(getattr(owner, name))))
        jobs = site.Site(rm, nodes)
        while jobs.submit(0) > nodes // 100:
            jobs.take(await rm.sync(), 0)
        ticks_per_s = max(1, nodes // _NODES)
        for tick in range(1, (_WARM_UP_S + seconds) * ticks_per_s + 1):
            if tick == _WARM_UP_S * ticks_per_s + 1:
                watch.total_s, placed, evicted = 0.0, 0, 0
            now_s = tick / ticks_per_s
            clock.advance(start_ns + tick * 10**9 // ticks_per_s)
            jobs.finish(now_s)
            jobs.submit(now_s)
            outcome = await rm.sync()
            if outcome.rejected:
                raise BenchmarkError(f"the core rejected {outcome.rejected[0]}")
            if engine.faults:
                raise BenchmarkError("the core has had an internal error")
            placed, evicted = placed + len(outcome.allocated), evicted + len(rm.leaving)
            jobs.take(outcome, now_s)
        used = jobs.used()
        return {
            "nodes": nodes,
            "running": len(rm.allocations),
            "waiting": sum(rm.pending.values()),
            "cpu_percent": 100 * used["vcore"],
            "gpu_percent": 100 * used[GPU],
            "allocations": placed,
            "evictions": evicted,
            "per_s": (placed + evicted) / watch.total_s,
            "busy_percent": 100 * watch.total_s / seconds,
            "pause_ms": 1000 * watch.longest_s,
        }


async def run(scale: float) -> dict[str, Any]:
    tune_garbage_collector()
    sizes = [max(100, round(_NODES * scale * times)) for times in (1, 10)]
    return {"sites": [await measure(nodes) for nodes in dict.fromkeys(sizes)]}


def targets(result: Mapping[str, Any]) -> Iterator[Target]:
    small, large = result["sites"][0], result["sites"][-1]
    percent, pause_ms = 100 * large["per_s"] / small["per_s"], large["pause_ms"]
    figure = "% of the rate at ten times the size"
    yield Target(NAME, figure, percent, f">= {LEAST_PERCENT}", percent >= LEAST_PERCENT)
    yield Target(NAME, "longest pause, ms", pause_ms, f"< {PAUSE_MS}", pause_ms < PAUSE_MS)


def show(result: Mapping[str, Any]) -> None:
    names = [
        name.replace("_percent", " %").replace("_", " ").upper() for name in result["sites"][0]
    ]
    rows = [list(map(report.number, each.values())) for each in result["sites"]]
    report.table(names, rows, range(len(names)))
    print("A decision is an allocation or an eviction. BUSY is of one core, in real time.\n")
