"""Placing the members that a gang is missing, all together or not at all."""

from collections import Counter
from heapq import nsmallest

from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.partition import Partition
from corral_core.objects.resource import GangShape, Shape, total
from corral_core.planner.trial import Trial

# Below this many members, simply trying is quicker than counting the room on every node.
_WORTH_COUNTING = 16


class Members:
    """The first asks, in their own order, that would bring the application to its minimum."""

    def __init__(self, partition: Partition, app: Application) -> None:
        self._partition = partition
        self._app = app
        self.count = missing = app.min_members - len(app.allocations)
        waiting = (ask for run in app.runs.values() for ask in run.asks)
        self._asks: list[tuple[Ask, int]] = []
        self.shapes: Counter[Shape] = Counter()
        for ask in nsmallest(missing, waiting, key=Ask.rank):
            if taken := min(missing, ask.remaining):
                self._asks.append((ask, taken))
                self.shapes[ask.shape] += taken
                missing -= taken
        self.total = self._total()
        self.left_over: Shape | None = None  # The member for which `place` found no node.

    def place(self, trial: Trial) -> int:
        """Places members until one finds no node, and says how many it placed."""
        nodes, placed = self._partition.nodes, 0
        for ask, count in sorted(self._asks, key=self._difficulty):
            for _ in range(count):
                node = nodes.find(ask.shape)
                if node is None:
                    self.left_over = ask.shape
                    return placed
                trial.place(self._app, ask, node)
                placed += 1
        return placed

    def hopeless(self) -> bool:
        """Whether the members of one shape would not fit even without the others."""
        return any(
            count >= _WORTH_COUNTING and self._partition.nodes.room_for(shape, count) < count
            for shape, count in self.shapes.items()
        )

    @property
    def uniform(self) -> bool:
        return isinstance(self.total, GangShape)

    def _total(self) -> Shape:
        first = next(iter(self.shapes))
        # With rules, one member's place decides where the next may go, as with mixed shapes.
        if len(self.shapes) == 1 and not (first.filtered and first.filtered.rules):
            return self._partition.shapes.gang_of(first, self.count)
        return self._partition.shapes.of(tuple(sorted(total(self.shapes.items()).items())))

    def _difficulty(self, member: tuple[Ask, int]) -> tuple[bool, float]:
        """Those with the least choice go first, so that small members do not take their room."""
        shape, capacity = member[0].shape, self._partition.nodes.capacity
        size = max(amount / capacity.get(name, 1) for name, amount in shape.need)
        return not shape.required_node, -size
