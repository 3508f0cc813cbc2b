"""Replays jobs by their timestamps."""

import heapq
from collections import Counter, deque
from collections.abc import Sequence

from corral_mock.simulator.capacity import Capacity
from corral_mock.simulator.cluster import Cluster, News, connect
from corral_mock.simulator.gpus import enforceable
from corral_mock.simulator.report import Report, Tally
from corral_mock.simulator.session import Setup
from corral_mock.traces.model import SECOND_NS, Job

# With nothing running and nothing to come, only the core's timers can start a job. Some repeat.
MAX_FRUITLESS_TIMERS = 1000


async def replay(setup: Setup, jobs: Sequence[Job]) -> Report:
    """Submits each job at its time, and ends it `run_ns` after the core has placed it.

    An evicted job leaves at once, and waits to run again from its start.
    Job ids must differ. Raises SimulationError.
    """
    async with connect(setup) as cluster:
        return await _Replay(setup, cluster, jobs).run()


class _Replay:
    def __init__(self, setup: Setup, cluster: Cluster, jobs: Sequence[Job]) -> None:
        self._setup = setup
        self._cluster = cluster
        self._jobs, self._notes = enforceable(setup.nodes, jobs)
        self._capacity = Capacity(setup.nodes)
        self._tally = Tally()
        self._arrivals = deque(sorted(self._jobs, key=lambda job: job.submit_ns))
        self._waiting: dict[str, Job] = {}
        # Each with the time at which it is to end.
        self._running: dict[str, tuple[int, Job]] = {}
        # A heap, in which evicted attempts stay until their time comes.
        self._ends: list[tuple[int, str]] = []
        self._used_ns: Counter[str] = Counter()
        self._lost_ns: Counter[str] = Counter()
        self._start_ns = self._last_end_ns = setup.clock()
        # Added to a time in the trace, gives the time on the clock.
        self._offset_ns = self._start_ns - (self._arrivals[0].submit_ns if jobs else 0)
        self._fruitless_timers = 0
        self._timeline = setup.timeline
        if self._timeline:
            least_ns = max((job.submit_ns + job.run_ns for job in jobs), default=0)
            least_ns += self._offset_ns - self._start_ns
            self._timeline.begin(setup.nodes, self._arrivals, least_ns)

    async def run(self) -> Report:
        clock, tally = self._setup.clock, self._tally
        timer_ns = None
        self._setup.progress(0, len(self._jobs))
        while (time_ns := self._next_time(timer_ns)) is not None:
            clock.advance(time_ns)
            now_ns = clock()
            # The timers of an idle cluster would only add a long, empty tail.
            if self._timeline and (self._arrivals or self._running):
                self._timeline.advance(now_ns - self._start_ns, len(self._waiting))
            self._end_jobs(now_ns)
            self._submit_jobs(now_ns)
            while (news := await self._cluster.sync()).evicted:
                self._take(news, now_ns)
            self._take(news, now_ns)
            timer_ns = news.next_timer_ns
            left = len(self._arrivals) + len(self._waiting) + len(self._running)
            self._setup.progress(len(self._jobs) - left, len(self._jobs))
        for job_id in self._waiting:
            reason = await self._setup.explain(job_id) if self._setup.explain else ""
            tally.give_up(job_id, "unplaced", reason or "still waiting on an idle cluster")
        return self._report()

    def _report(self) -> Report:
        span_ns = self._last_end_ns - self._start_ns
        offered = {name: total * span_ns for name, total in self._capacity.total.items()}
        used, lost = (
            {name: spent[name] / whole if whole else 0.0 for name, whole in offered.items()}
            for spent in (self._used_ns + self._lost_ns, self._lost_ns)
        )
        nodes, jobs = len(self._setup.nodes), len(self._jobs)
        return self._tally.report(nodes, jobs, span_ns, used, lost, self._notes)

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
            end_ns, job_id = heapq.heappop(self._ends)
            if job_id in self._running and self._running[job_id][0] == end_ns:
                self._complete(self._running.pop(job_id)[1], end_ns)

    def _complete(self, job: Job, end_ns: int) -> None:
        self._cluster.remove(job.id)
        self._last_end_ns = end_ns
        # Only now is it known which attempt counts.
        wait_ns = end_ns - job.run_ns - job.submit_ns - self._offset_ns
        self._tally.start(wait_ns, job.run_ns)
        if self._timeline:
            self._timeline.left(job.id)
            self._timeline.waited(job, wait_ns)
        self._tally.completed += 1
        if job.limit_s and job.run_ns > job.limit_s * SECOND_NS:
            self._tally.overran += 1
        _add_work(self._used_ns, job, job.run_ns)

    def _submit_jobs(self, now_ns: int) -> None:
        while self._arrivals and self._arrivals[0].submit_ns + self._offset_ns <= now_ns:
            job = self._arrivals.popleft()
            if reason := self._capacity.why_too_large(job):
                self._tally.give_up(job.id, "too_large", reason)
            else:
                self._waiting[job.id] = job
                self._cluster.submit(job, may_preempt=True)

    def _take(self, news: News, now_ns: int) -> None:
        for job_id, reason in news.rejected.items():
            del self._waiting[job_id]
            self._cluster.remove(job_id)
            self._tally.give_up(job_id, "rejected", reason)
        if self._timeline:
            for allocation in news.allocated:
                self._timeline.placed(allocation)
        for job_id in news.started:
            job = self._waiting.pop(job_id)
            self._running[job_id] = now_ns + job.run_ns, job
            heapq.heappush(self._ends, (now_ns + job.run_ns, job_id))
        for job_id in news.evicted:
            self._restart(job_id, now_ns)

    def _restart(self, job_id: str, now_ns: int) -> None:
        ran_ns = 0
        # A job that is no gang can lose a member before it has them all.
        if job_id in self._running:
            end_ns, job = self._running.pop(job_id)
            self._waiting[job_id] = job
            ran_ns = job.run_ns - (end_ns - now_ns)
            _add_work(self._lost_ns, job, ran_ns)
        self._tally.evict(ran_ns)
        if self._timeline:
            self._timeline.left(job_id)
        self._cluster.restart(self._waiting[job_id])


def _add_work(work_ns: Counter[str], job: Job, ran_ns: int) -> None:
    for resource, amount in job.resources.items():
        work_ns[resource] += amount * job.members * ran_ns
