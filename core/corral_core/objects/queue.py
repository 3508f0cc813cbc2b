"""A queue: its totals, its priority, and the fair order of its children."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING

from corral_core.config import queue_settings
from corral_core.config.model import INT32_MAX, INT32_MIN, QueueConfig, SortPolicy
from corral_core.config.properties import partition_settings
from corral_core.messages import Traits
from corral_core.objects.bids import bid_of, bid_rank, own_priority, with_bid
from corral_core.objects.order.waiting import Gate, Line
from corral_core.objects.quota import Holder, Quota
from corral_core.objects.ranking import Key, Peak, Ranking
from corral_core.objects.resource import Shape, Totals, lacking, total

if TYPE_CHECKING:
    from corral_core.objects.application import Application
    from corral_core.objects.hold import Hold


class Queue:
    """A reload can turn a leaf into a parent or back, so any queue may have both applications
    and children until the ones that it should not have are gone."""

    __slots__ = (
        "_busy", "_entitled", "_moved", "_place", "_priorities", "_ranked", "_stale", "_urgency",
        "accepted", "apps", "asks", "backlog", "chain", "children", "config", "draining", "eased",
        "history", "hold_slots", "holders", "line", "managed", "market", "may_preempt", "parent",
        "path", "priority", "quota", "quotas", "root", "settings", "starting", "state_aware",
        "used_totals", "wanted",
    )  # fmt: skip

    def __init__(
        self, config: QueueConfig, parent: "Queue | None", managed: bool, eased: dict[Gate, None]
    ) -> None:
        self.config = config
        self.parent = parent
        self.managed = managed
        self.draining = False
        self.path: str = f"{parent.path}.{config.name}" if parent else config.name
        self.chain: tuple[Queue, ...] = (self, *parent.chain) if parent else (self,)
        self.root = self.chain[-1]
        self._ranked = self.chain[:-1]  # Root has no rivals.
        self.children: dict[str, Queue] = {}
        self.apps: dict[str, Application] = {}
        self.asks = 0  # Of root only: all in the partition.
        # Decayed resource-seconds, if its parent orders by those.
        self.history: dict[str, float] | None = None
        self.eased = eased

    def reset(self) -> None:
        """Forgets all that follows from the config and the applications, which then join anew.

        A new queue is of no use before this.
        """
        self.quota = Quota(Holder.QUEUE, "", self.path, self.eased)
        self.quotas = tuple([queue.quota for queue in self.chain])
        self.used_totals = tuple([quota.used for quota in self.quotas])
        remembers = self.parent and self.parent.settings.half_life_ns
        self.history = (self.history or {}) if remembers else None
        self.adopt(self.config)
        # The sum of all amounts that are pending below it, which is all that order needs.
        self.backlog = 0
        self.wanted: dict[Shape, int] = {}  # By its own applications.
        self.priority: int | None = None  # None while nothing is pending.
        self._urgency = -INT32_MIN  # The same, as it sorts.
        self.line = Line(self.wake)
        self._priorities = Peak()  # Of its applications and children.
        # The places of the children that may have something to try, in order. A list, since moving
        # one reads half as many others as in a heap.
        self._busy: list[Key] = []
        self._place: Key | None = None  # Its own, in its parent's. It ends with the queue.
        self._stale: set[Queue] = set()  # Children whose place may have changed.
        self._moved: set[Queue] = self.parent._stale if self.parent else set()
        # The applications that hold room as its first blocked jobs, and the way to join them.
        self.holders: dict[Application, dict[Hold, None]] = {}
        self.hold_slots = Gate(lambda _: self.has_hold_slot(), self.eased, by_size=True)
        # For stateaware order only.
        self.accepted: Ranking[Application] = Ranking()
        self.starting: dict[Application, None] = {}

    def adopt(self, config: QueueConfig) -> None:
        self.config = config
        self.settings = queue_settings(config.properties)
        if self.parent and self.parent.settings.max_bid < self.settings.max_bid:
            # Also for a queue that a rule creates, which inherits no properties.
            self.settings = replace(self.settings, max_bid=self.parent.settings.max_bid)
        self.state_aware = self.settings.sort_policy is SortPolicy.STATE_AWARE
        self.quota.max, self.quota.max_running = config.max, config.max_applications
        # What a share is measured against: the guarantee, else the nearest max.
        self._entitled: Totals = {}
        guaranteed = False
        for queue in reversed(self.chain):
            self._entitled.update(queue.config.max)
            guaranteed = guaranteed or bool(queue.config.guaranteed)
        self._entitled.update(config.guaranteed)
        parent = self.parent
        self.market: bool = (parent or partition_settings(config.properties)).market
        self.may_preempt = self.market or self.settings.priority_preemption or guaranteed

    def ranked(self, priority: int, traits: Traits) -> int:
        """The priority that an ask waits with here."""
        return with_bid(priority, bid_of(traits, self.settings)) if self.market else priority

    def top_bid(self) -> int:
        """The `bid_rank` of the highest bid among its own applications' waiting asks."""
        return bid_rank(self._priorities.top or 0)

    @property
    def seq(self) -> str:
        """Orders its timers."""
        return self.path

    def excess(self) -> Totals:
        """How far it is over its maximum, leaving out what has been told to go."""
        quota = self.quota
        staying = ((name, used - quota.leaving.get(name, 0)) for name, used in quota.used.items())
        return dict(lacking([pair for pair in staying if pair[0] in quota.max], quota.max))

    def most_holders(self) -> int:
        """How many of its blocked jobs count as the first."""
        most = self.settings.reservation_jobs
        return 1 if most is None else most

    def has_hold_slot(self) -> bool:
        return len(self.holders) < self.most_holders()

    def next_starter(self) -> "Application | None":
        """The one Accepted application that stateaware order lets start."""
        return None if self.starting else self.accepted.first

    def swap_priority(self, old: int | None, new: int | None) -> None:
        """An application or child changed its priority."""
        if not self._priorities.swap(old, new):
            return
        shown = self._priorities.top
        if shown is not None:
            settings, shown = self.settings, own_priority(shown) if self.market else shown
            shown = settings.priority_offset + (0 if settings.priority_fence else shown)
            shown = max(INT32_MIN, min(INT32_MAX, shown))
        if shown != self.priority:
            old, self.priority = self.priority, shown
            self._urgency = -(INT32_MIN if shown is None else shown)
            if self.parent:
                self.parent.swap_priority(old, shown)

    def want(self, shape: Shape, more: int) -> None:
        """One of its applications waits for more, or fewer, of the shape."""
        wanted = self.wanted
        if count := wanted.get(shape, 0) + more:
            wanted[shape] = count
        else:
            wanted.pop(shape, None)
        more *= shape.weight
        for queue in self._ranked:
            queue.backlog += more
            queue._moved.add(queue)

    def pending(self) -> Totals:
        return total(self.wanted_below())

    def touch(self) -> None:
        """Its usage changed, and so did that of its ancestors."""
        for queue in self._ranked:
            queue._moved.add(queue)

    def touch_busy(self) -> None:
        """The cluster's capacity changed, and with it any share."""
        for *_, child in self._busy:
            self._stale.add(child)
            child.touch_busy()

    def wake(self) -> None:
        queue, parent = self, self.parent
        while parent and not queue._place:
            queue._line_up(parent)
            queue, parent = parent, parent.parent

    def forget(self, child: "Queue") -> None:
        del self.children[child.config.name]
        child._step_out(self)
        self._stale.discard(child)

    def unrivalled(self) -> bool:
        """Whether no other queue has anything to try, whatever this one's share becomes."""
        queue = self.parent
        while queue and len(queue._busy) == 1 and not queue.apps:
            queue = queue.parent
        return queue is None

    def first_line(self) -> Line | None:
        """The line whose turn it is, depth first."""
        if self.market:
            found = self._highest_bidder()
            return found[1] if found else None
        queue = self
        while not (queue.apps and (queue.line.ready.first or queue.line.stirred.first)):
            busy = queue._busy
            if len(busy) > 1:  # An only one needs no true place.
                for moved in queue._stale:
                    if moved._place:
                        moved._line_up(queue)
                queue._stale.clear()
            if busy:
                queue = busy[0][-1]
            elif queue.parent and queue is not self:
                queue._step_out(queue.parent)
                queue = queue.parent
            else:
                return None
        return queue.line

    def _highest_bidder(self) -> tuple[int, Line] | None:
        """The line whose next application bids most. The order of the queues decides a tie."""
        line, best = self.line, None
        if lane := line.ready.first:
            best = bid_rank(-lane.key[0]), line
        if ward := line.stirred.first:
            best = max(best[0] if best else 0, bid_rank(-ward.cursor[0][0])), line
        for moved in self._stale:
            if moved._place:
                moved._line_up(self)
        self._stale.clear()
        for *_, child in self._busy.copy():
            if (found := child._highest_bidder()) is None:
                child._step_out(self)
            elif not best or found[0] > best[0]:
                best = found
        return best

    def wanted_below(self) -> Iterator[tuple[Shape, int]]:
        yield from self.wanted.items()
        for child in self.children.values():
            if child.backlog:
                yield from child.wanted_below()

    def share(self, amounts: Mapping[str, float]) -> float:
        entitled, cluster, share = self._entitled, self.root.quota.max, 0.0
        for name in amounts:
            if name not in entitled:
                part = amounts[name] / cluster.get(name, inf)
            else:
                part = amounts[name] / entitled[name] if entitled[name] else 1.0
            if part > share:
                share = part
        return share

    def _line_up(self, parent: "Queue") -> None:
        """Takes its place among the busy children, or moves to its new one."""
        share: float | tuple[float, float] = self.share(self.quota.used)
        if self.history is not None:
            share = self.share(self.history), self.share(self.quota.used)
        busy = parent._busy
        if old := self._place:
            del busy[0 if busy[0] is old else bisect_left(busy, old)]
        # A queue with more pending in every type also has the larger sum, and sums always compare.
        if parent.settings.sort_by_priority:
            self._place = self._urgency, share, -self.backlog, self.path, self
        else:
            self._place = share, self._urgency, -self.backlog, self.path, self
        insort(busy, self._place)

    def _step_out(self, parent: "Queue") -> None:
        if self._place:
            del parent._busy[bisect_left(parent._busy, self._place)]
            self._place = None
