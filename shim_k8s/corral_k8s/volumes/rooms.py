"""How many more pods with a given set of unbound claims each node has volumes for.

If free volumes were part of a filter, each one taken would give every waiting pod a new class, to
be evaluated on every node. Instead the number is a node attribute, against which the core counts
the pods that it places. Taking a local volume then changes one node and no pod.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count, islice

from corral_k8s.volumes.objects import PersistentVolume, StorageCapacity
from corral_k8s.volumes.places import Place, capacity_place
from corral_k8s.volumes.pool import Pool, Wish
from corral_k8s.volumes.store import Dependencies

# Room for this many is sent as no limit, so that taking one of a zone's many volumes changes no
# node. If one batch overdraws it, `assume` refuses the surplus.
PLENTY = 16
# Each counted room is an attribute of every node. Further ones become filters that list nodes.
MAX_COUNTED = 32

Demand = tuple[Wish, ...]


@dataclass(eq=False, slots=True)
class Room:
    demand: Demand
    # Names the group and the node attribute.
    key: str
    counted: bool
    stale: set[str]
    waiting: int = 0
    # Only the nodes that have room.
    fits: dict[str, int] = field(default_factory=dict)
    # The pods placed so far stay members, so that placing one needs no update of its allocation.
    members: Counter[str] = field(default_factory=Counter)
    listed: frozenset[str] | None = None


class Rooms:
    def __init__(self, pool: Pool, dependencies: Dependencies, changed_nodes: set[str]) -> None:
        self._pool = pool
        self._dependencies = dependencies
        self._changed_nodes = changed_nodes
        self._rooms: dict[Demand, Room] = {}
        # Kept while idle too, since adding or dropping one updates every node.
        self._counted: list[Room] = []
        self._stale: set[Room] = set()
        self._ids = count(1)
        pool.on_volume = self._volume_changed
        pool.on_capacity = self._capacity_changed

    def acquire(self, demand: Demand) -> Room:
        room = self._rooms.get(demand)
        if room is None:
            nodes = self._pool.reach.labels.keys()
            key = f"corral:volume-room/{next(self._ids)}"
            room = self._rooms[demand] = Room(demand, key, self._make_way(), set(nodes))
            if room.counted:
                self._counted.append(room)
                self._changed_nodes.update(nodes)
            self._refresh(room)
        room.waiting += 1
        return room

    def release(self, room: Room) -> None:
        room.waiting -= 1
        if not room.waiting and not room.counted:
            self._drop(room)

    def count_member(self, room: Room, node: str, step: int) -> None:
        room.members[node] += step
        if not room.members[node]:
            del room.members[node]
        if room.counted:
            self._changed_nodes.add(node)

    def nodes_with(self, room: Room) -> frozenset[str]:
        self._dependencies.read("room", room.key)
        if room.listed is None:
            room.listed = frozenset(room.fits)
        return room.listed

    def attributes(self, node: str) -> dict[str, str]:
        return {
            room.key: str(fits + room.members[node])
            for room in self._counted
            if (fits := room.fits.get(node, 0)) < PLENTY
        }

    def node_changed(self, name: str) -> None:
        for room in self._rooms.values():
            self._mark(room, (name,))

    def refresh(self) -> None:
        while self._stale:
            self._refresh(self._stale.pop())

    def _make_way(self) -> bool:
        if len(self._counted) < MAX_COUNTED:
            return True
        idle = next((room for room in self._counted if not room.waiting), None)
        if idle is not None:
            self._counted.remove(idle)
            idle.counted = False
            self._drop(idle)
        return idle is not None

    def _drop(self, room: Room) -> None:
        del self._rooms[room.demand]
        room.fits.clear()
        self._stale.discard(room)

    def _mark(self, room: Room, nodes: Iterable[str]) -> None:
        room.stale.update(nodes)
        self._stale.add(room)

    def _refresh(self, room: Room) -> None:
        stale, room.stale = room.stale, set()
        for node in stale:
            before, fits = room.fits.pop(node, 0), self._fits(room.demand, node)
            if fits:
                room.fits[node] = fits
            if room.counted and fits != before:
                self._changed_nodes.add(node)
            if room.listed is not None and bool(fits) != bool(before):
                room.listed = None
                self._dependencies.touch("room", room.key)

    def _fits(self, demand: Demand, node: str) -> int:
        if all(self._pool.can_provision(wish, node) for wish in demand):
            return PLENTY
        taken: set[str] = set()
        for pods in range(PLENTY):
            if isinstance(self._pool.choose(demand, node, taken), Wish):
                return pods
        return PLENTY

    def _volume_changed(self, volume: PersistentVolume, place: Place) -> None:
        for room in self._rooms.values():
            wishes = [wish for wish in room.demand if wish.storage_class == volume.storage_class]
            if any(wish.suits(volume) for wish in wishes) and not self._plentiful(wishes, place):
                self._mark(room, self._pool.reach.nodes_in(place))

    def _plentiful(self, wishes: list[Wish], place: Place) -> bool:
        """Whether the place has so many volumes that one more or fewer changes no node's room."""
        enough = PLENTY * len(wishes)
        return all(
            next(islice(self._pool.offers(wish, place, ()), enough, None), None) for wish in wishes
        )

    def _capacity_changed(self, old: StorageCapacity | None, new: StorageCapacity | None) -> None:
        for room in self._rooms.values():
            for wish in room.demand:
                before, after = _served(wish, old), _served(wish, new)
                for place in before ^ after:
                    self._mark(room, self._pool.reach.nodes_in(place))


def _served(wish: Wish, capacity: StorageCapacity | None) -> set[Place]:
    if capacity is None or capacity.storage_class_name != wish.storage_class:
        return set()
    return {capacity_place(capacity)} if capacity.covers(wish.size) else set()
