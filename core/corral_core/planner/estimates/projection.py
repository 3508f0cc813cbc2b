"""The cluster as it would be, moved on from one end of a run-time limit to the next."""

from bisect import insort
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from math import inf
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from corral_core.config.model import INT64_MAX
from corral_core.messages import Amounts
from corral_core.objects.application import Application
from corral_core.objects.hold import MAINTENANCE
from corral_core.objects.maintenance import window_of
from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import Mask
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Shape, Totals, add, fits, slots, summed, times
from corral_core.objects.states import ACCEPTED
from corral_core.planner.holding.eligibility import holds_quota
from corral_core.planner.trial import OverBudgetError

_MAX_ENDINGS = 5000  # Of running work. The future ends with the last of them.

# A time, and the room that so many allocations of an application then give back on a node.
_Ending = tuple[int, Node, Amounts, Application | None, int]
_Places = list[tuple[Node, Amounts, int]]


class Pool:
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
    pool: Pool


class Job:
    """A gang, or equal asks that start one by one."""

    def __init__(self, app: Application, parts: list[_Part], priority: int, gang: bool) -> None:
        limits = [part.shape.limit_ns for part in parts]
        need = summed(*(times(part.shape.need, part.number) for part in parts))
        self.app = app
        self.parts = parts
        self.total = Shape(need, limit_ns=min(limits) and max(limits))
        self.priority = priority
        self.gang = gang
        self.holds_quota = holds_quota(app, gang=gang)
        self.left = 1  # How often it has yet to start.
        self.after: Job | None = None  # The gang of which it is an extra.


class Promised(NamedTuple):
    start_ns: int  # 0 if it is not known.
    spare: dict[Node, Totals]  # What work that outlasts the start may still take on held nodes.
    extra: Totals | None  # The same in the whole cluster, which is quicker to check.
    quota: Job | None  # Whose quota is held.
    steps: int


class Projection:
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
        self._pools: dict[Hashable, Pool] = {}
        self._endings: list[_Ending] = []
        self._ended = 0  # How many of those have passed.
        self._horizon_ns = INT64_MAX
        self._load_endings()
        self._end_until(self.now_ns)

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > self._budget:
            raise OverBudgetError

    def job(self, app: Application, shapes: Mapping[Shape, int], priority: int, gang: bool) -> Job:
        parts = [_Part(shape, number, self._pool(shape)) for shape, number in shapes.items()]
        parts.sort(key=lambda part: (not part.shape.required_node, -part.shape.weight))
        return Job(app, parts, priority, gang)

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

    def has_room(self, pool: Pool) -> bool:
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

    def delays(self, job: Job, promise: Promised) -> bool:
        """True only if it is sure to."""
        limit_ns = job.total.limit_ns
        if promise.extra is None or 0 < limit_ns <= promise.start_ns - self.now_ns:
            return False
        return not fits(job.total.need, promise.extra)

    def could_start(self, job: Job) -> bool:
        """A quick look, which leaves holds out."""
        self.spend(4)
        return self.has_room(job.parts[0].pool) and self._has_slot(job) and not self._lacks(job)

    def may_hold(self, job: Job) -> bool:
        self.spend(4)
        if not (self._has_slot(job) and all(q.could_admit(job.total) for q in job.app.quotas)):
            return False
        if not job.holds_quota and self._lacks(job, job.app.quotas[:-1]):
            return False
        return all(self._most(part.pool) >= part.number for part in job.parts)

    def _most(self, pool: Pool) -> float:
        """How many its nodes could take, were they empty."""
        if pool.most is None:
            self.spend(15 + len(pool.suited) // 64)
            each = [self._columns.reachable(name)[pool.suited] // n for name, n in pool.need]
            pool.most = float(np.minimum.reduce(each).sum(dtype=float))
        return pool.most

    def start(self, job: Job, promises: Sequence[Promised]) -> bool:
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

        def order(pool: Pool) -> Iterable[Node]:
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

    def promise(self, job: Job, others: Sequence[Promised]) -> Promised:
        """The first time at which it fits, on nodes that the others do not hold."""
        before, quota = self.steps, job if job.holds_quota else None
        if self._lacks(job, job.app.quotas[:-1]):
            return Promised(self._quota_start_ns(job), {}, None, quota, self.steps - before)
        taken = {node for other in others for node in other.spare}
        for _, number, pool in job.parts if taken else ():
            self.spend(len(taken))
            lost = (slots(pool.need, node.reachable) for node in taken if self._suits(pool, node))
            if self._most(pool) - sum(lost) < number:
                return Promised(0, {}, None, None, self.steps - before)
        then: dict[Node, Totals] = {}
        extra = dict(self.free)
        add((extra,), job.total.need, -1)
        start_ns, places = self._earliest(job, taken, then, extra)
        for node, amounts, _ in places:
            add((then[node],), amounts, -1)
        spare = {node: then[node] for node, *_ in places}
        return Promised(start_ns, spare, extra if start_ns else None, quota, self.steps - before)

    def _earliest(
        self, job: Job, taken: set[Node], then: dict[Node, Totals], extra: Totals
    ) -> tuple[int, _Places]:
        """Fills `then` with the nodes' room at that time, and adds what has ended to `extra`."""
        short: Counter[Pool] = Counter()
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

        def order(pool: Pool) -> Iterable[Node]:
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
        job: Job,
        order: Callable[[Pool], Iterable[Node]],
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

    def _quota_start_ns(self, job: Job) -> int:
        used = {quota: dict(self.used(quota)) for quota in job.app.quotas[:-1] if quota.max}
        for end_ns, _, amounts, app, _ in self._coming():
            self.spend(3)
            add([used[quota] for quota in app.quotas if quota in used] if app else (), amounts, -1)
            if all(_admits(quota, totals, job.total) for quota, totals in used.items()):
                return end_ns
        return 0

    def _lacks(
        self, job: Job, quotas: Sequence[Quota] | None = None, held: Sequence[Job] = ()
    ) -> bool:
        for quota in job.app.quotas if quotas is None else quotas:
            if quota.max:
                used = dict(self.used(quota)) if held else self.used(quota)
                for other in held:
                    add((used,) if quota in other.app.quotas else (), other.total.need, 1)
                if not _admits(quota, used, job.total):
                    return True
        return False

    def _has_slot(self, job: Job) -> bool:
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

    def _suits(self, pool: Pool, node: Node) -> bool:
        return bool(pool.suited[self._columns.row[node.id]])

    def _closed(self, node: Node, end_ns: float, job: Job) -> bool:
        """Whether maintenance keeps work that runs until then off the node."""
        window = node.holds and window_of(node)
        if not window or job.parts[0].shape.required_node == node.id:
            return False
        return end_ns > window[0] and not 0 < window[1] <= self.now_ns

    def _pool(self, shape: Shape) -> Pool:
        fixed = shape.filtered.fixed() if shape.filtered else None
        name, columns = (shape.need, shape.required_node, fixed), self._columns
        if name not in self._pools:
            among = self._partition.nodes.open_to(shape)
            if fixed:
                among = among & self._partition.nodes.filters.wanted(fixed).passes(columns)
            suited = np.zeros(len(among), bool)
            suited[columns.having(columns.reachable, shape.need, among)] = True
            rows = columns.having(columns.unused, shape.need, among).tolist()
            self._pools[name] = Pool(shape.need, suited, (columns.nodes[row] for row in rows))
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


def _admits(quota: Quota, used: Totals, shape: Shape) -> bool:
    most, otherwise = quota.max, quota.otherwise
    return all(used.get(name, 0) + n <= most.get(name, otherwise) for name, n in shape.need)
