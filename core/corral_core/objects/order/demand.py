"""What the sleepers behind a gate want, in sum, and the nodes that have gained room meanwhile.

Most releases are of no use to any of them, and what one can use is gone after the first few. Asking
here takes a look at each size, however many sleep and in however many queues.
"""

from collections.abc import Iterable

from corral_core.messages import Amounts
from corral_core.objects.node import Node
from corral_core.objects.order.suitability import Wish
from corral_core.objects.order.vacancies import Vacancies
from corral_core.objects.resource import GangShape, Shape

_MAX_SIZES = 256  # With more, any node is taken to be of use.

SizeKey = tuple[tuple[str, int], ...]


def size_key(shape: Shape) -> SizeKey:
    """The same for shapes whose amounts are within a factor of two."""
    return tuple([(name, amount.bit_length()) for name, amount in shape.need])


class _Size:
    """Shapes with one key. It stands for the least choosy of them."""

    __slots__ = ("limit_ns", "lost", "nodes", "shape", "version", "wishes")

    def __init__(self, need: Amounts) -> None:
        self.shape = Shape(need)
        self.limit_ns = 0  # The shortest, if any has one.
        self.wishes: dict[Wish | None, int] = {}
        self.nodes = 0  # The rows that suit some wish, or one that it has lost, as bits.
        self.lost = 0
        self.version = -1  # Of the suitability by which `nodes` is right.


class Demand:
    def __init__(self, vacancies: Vacancies) -> None:
        self.everywhere = False  # Something has eased that is not a matter of single nodes.
        self.classes: dict[int, int] = {}  # How many of the sleeping shapes have each.
        self._suitability = vacancies.suitability
        self._offers = vacancies.offers
        self._sizes: dict[SizeKey, _Size] = {}
        self._required = 0  # Shapes that need one node. They may take room that others may not.
        self._nodes: list[Node] = []
        self._listed: set[Node] = set()

    def count(self, shape: Shape, sign: int) -> None:
        """A shape has begun to sleep in some ward, or has stopped."""
        shape = shape.member if isinstance(shape, GangShape) else shape
        if count := self.classes.pop(shape.class_id, 0) + sign:
            self.classes[shape.class_id] = count
        if shape.required_node:
            self._required += sign
            return
        key = size_key(shape)
        size = self._sizes.get(key) or self._sizes.setdefault(key, _Size(shape.need))
        wish = (shape.filtered.class_id, shape.filtered.selectors) if shape.filtered else None
        if count := size.wishes.get(wish, 0) + sign:
            size.wishes[wish] = count
        else:
            del size.wishes[wish]
            size.lost += 1
        if not size.wishes:
            del self._sizes[key]
        elif sign > 0:
            if shape.need != size.shape.need:
                least = tuple(map(min, size.shape.need, shape.need))
                size.shape = size.shape if least == size.shape.need else Shape(least)
            if shape.limit_ns:
                size.limit_ns = min(size.limit_ns or shape.limit_ns, shape.limit_ns)
            if wish and count == 1 and size.version >= 0:
                size.nodes |= self._suitability.of(wish)

    def gained(self, nodes: Iterable[Node]) -> bool:
        """Notes nodes that have more room. False if no sleeper can use any of them."""
        useful = False
        for node in nodes:
            if (useful := useful or self._wants(node)) and node not in self._listed:
                self._listed.add(node)
                self._nodes.append(node)
        return useful

    def spent(self) -> bool:
        """Whether all that has come free is gone, or is of no use to those who still sleep."""
        if self.everywhere:
            return False
        while self._nodes and not self._wants(self._nodes[-1]):
            self._listed.remove(self._nodes.pop())
        return not self._nodes

    def settle(self) -> None:
        """Every sleeper has been looked at."""
        self.everywhere = False
        self._nodes.clear()
        self._listed.clear()

    def _wants(self, node: Node) -> bool:
        if self._required or len(self._sizes) > _MAX_SIZES:
            return True
        for size in self._sizes.values():
            if self._offers(node, size.shape, size.limit_ns) and self._suits(size, node):
                return True
        return False

    def _suits(self, size: _Size, node: Node) -> bool:
        if None in size.wishes:
            return True
        suitability = self._suitability
        row = suitability.columns().row[node.id]
        if size.version != suitability.version or size.lost > len(size.wishes):
            size.version, size.lost, size.nodes = suitability.version, 0, 0
            for wish in filter(None, size.wishes):
                size.nodes |= suitability.of(wish)
        return bool(size.nodes >> row & 1)
