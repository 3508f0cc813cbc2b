"""A partition's order of turns, and what wakes the entries that lack a node."""

from collections.abc import Iterable

from corral_core.messages import Membership
from corral_core.objects.application import Application
from corral_core.objects.ask import Gang, Hold
from corral_core.objects.node import Node
from corral_core.objects.node_collection import NodeCollection
from corral_core.objects.queue import Queue
from corral_core.objects.resource import GangShape, Shape
from corral_core.objects.waiting import Gate, Lane, Line
from corral_core.objects.watchers import Watchers


class Turns:
    def __init__(self, root: Queue, nodes: NodeCollection, eased: dict[Gate, None]) -> None:
        self.held = Lane(Line(), ())  # Every hold. They go before the queues.
        # What lacks a node sleeps behind one of these.
        self.room = Gate(lambda shape: bool(nodes.find(shape)), eased, by_size=True)
        self.room_or_hold = Gate(self._can_place_or_hold, eased, by_size=True)
        self.required_room = Gate(self._can_place_or_hold, eased, by_size=False)
        self.gang_room = Gate(self._can_place_gang, eased, by_size=False)
        # Applications to wake whenever room comes free, since no gate can tell if it would help.
        self.restless: dict[Application, None] = {}
        self.watchers = Watchers()
        self._root = root
        self._nodes = nodes
        self._eased = eased
        self._capacity_changed = False

    def first_line(self) -> Line | None:
        """The line whose turn it is, or None if everything sleeps."""
        if self._capacity_changed:
            self._capacity_changed = False
            self._root.touch_busy()
        if self._eased:
            for gate in self._eased:
                gate.stir()
            self._eased.clear()
        held = self.held.line
        return held if held.ready.first or held.stirred.first else self._root.first_line()

    def holds(self) -> list[Hold]:
        entries = (*self.held.ready.items, *self.held.asleep)
        return [hold for hold in entries if isinstance(hold, Hold)]

    def stick(self, gang: Gang) -> None:
        """Its members did not fit, and no gate can tell when they will."""
        gang.app.gang_stuck = True
        self.restless[gang.app] = None
        self.watchers.add(gang)

    def wake(self, app: Application) -> None:
        app.lane.wake_all()
        for hold in app.all_holds():
            self.held.offer(hold)

    def nodes_eased(self, roomier: Iterable[Node] = ()) -> None:
        """The nodes may take something now that they would not before."""
        self.room.ease()
        self.room_or_hold.ease()
        self.required_room.ease()
        self.gang_room.ease()
        for node in roomier:
            for hold in node.holds:
                self.held.offer(hold)
        while self.restless:
            app, _ = self.restless.popitem()
            app.gang_stuck = False
            app.lane.wake_all()

    def capacity_changed(self) -> None:
        self._capacity_changed = True
        self._root.quota.room.ease()

    def groups_grew(self, memberships: Iterable[Membership]) -> None:
        for entry in self.watchers.helped_by(memberships):
            lane = self.held if isinstance(entry, Hold) else entry.app.lane
            if isinstance(entry, Gang):
                entry.app.gang_stuck = False
            if entry in lane.asleep:
                lane.offer(entry)

    def _can_place_or_hold(self, shape: Shape) -> bool:
        return bool(self._nodes.find(shape) or self._nodes.nearest_to_fit(shape))

    def _can_place_gang(self, shape: Shape) -> bool:
        assert isinstance(shape, GangShape)
        return self._nodes.room_for(shape.member, shape.count) == shape.count
