"""Replays jobs by their timestamps."""

import heapq
from collections import Counter, deque
from collections.abc import Sequence

from corral_mock.manager import ResourceManager
from corral_mock.outcome import Outcome
from corral_mock.simulator.capacity import Capacity
from corral_mock.simulator.report import Report, Tally, caveats
from corral_mock.simulator.session import Setup, cluster, enforceable, is_placed, rejections, submit
from corral_mock.traces.model import Job

# With nothing running and nothing to come, only the core's timers can start a job. Some repeat.
MAX_FRUITLESS_TIMERS = 1000


async def replay(setup: Setup, jobs: Sequence[Job]) -> Report:
    """Submits each job at its time, and ends it `run_ns` after the core has placed it.

    Job ids must differ. Raises SimulationError.
    """
    async with cluster(setup) as manager:
        return await _Replay(setup, manager, jobs).run()


class _Replay:
    def __init__(self, setup: Setup, manager: ResourceManager, jobs: Sequence[Job]) -> None:
        self._setup = setup
        self._manager = manager
        self._jobs = jobs
        self._capacity = Capacity(setup.nodes)
        self._tally = Tally()
        self._arrivals = deque(
            sorted(enforceable(setup.nodes, jobs), key=lambda job: job.submit_ns)
        )
        self._waiting: dict[str, Job] = {}
        self._ends: list[tuple[int, str]] = []
        self._used_ns: Counter[str] = Counter()
        self._start_ns = self._last_end_ns = setup.clock()
        # Added to a time in the trace, gives the time on the clock.
        self._offset_ns = self._start_ns - (self._arrivals[0].submit_ns if jobs else 0)
        self._fruitless_timers = 0

    async def run(self) -> Report:
        clock, tally = self._setup.clock, self._tally
        timer_ns = None
        self._setup.progress(0, len(self._jobs))
        while (time_ns := self._next_time(timer_ns)) is not None:
            clock.advance(time_ns)
            self._end_jobs(clock())
            self._submit_jobs(clock())
            outcome = await self._manager.sync()
            self._take(outcome, clock())
            timer_ns = outcome.next_timer_ns
            self._setup.progress(tally.completed + tally.fates.total(), len(self._jobs))
        for job_id in self._waiting:
            reason = await self._setup.explain(job_id) if self._setup.explain else ""
            tally.give_up(job_id, "unplaced", reason or "still waiting on an idle cluster")
        span_ns = self._last_end_ns - self._start_ns
        used = {
            resource: self._used_ns[resource] / (total * span_ns) if total * span_ns else 0.0
            for resource, total in self._capacity.total.items()
        }
        nodes, jobs = self._setup.nodes, self._jobs
        return tally.report(len(nodes), len(jobs), span_ns, used, caveats(nodes, jobs))

    def _next_time(self, timer_ns: int | None) -> int | None:
        times = []
        if self._arrivals:
            times.append(self._arrivals[0].submit_ns + self._offset_ns)
        if self._ends:
            times.append(self._ends[0][0])
        self._fruitless_timers = 0 if times else self._fruitless_timers + 1
        if self._waiting and timer_ns and self._fruitless_timers <= MAX_FRUITLESS_TIMERS:
            times.append(timer_ns)
        return min(times, default=None)

    def _end_jobs(self, now_ns: int) -> None:
        while self._ends and self._ends[0][0] <= now_ns:
            self._last_end_ns, job_id = heapq.heappop(self._ends)
            self._manager.remove_application(job_id)
            self._tally.completed += 1

    def _submit_jobs(self, now_ns: int) -> None:
        while self._arrivals and self._arrivals[0].submit_ns + self._offset_ns <= now_ns:
            job = self._arrivals.popleft()
            if reason := self._capacity.why_too_large(job):
                self._tally.give_up(job.id, "too_large", reason)
            else:
                self._waiting[job.id] = job
                submit(self._manager, job)

    def _take(self, outcome: Outcome, now_ns: int) -> None:
        for job_id, reason in rejections(outcome).items():
            del self._waiting[job_id]
            self._manager.remove_application(job_id)
            self._tally.give_up(job_id, "rejected", reason)
        for allocation in outcome.allocated:
            job_id = allocation.application
            if job_id in self._waiting and is_placed(self._manager, job_id):
                self._start(self._waiting.pop(job_id), now_ns)

    def _start(self, job: Job, now_ns: int) -> None:
        self._tally.start(now_ns - job.submit_ns - self._offset_ns, job.run_ns)
        heapq.heappush(self._ends, (now_ns + job.run_ns, job.id))
        for resource, amount in job.resources.items():
            self._used_ns[resource] += amount * job.members * job.run_ns
