"""An application: its asks and allocations, and its place in its queue."""

from collections import Counter
from collections.abc import Iterable, Mapping

from corral_core.config.model import INT32_MIN, SECOND_NS, SortPolicy
from corral_core.messages import Allocation, Brake
from corral_core.objects.ask import INDEX_SEPARATOR, Ask, Gang, Run
from corral_core.objects.departures import Leaving
from corral_core.objects.history import Spent
from corral_core.objects.hold import Hold
from corral_core.objects.journal import Owner
from corral_core.objects.order.waiting import Entry, Gate, Lane, Line
from corral_core.objects.queue import Queue
from corral_core.objects.quorum import Placeholders, Quorum
from corral_core.objects.quota import Quota
from corral_core.objects.ranking import Key, Peak
from corral_core.objects.resource import Shape, Totals, add, total
from corral_core.objects.states import ACCEPTED, NEW, RESUMING, RUNNING, STARTING, State

_NO_LIMIT_NS = 24 * 3600 * SECOND_NS  # What work without a run-time limit is weighed as.


class Application:
    __slots__ = (
        "_fair", "_held", "_left", "_priorities", "_watchful", "allocated", "allocations",
        "allowances", "asks", "backing_off", "brake", "counted_by_queues", "counted_by_user",
        "gang", "gang_hold", "gang_rounds", "gang_stuck", "group", "groups", "holder_gates",
        "holds", "id", "lane", "leaving", "limit_ns", "no_victims", "owner", "past_peak",
        "placeholders", "preempted_up_to", "queue", "quorum", "quotas", "rests_until_ns", "roles",
        "runs", "seq", "short", "spent", "started", "state", "state_log", "submitted_ns",
        "swapping", "tags", "used_totals", "user", "waiting", "wanted",
    )  # fmt: skip

    def __init__(
        self,
        id: str,
        queue: Queue,
        user: str,
        groups: tuple[str, ...],
        tags: Mapping[str, str],
        submitted_ns: int,
        seq: int,
    ) -> None:
        self.id = id
        self.queue = queue
        self.user = user
        self.groups = groups
        self.tags = tags  # Keys in lower case.
        self.submitted_ns = submitted_ns
        self.seq = seq
        self.state = NEW
        self.state_log: list[tuple[State, int]] = []
        self.group = ""  # The one that its usage is charged to.
        self.started = False  # It has had an allocation since it was last idle.
        self.backing_off = False
        self.brake: Brake | None = None  # Under one, it takes no turns and holds no room.

        self.quorum: Quorum | None = None
        self.placeholders: Placeholders | None = None
        self.short = False  # Its asks go as a gang or not at all, so its runs take no turns.
        self.gang: Gang | None = None
        self.gang_stuck = False  # Its mixed members did not fit, and no room has come free since.
        self.gang_hold: Hold | None = None
        self.gang_rounds = 0  # Of preemption, that did not get the gang placed.
        self.rests_until_ns = 0  # Its gang has held room in vain, and holds none until then.
        self.roles: Counter[str] | None = None  # Its real allocations, by task group.
        self.swapping = 0  # The sum of its asks'.
        self.limit_ns = 0  # Of its first ask.
        self.preempted_up_to: Key = ()  # The rank of the last ask that has looked for victims.
        self.no_victims = ""  # Why that ask found none.

        self.asks: dict[str, Ask] = {}
        self.runs: dict[tuple[Shape, int], Run] = {}
        self.holds: dict[Ask, dict[Hold, None]] = {}  # Oldest first.
        self.allocations: dict[str, Allocation] = {}
        # Not among those. A key can be asked for again while its last allocation is leaving.
        self.leaving: dict[str, list[Leaving]] = {}
        self.waiting = 0  # Allocations still wanted.
        self.wanted: dict[tuple[Shape, int], int] = {}  # By shape and priority.
        self.allocated: Totals = {}
        self.past_peak: Totals = {}  # Brought up to date only before `allocated` falls.
        self.spent: Spent | None = None
        self._priorities = Peak()
        # The rest follows from its queue and the config, so `join` sets it, again at each reload.

    @property
    def min_members(self) -> int:
        return self.quorum.min_members if self.quorum else 0

    def missing(self) -> int:
        """How many members it lacks for its minimum."""
        return self.quorum.missing(len(self.allocations), self.roles or {}) if self.quorum else 0

    def top_priority(self) -> int | None:
        return self._priorities.top

    def all_leaving(self) -> list[Leaving]:
        records = [each for records in self.leaving.values() for each in records]
        return sorted(records, key=lambda leaving: leaving.allocation.seq)

    def pending(self) -> Totals:
        return total((shape, count) for (shape, _), count in self.wanted.items())

    def peak(self) -> Totals:
        peak = dict(self.past_peak)
        for name, amount in self.allocated.items():
            peak[name] = max(amount, peak.get(name, 0))
        return peak

    def join(self, allowances: tuple[Quota, ...], held: Lane) -> None:
        """Enters its totals in its queues and limits, and its entries in line, all awake."""
        queue = self.queue
        self.owner = Owner(self.id, queue.path, self.user, self.group)
        self.holder_gates: tuple[Gate, ...] = ()
        self.allowances = allowances
        self.quotas, above = allowances + queue.quotas, queue.used_totals
        for quota in allowances:
            above += (quota.used,)
        self.used_totals = (self.allocated, *above)
        add(above, self.allocated.items(), 1)
        for (shape, _), count in self.wanted.items():
            queue.want(shape, count)
        self._fair = queue.settings.sort_policy is SortPolicy.FAIR
        self._watchful = self._fair or bool(queue.settings.backoff_asks)
        self._open_lane(held)
        self.counted_by_queues = self.counted_by_user = False
        self._left = False
        self.recount()
        for quota in self.quotas:
            quota.members += 1
        self._line_up()

    def set_brake(self, brake: Brake | None, held: Lane) -> None:
        """Takes it out of line, or puts it back. It must have no holds."""
        for entry in (*self.lane.ready.items, *self.lane.asleep):
            self.lane.withdraw(entry)
        if self.placeholders:
            self._held.withdraw(self.placeholders)
        if not self.brake:
            self.queue.swap_priority(self._priorities.top, None)
        self.brake = brake
        self._open_lane(held)
        self.recount()
        self._line_up()

    def _open_lane(self, held: Lane) -> None:
        """Nobody serves the lines of one that is under a brake, so no turn has to check for it."""
        if self.brake:
            self.lane, self._held = Lane(Line(), self._key()), Lane(Line(), ())
        else:
            self.queue.swap_priority(None, self._priorities.top)
            self.lane, self._held = Lane(self.queue.line, self._key()), held

    def _line_up(self) -> None:
        for entry in self.entries():
            self.lane.offer(entry)
        if self.placeholders:
            self._review_groups(self.placeholders)
        self.queue.touch()

    def forget_order(self, *, asks_too: bool) -> None:
        """Ahead of a `join` that mends it. With `asks_too`, `file_all` has to follow that."""
        if asks_too:
            self.runs, self.wanted, self.waiting, self.roles = {}, {}, 0, None
            if self.placeholders:
                self.placeholders.empty()
        self._priorities = Peak()
        for _, priority in self.wanted:
            self._priorities.swap(None, priority)
        for run in self.runs.values():
            run.rank = run.asks.first.rank() if run.asks.first else run.rank

    def file_all(self) -> None:
        for allocation in self.allocations.values():
            if allocation.traits.task_group:
                self.enrol(allocation, 1)
        for ask in self.asks.values():
            remaining, ask.remaining, ask.in_run = ask.remaining, 0, False
            self.set_remaining(ask, remaining, review=False)

    def leave(self) -> None:
        """Undoes `join`, once it has no asks or allocations."""
        self._left, self.started = True, False
        self.recount()
        for quota in self.quotas:
            quota.members -= 1
        # These refer back to it, and would keep it until a full garbage collection.
        self.gang = self.placeholders = None
        self.holder_gates = ()

    def all_holds(self) -> list[Hold]:
        holds = [hold for holds in self.holds.values() for hold in holds]
        return [*holds, self.gang_hold] if self.gang_hold else holds

    def holder_gate(self, holder: bool) -> Gate:
        """Admits while it is one of its leaf's first blocked jobs, or while it is not."""
        queue = self.queue
        self.holder_gates = self.holder_gates or (
            Gate(lambda _: self not in queue.holders, queue.eased, by_size=True),
            Gate(lambda _: self in queue.holders, queue.eased, by_size=True),
        )
        return self.holder_gates[holder]

    def quotas_to_start(self) -> tuple[Quota, ...]:
        """Those in which it needs a slot. With a hold, it has its slot in the queues already."""
        if self.started:
            return ()
        return self.allowances if self.counted_by_queues else self.quotas

    def entries(self) -> Iterable[Entry]:
        gang = (self.gang,) if self.gang and self.waiting else ()
        return gang if self.short else (*gang, *self.runs.values())

    def set_remaining(self, ask: Ask, remaining: int, review: bool = True) -> None:
        """The one way to change how many allocations an ask waits for.

        Without `review`, the caller makes more changes and then calls `changed`.
        """
        if more := remaining - ask.remaining:
            ask.remaining = remaining
            self.waiting += more
            self.queue.want(ask.shape, more)
            name = ask.shape, ask.priority
            count = self.wanted[name] = self.wanted.get(name, 0) + more
            if count == more:
                self.swap_priority(None, ask.priority)
            elif not count:
                del self.wanted[name]
                self.swap_priority(ask.priority, None)
        self.refile(ask)
        if review and (
            self._watchful
            or self.quorum
            or (self.placeholders and not (more > 0 and self._expected(ask, self.placeholders)))
        ):
            self.changed()

    def next_key(self, ask: Ask) -> str:
        """Uses up the key of the ask's next allocation."""
        key = ask.key
        if ask.next_index is None:
            del self.asks[key]
            self.queue.root.asks -= 1
            return key
        while key in self.asks or key in self.allocations:
            key = f"{ask.key}{INDEX_SEPARATOR}{ask.next_index}"
            ask.next_index += 1
        return key

    def is_steady(self) -> bool:
        """Whether one more allocation would change nothing but its totals and its place in line."""
        return self.state is RUNNING and not (self.holds or self.gang_hold or self.placeholders)

    def pretend(self, shape: Shape, count: int) -> None:
        """Charges it, and moves it and its queues in their orders, as if it had so many more."""
        add(self.used_totals, shape.need, count)
        self.queue.touch()
        if self._fair:
            self.rekey()

    def is_next_again(self, run: Run) -> bool:
        """Whether the run keeps the turn, with no change of state, however much it is given."""
        lane, line = self.lane, self.lane.line
        return (
            self.is_steady()
            and not (self._watchful or line.stirred.first)
            and line.ready.first is lane
            and lane.ready.first is run
            and len(lane.ready.items) == 1
        )

    def served(self, run: Run, count: int) -> None:
        """Catches up with allocations that were taken off the front of a run, which goes on."""
        assert run.asks.first
        add(self.used_totals, run.shape.need, count)
        self.waiting -= count
        self.wanted[run.shape, run.priority] -= count
        self.queue.want(run.shape, -count)
        run.rank = run.asks.first.rank()
        self.lane.offer(run)
        if self._watchful:
            self.changed()

    def unheld(self, ask: Ask) -> int:
        """How much of the ask takes its turn in the queue. The rest does so through holds."""
        holds = self.holds.get(ask)
        if not holds:
            return ask.remaining - ask.swapping
        return 0 if ask.shape.required_node else ask.remaining - ask.swapping - len(holds)

    def refile(self, ask: Ask) -> None:
        """Puts the ask in its run, or takes it out, according to what is left of it."""
        in_run = self.unheld(ask) > 0 if self.holds else ask.remaining > ask.swapping
        if self.placeholders and self.placeholders.file(ask, ask in self.holds):
            in_run = False
        if in_run is ask.in_run:
            return
        ask.in_run, name = in_run, (ask.shape, ask.priority)
        run = self.runs.get(name) or self._open_run(*name)
        asks = run.asks
        if in_run:
            asks.add(ask)
            if asks.first is ask:
                run.rank = ask.rank()
                if not self.short:
                    self.lane.offer(run)
        elif asks.first is not ask:
            asks.remove(ask)
        elif first := asks.remove(ask):
            run.rank = first.rank()
            # Losing its first ask gives a sleeping run no reason to wake.
            if len(self.runs) > 1 and not self.short and run not in self.lane.asleep:
                self.lane.offer(run)
        else:
            del self.runs[name]
            self.lane.withdraw(run)
            for table in self.asks, self.runs, self.wanted:
                if not table:
                    table.clear()  # Or it would keep its memory for as long as the work runs.

    def changed(self) -> None:
        """Its asks, allocations or minimum changed."""
        self.queue.touch()
        if self._fair:
            self.rekey()
        if self.quorum or self.placeholders or self.gang:
            self._review_gang()
        if self.queue.settings.backoff_asks:
            self.lane.wake_all()

    def handicap_ns(self, limit_ns: int) -> int:
        """How much later than it did a job with this run-time limit counts as having come."""
        settings = self.queue.settings
        later_ns = int(settings.run_limit_weight * (limit_ns or _NO_LIMIT_NS))
        return min(later_ns, settings.run_limit_cap_ns or later_ns)

    def enrol(self, allocation: Allocation, sign: int) -> None:
        """Counts an allocation that has a task group in, or out."""
        if not allocation.traits.placeholder:
            roles = self.roles = Counter() if self.roles is None else self.roles
            roles[allocation.traits.task_group] = roles.get(allocation.traits.task_group, 0) + sign
        elif self.placeholders:
            self.placeholders.count(allocation, sign)

    def rekey(self) -> None:
        self.lane.rekey(self._key())

    def backdate(self, created_ns: int) -> None:
        """An ask older than the application makes it as old."""
        self.submitted_ns = created_ns
        self.rekey()
        self.recount()

    def recount(self) -> None:
        """Keeps the counts of running applications, and stateaware order, up to date."""
        state, queue = None if self._left else self.state, self.queue
        by_queues = (
            state is RUNNING
            or state is STARTING
            or (state is ACCEPTED and bool(self.holds or self.gang_hold or self.started))
        )
        if by_queues != self.counted_by_queues:
            self.counted_by_queues = by_queues
            _count(self.quotas[len(self.allowances) :], by_queues)
        if self.started != self.counted_by_user:
            self.counted_by_user = self.started
            _count(self.allowances, self.started)
        if queue.state_aware:
            starter = queue.next_starter()
            queue.accepted.discard(self)
            queue.starting.pop(self, None)
            if state is ACCEPTED and not self.brake:
                queue.accepted.put(self, (self.submitted_ns, self.seq))
            elif state is STARTING:
                queue.starting[self] = None
            if (follower := queue.next_starter()) and follower is not starter:
                follower.lane.wake_all()

    def _open_run(self, shape: Shape, priority: int) -> Run:
        # An only run need not move within its lane as it advances, until it gets company.
        if len(self.runs) == 1 and (run := next(iter(self.runs.values()))) in self.lane.ready.items:
            self.lane.offer(run)
        run = self.runs[shape, priority] = Run(self, shape, priority)
        return run

    def swap_priority(self, old: int | None, new: int | None) -> None:
        priorities = self._priorities
        top = priorities.top
        if priorities.swap(old, new):
            if not self.brake:
                self.queue.swap_priority(top, priorities.top)
            if self.waiting:
                self.rekey()

    def _expected(self, ask: Ask, placeholders: Placeholders) -> bool:
        """Whether the turn that will deal with one more such ask is coming anyway."""
        group = placeholders.groups.get(ask.traits.task_group)
        if not (group and group.open) or self.gang_hold or self.gang_stuck:
            return False
        if not ask.traits.placeholder:
            return placeholders in self._held.ready.items
        return bool(self.gang and not self.gang.choices and self.gang in self.lane.ready.items)

    def _review_gang(self) -> None:
        lane, placeholders = self.lane, self.placeholders
        asked, present = self._review_groups(placeholders) if placeholders else (False, False)
        missing = self.quorum is not None and not (present or self.swapping) and self.missing() > 0
        short = missing or self.state is RESUMING
        if short != self.short:
            self.short = short
            for run in self.runs.values():
                (lane.withdraw if short else lane.offer)(run)
        if (asked or missing) and self.state is not RESUMING:
            self.gang = self.gang or Gang(self)
            self.gang.choices = []
            if not self.waiting:
                lane.withdraw(self.gang)
            elif self.gang not in lane.ready.items:
                lane.offer(self.gang)
        elif self.gang:
            lane.withdraw(self.gang)
            self.gang = None
        self.gang_stuck = False
        if self.gang_hold:
            self.gang_hold.stale, self.gang_hold.planned_ns = True, 0
            self._held.offer(self.gang_hold)

    def _review_groups(self, placeholders: Placeholders) -> tuple[bool, bool]:
        """Says whether any placeholders wait, and whether there are any at all."""
        asked = present = False
        for name, group in placeholders.groups.items():
            if group.open != bool(group.asked or group.held):
                group.open = not group.open
                for ask in list(self.asks.values() if group.open else group.parked):
                    if ask.traits.task_group == name:
                        self.refile(ask)
            if group.parked and group.held and placeholders not in self._held.ready.items:
                self._held.offer(placeholders)
            asked, present = asked or bool(group.asked), present or group.open
        return asked, present

    def _key(self) -> Key:
        settings, top = self.queue.settings, self._priorities.top
        urgency = -(INT32_MIN if top is None else top)
        submitted_ns = self.submitted_ns
        if settings.run_limit_weight:
            submitted_ns += self.handicap_ns(self.limit_ns)
        by_priority = settings.sort_by_priority or self.queue.market  # Which is by bid there.
        if self._fair:
            guaranteed = self.queue.config.guaranteed
            shares = [used / (guaranteed.get(name) or 1) for name, used in self.allocated.items()]
            shares.sort(reverse=True)
            if by_priority:
                return urgency, shares, submitted_ns, self.seq
            return shares, urgency, submitted_ns, self.seq
        if by_priority and (self.queue.market or not self.queue.state_aware):
            return urgency, submitted_ns, self.seq
        return submitted_ns, urgency, self.seq


def _count(quotas: Iterable[Quota], running: bool) -> None:
    for quota in quotas:
        quota.running += 1 if running else -1
        if not running:
            quota.slots.ease()
