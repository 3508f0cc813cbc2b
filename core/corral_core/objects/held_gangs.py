"""Holds of gangs with equal members, which sleep until there may be room for all of those."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from corral_core.messages import Amounts
from corral_core.objects.hold import Hold, Right
from corral_core.objects.node import Node
from corral_core.objects.node_collection import NodeCollection
from corral_core.objects.queue import Queue
from corral_core.objects.resource import GangShape, Shape
from corral_core.objects.vacancies import ToRun, Vacancies, end_of

_FEW_NODES = 64  # Beyond that, the gang's own turn is the quicker way to count.


class _Group(NamedTuple):
    size: Shape
    gangs: dict[Hold, GangShape]


class HeldGangs:
    """They are grouped by size, since most room that comes free is too small for any of them."""

    def __init__(
        self, nodes: NodeCollection, root: Queue, vacancies: Vacancies, now: Callable[[], int]
    ) -> None:
        self._nodes = nodes
        self._root = root
        self._vacancies = vacancies
        self._now = now
        # By whether they exceed all that is free, and then by what they need in all, or else each.
        self._groups: dict[tuple[bool, Amounts], _Group] = {}
        self._keys: dict[Hold, tuple[bool, Amounts]] = {}

    def add(self, hold: Hold, gang: GangShape, *, beyond_root: bool) -> None:
        self.discard(hold)
        key = self._keys[hold] = beyond_root, gang.need if beyond_root else gang.member.need
        if key not in self._groups:
            self._groups[key] = _Group(gang if beyond_root else Shape(key[1]), {})
        self._groups[key].gangs[hold] = gang

    def discard(self, hold: Hold) -> bool:
        """True if it was here."""
        if key := self._keys.pop(hold, None):
            del self._groups[key].gangs[hold]
            if not self._groups[key].gangs:
                del self._groups[key]
        return bool(key)

    def of(self, members: Callable[[Shape], bool]) -> list[Hold]:
        groups = self._groups.values()
        return [hold for _, gangs in groups for hold, gang in gangs.items() if members(gang.member)]

    def helped_by(self, roomier: Collection[Node] | None) -> list[Hold]:
        """Those that may fit, now that these nodes, or any, have more room."""
        return list(self._keys if roomier is None else self._helped_by(roomier))

    def _helped_by(self, roomier: Collection[Node]) -> Iterator[Hold]:
        room = ToRun()
        for (beyond_root, _), (size, gangs) in self._groups.items():
            if beyond_root:
                yield from gangs if self._root.quota.admits(size) else ()
            elif useful := [(node, until) for node in roomier if (until := room.on(node, size))]:
                for hold, gang in gangs.items():
                    if self._takes_one(useful, gang.member) and self._has_room(hold, gang):
                        yield hold

    def _takes_one(self, useful: list[tuple[Node, int]], member: Shape) -> bool:
        end_ns, wish = end_of(member.limit_ns, self._now()), member.filtered
        return any(
            until >= end_ns and not (wish and self._nodes.refused(wish, node.id))
            for node, until in useful
        )

    def _has_room(self, hold: Hold, gang: GangShape) -> bool:
        """Topology apart, and if it is quick to tell."""
        member, vacancies = gang.member, self._vacancies
        if max(gang.count, len(hold.needs)) > _FEW_NODES:
            return True
        vacancies.refused(member)
        if (others := vacancies.nodes_for(member, gang.count)) is None:
            return True
        right = Right(member, self._now(), hold)
        nodes = hold.needs.keys() | others
        enough = len(others) == gang.count
        return enough or sum(node.slots(member, right.room(node)) for node in nodes) >= gang.count
