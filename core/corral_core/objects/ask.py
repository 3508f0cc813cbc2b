"""Asks, and the three forms in which they take turns: in a run, in a gang, or with a hold."""

from typing import TYPE_CHECKING

from msgspec import Struct

from corral_core.messages import Traits
from corral_core.objects.node import Node
from corral_core.objects.ranking import Ranking
from corral_core.objects.resource import Shape
from corral_core.objects.waiting import Entry

if TYPE_CHECKING:
    from corral_core.objects.application import Application

INDEX_SEPARATOR = "#"
_NOT_COUNTED_YET = Shape(())


class Ask(Struct, eq=False, gc=False):
    """There can be millions, so the garbage collector skips them. Therefore an ask must never
    refer to anything that leads back to it."""

    key: str
    shape: Shape
    priority: int
    created_ns: int
    seq: int
    traits: Traits
    # The index in its next allocation's key. None for a plain ask, which becomes its allocation.
    next_index: int | None = None
    remaining: int = 0
    in_run: bool = False

    def rank(self) -> tuple[int, int, int]:
        return -self.priority, self.created_ns, self.seq


class Run(Entry):
    """An application's asks of one shape and priority. If the first cannot be placed, none can."""

    __slots__ = ("app", "asks")

    def __init__(self, app: "Application", shape: Shape) -> None:
        self.app = app
        self.shape = shape
        self.asks: Ranking[Ask] = Ranking()

    @property
    def seq(self) -> int:
        return int(self.rank[-1])


class Gang(Entry):
    """Takes an application's turn, in place of its runs, while it is short of its minimum."""

    __slots__ = ("app",)

    def __init__(self, app: "Application") -> None:
        self.app = app
        self.rank = ()
        self.shape = _NOT_COUNTED_YET


class Hold(Entry):
    """Room kept for an ask that does not fit yet. Holds take their turns before all else."""

    __slots__ = ("app", "ask", "node", "seq")

    def __init__(self, app: "Application", ask: Ask, node: Node, seq: int) -> None:
        self.app = app
        self.ask = ask
        self.node = node
        self.seq = seq
        self.shape = ask.shape
        self.rank = (-ask.priority, seq)  # Its precedence.
