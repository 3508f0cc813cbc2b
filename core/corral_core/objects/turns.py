"""A partition's order of turns, and what wakes the entries that lack a node."""

from collections.abc import Callable, Collection, Iterable
from functools import partial

from corral_core.messages import Amounts, Membership
from corral_core.objects.application import Application
from corral_core.objects.ask import Gang
from corral_core.objects.demand import Demand
from corral_core.objects.held_gangs import HeldGangs
from corral_core.objects.hold import Hold, Right
from corral_core.objects.node import Node
from corral_core.objects.node_collection import NodeCollection
from corral_core.objects.queue import Queue
from corral_core.objects.resource import GangShape, Shape, Totals
from corral_core.objects.vacancies import Suitability, ToHold, ToRun, Vacancies
from corral_core.objects.waiting import Gate, Lane, Line
from corral_core.objects.watchers import Watchers

_MAX_NEEDS = 64
_MAX_NODES = 512  # When more gain room at once, it is quicker to ask the sleepers than each node.


class Turns:
    def __init__(
        self, root: Queue, nodes: NodeCollection, eased: dict[Gate, None], now: Callable[[], int]
    ) -> None:
        # Holds, then swaps of placeholders. They go before the queues.
        self.held = Lane(Line(), ())
        self._build_gates(nodes, eased, now)
        # Nodes that have gained room. The holds hear of them first, and the queues of what is left.
        self._for_holds: dict[Node, None] = {}
        self._for_queues: dict[Node, None] = {}
        self._unsettled = False  # Some demand may still list room.
        # Gangs that were passed over since they exceed all that is free, by their need.
        self._beyond_root: dict[Amounts, Shape] = {}
        self._held_gangs = HeldGangs(nodes, root, self.vacancies, now)
        # To wake whenever room comes free, since no gate can tell if it would help.
        self.restless: dict[Application, None] = {}
        self.restless_holds: dict[Hold, None] = {}
        self.planned: dict[Hold, None] = {}  # Gangs' holds that are not stale.
        self.preemptors: dict[Hold, None] = {}  # Holds that wait for victims to leave.
        self._counted_on: Totals = {}  # The most of root's room that one of those needs.
        self.watchers = Watchers()
        # While a batch is picked: the shapes of which it has all that the nodes could take.
        self.spoken_for: set[Shape] = set()
        self.version = 0  # Rises when room comes free, or more may be evicted.
        self._root = root
        self._nodes = nodes
        self._eased = eased
        self._now = now
        self._capacity_changed = False

    def _build_gates(
        self, nodes: NodeCollection, eased: dict[Gate, None], now: Callable[[], int]
    ) -> None:
        """What lacks a node sleeps behind these."""
        suits = Suitability(nodes)
        self.vacancies, self._unheld = (Vacancies(of, suits, now) for of in (ToRun(), ToHold()))
        self._of_holds, of_runs, of_gangs = (Demand(ToRun(), suits, now) for _ in range(3))
        to_hold = Demand(ToHold(), suits, now)
        self._demands = self._of_holds, of_runs, of_gangs, to_hold
        gate = partial(Gate, eased=eased, by_size=False)
        room = partial(gate, self._can_place, by_size=True, rules_out=self.vacancies.rules_out)
        self.room_for_holds, self.room = room(demand=self._of_holds), room(demand=of_runs)
        self.gang_room = gate(self._can_place_gang, rules_out=self._no_member_fits, demand=of_gangs)
        self.holdable = gate(
            self._could_hold, by_size=True, rules_out=self._cannot_hold, demand=to_hold
        )
        self._queues_gates = self.room, self.gang_room, self.holdable
        self.required_room = gate(self._can_place)
        self.required_holdable = gate(nodes.could_hold)
        self.gang_holdable = gate(self._could_hold_gang)
        # These cannot tell which nodes matter to their sleepers.
        self._blind_gates = self.required_room, self.required_holdable, self.gang_holdable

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
            self._unsettled = True
            for gate in self._eased:
                gate.stir()
            self._eased.clear()
        held = self.held.line
        if held.ready.first or held.stirred.first:
            return held
        if self._for_queues:
            self._tell_queues()
        line = self._root.first_line()
        if line is None and self._unsettled:
            self._unsettled = False
            for demand in self._demands:
                demand.settle()
        return line

    def _tell_holds(self) -> None:
        nodes, self._for_holds = self._for_holds, {}
        self._for_queues.update(nodes)
        if not (self.held.line.stirred.first or self.room_for_holds in self._eased):
            self._of_holds.settle()
        self._stir_for(self.room_for_holds, nodes)
        for hold in self._held_gangs.helped_by(nodes if len(nodes) <= _MAX_NODES else None):
            self.held.offer(hold)

    def _tell_queues(self) -> None:
        nodes, self._for_queues = self._for_queues, {}
        for gate in self._queues_gates:
            self._stir_for(gate, nodes)
        # Root's room is less than the nodes' if one is overcommitted, so any release may help.
        needs = self._beyond_root.values()
        if len(needs) > _MAX_NEEDS or any(map(self._root.quota.admits, needs)):
            self._beyond_root.clear()
            self._stir_whole(self.gang_room)

    def _stir_for(self, gate: Gate, nodes: Collection[Node]) -> None:
        if len(nodes) > _MAX_NODES:
            self._stir_whole(gate)
        elif gate.wards and gate.demand and gate.demand.gained(nodes):
            self._unsettled = True
            gate.stir()

    def _stir_whole(self, gate: Gate) -> None:
        assert gate.demand
        gate.demand.everywhere = self._unsettled = True
        gate.stir()

    def holds(self) -> list[Hold]:
        entries = (*self.held.ready.items, *self.held.asleep)
        return [hold for hold in entries if isinstance(hold, Hold)]

    def forget(self, hold: Hold) -> None:
        self.held.withdraw(hold)
        self.restless_holds.pop(hold, None)
        self._held_gangs.discard(hold)
        self.planned.pop(hold, None)
        self.preemptors.pop(hold, None)

    def fidget(self, hold: Hold) -> None:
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
        self.vacancies.gained(only)
        self._unheld.gained(only)
        for gate in self._blind_gates:
            if gate.wards:
                gate.ease()
        if only is None or self._nodes.windows:
            for gate in (self.room_for_holds, *self._queues_gates):
                gate.ease()
            for gang in self._held_gangs.helped_by(None):
                self.held.offer(gang)
        elif self.held.asleep or self.room.wards or self.gang_room.wards or self.holdable.wards:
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

    def count_on_root(self, hold: Hold) -> None:
        """Root's room is held for nobody, and is less than the nodes' if one is overcommitted."""
        for name, amount in hold.quota:
            self._counted_on[name] = max(amount, self._counted_on.get(name, 0))

    def _root_falls_short(self) -> bool:
        root = self._root.quota
        return any(
            root.used.get(name, 0) - root.leaving.get(name, 0) + root.stuck.get(name, 0) + amount
            > root.max.get(name, 0)
            for name, amount in self._counted_on.items()
        )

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

    def _can_place(self, shape: Shape) -> bool:
        nodes = self._nodes
        if shape in self.spoken_for:
            return False
        if nodes.find(shape):
            return True
        may_borrow = shape.required_node or shape.limit_ns
        if may_borrow and any(Right(shape, self._now()).held_nodes(nodes, shape)):
            return True
        self.vacancies.refused(shape)
        return False

    def _could_hold(self, shape: Shape) -> bool:
        if self._nodes.could_hold(shape):
            return True
        self._unheld.refused(shape)
        return False

    def _cannot_hold(self, shape: Shape) -> bool:
        return not self._nodes.windows and self._unheld.rules_out(shape)

    def _can_place_gang(self, shape: Shape) -> bool:
        assert isinstance(shape, GangShape)
        if shape.member in self.spoken_for:
            return False
        if not self._root.quota.admits(shape):
            if shape.need not in self._beyond_root:
                self._beyond_root[shape.need] = Shape(shape.need)
            return False
        right = Right(shape.member, self._now())
        if not (count := room_for(self._nodes, shape.member, shape.count, right)):
            self.vacancies.refused(shape.member)
        return count == shape.count

    def _no_member_fits(self, shape: Shape) -> bool:
        assert isinstance(shape, GangShape)
        return not shape.member.required_node and self.vacancies.rules_out(shape.member)

    def _could_hold_gang(self, shape: Shape) -> bool:
        """Other holds are left out, as the gang may have precedence over them."""
        assert isinstance(shape, GangShape)
        columns, member = self._nodes.columns(), shape.member
        rows = columns.taking(member, "reachable", columns.schedulable)
        return bool(columns.slots(member, "reachable", rows).sum(dtype=float) >= shape.count)


def room_for(nodes: NodeCollection, shape: Shape, most: int, right: Right) -> int:
    """No more than this many of the shape have room by this right. Counts up to `most`."""
    if right.urgent or right.over:
        return nodes.room_for(shape, most, held_too=True)
    if right.may_backfill(nodes):
        own = right.own.kept if right.own else ()
        return nodes.room_for(shape, most, held_too=True, until_ns=right.end_ns, own=own)
    count = nodes.room_for(shape, most)
    for node in right.held_nodes(nodes, shape) if count < most else ():
        count += node.slots(shape, right.room(node)) - node.slots(shape, node.free)
        if count >= most:
            return most
    return count
