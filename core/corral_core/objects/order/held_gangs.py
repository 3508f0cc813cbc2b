"""Holds of gangs with equal members, which sleep until there may be room for all of those."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from corral_core.messages import Amounts
from corral_core.objects.hold import Hold, Right
from corral_core.objects.node import Node
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.order.node_gates import NodeGates
from corral_core.objects.queue import Queue
from corral_core.objects.resource import GangShape, Shape

_SHORTEST_NS = 1  # Of run-time limits.


class _Group(NamedTuple):
    size: Shape
    gangs: dict[Hold, GangShape]


class HeldGangs:
    """They are grouped by size, since most room that comes free is too small for any of them."""

    def __init__(
        self, nodes: NodeCollection, root: Queue, gates: NodeGates, now: Callable[[], int]
    ) -> None:
        self._nodes = nodes
        self._root = root
        self._gates = gates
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
        offers = self._gates.vacancies.offers
        for (beyond_root, _), (size, gangs) in self._groups.items():
            if beyond_root:
                yield from gangs if self._root.quota.admits(size) else ()
            elif useful := [node for node in roomier if offers(node, size, _SHORTEST_NS)]:
                yield from (hold for hold, gang in gangs.items() if self._helps(useful, hold, gang))

    def _helps(self, useful: list[Node], hold: Hold, gang: GangShape) -> bool:
        member, vacancies = gang.member, self._gates.vacancies
        for node in useful:
            refused = member.filtered and self._nodes.refused(member.filtered, node.id)
            if not refused and vacancies.offers(node, member, member.limit_ns):
                vacancies.refused(member)
                return self._gates.may_fit(gang, Right(member, self._now(), hold))
        return False
