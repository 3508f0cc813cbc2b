"""Looking for the smallest change of each kind with which a waiting job starts."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from corral_core.config.model import INT32_MAX, INT64_MAX, SECOND_NS
from corral_core.messages import Constraints, RuleKind
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.bids import own_priority
from corral_core.objects.lifecycle import STARTING_NS
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.objects.resource import Shape
from corral_core.objects.timers import Timer
from corral_core.planner import fit
from corral_core.planner.choices import in_gang
from corral_core.planner.preemption.preemptors import RETRY_NS
from corral_core.whatif.changes import APPLICATIONS, Change, Dropped, Job, Raised
from corral_core.whatif.checking import Remedy, begin_check
from corral_core.whatif.copy import Copy
from corral_core.whatif.sizing import Sizer

MAX_SPARE_NODES = 64  # Beyond one for each member, for the work that is ahead of it.
_MAX_DROPPED = 8
_MAX_MODELS = 3
_UNLIMITED = INT64_MAX // 2


def job_of(rm_id: str, partition: Partition, app: Application, key: str) -> Job | None:
    """The named ask, or the first that waits. None if there is no such thing."""
    asks = [ask for ask in app.asks.values() if ask.remaining and key in ("", ask.key)]
    if not asks:
        return None
    # An ask that will replace a placeholder waits for the placeholders first.
    awaited = app.placeholders.asked() if app.placeholders else []
    first = min(asks, key=Ask.rank)
    gang = in_gang(app, first) or any(
        not key or each.traits.task_group == first.traits.task_group for each in awaited
    )
    return Job(rm_id, partition.name, app.id, "" if gang and app.gang else first.key)


def remedies(copy: Copy, job: Job) -> Iterator[Remedy]:
    """For a job that still waits in a copy that has nothing left to do at present."""
    return _Search(copy, job).run()


def least(count: int, guess: int, attempt: Callable[[int], Remedy | None]) -> Remedy | None:
    """Of so many ever larger changes, one that works while the one before it does not."""
    if count <= 0:
        return None
    guess = min(max(guess, 0), count - 1)
    found = attempt(guess)
    fails, works, at = (-1, guess, guess - 1) if found else (guess, count - 1, guess + 1)
    if not found and (guess == works or not (found := attempt(works))):
        return None
    while works - fails > 1:
        if better := attempt(at):
            found, works = better, at
        else:
            fails = at
        at = (fails + works) // 2
    return found


class _Need(NamedTuple):
    limit: Raised  # To what the job alone needs, which may be less than it is.
    step: int


class _Search:
    def __init__(self, copy: Copy, job: Job) -> None:
        self._copy, self._job = copy, job
        self._partition, self._app = job.find(copy.scheduler)
        self._sizer = Sizer(self._partition, self._app, job)
        # No change ends a back-off.
        until_ns = self._partition.timers.due_ns(Timer.BACKOFF, self._app) or 0
        self._span_ns = max(0, until_ns - copy.scheduler.now_ns)

    def run(self) -> Iterator[Remedy]:
        # The two that look ahead take longest, so they go on beside the others.
        unaided = begin_check(self._copy, self._job, Change(), self._patience_ns())
        if self._span_ns or self._partition.departures.by_seq:
            unaided = cache(unaided)
            if (found := unaided()) and (self._span_ns or not found.after_ns):
                yield found
                return
        prioritised = self._copy.branch(lambda copy: _Search(copy, self._job)._higher_priority())
        yield from filter(None, self._at_once())
        if found := unaided() or prioritised():
            yield found

    def _at_once(self) -> Iterator[Remedy | None]:
        needs = list(self._needs())
        limits = _raised(needs, 0)
        if limits and (found := self._higher_limits(needs)):
            yield found
            yield from self._less(())
            return
        # If a limit is not all that is in the way, the other changes come on top of raising it.
        yield from self._less(tuple(each for each in limits if each.resource == APPLICATIONS))
        yield from self._without_constraints(Change(limits=limits))
        yield from self._more_nodes(Change(limits=limits))

    def _check(self, change: Change, span_ns: int = 0) -> Remedy | None:
        return begin_check(self._copy, self._job, change, span_ns or self._span_ns)()

    def _patience_ns(self) -> int:
        """Long enough for every delay that the job itself is under."""
        queue = self._app.queue
        delay_ns = max(
            self._span_ns,
            self._partition.config.settings.reservation_delay_ns or 0,
            queue.settings.preemption_delay_ns + RETRY_NS if queue.may_preempt else 0,
            STARTING_NS if fit.out_of_turn(self._app) else 0,
        )
        return delay_ns + SECOND_NS

    def _less(self, limits: tuple[Raised, ...]) -> Iterator[Remedy | None]:
        sizer = self._sizer
        most = sizer.missing - sizer.complete
        if most:

            def attempt(fewer: int) -> Remedy | None:
                return self._check(replace(sizer.with_members(most - fewer), limits=limits))

            yield least(most, most - sizer.most_members(), attempt)
        if change := sizer.smaller():
            yield self._check(replace(change, limits=limits))

    # Limits

    def _needs(self) -> Iterator[_Need]:
        app, members = self._app, self._sizer.members
        right, starting = self._sizer.right(members), app.quotas_to_start()
        for quota in app.quotas:
            where = quota.holder, quota.path, quota.name
            if quota.max_running and not app.started:
                count = quota.running + (quota in starting)
                yield _Need(Raised(*where, APPLICATIONS, quota.max_running, count), 1)
            held = fit.held_against(quota, right)
            # Root's maximum is the sum of the nodes.
            for name, amount in members.total.need if quota is not app.quotas[-1] else ():
                if name in quota.max:
                    after = quota.used.get(name, 0) + held.get(name, 0) + amount
                    limit = Raised(*where, name, quota.max[name], after)
                    yield _Need(limit, -(-amount // members.count))

    def _higher_limits(self, needs: list[_Need]) -> Remedy | None:
        if found := self._check(Change(limits=_raised(needs, 0))):
            return found
        # Work that is ahead of it may have taken the room. Without limits, that shows how much.
        free = Change(limits=tuple(need.limit._replace(after=_UNLIMITED) for need in needs))
        trial = begin_check(self._copy, self._job, free, self._span_ns, exact_use=True)()
        if not (trial and trial.use):
            return None
        tops = [trial.use.get(need.limit[:4], 0) for need in needs]
        steps = max(-((n.limit.after - top) // n.step) for n, top in zip(needs, tops, strict=True))
        return least(
            steps, steps, lambda n: self._check(Change(limits=_raised(needs, n + 1, tops)))
        )

    # Constraints

    def _without_constraints(self, base: Change) -> Iterator[Remedy | None]:
        """Each that is enough by itself, or else a set from which none can be left out."""
        every = tuple(dict.fromkeys(chain(*map(_droppable, self._sizer.members.shapes))))

        def attempt(without: tuple[Dropped, ...]) -> Remedy | None:
            return self._check(replace(base, without=without))

        if not every or not (found := attempt(every)):
            return
        tried = every[:_MAX_DROPPED] if len(every) > 1 else ()
        alone = [remedy for each in tried if (remedy := attempt((each,)))]
        for each in tried if not alone and len(every) > 2 else ():
            if len(rest := tuple(d for d in found.change.without if d != each)) > 1:
                found = attempt(rest) or found
        yield from alone or [found]

    # Nodes

    def _more_nodes(self, base: Change) -> Iterator[Remedy | None]:
        sizer, best = self._sizer, None
        shapes = [shape for shape in sizer.members.shapes if not shape.required_node]
        models = dict(filter(None, (self._model(shape) for shape in shapes[:_MAX_MODELS])))
        if not (models and sizer.complete):
            return
        lacking = max(1, sizer.missing - sizer.most_members(quotas=False))
        for node, slots in models.items():

            def attempt(more: int, like: str = node.id) -> Remedy | None:
                return self._check(replace(base, nodes=more + 1, like_node=like))

            most: int = best.change.nodes - 1 if best else sizer.missing + MAX_SPARE_NODES
            best = least(most, (lacking - 1) // slots, attempt) or best
        yield best

    def _model(self, shape: Shape) -> tuple[Node, int] | None:
        """The node whose twins would be of most use, and how many members one would take."""
        nodes, own = self._partition.nodes, shape.filtered or Constraints()
        columns = nodes.columns()
        rows = np.flatnonzero(nodes.filters.suited(own, columns)).tolist()
        allowed = nodes.filters.allowed(own, columns).tolist()
        near: Mapping[int, int] = Counter()
        domains = [0] * len(allowed)
        if (topology := shape.topology) and topology.levels:
            level = topology.required or topology.levels[-1]
            domains = columns.path(topology.down_to(level)).tolist()
            near = room = Counter[int]()
            for row in rows:
                node = columns.nodes[row]
                room[domains[row]] += node.schedulable and node.slots(shape, node.unused())
        alike: dict[object, int] = {}
        best: tuple[tuple[int, ...], Node] | None = None
        for row in rows:
            node = columns.nodes[row]
            kind = node.layout.model, *node.capacity.items()
            if (slots := alike.get(kind)) is None:
                slots = alike[kind] = node.slots(shape, node.whole())
            worth = min(slots, self._sizer.missing)
            rank = (-near[domains[row]], -worth, not allowed[row], slots)
            if slots and (best is None or (rank, node.id) < (best[0], best[1].id)):
                best = rank, node
        return (best[1], best[0][-1]) if best else None

    # Priority

    def _higher_priority(self) -> Remedy | None:
        own = [own_priority(ask.priority) for ask in self._sizer.asks]
        most, patience_ns = INT32_MAX - max(own), self._patience_ns()

        def attempt(more: int) -> Remedy | None:
            return self._check(Change(priority_raise=more), patience_ns)

        # Where it may not preempt, priority seldom helps, and one try usually shows that.
        if not most or not (self._app.queue.may_preempt or attempt(most)):
            return None
        # Only drawing level with other work, or passing it, makes a difference.
        mine = _offset(self._app.queue)
        gaps = {
            priority + _offset(queue) - mine - start + step
            for queue, priority in _priorities(self._partition)
            for start in {min(own), max(own)}
            for step in (0, 1)
        }
        raises = [*sorted(gap for gap in gaps if 0 < gap < most), most]
        return least(len(raises), 0, lambda index: attempt(raises[index]))


def _raised(needs: list[_Need], steps: int, tops: list[int] | None = None) -> tuple[Raised, ...]:
    """The limits that must rise if so many more members' worth is to fit, up to the tops."""
    found = []
    for index, (limit, step) in enumerate(needs):
        after = min(
            limit.after + steps * step, max(limit.after, tops[index]) if tops else INT64_MAX
        )
        if after > limit.before:
            found.append(limit._replace(after=after))
    return tuple(found)


def _droppable(shape: Shape) -> Iterator[Dropped]:
    if shape.required_node:
        yield Dropped("node", shape.required_node)
    if own := shape.filtered:
        if own.topology:
            yield Dropped("topology", own.topology.name)
        yield from (Dropped("selector", selector.key) for selector in own.selectors)
        if own.class_id:
            yield Dropped("class", str(own.class_id))
        vetoes = (rule for rule in own.rules if rule.kind is not RuleKind.PREFER)
        yield from (Dropped("rule", str(rule.group)) for rule in vetoes)


def _offset(queue: Queue) -> int:
    return sum(each.settings.priority_offset for each in queue.chain)


def _priorities(partition: Partition) -> set[tuple[Queue, int]]:
    return {
        (app.queue, own_priority(priority))
        for app in partition.apps.values()
        for priority in {
            *(a.priority for a in app.allocations.values()),
            *(p for _, p in app.wanted),
        }
    }
