"""Room that is kept from others, and who may use it all the same."""

from collections.abc import Callable, Collection, Iterator
from enum import IntEnum
from typing import TYPE_CHECKING

from corral_core.messages import Amounts
from corral_core.objects.ask import NO_SHAPE, Ask
from corral_core.objects.node import Node
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.order.waiting import Entry
from corral_core.objects.ranking import Key
from corral_core.objects.resource import Shape, Totals, add

if TYPE_CHECKING:
    from corral_core.objects.application import Application

_FEW_NODES = 64


class Purpose(IntEnum):
    """In order of precedence. The first three are firm: preemption does not override them."""

    FREED = 0  # For a preemptor.
    MENDING = 1  # For what a running gang has lost.
    MINIMUM = 2  # For the later asks of a gang that has declared them.
    REQUIRED = 3  # For an ask that can go to no other node.
    WAITING = 4  # For a job that is blocked.
    MAINTENANCE = 5


FREED, MENDING, MINIMUM, REQUIRED, WAITING, MAINTENANCE = Purpose


class Claim(Entry):
    """Amounts on nodes. They are booked like allocations, so a search for room need not know."""

    __slots__ = ("kept", "needs", "purpose", "seq", "start_ns")

    def __init__(self, purpose: Purpose, seq: int) -> None:
        self.purpose = purpose
        self.seq = seq
        self.rank = (purpose, 0, seq)
        self.shape = NO_SHAPE
        self.needs: dict[Node, Amounts] = {}
        # What is booked: the needs, less what will come free by the start anyway.
        self.kept: dict[Node, Amounts] = {}
        self.start_ns = 0  # When the room will be needed. 0 if that is not known.

    def is_window(self) -> bool:
        return self.purpose is MAINTENANCE

    def kept_nodes(self) -> Iterator[Node]:
        """In the order of the needs. That of `kept` depends on history, which no snapshot has."""
        return filter(self.kept.__contains__, self.needs)


class Hold(Claim):
    """A claim for one allocation of an ask, or for a gang. Holds take turns before all else."""

    __slots__ = (
        "app", "ask", "broken", "places", "planned_ns", "priority", "quota", "rounds", "stale",
        "standing",
    )  # fmt: skip

    def __init__(
        self, app: "Application", ask: Ask | None, purpose: Purpose, priority: int, seq: int
    ) -> None:
        super().__init__(purpose, seq)
        self.app = app
        self.ask = ask  # None for a gang.
        self.priority = priority
        self.shape = ask.shape if ask else NO_SHAPE
        self.rank = (min(purpose, REQUIRED), -priority, seq)
        self.quota: Amounts = ()
        # For one of a leaf's first blocked jobs: its turn and its precedence when it became that.
        self.standing: tuple[Key, Key] | None = None
        self.stale = False  # Room has come free since it was planned.
        self.planned_ns = 0  # It is not planned again before this.
        # For a preemptor: its plan, its rounds of evictions so far, and whether the plan failed.
        self.places: list[tuple[Ask, Node]] = []
        self.rounds = 0
        self.broken = False

    @property
    def roams(self) -> bool:
        """Whether it plans again when room comes free anywhere. An ask stays with its node."""
        return bool(self.quota and not self.needs) if self.ask else self.purpose is not FREED

    def could_start_sooner(self) -> bool:
        """Whether the last of the work that it waited for has ended early. Only the small look."""
        if not (self.start_ns and 0 < len(self.needs) <= _FEW_NODES):
            return False
        ends = (each.end_ns for node in self.needs for each in node.allocations.values())
        return self.start_ns not in ends


class Right:
    """Which claims some work may pass."""

    __slots__ = (
        "by_rank",
        "end_ns",
        "later_end_ns",
        "over",
        "own",
        "preemptor",
        "required",
        "urgent",
    )

    def __init__(self, shape: Shape, now_ns: int, own: Hold | None = None) -> None:
        self.own = own
        self.by_rank = True  # Where its own hold overlaps another, precedence decides.
        self.end_ns = shape.limit_ns and now_ns + shape.limit_ns
        self.later_end_ns = (
            0  # For work that starts later: when it should end. For maintenance only.
        )
        self.required = bool(shape.required_node)
        # These say which blocked jobs' holds it passes: all, some, or those that a preemptor may.
        self.urgent = self.required or bool(own and own.purpose is MENDING)
        self.over: Collection[Hold] = ()
        self.preemptor: Callable[[Hold], bool] | None = None

    def passes(self, claim: Claim, node: Node) -> bool:
        own = self.own
        if claim is own or 0 < self.end_ns <= claim.start_ns:
            return True
        if claim.purpose is MAINTENANCE:
            return self.required or 0 < self.later_end_ns <= claim.start_ns
        if claim.purpose is REQUIRED and self.required:
            return True
        if own and self.by_rank and own.purpose <= MINIMUM and node in own.needs:
            return claim.seq > own.seq if claim.purpose is REQUIRED else claim.rank > own.rank
        return self._outranks(claim)

    def passes_quota(self, hold: Hold) -> bool:
        own = self.own
        if hold is own or 0 < self.end_ns <= hold.start_ns or self._outranks(hold):
            return True
        # Of two that hold the same quota, one has to be able to start.
        if not (own and self.by_rank):
            return False
        return own.rank < hold.rank or (hold.purpose is WAITING and not own.quota)

    def may_backfill(self, nodes: NodeCollection) -> bool:
        return 0 < self.end_ns <= (nodes.hold_starts.top or 0)

    def borrows(self, node: Node) -> Totals:
        """The held room on the node that it may use."""
        room: Totals = {}
        for claim in node.holds:
            if node in claim.kept and self.passes(claim, node):
                add((room,), claim.kept[node], 1)
        return room

    def room(self, node: Node) -> Totals:
        room = node.free.copy()
        for claim in node.holds:
            if node in claim.kept and self.passes(claim, node):
                for name, amount in claim.kept[node]:
                    room[name] = room.get(name, 0) + amount
        return room

    def held_nodes(self, nodes: NodeCollection, shape: Shape) -> Iterator[Node]:
        """Held nodes that have room for the shape by this right, rules apart; its own first."""
        for node in self._candidates(nodes, shape):
            if (
                node.kept
                and node.is_open_to(shape)
                and node.takes(shape, self.room(node))
                and not (shape.filtered and nodes.refused(shape.filtered, node.id))
            ):
                yield node

    def _candidates(self, nodes: NodeCollection, shape: Shape) -> Iterator[Node]:
        if shape.required_node:
            if node := nodes.by_id.get(shape.required_node):
                yield node
            return
        own = self.own.kept if self.own else {}
        yield from self.own.kept_nodes() if self.own and own else ()
        outranks = self.urgent or self.over or self.preemptor
        if outranks or self.may_backfill(nodes):
            columns = nodes.columns()
            among = columns.held if outranks else columns.lent_until(self.end_ns)
            if shape.filtered:
                among = among & nodes.filters.wanted(shape.filtered).passes(columns)
            for row in columns.having(columns.unused, shape.need, among).tolist():
                if columns.nodes[row] not in own:
                    yield columns.nodes[row]

    def _outranks(self, claim: Claim) -> bool:
        if claim.purpose is not WAITING or not isinstance(claim, Hold):
            return False
        if self.preemptor:
            return self.preemptor(claim)
        return self.urgent or claim in self.over


NO_RIGHT = Right(NO_SHAPE, 0)
