"""A partition: nodes, queues and applications, and the bookings that tie them together."""

from collections.abc import Iterable, Sequence

from sortedcontainers import SortedDict

from corral_core.config.model import SECOND_NS, PartitionConfig
from corral_core.messages import FOREIGN_TAG, REQUIRED_NODE_TAG, Allocation, Effect, Seat, Traits
from corral_core.objects import membership
from corral_core.objects.allowances import Allowances, charged_group
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.bids import HIGHEST_UNBID, own_priority
from corral_core.objects.brakes import Brakes
from corral_core.objects.chargeback.meter import Meter
from corral_core.objects.departures import Departures
from corral_core.objects.endings import Endings
from corral_core.objects.fairness import Fairness
from corral_core.objects.flow import Flow
from corral_core.objects.history import History
from corral_core.objects.holds import Holds
from corral_core.objects.incidents import Incidents
from corral_core.objects.journal import ALLOCATED, NOBODY, Journal, Note, What
from corral_core.objects.ledger import Ledger
from corral_core.objects.node import Node
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.nodes.node_iterators import node_iterator
from corral_core.objects.order.turns import Turns
from corral_core.objects.order.waiting import Gate
from corral_core.objects.queue import Queue
from corral_core.objects.queue_tree import QueueTree
from corral_core.objects.resource import Shape, Shapes, Totals, add
from corral_core.objects.thwarted import Thwarted
from corral_core.objects.timers import Timer, Timers

SWEEP_NS = 10 * SECOND_NS


