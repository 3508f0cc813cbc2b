"""When waiting jobs should start: the queues played forward, with all work ending at its limit."""

from bisect import insort
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from heapq import nsmallest
from itertools import chain, groupby, islice
from math import inf
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from corral_core.config.model import INT64_MAX
from corral_core.messages import Amounts
from corral_core.objects.application import Application
from corral_core.objects.columns import Mask
from corral_core.objects.hold import MAINTENANCE
from corral_core.objects.maintenance import window_of
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.objects.quota import Quota
from corral_core.objects.ranking import Key
from corral_core.objects.resource import Shape, Totals, add, fits, slots, summed, times
from corral_core.objects.states import ACCEPTED
from corral_core.planner.members import choices, complete
from corral_core.planner.trial import OverBudgetError

MAX_STEPS = 30_000  # Each takes one or two microseconds.
MAX_COMPARED = 5000  # The applications that came first.
MAX_JOBS = 500  # Of those, the first in line.
_DEPTH = 100  # How many blocked jobs of a leaf are looked past, for one that fits.
_QUICK_STEPS = 100  # A promise that took more is not made again after each backfill.
_MAX_ENDINGS = 5000  # Of running work. The future ends with the last of them.

# A time, and the room that so many allocations of an application then give back on a node.
_Ending = tuple[int, Node, Amounts, Application | None, int]
_Places = list[tuple[Node, Amounts, int]]


class _Pool:
    """The nodes that may have room for asks of one size and class."""

    def __init__(self, need: Amounts, suited: Mask, nodes: Iterable[Node]) -> None:
        self.need = need
        self.suited = suited
        self.nodes = dict.fromkeys(nodes)
        self.seen = 0  # How many endings it has caught up with.
        self.most: float | None = None


class _Part(NamedTuple):
    shape: Shape
    number: int
    pool: _Pool


class _Job:
    """A gang, or equal asks that start one by one."""

    def __init__(self, app: Application, parts: list[_Part], priority: int, gang: bool) -> None:
        limits = [part.shape.limit_ns for part in parts]
        need = summed(*(times(part.shape.need, part.number) for part in parts))
        self.app = app
        self.parts = parts
        self.total = Shape(need, limit_ns=min(limits) and max(limits))
        self.priority = priority
        self.gang = gang
        self.left = 1  # How often it has yet to start.
        self.after: _Job | None = None  # The gang of which it is an extra.


