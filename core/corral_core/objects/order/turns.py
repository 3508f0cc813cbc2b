"""A partition's order of turns, and who is woken by which change."""

from collections.abc import Callable, Collection, Iterable

from corral_core.messages import Membership
from corral_core.objects.application import Application
from corral_core.objects.ask import Gang
from corral_core.objects.hold import Hold
from corral_core.objects.node import Node
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.order.held_gangs import HeldGangs
from corral_core.objects.order.node_gates import MAX_NODES, NodeGates
from corral_core.objects.order.waiting import Gate, Lane, Line
from corral_core.objects.order.watchers import Watchers
from corral_core.objects.queue import Queue
from corral_core.objects.resource import GangShape, Shape, Totals


class Turns:
    __slots__ = (
        "_capacity_changed", "_counted_on", "_eased", "_for_holds", "_for_queues", "_held_gangs",
        "_now", "_root", "gates", "held", "planned", "preemptors", "restless", "restless_holds",
        "version", "watchers",
    )  # fmt: skip

    def __init__(
        self, root: Queue, nodes: NodeCollection, eased: dict[Gate, None], now: Callable[[], int]
    ) -> None:
        # Holds, then swaps of placeholders. They go before the queues.
        self.held = Lane(Line(), ())
        self.gates = NodeGates(root, nodes, eased, now)
        # Nodes that have gained room. The holds hear of them first, and the queues of what is left.
        self._for_holds: dict[Node, None] = {}
        self._for_queues: dict[Node, None] = {}
        self._held_gangs = HeldGangs(nodes, root, self.gates, now)
        # To wake whenever room comes free, since no gate can tell if it would help.
        self.restless: dict[Application, None] = {}
        self.restless_holds: dict[Hold, None] = {}
        self.planned: dict[Hold, None] = {}  # Gangs' holds that are not stale.
        self.preemptors: dict[Hold, None] = {}  # Holds that wait for victims to leave.
        self._counted_on: Totals = {}  # The most of root's room that one of those needs.
        self.watchers = Watchers()
        self.version = 0  # Rises when room comes free, or more may be evicted.
        self._root = root
        self._eased = eased
        self._now = now
        self._capacity_changed = False

    def first_line(self) -> Line | None:
        """The line whose turn it is, or None if everything sleeps."""
        if self._capacity_changed:
            self._capacity_changed = False
            self._root.touch_busy()
        if self._counted_on and self._root_falls_short():
            self.setback()
        if self._for_holds:
            self._tell_holds()
        if self._eased:
            self.gates.unsettled = True
            for gate in self._eased:
                gate.stir()
            self._eased.clear()
        held = self.held.line
        if held.ready.first or held.stirred.first:
            return held
        if self._for_queues:
            nodes, self._for_queues = self._for_queues, {}
            self.gates.tell_queues(nodes)
        line = self._root.first_line()
        if line is None and self.gates.unsettled:
            self.gates.settle()
        return line

    def _tell_holds(self) -> None:
        nodes, self._for_holds = self._for_holds, {}
        self._for_queues.update(nodes)
        self.gates.tell_holds(nodes, afresh=not self.held.line.stirred.first)
        self._wake_gangs(self._held_gangs.helped_by(nodes if len(nodes) <= MAX_NODES else None))

    def _wake_gangs(self, holds: Iterable[Hold]) -> None:
        for hold in holds:
            self._held_gangs.discard(hold)
            self.held.offer(hold)

    def holds(self) -> list[Hold]:
        entries = (*self.held.ready.items, *self.held.asleep)
        return [hold for hold in entries if isinstance(hold, Hold)]

    def forget(self, hold: Hold) -> None:
        self.held.withdraw(hold)
        self.restless_holds.pop(hold, None)
        self._held_gangs.discard(hold)
        self.planned.pop(hold, None)
        self.preemptors.pop(hold, None)

    def sleep_restlessly(self, hold: Hold) -> None:
        """Puts it to sleep until any room comes free."""
        self.held.sleep(hold, None)
        self.restless_holds[hold] = None
        self.watchers.add(hold)

    def await_member(self, hold: Hold, gang: GangShape, *, beyond_root: bool) -> None:
        """Puts a gang's hold to sleep until a node gains room for one of its equal members."""
        self.held.sleep(hold, None)
        self._held_gangs.add(hold, gang, beyond_root=beyond_root)

    def stick(self, gang: Gang) -> None:
        """Its members did not fit, and no gate can tell when they will."""
        gang.app.gang_stuck = True
        self.restless[gang.app] = None
        self.watchers.add(gang)

    def wake(self, app: Application) -> None:
        app.lane.wake_all()
        for hold in app.all_holds():
            self.held.offer(hold)

    def nodes_eased(self, roomier: Collection[Node] = (), *, only: bool = False) -> None:
        """The nodes may take something now that they would not before.

        With `only`, all that has changed is that these have more room.
        """
        self.version, now_ns = self.version + 1, self._now()
        for node in roomier:
            for hold in node.holds:
                if not isinstance(hold, Hold):
                    continue
                if hold.planned_ns > now_ns and hold.could_start_sooner():
                    hold.planned_ns = now_ns
                if not (hold.stale and hold in self.held.ready.items):
                    hold.stale = True
                    self.held.offer(hold)
        while self.planned:
            hold, _ = self.planned.popitem()
            hold.stale = True
            self._held_gangs.discard(hold)
            self.held.offer(hold)
        self.holds_eased(roomier if only else None)

    def holds_eased(self, only: Collection[Node] | None = None) -> None:
        """A hold has moved. That makes no other stale, or two could keep each other moving."""
        listening = self.gates.gained(only)
        if only is None:
            self._wake_gangs(self._held_gangs.helped_by(None))
        elif listening or self.held.asleep:
            for node in only:
                self._for_holds[node] = None
                for hold in node.holds:
                    if isinstance(hold, Hold) and self._held_gangs.discard(hold):
                        self.held.offer(hold)
        while self.restless:
            app, _ = self.restless.popitem()
            app.gang_stuck = False
            app.lane.wake_all()
        while self.restless_holds:
            self.held.offer(self.restless_holds.popitem()[0])

    def rules_eased(self) -> None:
        """To follow `nodes_eased`, if rules may now allow other nodes too."""
        self.gates.rules_eased()
        self._wake_gangs(self._held_gangs.of(Shape.is_ruled))

    def class_changed(self, id: int) -> None:
        """Classes come and go with their jobs, and most such changes mean nothing to a sleeper."""
        self.nodes_eased(only=self.gates.ignores_class(id))
        self.rules_eased()
        self._wake_gangs(self._held_gangs.of(lambda member: member.class_id == id))

    def count_on_root(self, hold: Hold) -> None:
        """Root's room is held for nobody, and is less than the nodes' if one is overcommitted."""
        for name, amount in hold.quota:
            self._counted_on[name] = max(amount, self._counted_on.get(name, 0))

    def _root_falls_short(self) -> bool:
        root = self._root.quota
        for name, amount in self._counted_on.items():
            used = root.used.get(name, 0) - root.leaving.get(name, 0) + root.stuck.get(name, 0)
            if used + amount > root.max.get(name, 0):
                return True
        return False

    def setback(self) -> None:
        """Room or quota that a preemptor counts on may have been taken, or may not come free."""
        self._counted_on.clear()
        while self.preemptors:
            self.held.offer(self.preemptors.popitem()[0])

    def capacity_changed(self) -> None:
        self.setback()
        self._capacity_changed = True
        self._root.quota.room.ease()

    def groups_grew(self, memberships: Iterable[Membership]) -> None:
        for entry in self.watchers.helped_by(memberships):
            lane = self.held if isinstance(entry, Hold) else entry.app.lane
            if isinstance(entry, Gang):
                entry.app.gang_stuck = False
                if entry.app.gang_hold:
                    self.held.offer(entry.app.gang_hold)
            if entry in lane.asleep:
                lane.offer(entry)
