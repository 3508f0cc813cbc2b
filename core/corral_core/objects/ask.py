"""Asks, and the forms in which they take turns in their queue: in a run, or in a gang."""

from collections import OrderedDict
from collections.abc import Iterator
from heapq import merge
from itertools import chain
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from corral_core.messages import Traits
from corral_core.objects.ranking import Ranking
from corral_core.objects.resource import Shape
from corral_core.objects.waiting import Entry

if TYPE_CHECKING:
    from corral_core.objects.application import Application

INDEX_SEPARATOR = "#"
NO_SHAPE = Shape(())
GANG_RANK = (-(2**127), 0, 0)  # Before any ask.


class Ask(Struct, eq=False, gc=False):
    """There can be millions, so the garbage collector skips them. Therefore an ask must never
    refer to anything that leads back to it."""

    key: str
    shape: Shape
    priority: int  # In market mode, with its bid folded in: see `bids`.
    created_ns: int
    seq: int
    traits: Traits
    # The index in its next allocation's key. None for a plain ask, which becomes its allocation.
    next_index: int | None = None
    remaining: int = 0
    in_run: bool = False
    swapping: int = 0  # Of `remaining`, those whose placeholders are leaving.
    oversized: bool = False  # No placeholder is large enough for it.
    rounds: int = 0  # Of preemption, that did not get it placed.

    def rank(self) -> tuple[int, int, int]:
        return -self.priority, self.created_ns, self.seq


class AskOrder:
    """Asks from the oldest on. Nearly all arrive in that order, and those need no heap."""

    __slots__ = ("_in_order", "_newest", "_stragglers", "first")

    def __init__(self) -> None:
        self.first: Ask | None = None
        self._in_order: OrderedDict[Ask, None] = OrderedDict()
        self._newest = (0, 0)
        self._stragglers: Ranking[Ask] | None = None

    def __iter__(self) -> Iterator[Ask]:
        """In no particular order."""
        return chain(self._in_order, self._stragglers.items if self._stragglers else ())

    def in_order(self) -> Iterator[Ask]:
        if not self._stragglers:
            return iter(self._in_order)
        return merge(self._in_order, sorted(self._stragglers.items, key=Ask.rank), key=Ask.rank)

    def add(self, ask: Ask) -> None:
        age = ask.created_ns, ask.seq
        if age > self._newest:
            self._newest = age
            self._in_order[ask] = None
            self.first = self.first or ask
        else:
            self._stragglers = self._stragglers or Ranking()
            self._stragglers.put(ask, age)
            self._find_first()

    def remove(self, ask: Ask) -> Ask | None:
        """Returns the one that is first now."""
        if self._stragglers:
            self._in_order.pop(ask, None)
            self._stragglers.discard(ask)
            return self._find_first()
        del self._in_order[ask]
        first = self.first = next(iter(self._in_order), None)
        return first

    def _find_first(self) -> Ask | None:
        first = next(iter(self._in_order), None)
        if self._stragglers and (late := self._stragglers.first):
            first = first if first and first.rank() < late.rank() else late
        self.first = first
        return first


class Run(Entry):
    """An application's asks of one shape and priority. If the first cannot be placed, none can."""

    __slots__ = ("app", "asks", "priority")

    def __init__(self, app: "Application", shape: Shape, priority: int) -> None:
        self.app = app
        self.shape = shape
        self.priority = priority
        self.asks = AskOrder()

    @property
    def seq(self) -> int:
        return int(self.rank[-1])


class Gang(Entry):
    """Takes an application's turn while it is short of its minimum, or waits for placeholders."""

    __slots__ = ("app", "choices")

    def __init__(self, app: "Application") -> None:
        self.app = app
        self.choices: list[Any] = []  # The planner's, kept until the application changes.
        self.rank = GANG_RANK
        self.shape = NO_SHAPE

    @property
    def seq(self) -> int:
        return self.app.seq