class _Promise(NamedTuple):
    start_ns: int  # 0 if it is not known.
    spare: dict[Node, Totals]  # What work that outlasts the start may still take on held nodes.
    extra: Totals | None  # The same in the whole cluster, which is quicker to check.
    quota: _Job | None  # Whose quota is held.
    steps: int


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
        self.future = _Future(partition, MAX_STEPS)
        self._partition = partition
        self._lines: dict[Queue, deque[_Job]] = {}
        self._floors: dict[Queue, Amounts] = {}  # No job of the line needs less.
        # A promise is made only once later work has room that it might have to leave alone.
        self._holders: dict[_Job, _Promise | None] = {}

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
            apps = filter(attrgetter("waiting"), leaf.apps.values())
            waiting[leaf] = dict.fromkeys(islice(apps, 1 + MAX_COMPARED // len(leaves)))
            self.future.spend(2 + len(waiting[leaf]) // 2)
        holders = {hold.app: None for hold in holds if hold.app.waiting}
        for app in holders:
            waiting[app.queue][app] = None
        most = _fair_cut([len(each) for each in waiting.values()], MAX_JOBS)
        for leaf, each in waiting.items():
            line: deque[_Job] = deque()
            for app in nsmallest(most, each, key=attrgetter("lane.key")):
                jobs[app] = self._jobs(app)
                line.extend(jobs[app])
            if line:
                self._lines[leaf], self._floors[leaf] = line, _least(line)
        for app in holders:
            self._holders.update(dict.fromkeys(jobs.get(app, [])[:1]))

    def _jobs(self, app: Application) -> list[_Job]:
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
        most = 1 if leaf.settings.reservation_jobs is None else leaf.settings.reservation_jobs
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

    def _start(self, job: _Job) -> bool:
        future, first = self.future, next(iter(self._holders.values()), None)
        if not fits(job.total.need, future.free):
            return False
        if first and job not in self._holders and future.delays(job, first):
            return False
        if not future.could_start(job):
            return False
        promises: list[_Promise] = []
        for other, promise in self._holders.items():
            if other is not job:
                promises.append(promise or future.promise(other, promises))
                self._holders[other] = promises[-1]
            elif len(self._holders) > 1:
                break  # Of two holders that want the same room, the earlier has it.
        if not future.start(job, promises):
            return False
        # What rules will allow by then is not known.
        known = not any(part.shape.has_vetoes() for part in job.parts)
        later = future.now_ns > self._partition.now_ns
        self.starts.setdefault(job.app.seq, future.now_ns if known and later else 0)
        return True

    def _rank(self, leaf: Queue) -> Key:
        """As the queues above it would rank it, for its next job."""
        self.future.spend(2 * len(leaf.chain))
        priority = next((job.priority for job in self._lines[leaf] if job.left), 0)
        ranks: list[Key] = []
        for queue, parent in zip(leaf.chain, leaf.chain[1:], strict=False):
            settings = queue.settings
            priority = settings.priority_offset + (0 if settings.priority_fence else priority)
            share = queue.share(queue.history or {}), queue.share(self.future.used(queue.quota))
            first = (-priority, share) if parent.settings.sort_by_priority else (share, -priority)
            ranks.append((*first, -queue.backlog, queue.path))
        return tuple(chain.from_iterable(reversed(ranks)))


def _least(jobs: Iterable[_Job]) -> Amounts:
    first, *rest = [dict(need) for need in {job.total.need for job in jobs}]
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


class _Future:
    """Nodes and quotas as they will be. It changes only copies."""

    def __init__(self, partition: Partition, budget: int) -> None:
        self.now_ns = partition.now_ns
        self.steps = 0
        self.started = 0
        self.free = dict(partition.nodes.capacity)  # Under root's maximum.
        add((self.free,), partition.queues.root.quota.used.items(), -1)
        self._budget = budget
        self._partition = partition
        self._columns = partition.nodes.columns()
        self._rooms: dict[Node, Totals] = {}
        self._used: dict[Quota, Totals] = {}
        self._running: dict[Quota, int] = {}
        self._members: dict[Application, int] = {}  # Those that have yet to end.
        self._begun: set[Application] = set()
        self._pools: dict[Hashable, _Pool] = {}
        self._endings: list[_Ending] = []
        self._ended = 0  # How many of those have passed.
        self._horizon_ns = INT64_MAX
        self._load_endings()
        self._end_until(self.now_ns)

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > self._budget:
            raise OverBudgetError

    def job(self, app: Application, shapes: Mapping[Shape, int], priority: int, gang: bool) -> _Job:
        parts = [_Part(shape, number, self._pool(shape)) for shape, number in shapes.items()]
        parts.sort(key=lambda part: (not part.shape.required_node, -part.shape.weight))
        return _Job(app, parts, priority, gang)

    def advance(self) -> bool:
        """Moves on to the next time at which room comes free. False if none is known."""
        if self._ended == len(self._endings) or self._endings[self._ended][0] >= self._horizon_ns:
            return False
        self.now_ns, before = self._endings[self._ended][0], self._ended
        self._end_until(self.now_ns)
        self.spend(8 + 3 * (self._ended - before))
        return True

    def used(self, quota: Quota) -> Totals:
        if quota not in self._used:
            self._used[quota] = dict(quota.used)
        return self._used[quota]

    def has_room(self, pool: _Pool) -> bool:
        """Brings the pool up to date, as far as its first node."""
        if pool.seen < self._ended:
            self.spend(self._ended - pool.seen)
            for _, node, *_ in self._endings[pool.seen : self._ended]:
                if self._suits(pool, node) and fits(pool.need, self._room(node)):
                    pool.nodes[node] = None
            pool.seen = self._ended
        while pool.nodes and not fits(pool.need, self._room(node := next(iter(pool.nodes)))):
            del pool.nodes[node]
        return bool(pool.nodes)

    def delays(self, job: _Job, promise: _Promise) -> bool:
        """True only if it is sure to."""
        limit_ns = job.total.limit_ns
        if promise.extra is None or 0 < limit_ns <= promise.start_ns - self.now_ns:
            return False
        return not fits(job.total.need, promise.extra)

    def could_start(self, job: _Job) -> bool:
        """A quick look, which leaves holds out."""
        self.spend(4)
        return self.has_room(job.parts[0].pool) and self._has_slot(job) and not self._lacks(job)

    def may_hold(self, job: _Job) -> bool:
        self.spend(4)
        if not (self._has_slot(job) and all(q.could_admit(job.total) for q in job.app.quotas)):
            return False
        if not _holds_quota(job) and self._lacks(job, job.app.quotas[:-1]):
            return False
        return all(self._most(part.pool) >= part.number for part in job.parts)

    def _most(self, pool: _Pool) -> float:
        """How many its nodes could take, were they empty."""
        if pool.most is None:
            self.spend(15 + len(pool.suited) // 64)
            each = [self._columns.reachable(name)[pool.suited] // n for name, n in pool.need]
            pool.most = float(np.minimum.reduce(each).sum(dtype=float))
        return pool.most

    def start(self, job: _Job, promises: Sequence[_Promise]) -> bool:
        """Starts it once, if that delays none of these."""
        app, limit_ns = job.app, job.total.limit_ns
        end_ns = self.now_ns + limit_ns if limit_ns else inf
        binding = [promise for promise in promises if end_ns > promise.start_ns]
        held = [promise.quota for promise in binding if promise.quota]
        if held and self._lacks(job, app.quotas[:-1], held):
            return False
        spare = [promise.spare for promise in binding]

        def usable(node: Node) -> Totals:
            room = self._room(node)
            for each in spare:
                if node in each:
                    room = {name: min(n, each[node].get(name, 0)) for name, n in room.items()}
            return {} if self._closed(node, end_ns, job) else room

        def order(pool: _Pool) -> Iterable[Node]:
            self.has_room(pool)
            if not promises:
                return pool.nodes
            self.spend(len(pool.nodes) * len(promises) // 2)
            return sorted(pool.nodes, key=lambda node: any(node in p.spare for p in promises))

        places = self._pack(job, order, usable)
        if places is None:
            return False
        for node, amounts, count in places:
            add([self._room(node), *(each[node] for each in spare if node in each)], amounts, -1)
            if limit_ns:
                ending = self.now_ns + limit_ns, node, amounts, app, count
                insort(self._endings, ending, self._ended, key=itemgetter(0))
        add([self.used(quota) for quota in app.quotas], job.total.need, 1)
        extras = [promise.extra for promise in binding if promise.extra is not None]
        add([self.free, *extras], job.total.need, -1)
        self.started += 1
        if app.state is ACCEPTED and app not in self._begun:
            self._begun.add(app)
            self._count_running(app.quotas_to_start(), 1)
        job.left -= 1
        self.spend(20 + 3 * len(places))
        return True

    def promise(self, job: _Job, others: Sequence[_Promise]) -> _Promise:
        """The first time at which it fits, on nodes that the others do not hold."""
        before, quota = self.steps, job if _holds_quota(job) else None
        if self._lacks(job, job.app.quotas[:-1]):
            return _Promise(self._quota_start_ns(job), {}, None, quota, self.steps - before)
        taken = {node for other in others for node in other.spare}
        for _, number, pool in job.parts if taken else ():
            self.spend(len(taken))
            lost = (slots(pool.need, node.reachable) for node in taken if self._suits(pool, node))
            if self._most(pool) - sum(lost) < number:
                return _Promise(0, {}, None, None, self.steps - before)
        then: dict[Node, Totals] = {}
        extra = dict(self.free)
        add((extra,), job.total.need, -1)
        start_ns, places = self._earliest(job, taken, then, extra)
        for node, amounts, _ in places:
            add((then[node],), amounts, -1)
        spare = {node: then[node] for node, *_ in places}
        return _Promise(start_ns, spare, extra if start_ns else None, quota, self.steps - before)

    def _earliest(
        self, job: _Job, taken: set[Node], then: dict[Node, Totals], extra: Totals
    ) -> tuple[int, _Places]:
        """Fills `then` with the nodes' room at that time, and adds what has ended to `extra`."""
        short: Counter[_Pool] = Counter()
        for part in job.parts:
            short[part.pool] += part.number
        # Room that is busy until the start anyway is taken first, which leaves the rest to others.
        busy: dict[Node, None] = {}

        def count(node: Node, sign: int) -> None:
            for pool in short:
                if self._suits(pool, node):
                    short[pool] -= sign * slots(pool.need, then[node])

        def meet(node: Node) -> bool:
            self.spend(3 * len(short))
            if node not in then and node not in taken and not self._closed(node, inf, job):
                then[node] = dict(self._room(node))
                count(node, 1)
            return node in then

        def order(pool: _Pool) -> Iterable[Node]:
            return (node for node in {**busy, **then} if self._suits(pool, node))

        for pool in short:
            for node in list(pool.nodes) if self.has_room(pool) else ():
                meet(node)
        start_ns = self.now_ns
        for end_ns, endings in groupby(self._coming(), itemgetter(0)):
            if max(short.values()) <= 0 and (places := self._pack(job, order, then.__getitem__)):
                return start_ns, places
            start_ns = end_ns
            for _, node, amounts, *_ in endings:
                add((extra,), amounts, 1)
                if meet(node):
                    count(node, -1)
                    add((then[node],), amounts, 1)
                    count(node, 1)
                    busy[node] = None
        if places := self._pack(job, order, then.__getitem__):
            return start_ns, places
        # It waits for work without a limit, and meanwhile keeps all that it could use.
        busy.clear()
        return 0, self._pack(job, order, attrgetter("reachable"), whole=False) or []

    def _coming(self) -> Iterator[_Ending]:
        return map(self._endings.__getitem__, range(self._ended, len(self._endings)))

    def _pack(
        self,
        job: _Job,
        order: Callable[[_Pool], Iterable[Node]],
        room_of: Callable[[Node], Totals],
        *,
        whole: bool = True,
    ) -> _Places | None:
        """Each member on the first node that has room."""
        places: _Places = []
        rooms: dict[Node, Totals] = {}
        for shape, left, pool in job.parts:
            for node in order(pool):
                self.spend(2)
                room = rooms[node] if node in rooms else room_of(node)
                if count := min(left, slots(shape.need, room)):
                    places.append((node, times(shape.need, count), count))
                    if len(job.parts) > 1:
                        rooms[node] = dict(room)
                        add((rooms[node],), shape.need, -count)
                    if not (left := left - count):
                        break
            if left and whole:
                return None
        return places

    def _quota_start_ns(self, job: _Job) -> int:
        used = {quota: dict(self.used(quota)) for quota in job.app.quotas[:-1] if quota.max}
        for end_ns, _, amounts, app, _ in self._coming():
            self.spend(3)
            add([used[quota] for quota in app.quotas if quota in used] if app else (), amounts, -1)
            if all(_admits(quota, totals, job.total) for quota, totals in used.items()):
                return end_ns
        return 0

    def _lacks(
        self, job: _Job, quotas: Sequence[Quota] | None = None, held: Sequence[_Job] = ()
    ) -> bool:
        for quota in job.app.quotas if quotas is None else quotas:
            if quota.max:
                used = dict(self.used(quota)) if held else self.used(quota)
                for other in held:
                    add((used,) if quota in other.app.quotas else (), other.total.need, 1)
                if not _admits(quota, used, job.total):
                    return True
        return False

    def _has_slot(self, job: _Job) -> bool:
        app = job.app
        if app.state is not ACCEPTED or app in self._begun:
            return True
        return not any(
            0 < quota.max_running <= self._running.get(quota, quota.running)
            for quota in app.quotas_to_start()
        )

    def _count_running(self, quotas: Iterable[Quota], more: int) -> None:
        for quota in quotas:
            if quota.max_running:
                self._running[quota] = self._running.get(quota, quota.running) + more

    def _room(self, node: Node) -> Totals:
        if node not in self._rooms:
            self._rooms[node] = node.unused()
        return self._rooms[node]

    def _suits(self, pool: _Pool, node: Node) -> bool:
        return bool(pool.suited[self._columns.row[node.id]])

    def _closed(self, node: Node, end_ns: float, job: _Job) -> bool:
        """Whether maintenance keeps work that runs until then off the node."""
        window = node.holds and window_of(node)
        if not window or job.parts[0].shape.required_node == node.id:
            return False
        return end_ns > window[0] and not 0 < window[1] <= self.now_ns

    def _pool(self, shape: Shape) -> _Pool:
        class_id = shape.filtered.class_id if shape.filtered else 0
        name, columns = (shape.need, shape.required_node, class_id), self._columns
        if name not in self._pools:
            among = columns.schedulable
            if shape.required_node:
                among = np.arange(len(among)) == columns.row.get(shape.required_node, -1)
            if class_id:
                among = among & self._partition.nodes.filters.predicate_class(class_id).passes(
                    columns
                )
            suited = np.zeros(len(among), bool)
            suited[columns.having(columns.reachable, shape.need, among)] = True
            rows = columns.having(columns.unused, shape.need, among).tolist()
            self._pools[name] = _Pool(shape.need, suited, (columns.nodes[row] for row in rows))
            self.spend(15 + len(among) // 256 + len(rows) // 8)
        return self._pools[name]

    def _load_endings(self) -> None:
        """Work that is leaving counts as gone. Work that has overrun never ends."""
        partition, endings = self._partition, self._endings
        nodes, apps, going = partition.nodes.by_id, partition.apps, partition.departures.by_seq
        for leaving in islice(going.values(), _MAX_ENDINGS):
            if leaving.deadline_ns and not leaving.stuck:
                old = leaving.allocation
                endings.append((self.now_ns, nodes[old.node_id], old.amounts, apps[old.app_id], 0))
        for end_ns, allocations in partition.endings:
            for each in islice(allocations, _MAX_ENDINGS) if end_ns > self.now_ns else ():
                if each.seq not in going:
                    app = apps.get(each.app_id)
                    endings.append((end_ns, nodes[each.node_id], each.amounts, app, 1))
            if len(endings) >= _MAX_ENDINGS:
                self._horizon_ns = end_ns + 1
                break
        self.steps += len(endings) // 2
        for row in self._columns.held.nonzero()[0].tolist():
            node = self._columns.nodes[row]
            if any(claim.purpose is MAINTENANCE for claim in node.holds):
                window = window_of(node)
                if window and window[1]:
                    endings.append((window[1], node, (), None, 0))
        endings.sort(key=itemgetter(0))

    def _end_until(self, now_ns: int) -> None:
        while self._ended < len(self._endings) and self._endings[self._ended][0] <= now_ns:
            _, node, amounts, app, count = self._endings[self._ended]
            self._ended += 1
            add((self._room(node),), amounts, 1)
            if app:
                add([self.used(quota) for quota in app.quotas], amounts, -1)
                add((self.free,), amounts, 1)
                left = self._members.get(app, len(app.allocations) + app.waiting) - count
                self._members[app] = left
                if count and not left:
                    self._count_running(app.quotas, -1)


def _holds_quota(job: _Job) -> bool:
    return job.gang or job.app.queue.settings.reservation_quota


def _admits(quota: Quota, used: Totals, shape: Shape) -> bool:
    most, otherwise = quota.max, quota.otherwise
    return all(used.get(name, 0) + n <= most.get(name, otherwise) for name, n in shape.need)
