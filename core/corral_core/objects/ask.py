"""Asks, and the forms in which they take turns in their queue: in a run, or in a gang."""

from collections import deque
from collections.abc import Iterator
from heapq import merge
from itertools import chain, filterfalse
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from corral_core.messages import Traits
from corral_core.objects.order.waiting import Entry
from corral_core.objects.ranking import Ranking
from corral_core.objects.resource import Shape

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
    """Asks from the oldest on. Nearly all come and go in that order, and those need no heap."""

    __slots__ = ("_gone", "_head", "_later", "_newest", "_stragglers", "first")

    def __init__(self) -> None:
        self.first: Ask | None = None
        # Those that came in order. Many runs have only one, and so need no deque.
        self._head: Ask | None = None
        self._later: deque[Ask] | None = None
        self._gone: set[Ask] | None = None  # Removed, but still among the later ones.
        self._newest = (0, 0)
        self._stragglers: Ranking[Ask] | None = None

    def __iter__(self) -> Iterator[Ask]:
        """In no particular order."""
        return chain(self._punctual(), self._stragglers.items if self._stragglers else ())

    def in_order(self) -> Iterator[Ask]:
        if not self._stragglers:
            return self._punctual()
        return merge(self._punctual(), sorted(self._stragglers.items, key=Ask.rank), key=Ask.rank)

    def add(self, ask: Ask) -> None:
        age = ask.created_ns, ask.seq
        if age <= self._newest:
            self._stragglers = self._stragglers or Ranking()
            self._stragglers.put(ask, age)
            self._find_first()
            return
        self._newest = age
        if self._later:
            self._later.append(ask)
        elif self._head:
            self._later = deque((ask,))
        else:
            self._head, self.first = ask, self.first or ask

    def remove(self, ask: Ask) -> Ask | None:
        """Returns the one that is first now."""
        later, gone = self._later, self._gone
        if ask is self._head:
            while gone and later and later[0] in gone:
                gone.remove(later.popleft())
            self.first = self._head = later.popleft() if later else None
        elif self._stragglers and ask in self._stragglers.items:
            self._stragglers.discard(ask)
        elif later:
            gone = self._gone = gone or set()
            gone.add(ask)
            if 2 * len(gone) > len(later):
                self._later, self._gone = deque(filterfalse(gone.__contains__, later)), None
        if self._stragglers:
            self._find_first()
        return self.first

    def _punctual(self) -> Iterator[Ask]:
        asks = chain((self._head,) if self._head else (), self._later or ())
        return filterfalse(self._gone.__contains__, asks) if self._gone else asks

    def _find_first(self) -> None:
        first = self._head
        if self._stragglers and (late := self._stragglers.first):
            first = first if first and first.rank() < late.rank() else late
        self.first = first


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
