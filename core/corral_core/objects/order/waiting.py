"""Who is tried next, and who sleeps.

A Line holds Lanes in order, and a Lane holds Entries in order: a leaf queue, its applications, and
their asks. A refused entry leaves that order and sleeps behind the Gate that refused it.

When a gate eases, its sleepers are not all woken, since the room is usually gone after the first
few. Its Ward in each line is only marked as stirred. The line then looks at a sleeper when that
sleeper's turn comes, and one look at a shape stands for all the sleepers that have it. The result
is the same as trying everything again in order.
"""

from collections.abc import Callable

from sortedcontainers import SortedList

from corral_core.objects.order.demand import Demand
from corral_core.objects.ranking import Key, Ranking, tickets
from corral_core.objects.resource import Shape

# With fewer shapes than this, looking at each is as quick as ruling them all out at once.
_MANY_SHAPES = 8
_SKIPPED_AT_ONCE = 100  # That takes as long as a step.


class Gate:
    """Something that refuses shapes, and whose owner calls `ease` when it may refuse fewer.

    `admits` must not refuse what would pass. It may admit what is then refused again, provided
    that all sleepers of that shape would be. `rules_out` is a far quicker way to refuse some.
    One with a `demand` can also be eased on single nodes.
    """

    __slots__ = ("_eased", "admits", "by_size", "demand", "rules_out", "wards")

    def __init__(
        self,
        admits: Callable[[Shape], bool],
        eased: dict["Gate", None],
        *,
        by_size: bool,
        rules_out: Callable[[Shape], bool] | None = None,
        demand: Demand | None = None,
    ) -> None:
        self.admits = admits
        self.demand = demand
        self.rules_out = rules_out
        self.by_size = by_size  # Whatever it refuses, it refuses everything larger too.
        self.wards: dict[Line, Ward] = {}
        self._eased = eased

    def ease(self) -> None:
        # Only noted, so that a thousand releases stir each ward once.
        if self.wards:
            self._eased[self] = None
            if self.demand:
                self.demand.everywhere = True

    def stir(self) -> None:
        for ward in self.wards.values():
            ward.stir()


class Entry:
    """Something that takes a turn. Lower ranks go first within the lane."""

    __slots__ = ("__weakref__", "rank", "shape")
    rank: Key
    shape: Shape


class Lane:
    """The entries of one owner. They move together when the owner's key changes."""

    __slots__ = ("asleep", "key", "line", "ready")

    def __init__(self, line: "Line", key: Key) -> None:
        self.line = line
        self.key = key
        self.ready: Ranking[Entry] = Ranking()
        self.asleep: dict[Entry, tuple[_Bunk, ...]] = {}

    def offer(self, entry: Entry) -> None:
        """Puts the entry in line at its present rank, waking it if it sleeps."""
        if self.asleep:
            self._leave_ward(entry)
        was_idle = self.ready.first is None
        self.ready.put(entry, entry.rank)
        if was_idle:
            self.line.ready.put(self, self.key)
            self.line.on_work()

    def withdraw(self, entry: Entry) -> None:
        if self.asleep:
            self._leave_ward(entry)
        self.ready.discard(entry)
        if self.ready.first is None:
            self.line.ready.discard(self)

    def sleep(self, entry: Entry, gate: Gate | None) -> None:
        """Takes a refused entry out of line. Without a gate, only its owner can wake it."""
        self.withdraw(entry)
        self.asleep[entry] = ()
        if gate:
            self.watch(entry, gate, entry.shape)

    def watch(self, entry: Entry, gate: Gate, shape: Shape) -> None:
        """Has a sleeper woken also when this gate admits this shape."""
        ward = gate.wards.get(self.line)
        if ward is None:
            ward = gate.wards[self.line] = Ward(gate, self.line, shape)
        bunk = ward.admit(entry, self, shape)
        if bunk not in self.asleep[entry]:
            self.asleep[entry] += (bunk,)

    def wake_all(self) -> None:
        for entry in list(self.asleep):
            self.offer(entry)

    def rekey(self, key: Key) -> None:
        if key == self.key:
            return
        # A sleeper is filed under the key it had. Filed too early, it is merely looked at too
        # soon; filed too late, it would lose its turn.
        improved = key < self.key
        self.key = key
        if self.ready.first is not None:
            self.line.ready.put(self, key)
        if improved and self.asleep:
            self.wake_all()

    def _leave_ward(self, entry: Entry) -> None:
        for bunk in self.asleep.pop(entry, ()):
            bunk.ward.discharge(entry, bunk)


