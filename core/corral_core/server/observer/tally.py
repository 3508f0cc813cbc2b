"""The counts that only ever rise. Whatever can be read from the state is not kept here."""

from bisect import bisect_left
from collections import Counter, defaultdict

from corral_core.config.model import SECOND_NS
from corral_core.intake.tenant import Tenant
from corral_core.messages import Allocation
from corral_core.objects.journal import MOVED, Note, Owner, What
from corral_core.objects.states import State
from corral_core.planner.room.costs import unsaved_ns

STEP_BOUNDS_S = (0.0001, 0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)
WAIT_BOUNDS_S = (0.01, 0.1, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14400.0, 86400.0)
_GONE_NS = 600 * SECOND_NS  # How long a queue's counts outlive it, so that the last are scraped.
_OVER = frozenset((State.COMPLETED, State.FAILED))


class Histogram:
    __slots__ = ("bounds", "counts", "sum")

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.sum = 0.0

    def observe(self, value: float, times: int = 1) -> None:
        self.counts[bisect_left(self.bounds, value)] += times
        self.sum += value * times


class QueueTally:
    __slots__ = ("allocated", "ended", "evictions", "lost", "released", "seen_ns", "waits")

    def __init__(self) -> None:
        self.allocated = self.released = self.seen_ns = 0
        self.waits = Histogram(WAIT_BOUNDS_S)
        self.ended: dict[str, int] = {}  # Applications, by state.
        self.evictions: dict[str, int] = {}  # By cause.
        self.lost: dict[str, float] = {}  # Resource-seconds.


class Tally:
    def __init__(self) -> None:
        self.queues: defaultdict[str, QueueTally] = defaultdict(QueueTally)  # By path.
        self.placed = self.released = self.evicted = self.errors = 0
        self.seen: Counter[What] = Counter()  # Apart from asks and allocations.
        self.moves: Counter[str] = Counter()  # By the state that was reached.
        self.error_ns = self.node_rejected_ns = 0  # When the last was.
        self.steps = Histogram(STEP_BOUNDS_S)
        self.placements = Histogram(STEP_BOUNDS_S)
        self.preemptions = Histogram(STEP_BOUNDS_S)

    def stepped(self, seconds: float, placed: int, evicted: bool) -> None:
        self.steps.observe(seconds)
        if placed:
            self.placements.observe(seconds / placed, placed)
        if evicted:
            self.preemptions.observe(seconds)

    def failed(self, now_ns: int) -> None:
        self.errors += 1
        self.error_ns = now_ns

    def count_placed(self, owner: Owner, times: int, asked_ns: int, now_ns: int) -> None:
        if owner.app_id:
            queue = self.queues[owner.queue]
            self.placed += times
            queue.allocated += times
            if asked_ns:
                queue.waits.observe(max(0, now_ns - asked_ns) / SECOND_NS, times)

    def count_ended(self, owner: Owner, times: int) -> None:
        if owner.app_id:
            self.released += times
            self.queues[owner.queue].released += times

    def count(self, tenant: Tenant, note: Note, now_ns: int) -> None:
        """For all but asks, placements, and endings by which no work is lost."""
        if note.allocation is None:
            self._count_other(tenant, note, now_ns)
        elif note.allocation.app_id:
            self._count_loss(note, note.allocation, now_ns)

    def forget_gone_queues(self, present: set[str], now_ns: int) -> None:
        for path, queue in list(self.queues.items()):
            if path in present or not queue.seen_ns:
                queue.seen_ns = now_ns
            elif now_ns - queue.seen_ns > _GONE_NS:
                del self.queues[path]

    def _count_loss(self, note: Note, allocation: Allocation, now_ns: int) -> None:
        what, queue = note.what, self.queues[note.owner.queue]
        if what is What.PREEMPTED or what is What.LOST:
            self.count_ended(note.owner, 1)
        if what is What.EVICTING or what is What.LOST:
            cause = note.name or "node_removed"
            queue.evictions[cause] = queue.evictions.get(cause, 0) + 1
            self.evicted += cause != "placeholder_timeout"
        if (what is What.PREEMPTED or what is What.LOST) and not allocation.traits.placeholder:
            seconds = max(0, unsaved_ns(allocation, now_ns)) / SECOND_NS
            for name, amount in allocation.amounts:
                queue.lost[name] = queue.lost.get(name, 0) + amount * seconds

    def _count_other(self, tenant: Tenant, note: Note, now_ns: int) -> None:
        what, path, state = note.what, note.owner.queue, ""
        self.seen[what] += 1
        if what is MOVED:
            self.moves[note.name] += 1
            state = note.name if note.name in _OVER else ""
        elif what is What.APP_REJECTED:
            # The name is the user's own, and any number of them must not become labels.
            path, partitions = path.lower(), tenant.partitions.values()
            state = State.REJECTED if any(path in p.queues.by_path for p in partitions) else ""
        elif what is What.NODE_REJECTED:
            self.node_rejected_ns = now_ns
        if state:
            ended = self.queues[path].ended
            ended[state] = ended.get(state, 0) + 1
