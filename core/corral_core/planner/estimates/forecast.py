"""When waiting jobs should start: the queues played forward, with all work ending at its limit."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from heapq import nsmallest
from itertools import chain, islice
from operator import attrgetter
from typing import NamedTuple

from corral_core.messages import Amounts
from corral_core.objects.application import Application
from corral_core.objects.bids import bid_rank, own_priority
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.objects.ranking import Key
from corral_core.objects.resource import Shape, fits
from corral_core.planner.choices import choices, complete
from corral_core.planner.estimates.projection import Job, Projection, Promised
from corral_core.planner.trial import OverBudgetError

MAX_STEPS = 30_000  # Each takes one or two microseconds.
MAX_COMPARED = 5000  # The applications that came first.
MAX_JOBS = 500  # Of those, the first in line.
_DEPTH = 100  # How many blocked jobs of a leaf are looked past, for one that fits.
_QUICK_STEPS = 100  # A promise that took more is not made again after each backfill.


class Forecast(NamedTuple):
    starts: dict[int, int]  # By the application's seq.
    steps: int

    def start_ns(self, app: Application) -> int:
        """0 if limits do not tell. A holder also takes other room, if that comes free first."""
        times = [self.starts.get(app.seq), *(hold.start_ns for hold in app.all_holds())]
        return min(filter(None, times), default=0)


def forecast(partition: Partition) -> Forecast:
    """Jobs that it does not reach within its budget are left out."""
    if not (partition.endings or partition.nodes.hold_starts.top):
        return Forecast({}, 0)
    play = _Play(partition)
    with suppress(OverBudgetError):
        play.run()
    return Forecast(play.starts, play.future.steps)


class _Play:
    def __init__(self, partition: Partition) -> None:
        self.starts: dict[int, int] = {}
        self.future = Projection(partition, MAX_STEPS)
        self._partition = partition
        self._lines: dict[Queue, deque[Job]] = {}
        self._floors: dict[Queue, Amounts] = {}  # No job of the line needs less.
        # A promise is made only once later work has room that it might have to leave alone.
        self._holders: dict[Job, Promised | None] = {}

    def run(self) -> None:
        self._line_up()
        while self._lines or self._holders:
            started = self.future.started
            self._serve_holders()
            self._serve_lines()
            if not self.future.advance():
                break
            for job, promise in self._holders.items() if self.future.started > started else ():
                if promise and promise.steps <= _QUICK_STEPS and job.gang:
                    self._holders[job] = None

    def _line_up(self) -> None:
        partition, jobs = self._partition, {}
        holds = nsmallest(_DEPTH, partition.turns.holds(), key=attrgetter("rank"))
        leaves = [queue for queue in partition.queues.by_path.values() if queue.wanted]
        waiting = {}
        for leaf in leaves:
            apps = (app for app in leaf.apps.values() if app.waiting and not app.brake)
            waiting[leaf] = dict.fromkeys(islice(apps, 1 + MAX_COMPARED // len(leaves)))
            self.future.spend(2 + len(waiting[leaf]) // 2)
        holders = {hold.app: None for hold in holds if hold.app.waiting}
        for app in holders:
            waiting[app.queue][app] = None
        most = _fair_cut([len(each) for each in waiting.values()], MAX_JOBS)
        for leaf, each in waiting.items():
            line: deque[Job] = deque()
            for app in nsmallest(most, each, key=attrgetter("lane.key")):
                jobs[app] = self._jobs(app)
                line.extend(jobs[app])
            if line:
                self._lines[leaf], self._floors[leaf] = line, _least(line)
        for app in holders:
            self._holders.update(dict.fromkeys(jobs.get(app, [])[:1]))

    def _jobs(self, app: Application) -> list[Job]:
        """Its gang, and then its other asks. One that replaces a placeholder needs no room."""
        future, jobs, wanted = self.future, [], dict(app.wanted)
        future.spend(12 * len(wanted))
        if app.gang:
            if not complete(app):
                return []
            picks = self._picks(app)
            shapes: Counter[Shape] = Counter()
            for (shape, priority), count in picks.items():
                shapes[shape] += count
                wanted[shape, priority] = wanted.get((shape, priority), 0) - count
            jobs.append(future.job(app, shapes, app.top_priority() or 0, gang=True))
        if app.placeholders and any(group.open for group in app.placeholders.groups.values()):
            return jobs
        for (shape, priority), count in sorted(wanted.items(), key=lambda item: -item[0][1]):
            if count > 0:
                jobs.append(future.job(app, {shape: 1}, priority, gang=False))
                jobs[-1].left, jobs[-1].after = count, jobs[0] if app.gang else None
        return jobs

    def _picks(self, app: Application) -> Mapping[tuple[Shape, int], int]:
        """A gang's members, by shape and priority. Most gangs' asks need not be looked at."""
        if app.quorum and app.short and not app.quorum.terms.min_resources:
            if len(app.wanted) == 1:
                return dict.fromkeys(app.wanted, app.missing())
            if app.waiting == app.missing():
                return app.wanted
        self.future.spend(20 + 2 * len(app.asks))
        picks: Counter[tuple[Shape, int]] = Counter()
        for ask, count in choices(self._partition, app)[0].picks:
            picks[ask.shape, ask.priority] += count
        return picks

    def _serve_holders(self) -> None:
        for job in list(self._holders):
            if self._start(job):
                self._holders = dict.fromkeys(each for each in self._holders if each is not job)
                self.future.spend(len(self._holders) // 8)

    def _serve_lines(self) -> None:
        """One start at a time, since each changes the order of the queues."""
        turns = {leaf: self._starts(leaf) for leaf in self._lines}
        ranks = {leaf: self._rank(leaf) for leaf in turns} if len(turns) > 1 else {}
        while turns:
            self.future.spend(len(turns) // 4)
            leaf = min(turns, key=ranks.__getitem__) if len(turns) > 1 else next(iter(turns))
            if not next(turns[leaf], False):
                del turns[leaf]
            elif len(turns) > 1:
                top = leaf.chain[-2:][0]
                ranks.update({each: self._rank(each) for each in turns if top in each.chain})
        for leaf, line in list(self._lines.items()):
            while line and not line[0].left:
                line.popleft()
            if not line:
                del self._lines[leaf]

    def _starts(self, leaf: Queue) -> Iterator[bool]:
        """Yields after each start, and ends when nothing more of the leaf fits."""
        future, free = self.future, self.future.free
        most = leaf.most_holders()
        if self._partition.config.settings.reservation_delay_ns is None:
            most = 0
        most -= sum(job.app.queue is leaf for job in self._holders)
        if most <= 0 and not fits(self._floors[leaf], free):
            return
        for job in islice(filter(attrgetter("left"), self._lines[leaf]), _DEPTH):
            future.steps += 1
            if (most <= 0 and not fits(job.total.need, free)) or job in self._holders:
                continue
            if job.after and job.after.left:
                continue
            while job.left and self._start(job):
                yield True
            if job.left and most > 0 and future.may_hold(job):
                self._holders[job], most = None, most - 1
            if most <= 0 and not fits(self._floors[leaf], free):
                return

    def _start(self, job: Job) -> bool:
        future, first = self.future, next(iter(self._holders.values()), None)
        if not fits(job.total.need, future.free):
            return False
        if first and job not in self._holders and future.delays(job, first):
            return False
        if not future.could_start(job):
            return False
        promises: list[Promised] = []
        for other, promise in self._holders.items():
            if other is not job:
                promises.append(promise or future.promise(other, promises))
                self._holders[other] = promises[-1]
            elif len(self._holders) > 1:
                break  # Of two holders that want the same room, the earlier has it.
        if not future.start(job, promises):
            return False
        # What rules, devices and domains will allow by then is not known.
        known = not any(part.shape.has_vetoes() or part.shape.seated for part in job.parts)
        later = future.now_ns > self._partition.now_ns
        self.starts.setdefault(job.app.seq, future.now_ns if known and later else 0)
        return True

    def _rank(self, leaf: Queue) -> Key:
        """As the queues above it would rank it, for its next job."""
        self.future.spend(2 * len(leaf.chain))
        priority = next((job.priority for job in self._lines[leaf] if job.left), 0)
        bid, priority = bid_rank(priority), own_priority(priority)
        ranks: list[Key] = []
        for queue, parent in zip(leaf.chain, leaf.chain[1:], strict=False):
            settings = queue.settings
            priority = settings.priority_offset + (0 if settings.priority_fence else priority)
            share = queue.share(queue.history or {}), queue.share(self.future.used(queue.quota))
            first = (-priority, share) if parent.settings.sort_by_priority else (share, -priority)
            ranks.append((*first, -queue.backlog, queue.path))
        return -bid, *chain.from_iterable(reversed(ranks))


def _least(jobs: Iterable[Job]) -> Amounts:
    first, *rest = [dict(need) for need in dict.fromkeys(job.total.need for job in jobs)]
    return tuple(
        (name, min([n, *(each.get(name, 0) for each in rest)])) for name, n in first.items()
    )


def _fair_cut(sizes: list[int], most: int) -> int:
    """How many to take from each list at most, so that no more than about `most` are taken."""
    for index, size in enumerate(sorted(sizes)):
        share = most // (len(sizes) - index)
        if size > share:
            return max(1, share)
        most -= size
    return max(sizes, default=0)