class Partition:
    __slots__ = (
        "__weakref__", "_eased", "_seed", "allowances", "apps", "brakes", "budgets", "chores",
        "config", "created_ns", "departures", "effects", "endings", "fairness", "flow", "foreign",
        "history", "holds", "incidents", "journal", "ledger", "meter", "name", "nodes", "now_ns",
        "over_max_since", "planning_steps", "queues", "seq", "shapes", "spared", "thwarted",
        "timers", "turns",
    )  # fmt: skip

    def __init__(
        self,
        config: PartitionConfig,
        seed: int,
        effects: list[Effect],
        journal: Journal,
        now_ns: int,
    ) -> None:
        self.name = config.name
        self.effects = effects
        self.journal = journal
        self.now_ns = self.created_ns = now_ns
        self.seq = 0  # Numbers what is created, for breaking ties.
        self.nodes = NodeCollection()
        self.apps: SortedDict[str, Application] = SortedDict()
        self.foreign: dict[str, Allocation] = {}
        self.history = History()
        self.meter = Meter(self.apps, self.nodes.by_id, lambda: self.seq)
        self.shapes = Shapes()
        self.timers = Timers()
        self.chores = Timers()
        self.holds = Holds(self.name, self.nodes, self.timers, effects, journal)
        self.departures = Departures(self.nodes, self.timers)
        self.endings = Endings()
        self.budgets: dict[int, int] = {}  # The evictions that each still allows.
        self.spared: dict[int, int] = {}  # By seq: until when an allocation is no victim.
        self.thwarted = Thwarted()
        self.planning_steps = 0  # Spent on holds, and not yet charged to the budget of a step.
        self.over_max_since: dict[str, int] = {}  # By queue path.
        self.flow: Flow | None = None
        self.brakes = Brakes()
        self.incidents = Incidents()
        self._seed = seed
        self._eased: dict[Gate, None] = {}
        self.queues = QueueTree(config.root, self._eased, journal)
        self.fairness = Fairness(self.queues)
        self.turns = Turns(self.queues.root, self.nodes, self._eased, lambda: self.now_ns)
        self.configure(config)

    def set_time(self, now_ns: int) -> None:
        self.now_ns = now_ns
        if self.fairness.half_life_ns:
            self.fairness.advance(now_ns)

    def version(self) -> int:
        """Rises with every change that could let a search for victims succeed."""
        return self.seq + self.turns.version

    def next_seq(self) -> int:
        self.seq += 1
        return self.seq

    def configure(self, config: PartitionConfig) -> None:
        self.config = config
        self.forget_ledger()  # Caps on bids may have changed.
        market = self.queues.root.market or config.settings.market
        self.queues.configure(config.root)
        iterator = node_iterator(config.settings.node_iteration, self._seed, self.name)
        self.nodes.set_policy(config.node_policy, config.resource_weights, iterator)
        self.nodes.set_packing(config.settings)
        self.flow = (self.flow or Flow()) if config.settings.flow_model else None
        for app in self.apps.values():
            app.gang_stuck = False
            app.group = charged_group(app.queue, app.groups, app.group if app.started else "")
        self.rebuild()
        for app in self.apps.values() if market else ():
            self._rank_by_bids(app)
        self.plan_sweep()
        self.fairness.configure(self.now_ns)
        self.plan_usage_report()
        self.chores.cancel_all(Timer.TRIM)
        if not config.quota_preemption:
            self.over_max_since.clear()
        self.review_maxima(self.queues.by_path.values())
        for app in self.apps.values():
            for hold in app.all_holds():
                if hold.standing:  # The order of its queue may be of another kind now.
                    hold.standing = (app.lane.key, hold.standing[0][1]), hold.standing[1]
            if app.queue.may_preempt:
                self.look_for_victims(app, self.now_ns)
        self.turns.nodes_eased()

    def _rank_by_bids(self, app: Application) -> None:
        for ask in app.asks.values():
            priority = app.queue.ranked(own_priority(ask.priority), ask.traits)
            if priority != ask.priority:
                remaining = ask.remaining
                self.set_remaining(app, ask, 0)
                ask.priority = priority
                self.set_remaining(app, ask, remaining)

    def forget_ledger(self) -> None:
        self.ledger = Ledger(self.apps, self.nodes, self.queues)

    def rebuild(self) -> None:
        """Works out every total and order again from the facts, with everything awake."""
        self._eased.clear()
        self.thwarted.forget_failures()
        if self.flow:
            self.flow.abandon()
        version = self.turns.version
        self.turns = Turns(self.queues.root, self.nodes, self._eased, lambda: self.now_ns)
        self.holds.turns, self.turns.version = self.turns, version
        self.allowances = Allowances(self._eased)
        self.timers.cancel_all(Timer.AGED)
        for queue in self.queues.by_path.values():
            queue.reset()
        root = self.queues.root.quota
        root.max, root.otherwise = self.nodes.capacity, 0
        for app in self.apps.values():
            app.join(self.allowances.join(app.queue, app.user, app.group), self.turns.held)
            self.departures.rejoin(app)
            if app.gang and app.gang_stuck:
                self.turns.stick(app.gang)
            for hold in app.all_holds():
                self.holds.rejoin(hold)

    def plan_sweep(self) -> None:
        if self.queues.maybe_empty:
            self.timers.set_by(Timer.SWEEP, None, self.now_ns + SWEEP_NS)

    def plan_usage_report(self) -> None:
        if self.fairness.half_life_ns:
            self.timers.set_by(Timer.USAGE, None, self.now_ns + self.fairness.report_every_ns())

    # Bookings

    def book(
        self,
        app: Application | None,
        node: Node,
        what: Shape | Allocation,
        sign: int,
        seat: Seat | None = None,
    ) -> None:
        """Takes room and quota (+1) or gives them back (-1), and no more: a trial can undo it.

        A shape comes with its seat, and an allocation has its own.
        """
        if what.memberships:
            self.nodes.filters.counters.count(what.memberships, node.id, sign)
        free, used_totals = node.free, app.used_totals if app else ()
        if seat:
            self._count_seat(node, seat, sign)
        elif type(what) is Allocation and what.seat:
            add((free,), what.seat.room, -sign)
        if sign < 0:
            add((free,), what.amounts, 1)
            add(used_totals, what.amounts, -1)
        else:  # The same, spelt out for the path that every allocation takes.
            for name, amount in what.amounts:
                if amount:
                    free[name] = free.get(name, 0) - amount
                    for used in used_totals:
                        used[name] = used.get(name, 0) + amount
        self.nodes.changed(node)

    def book_seat(self, node: Node, seat: Seat, sign: int) -> None:
        self._count_seat(node, seat, sign)
        self.nodes.changed(node)

    def _count_seat(self, node: Node, seat: Seat, sign: int) -> None:
        add((node.free,), seat.room, -sign)
        if seat.marks:
            self.nodes.filters.counters.count(seat.memberships(), node.id, sign)

    def record(
        self,
        app: Application | None,
        key: str,
        node: Node,
        shape: Shape,
        priority: int,
        traits: Traits,
        seat: Seat | None = None,
        started_ns: int = 0,
        asked_ns: int = 0,
        swapped: bool = False,
    ) -> Allocation:
        """Makes an allocation of room that is already booked."""
        seq = self.seq = self.seq + 1
        started_ns = started_ns or self.now_ns
        allocation = node.allocations[seq] = Allocation(
            self.name,
            app.id if app else "",
            key,
            node.id,
            shape.amounts,
            priority if priority <= HIGHEST_UNBID else own_priority(priority),
            traits,
            started_ns,
            seq,
            shape.memberships + seat.memberships() if seat else shape.memberships,
            shape.limit_ns and started_ns + shape.limit_ns,
            seat,
            shape.constraints,
            asked_ns,
            swapped,
        )
        if self.journal.open:
            self.journal.notes.append(Note(ALLOCATED, app.owner if app else NOBODY, allocation))
        (app.allocations if app else self.foreign)[key] = allocation
        if shape.memberships:
            self.turns.groups_grew(shape.memberships)
        if traits.task_group or seat:
            self.enrol(app, allocation, 1)
        if shape.limit_ns or traits.tags:
            self.index(allocation, node, 1)
        return allocation

    def enrol(self, app: Application | None, allocation: Allocation, sign: int) -> None:
        """Enters a live allocation in its application's task group and set, or takes it out."""
        if app and allocation.traits.task_group:
            app.enrol(allocation, sign)
        if app and allocation.seat and allocation.seat.set_name is not None:
            self.nodes.filters.sets.enrol(allocation, allocation.seat.set_name, sign)
            if sign < 0 and app.waiting:  # The rest of its set may have more choice now.
                self.turns.holds_eased()

    def index(self, allocation: Allocation, node: Node, sign: int) -> None:
        """Enters what is special about an allocation that is on its node, or takes that out."""
        if allocation.end_ns:
            (self.endings.add if sign > 0 else self.endings.remove)(allocation)
        tags = allocation.traits.tags
        if (FOREIGN_TAG in tags or REQUIRED_NODE_TAG in tags) and allocation.traits.pinned():
            self.nodes.pin(node, allocation, sign)
            if sign > 0:
                self.holds.drop_futile(node)

    def grant_one(self, app: Application, ask: Ask, node: Node, seat: Seat | None) -> Allocation:
        """Gives the ask one allocation, in room that is already booked."""
        key = app.next_key(ask)
        allocation = self.record(
            app, key, node, ask.shape, ask.priority, ask.traits, seat, 0, ask.created_ns
        )
        if app.holds:
            self._drop_spare_holds(app, ask, ask.remaining - 1)
        app.set_remaining(ask, ask.remaining - 1)
        if node.holds and ask.shape.required_node:
            self.holds.clear_waiting(node)
        return allocation

    def grant(
        self,
        app: Application,
        ask: Ask,
        nodes: Sequence[tuple[Node, Seat | None]],
        swapped: bool = False,
    ) -> list[Allocation]:
        """The same on each of the nodes, as part of a change that ends with `app_changed`."""
        shape, priority, traits = ask.shape, ask.priority, ask.traits
        granted = []
        for node, seat in nodes:
            key = app.next_key(ask)
            granted.append(
                self.record(
                    app, key, node, shape, priority, traits, seat, 0, ask.created_ns, swapped
                )
            )
        if app.holds:
            self._drop_spare_holds(app, ask, ask.remaining - len(nodes))
        app.set_remaining(ask, ask.remaining - len(nodes), review=False)
        if shape.required_node:
            self.holds.clear_waiting(nodes[0][0])
        return granted

    def free(
        self, app: Application | None, allocations: Sequence[Allocation], how: What = What.STOPPED
    ) -> None:
        """Ends live allocations of one owner. Each node and quota is updated once."""
        if self.journal.open:
            owner = app.owner if app else NOBODY
            self.journal.notes += [Note(how, owner, allocation) for allocation in allocations]
        self.disown(app, allocations)
        self.vacate(app, allocations)
        if app:
            self.meter.ended(app, allocations, self.now_ns)
            self.app_changed(app)

    def disown(self, app: Application | None, allocations: Sequence[Allocation]) -> None:
        """They no longer count as their owner's members. Their room stays taken."""
        owned = app.allocations if app else self.foreign
        for allocation in allocations:
            del owned[allocation.key]
            if allocation.traits.task_group or allocation.seat:
                self.enrol(app, allocation, -1)
            if self.spared:
                self.spared.pop(allocation.seq, None)
        if app and app.quorum:
            app.quorum.lost = allocations[-1].amounts

    def vacate(self, app: Application | None, allocations: Sequence[Allocation]) -> None:
        """Gives back the room and quota of allocations that have been disowned."""
        freed: Totals = {}
        nodes: dict[Node, None] = {}
        in_groups = False  # Then rules may have eased on other nodes too.
        for allocation in allocations:
            node = self.nodes.by_id[allocation.node_id]
            nodes[node] = None
            del node.allocations[allocation.seq]
            free = node.free
            for name, amount in allocation.amounts:
                free[name] = free.get(name, 0) + amount
                freed[name] = freed.get(name, 0) + amount
            if allocation.seat:
                add((free,), allocation.seat.room, 1)
            if allocation.memberships:
                self.nodes.filters.counters.count(allocation.memberships, node.id, -1)
                in_groups = True
            if allocation.end_ns or allocation.traits.tags:
                self.index(allocation, node, -1)
        for node in nodes:
            standing = node.standing
            for claim in node.holds:
                # It may have counted on this room without keeping it.
                if claim.kept.get(node) != claim.needs[node]:
                    self.holds.put(claim, node, claim.needs[node])
            if node.standing is standing:
                self.nodes.changed(node)
        self.turns.nodes_eased(nodes, only=True)
        if in_groups:
            self.turns.rules_eased()
        if app:
            app.past_peak = app.peak()
            add(app.used_totals, freed.items(), -1)
            for quota in app.quotas:
                quota.room.ease()

    def replace(self, app: Application | None, old: Allocation, new: Allocation) -> None:
        """Changes a live allocation in place."""
        node = self.nodes.by_id[old.node_id]
        self.enrol(app, old, -1)
        if app:
            self.meter.changed(app, old, new, self.now_ns)
        resized = (old.room, old.memberships) != (new.room, new.memberships)
        if resized:
            order = list(node.allocations)
            self.vacate(app, [old])
            self.book(app, node, new, 1)
            node.allocations = {seq: node.allocations.get(seq, new) for seq in order}
            self.turns.groups_grew(new.memberships)
            self.index(new, node, 1)
        elif old.end_ns != new.end_ns:
            self.index(old, node, -1)
            self.index(new, node, 1)
            self.turns.nodes_eased([node])
        self.turns.version += 1
        self.nodes.note(node)
        self.ledger.note_replaced(node)
        node.allocations[old.seq] = (app.allocations if app else self.foreign)[old.key] = new
        self.enrol(app, new, 1)
        if app and resized:
            app.changed()

    # Asks

    def set_remaining(self, app: Application, ask: Ask, remaining: int) -> None:
        self._drop_spare_holds(app, ask, remaining)
        app.set_remaining(ask, remaining)
        if app.placeholders and app.quorum:  # Its placeholder asks decide whether it is short.
            membership.review(self, app)

    def remove_ask(self, app: Application, ask: Ask, how: What = What.ASK_CANCELLED) -> None:
        if ask.remaining:
            self.journal.add(how, app.owner, ask.key, ask.shape.amounts)
        self.set_remaining(app, ask, 0)
        del app.asks[ask.key]
        app.queue.root.asks -= 1

    def _drop_spare_holds(self, app: Application, ask: Ask, remaining: int) -> None:
        holds = app.holds.get(ask, {})
        while len(holds) > remaining:
            self.holds.drop(next(reversed(holds)))

    # What follows from a change

    def app_changed(self, app: Application) -> None:
        """Its allocations or its minimum changed."""
        app.changed()
        if app.quorum or app.gang_hold or app.brake:
            membership.review(self, app)
        if self.over_max_since:
            self.review_maxima([q for q in app.queue.chain if q.path in self.over_max_since])

    def look_for_victims(self, app: Application, due_ns: int) -> None:
        if app.waiting:
            self.chores.set_by(Timer.PREEMPT, app, due_ns, -(app.top_priority() or 0))

    def review_maxima(self, queues: Iterable[Queue]) -> None:
        """Starts the delay for those that may have gone over their maximum."""
        for queue in queues if self.config.quota_preemption else ():
            delay_ns = queue.settings.quota_preemption_delay_ns
            if delay_ns and queue.managed and queue.parent and queue.excess():
                since_ns = self.over_max_since.setdefault(queue.path, self.now_ns)
                self.chores.set(Timer.TRIM, queue, since_ns + delay_ns)
            else:
                self.over_max_since.pop(queue.path, None)
                self.chores.cancel(Timer.TRIM, queue)
