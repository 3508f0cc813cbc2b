"""The gates behind which entries sleep that lack a node, and what each of them admits."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from corral_core.messages import Amounts
from corral_core.objects.hold import Right
from corral_core.objects.node import Node
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.order.demand import Demand, SizeKey, size_key
from corral_core.objects.order.suitability import Suitability
from corral_core.objects.order.vacancies import ToHold, ToRun, Vacancies
from corral_core.objects.order.waiting import Gate
from corral_core.objects.queue import Queue
from corral_core.objects.resource import GangShape, Shape

MAX_NODES = 512  # When more gain room at once, it is quicker to ask the sleepers than each node.
_MAX_NEEDS = 64
_MAX_SIZES = 64  # With gates of their own.
_FEW_NODES = 64  # Beyond that, a scan is the quicker way to count.


class _Pair(NamedTuple):
    """Only shapes with rules can be helped by what happens on a node that they have no use for."""

    plain: Gate
    ruled: Gate

    def __call__(self, shape: Shape) -> Gate:
        return self[shape.is_ruled()]


class NodeGates:
    def __init__(
        self, root: Queue, nodes: NodeCollection, eased: dict[Gate, None], now: Callable[[], int]
    ) -> None:
        self._root = root
        self._nodes = nodes
        self._eased = eased
        self._now = now
        self._suitability = suits = Suitability(nodes)
        self.vacancies, self._unheld = (Vacancies(of, suits, now) for of in (ToRun(), ToHold()))
        # While a batch is picked: the shapes of which it has all that the nodes could take.
        self.spoken_for: set[Shape] = set()
        self.unsettled = False  # Some demand may still list room.
        # Gangs that were passed over since they exceed all that is free, by their need.
        self._beyond_root: dict[Amounts, Shape] = {}

        self._for_runs = _Pair(self._room_gate(), self._room_gate())
        self._for_gangs = _Pair(self._gang_gate(), self._gang_gate())
        self._to_hold = _Pair(self._hold_gate(), self._hold_gate())
        self._of_queues = (*self._for_runs, *self._for_gangs, *self._to_hold)
        # All holds are in one line, and the oldest are those that little room suits. With a gate
        # for each size, room for a small one is not offered to them first. Ruled ones are apart.
        self._for_holds: dict[tuple[bool, SizeKey], Gate] = {}
        self._by_node = [*self._of_queues]

        # These cannot tell which nodes matter to their sleepers.
        self._blind = self._required_room, self._required_holdable, self.gang_holdable = [
            Gate(admits, eased, by_size=False)
            for admits in (self._can_place, nodes.could_hold, self._could_hold_gang)
        ]

    def _room_gate(self) -> Gate:
        demand, rules_out = Demand(self.vacancies), self.vacancies.rules_out
        return Gate(self._can_place, self._eased, by_size=True, rules_out=rules_out, demand=demand)

    def _gang_gate(self) -> Gate:
        admits, demand = self._can_place_gang, Demand(self.vacancies)
        return Gate(admits, self._eased, by_size=False, rules_out=self._no_member, demand=demand)

    def _hold_gate(self) -> Gate:
        admits, demand = self._could_hold, Demand(self._unheld)
        return Gate(admits, self._eased, by_size=True, rules_out=self._cannot_hold, demand=demand)

    # Which gate

    def room(self, shape: Shape, *, held: bool = False) -> Gate:
        if shape.required_node:
            return self._required_room
        return self._room_for_hold(shape) if held else self._for_runs(shape)

    def _room_for_hold(self, shape: Shape) -> Gate:
        key = shape.is_ruled(), size_key(shape)
        if key not in self._for_holds:
            self._for_holds = {each: gate for each, gate in self._for_holds.items() if gate.wards}
            key = key if len(self._for_holds) < _MAX_SIZES else (key[0], ())
            if key not in self._for_holds:
                self._for_holds[key] = self._room_gate()
            self._by_node = [*self._for_holds.values(), *self._of_queues]
        return self._for_holds[key]

    def gang_room(self, gang: Shape) -> Gate:
        assert isinstance(gang, GangShape)
        return self._for_gangs(gang.member)

    def holdable(self, shape: Shape) -> Gate:
        return self._required_holdable if shape.required_node else self._to_hold(shape)

    # Easing

    def gained(self, nodes: Collection[Node] | None) -> bool:
        """With None, anything may have changed. True if some sleeper has yet to be told."""
        self.vacancies.gained(nodes)
        self._unheld.gained(nodes)
        for gate in self._blind:
            if gate.wards:
                gate.ease()
        for gate in self._by_node:
            if gate.wards:
                if nodes is not None:
                    return True
                gate.ease()
        return False

    def rules_eased(self) -> None:
        for pair in (self._for_runs, self._for_gangs, self._to_hold):
            pair.ruled.ease()
        for (ruled, _), gate in self._for_holds.items():
            if ruled:
                gate.ease()

    def release_spoken_for(self) -> None:
        """Sleepers have been passed over for room that is not taken yet."""
        self.spoken_for.clear()
        for gate in (*self._for_runs, *self._for_gangs, self._required_room):
            gate.ease()

    def ignores_class(self, id: int) -> bool:
        """For a class that has just changed. True if no sleeper has it."""
        if any(gate.demand and id in gate.demand.classes for gate in self._by_node):
            return False
        self._suitability.forget_class(id)
        return True

    def tell_holds(self, nodes: Collection[Node], *, afresh: bool) -> None:
        """`afresh` says that every sleeping hold has been looked at since the last time."""
        for gate in self._for_holds.values():
            if afresh and gate.demand and gate not in self._eased:
                gate.demand.settle()
            if gate.wards:
                self._stir(gate, nodes)

    def tell_queues(self, nodes: Collection[Node]) -> None:
        for gate in self._of_queues:
            if gate.wards:
                self._stir(gate, nodes)
        # Root's room is less than the nodes' if one is overcommitted, so any release may help.
        needs = self._beyond_root.values()
        if len(needs) > _MAX_NEEDS or any(map(self._root.quota.admits, needs)):
            self._beyond_root.clear()
            for gate in self._for_gangs:
                self._stir(gate, None)

    def settle(self) -> None:
        """Every sleeper has been looked at."""
        self.unsettled = False
        for gate in self._by_node:
            if gate.demand:
                gate.demand.settle()

    def _stir(self, gate: Gate, nodes: Collection[Node] | None) -> None:
        assert gate.demand
        if nodes is None or len(nodes) > MAX_NODES:
            gate.demand.everywhere = True
        elif not gate.demand.gained(nodes):
            return
        self.unsettled = True
        gate.stir()

    # What they admit

    def may_fit(self, gang: GangShape, right: Right) -> bool:
        """False only if too few have room, topology apart, and that is quick to tell."""
        own = right.own.needs if right.own else {}
        if right.urgent or right.over or max(gang.count, len(own)) > _FEW_NODES:
            return True
        member = gang.member
        others = self.vacancies.nodes_for(member, gang.count)
        if others is None or len(others) == gang.count:
            return True
        slots = sum([node.slots(member, right.room(node)) for node in own.keys() | others])
        return slots >= gang.count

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
        member, right = shape.member, Right(shape.member, self._now())
        if not (member.plain or self.may_fit(shape, right)):
            return False
        count = room_for(self._nodes, member, shape.count, right)
        if count < (1 if member.plain else shape.count):
            self.vacancies.refused(member)
        return count == shape.count

    def _no_member(self, shape: Shape) -> bool:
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