class Line:
    __slots__ = ("on_work", "ready", "stirred")

    def __init__(self, on_work: Callable[[], None] = lambda: None) -> None:
        self.ready: Ranking[Lane] = Ranking()
        self.stirred: Ranking[Ward] = Ranking()
        self.on_work = on_work  # Called when it may have stopped being idle.

    def next_entry(self) -> Entry | None:
        """The entry whose turn it is, or None if this turn went on looking at a sleeper."""
        lane, ward = self.ready.first, self.stirred.first
        entry = lane.ready.first if lane else None
        if ward and (not lane or not entry or ward.cursor < (lane.key, entry.rank)):
            ward.look()
            return None
        return entry


class _Bunk:
    """The sleepers of one shape in one ward."""

    __slots__ = ("filed", "lanes", "shape", "sleepers", "ward")

    def __init__(self, ward: "Ward", shape: Shape) -> None:
        self.ward = ward
        self.shape = shape
        self.sleepers: Ranking[Entry] = Ranking()
        self.lanes: dict[Entry, Lane] = {}
        self.filed: Key = ()  # Its entry in the ward's order.


class Ward:
    """The entries of one line that sleep behind one gate."""

    __slots__ = ("_bunks", "_floor", "_gate", "_line", "_next", "_order", "cursor")

    def __init__(self, gate: Gate, line: Line, floor: Shape) -> None:
        self.cursor: Key = ()  # While stirred: the turns before this have been looked at.
        self._next: Key = ()  # The bunk that was filed there.
        self._gate = gate
        self._line = line
        self._bunks: dict[Shape, _Bunk] = {}
        self._order: SortedList[Key] = SortedList()  # Bunks, by their first sleeper's turn.
        # No larger, longer or choosier than any sleeper.
        self._floor = Shape(floor.need, limit_ns=1)

    def admit(self, entry: Entry, lane: Lane, shape: Shape) -> _Bunk:
        bunk = self._bunks.get(shape)
        if bunk is None:
            bunk = self._bunks[shape] = _Bunk(self, shape)
            self._lower_floor(shape)
            if self._gate.demand:
                self._gate.demand.count(shape, 1)
        bunk.sleepers.put(entry, (lane.key, entry.rank))
        bunk.lanes[entry] = lane
        if bunk.sleepers.first is entry:
            self._refile(bunk)
        return bunk

    def discharge(self, entry: Entry, bunk: _Bunk) -> None:
        was_first = bunk.sleepers.first is entry
        bunk.sleepers.discard(entry)
        del bunk.lanes[entry]
        if was_first:
            self._refile(bunk)
        if not self._bunks:
            del self._gate.wards[self._line]
            self._move_to(None)

    def stir(self) -> None:
        self._move_to(self._order[0])
        self._line.on_work()

    def look(self) -> None:
        """Wakes the next sleeper if the gate admits it, and otherwise passes over its shape."""
        gate = self._gate
        if gate.demand and gate.demand.spent():
            self._move_to(None)
            return
        filed: Key | None = self._next
        if self._next[-1].filed is not filed:  # It has moved or gone since.
            filed = self._next_from(self._next[:2])
        if filed and gate.rules_out and gate.rules_out(filed[-1].shape):
            self._move_to(self._skip(filed, gate.rules_out))
            return
        if filed is None:
            self._move_to(None)
            return
        bunk: _Bunk = filed[-1]
        entry = bunk.sleepers.first
        if entry and gate.admits(bunk.shape):
            bunk.lanes[entry].offer(entry)
        elif gate.by_size and len(self._bunks) > _MANY_SHAPES and not gate.admits(self._floor):
            self._move_to(None)
            return
        self._move_to(self._next_from((filed[0], filed[1] + 1)))

    def _skip(self, filed: Key, rules_out: Callable[[Shape], bool]) -> Key | None:
        """Passing them before their turn loses nothing, since only an easing makes more room."""
        for count, later in enumerate(self._order.irange(filed)):
            if count == _SKIPPED_AT_ONCE or not rules_out(later[-1].shape):
                return later
        return None

    def _next_from(self, start: Key) -> Key | None:
        index = self._order.bisect_left(start)
        return self._order[index] if index < len(self._bunks) else None

    def _move_to(self, filed: Key | None) -> None:
        if filed is None:
            self._next = ()
            self._line.stirred.discard(self)
        else:
            self.cursor, self._next = filed[0], filed
            self._line.stirred.put(self, self.cursor)

    def _refile(self, bunk: _Bunk) -> None:
        if bunk.filed:
            self._order.remove(bunk.filed)
        first = bunk.sleepers.first
        if first is None:
            bunk.filed = ()
            del self._bunks[bunk.shape]
            if self._gate.demand:
                self._gate.demand.count(bunk.shape, -1)
        else:
            bunk.filed = (bunk.sleepers.items[first][:2], next(tickets), bunk)
            self._order.add(bunk.filed)

    def _lower_floor(self, shape: Shape) -> None:
        need = dict(shape.need)
        floor = tuple(
            (name, min(low, need[name])) for name, low in self._floor.need if name in need
        )
        if floor != self._floor.need:
            self._floor = Shape(floor, limit_ns=1)
