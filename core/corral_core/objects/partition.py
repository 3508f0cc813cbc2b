"""A partition: nodes, queues and applications, and the bookings that tie them together."""

from collections.abc import Sequence

from msgspec.structs import replace
from sortedcontainers import SortedDict

from corral_core.config.model import SECOND_NS, PartitionConfig
from corral_core.messages import Allocation, Amounts, Effect, Traits
from corral_core.objects.allowances import Allowances, charged_group
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask, Hold
from corral_core.objects.history import History
from corral_core.objects.node import Node
from corral_core.objects.node_collection import NodeCollection
from corral_core.objects.node_iterators import node_iterator
from corral_core.objects.queue_tree import QueueTree
from corral_core.objects.resource import Shape, Shapes, Totals, add, fits
from corral_core.objects.timers import Timer, Timers
from corral_core.objects.turns import Turns
from corral_core.objects.waiting import Gate

HOLD_REVIEW_NS = 3600 * SECOND_NS
SWEEP_NS = 10 * SECOND_NS


class Partition:
    def __init__(self, config: PartitionConfig, seed: int, effects: list[Effect]) -> None:
        self.name = config.name
        self.effects = effects
        self.now_ns = 0
        self.seq = 0  # Numbers what is created, for breaking ties.
        self.nodes = NodeCollection()
        self.apps: SortedDict[str, Application] = SortedDict()
        self.foreign: dict[str, Allocation] = {}
        self.history = History()
        self.shapes = Shapes()
        self.timers = Timers()
        self._seed = seed
        self._eased: dict[Gate, None] = {}
        self.queues = QueueTree(config.root, self._eased)
        self.configure(config)

    def next_seq(self) -> int:
        self.seq += 1
        return self.seq

    def configure(self, config: PartitionConfig) -> None:
        self.config = config
        self.queues.configure(config.root)
        iterator = node_iterator(config.settings.node_iteration, self._seed, self.name)
        self.nodes.set_policy(config.node_policy, config.resource_weights, iterator)
        for app in self.apps.values():
            app.gang_stuck = False
            app.group = charged_group(app.queue, app.groups, app.group if app.started else "")
        self.rebuild()
        self.plan_sweep()

    def rebuild(self) -> None:
        """Works out every total and order again from the facts, with everything awake."""
        self._eased.clear()
        self.turns = Turns(self.queues.root, self.nodes, self._eased)
        self.allowances = Allowances(self._eased)
        self.timers.cancel_all(Timer.AGED)
        for queue in self.queues.by_path.values():
            queue.reset()
        root = self.queues.root.quota
        root.max, root.otherwise = self.nodes.capacity, 0
        for app in self.apps.values():
            app.join(self.allowances.join(app.queue, app.user, app.group))
            if app.gang and app.gang_stuck:
                self.turns.stick(app.gang)
            for hold in app.all_holds():
                self.turns.held.offer(hold)

    def plan_sweep(self) -> None:
        if self.queues.maybe_empty:
            self.timers.set_by(Timer.SWEEP, None, self.now_ns + SWEEP_NS)

    # Bookings

    def book(
        self, app: Application | None, node: Node, what: Shape | Allocation, sign: int
    ) -> None:
        """Takes room and quota (+1) or gives them back (-1), and no more: a trial can undo it."""
        amounts, free, used_totals = what.amounts, node.free, app.used_totals if app else ()
        if what.memberships:
            self.nodes.filters.counters.count(what.memberships, node.id, sign)
        if sign < 0:
            add((free,), amounts, 1)
            add(used_totals, amounts, -1)
        else:  # The same, spelt out for the path that every allocation takes.
            for name, amount in amounts:
                if amount:
                    free[name] = free.get(name, 0) - amount
                    for used in used_totals:
                        used[name] = used[name] + amount if name in used else amount
        self.nodes.changed(node)

    def record(
        self,
        app: Application | None,
        key: str,
        node: Node,
        shape: Shape,
        priority: int,
        traits: Traits,
    ) -> Allocation:
        """Makes an allocation of room that is already booked."""
        seq = self.seq = self.seq + 1
        allocation = node.allocations[seq] = Allocation(
            self.name,
            app.id if app else "",
            key,
            node.id,
            shape.amounts,
            priority,
            traits,
            self.now_ns,
            seq,
            shape.memberships,
        )
        (app.allocations if app else self.foreign)[key] = allocation
        if shape.memberships:
            self.turns.groups_grew(shape.memberships)
        if traits.tags and traits.pinned():
            self._pin(node, shape.amounts)
        return allocation

    def _pin(self, node: Node, amounts: Amounts) -> None:
        self.nodes.pin(node, amounts, 1)
        self.drop_futile_holds(node)

    def grant(self, app: Application, ask: Ask, node: Node) -> Allocation:
        """Gives the ask one allocation, in room that is already booked."""
        key = app.next_key(ask)
        allocation = self.record(app, key, node, ask.shape, ask.priority, ask.traits)
        app.set_remaining(ask, ask.remaining - 1)
        if node.holds:
            self.clear_ordinary_holds(node)
        return allocation

    def free(self, app: Application | None, allocations: Sequence[Allocation]) -> None:
        """Ends allocations of one owner. Each node and quota is updated once, however many go."""
        owned = app.allocations if app else self.foreign
        for allocation in allocations:
            del self.nodes.by_id[allocation.node_id].allocations[allocation.seq]
            del owned[allocation.key]
        self._give_back(app, allocations)
        if app:
            self.app_changed(app)

    def resize(self, app: Application | None, allocation: Allocation, shape: Shape) -> None:
        node = self.nodes.by_id[allocation.node_id]
        resized = node.allocations[allocation.seq] = replace(
            allocation, amounts=shape.amounts, memberships=shape.memberships
        )
        (app.allocations if app else self.foreign)[allocation.key] = resized
        self._give_back(app, [allocation])
        self.book(app, node, shape, 1)
        self.turns.groups_grew(shape.memberships)
        if allocation.traits.pinned():
            self._pin(node, shape.amounts)
        if app:
            app.changed()

    def _give_back(self, app: Application | None, allocations: Sequence[Allocation]) -> None:
        freed: Totals = {}
        nodes: dict[Node, None] = {}
        for allocation in allocations:
            node = self.nodes.by_id[allocation.node_id]
            nodes[node] = None
            add((node.free, freed), allocation.amounts, 1)
            if allocation.memberships:
                self.nodes.filters.counters.count(allocation.memberships, node.id, -1)
            if allocation.traits.tags and allocation.traits.pinned():
                self.nodes.pin(node, allocation.amounts, -1)
        for node in nodes:
            self.nodes.changed(node)
        self.turns.nodes_eased(nodes)
        if app:
            app.past_peak = app.peak()
            add(app.used_totals, freed.items(), -1)
            for quota in app.quotas:
                quota.room.ease()

    def app_changed(self, app: Application) -> None:
        app.changed()
        # Members that hold nodes one by one would be a half-started gang in all but name.
        if app.gang and app.holds:
            for hold in app.all_holds():
                self.unhold(hold)

    # Asks

    def set_remaining(self, app: Application, ask: Ask, remaining: int) -> None:
        holds = app.holds.get(ask, {})
        while len(holds) > remaining:
            self.unhold(next(reversed(holds)))
        app.set_remaining(ask, remaining)

    def remove_ask(self, app: Application, ask: Ask) -> None:
        self.set_remaining(app, ask, 0)
        del app.asks[ask.key]

    # Holds

    def add_hold(self, hold: Hold, review_ns: int) -> None:
        app, node = hold.app, hold.node
        node.holds += (hold,)
        self.nodes.changed(node)
        app.holds.setdefault(hold.ask, {})[hold] = None
        self.timers.set(Timer.HOLD, hold, review_ns)
        self.turns.held.offer(hold)
        self._holds_changed(hold)

    def unhold(self, hold: Hold) -> None:
        app, node = hold.app, hold.node
        node.holds = tuple(other for other in node.holds if other is not hold)
        self.nodes.changed(node)
        del app.holds[hold.ask][hold]
        if not app.holds[hold.ask]:
            del app.holds[hold.ask]
        self.timers.cancel(Timer.HOLD, hold)
        self.turns.held.withdraw(hold)
        self._holds_changed(hold)
        if not node.holds:
            self.turns.nodes_eased([node])

    def drop_futile_holds(self, node: Node) -> None:
        for hold in node.holds:
            if not fits(
                hold.shape.need, node.capacity if hold.shape.required_node else node.reachable
            ):
                self.unhold(hold)

    def clear_ordinary_holds(self, node: Node) -> None:
        """Asks that could go elsewhere give way to one that requires this node."""
        for hold in node.holds:
            if not hold.shape.required_node:
                self.unhold(hold)

    def _holds_changed(self, hold: Hold) -> None:
        app = hold.app
        app.refile(hold.ask)
        counted = app.counted_by_queues
        app.recount()
        if app.counted_by_queues != counted or app.queue.settings.backoff_asks:
            self.turns.wake(app)
